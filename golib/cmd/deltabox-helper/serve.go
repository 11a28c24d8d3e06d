package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/files/filesd"
	"deltabox/golib/log"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/procsd"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/sys/child"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/quota"
	"deltabox/golib/sys/threads"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/vault/vaultd"
	"deltabox/golib/wire"
)

// serve is the init of the outer PID namespace: when it ends, the kernel ends every sandbox.
func serve(store string) int {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "deltabox-helper: serve must be the init of a PID namespace")
		return 2
	}
	unix.CloseOnExec(socketFD)
	unix.CloseOnExec(hostFD)
	unix.CloseOnExec(launcherFD)
	socket := os.NewFile(socketFD, "engine")
	var shares quota.Shares
	if err := json.Unmarshal([]byte(hostenv.Get(sharesVariable)), &shares); err != nil {
		return decline(socket, err)
	}
	if err := errors.Join(prepare(), shares.LimitInotify()); err != nil {
		return decline(socket, fault.New(fault.HostUnsupported, "%w; run `deltabox doctor` for the remedy", err))
	}
	views, err := filesd.NewService(store)
	if err != nil {
		return decline(socket, err)
	}
	vault := blocks.New(views.Store())
	defer vault.Close()
	defer views.Close()
	defer killAll()
	generations, err := startGenerations(shares, views, vault)
	if err != nil {
		return decline(socket, fault.New(fault.HostUnsupported, "%w; run `deltabox doctor` for the remedy", err))
	}
	server, err := wire.NewServer(socket)
	if err != nil {
		log.Failure(context.Background(), "opening the engine's socket", err)
		return 1
	}
	server.ForwardLog("helper")
	views.Register(server)
	generations.Register(server)
	vaultd.Register(server, vault, files{views}, generations)
	vault.Recover()
	procsrpc.Ready.HandleWithFiles(server, func(context.Context, wire.None) (wire.None, []int, error) {
		statm, err := procfs.Open(os.Getpid(), "statm", unix.O_RDONLY)
		if err != nil {
			return false, nil, err
		}
		return true, []int{statm}, nil
	})

	threads.KeepIdle(shares.Tasks.Free)

	ended := make(chan error, 2)
	end := func(err error) { ended <- err }
	fault.Go(func() { end(server.Serve()) }, end)
	fault.Go(func() { end(child.AwaitHost()) }, end)
	log.Failure(context.Background(), "serving the engine", unlessHungUp(<-ended))
	// Whatever is still at work fails once every process is killed. Only a panic is news, and the engine reads no more.
	log.SetReader(log.Off, func(log.Record) {})
	_ = log.SetPrinted("error") // a known name
	return 0
}

// unlessHungUp gives nil for the errors with which a server ends when its client goes.
func unlessHungUp(err error) error {
	for _, hangUp := range []error{io.EOF, io.ErrUnexpectedEOF, unix.ECONNRESET, net.ErrClosed} {
		if errors.Is(err, hangUp) {
			return nil
		}
	}
	return err
}

func prepare() error {
	// Most threads here sleep in the kernel, and Go is slow to take a sleeper's processor back.
	runtime.GOMAXPROCS(max(runtime.NumCPU(), 8))
	debug.SetMaxThreads(1 << 20) // each spare holds one
	unix.Umask(0)
	// The kernel then reaps the parked processes, and sends no signal for each ptrace stop.
	signal.Ignore(unix.SIGCHLD)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("the user namespace may not mount: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc in the user namespace: %w", err)
	}
	// This limit is the new namespace's own. Without a user namespace of its own, a workload
	// can never gain the capabilities to make mounts or namespaces that no checkpoint records.
	if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		return fmt.Errorf("forbid nested user namespaces: %w", err)
	}
	return nil
}

func startGenerations(shares quota.Shares, views *filesd.Service, vault *blocks.Vault) (*procsd.Service, error) {
	pid, err := parked.StartZygote()
	if err != nil {
		return nil, err
	}
	launcher, err := wire.NewClient(os.NewFile(launcherFD, "launcher"))
	if err != nil {
		return nil, err
	}
	var service *procsd.Service
	done := make(chan struct{})
	fault.Go(func() { // off the main thread, which must not trace
		defer close(done)
		defer fault.Recover(&err)
		service, err = procsd.NewService(pid, shares, files{views}, vault, launcher)
	}, nil)
	<-done
	return service, err
}

// killAll ends the other processes of this PID namespace, so that nothing writes while the run directory is removed.
func killAll() {
	for unix.Kill(-1, unix.SIGKILL) == nil {
		// Traced tasks stay until they are reaped, and the rest reap themselves.
		if pid, _ := unix.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil); pid <= 0 {
			pause := unix.NsecToTimespec(500_000)
			_ = unix.Nanosleep(&pause, nil)
		}
	}
}
