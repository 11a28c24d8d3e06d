// Package filestest runs both sides of the files driver in one test process, on real mounts.
package filestest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files"
	"deltabox/golib/files/filesd"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/threads"
	"deltabox/golib/wire"
)

const insideVariable = "DELTABOX_VIEWTEST_INSIDE"

// Main is a TestMain that runs the tests again in namespaces like the helper's.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		unix.Umask(0)
		err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""), unix.Mount("proc", "/proc", "proc", 0, ""))
		if err != nil {
			fmt.Fprintln(os.Stderr, "mount /proc:", err)
			os.Exit(1)
		}
		os.Exit(m.Run())
	}
	os.Exit(runInside())
}

func runInside() int {
	failpoints, err := os.MkdirTemp("", "failpoints")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(failpoints)
	ids := 1
	if os.Getuid() == 0 {
		ids = 65536
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	command := exec.Command("/proc/self/exe", os.Args[1:]...)
	command.Env = append(os.Environ(), insideVariable+"=1", "DELTABOX_FAILPOINTS="+failpoints)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:                 unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		UidMappings:                []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: ids}},
		GidMappings:                []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: ids}},
		GidMappingsEnableSetgroups: ids > 1,
		Pdeathsig:                  unix.SIGKILL,
	}
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "run the tests in a user namespace:", err)
		return 1
	}
	return 0
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Arm makes a failpoint fail once.
func Arm(t testing.TB, point string) {
	Must(t, os.WriteFile(filepath.Join(os.Getenv("DELTABOX_FAILPOINTS"), point), nil, 0o600))
}

// Rig is a service and its driver.
type Rig struct {
	T       testing.TB
	Store   string
	Service *filesd.Service
	Files   *files.Files
}

// New starts a rig on a new store.
func New(t testing.TB) *Rig { return NewAt(t, t.TempDir()) }

// NewAt starts a rig that lasts as long as the test.
func NewAt(t testing.TB, store string) *Rig {
	service, err := filesd.NewService(store)
	Must(t, err)
	t.Cleanup(service.Close)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	Must(t, err)
	server, err := wire.NewServer(os.NewFile(uintptr(pair[0]), "server"))
	Must(t, err)
	client, err := wire.NewClient(os.NewFile(uintptr(pair[1]), "client"))
	Must(t, err)
	t.Cleanup(client.Close)
	service.Register(server)
	fault.Go(func() { _ = server.Serve() }, nil)
	rig := &Rig{T: t, Store: store, Service: service, Files: files.New(client)}
	t.Cleanup(rig.Files.Close)
	return rig
}

// Create makes the first saved files.
func (r *Rig) Create(root driver.Root) driver.SavedFiles {
	r.T.Helper()
	saved, err := r.Files.Create(r.T.Context(), root)
	Must(r.T, err)
	return saved
}

// Settle waits for all background work.
func (r *Rig) Settle() { Must(r.T, r.Files.Settle(r.T.Context())) }

// Box is a view, and a mount namespace that has entered it.
type Box struct {
	*Rig
	View      driver.View
	Mounts    *filesd.Mounts
	namespace int
}

// NewBox makes a box that has no view yet.
func (r *Rig) NewBox() *Box {
	r.T.Helper()
	var namespaces filesd.Namespaces
	Must(r.T, threads.Once(func() error {
		self, err := unix.Open("/proc/thread-self/ns", unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer fsops.Close(self)
		failures := []error{unix.Setns(r.Service.EmptyNamespace(), unix.CLONE_NEWNS), unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC)}
		for name, fd := range map[string]*int{"mnt": &namespaces.Mount, "net": &namespaces.Net, "ipc": &namespaces.IPC} {
			*fd, err = unix.Openat(self, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			failures = append(failures, err)
		}
		namespaces.ProcContext, err = unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
		return errors.Join(append(failures, err)...)
	}))
	defer fsops.Close(namespaces.Net, namespaces.IPC, namespaces.ProcContext)
	mounts, err := r.Service.NewMounts(namespaces)
	Must(r.T, err)
	box := &Box{Rig: r, Mounts: mounts, namespace: namespaces.Mount}
	r.T.Cleanup(box.Close)
	return box
}

// Boot mounts saved files in a new namespace.
func (r *Rig) Boot(saved driver.SavedFiles) *Box {
	r.T.Helper()
	box := r.NewBox()
	box.View = r.Files.Mount(context.Background(), saved)
	box.Enter(box.View.ID())
	return box
}

// Enter switches to a view for good.
func (b *Box) Enter(id driver.ViewID) {
	b.T.Helper()
	change, err := b.Mounts.Enter(id)
	Must(b.T, err)
	Must(b.T, change.Commit())
}

// Checkpoint seals the view, as if these files were open, and goes on in new mounts.
func (b *Box) Checkpoint(open ...driver.OpenFile) driver.SavedFiles {
	b.T.Helper()
	seal, err := b.View.Seal(b.T.Context(), driver.InUse{Files: open, NeedsNewMounts: true})
	Must(b.T, err)
	if seal.Next() != 0 {
		b.Enter(seal.Next())
	}
	return seal.Commit()
}

// Path is how the test reaches a path of the present tree.
func (b *Box) Path(name string) string { return fsops.ProcPath(b.Mounts.Tree().Root()) + name }

// Start starts a command inside.
func (b *Box) Start(command *exec.Cmd) error {
	command.Dir, command.Env = driver.Workspace, []string{"PATH=/usr/bin:/bin", "HOME=/root"}
	return threads.Once(func() error {
		if err := unix.Setns(b.namespace, unix.CLONE_NEWNS); err != nil {
			return err
		}
		return command.Start()
	})
}

// Try runs a shell script inside, and gives all its output.
func (b *Box) Try(script string) (string, error) {
	var output strings.Builder
	command := exec.Command("/bin/sh", "-ec", "umask 022\n"+script)
	command.Stdout, command.Stderr = &output, &output
	err := b.Start(command)
	if err == nil {
		err = command.Wait()
	}
	return strings.TrimSpace(output.String()), err
}

// Run is Try for a script that must succeed.
func (b *Box) Run(script string) string {
	b.T.Helper()
	output, err := b.Try(script)
	if err != nil {
		b.T.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

// Expect checks a script's output.
func (b *Box) Expect(script, want string) {
	b.T.Helper()
	if got := b.Run(script); got != want {
		b.T.Fatalf("%s gave %q, not %q", script, got, want)
	}
}

// Close ends the namespace and the view.
func (b *Box) Close() {
	b.Mounts.Close()
	fsops.Close(b.namespace)
	b.namespace = -1
	if b.View != nil {
		b.View.Close()
	}
}
