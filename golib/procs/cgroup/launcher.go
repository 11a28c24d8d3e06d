package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/wire"
)

// claim gives a descriptor of the helper's directory.
const claim wire.Method[wire.None, claimReply] = "cgroup.claim"

// claimReply carries a refusal as data, since an error loses its identity on the socket.
type claimReply struct {
	Refusal string
	Named   bool
}

// Answer adds Claim's call to the launcher's server. Call cleanUp once serve has ended.
func Answer(server *wire.Server) (cleanUp func()) {
	held := &claimedHome{program: os.Getppid()}
	claim.HandleWithFiles(server, func(context.Context, wire.None) (claimReply, []int, error) {
		fd, err := held.begin()
		if err != nil {
			return claimReply{err.Error(), isNamed()}, nil, nil //nolint:nilerr // it goes in the reply
		}
		return claimReply{}, []int{fd}, nil
	})
	return held.end
}

// claimedHome is one helper's directory in the delegated cgroup.
type claimedHome struct {
	program int

	mu     sync.Mutex // guards the rest
	locked *os.File   // the directory; its lock tells other helpers that this one lives
	ended  bool
}

func (t *claimedHome) begin() (fd int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.locked != nil || t.ended {
		return -1, errors.New("this helper has claimed its cgroup already")
	}
	path, err := find(t.program)
	if err != nil {
		return -1, err
	}
	if err := enableControllers(at(path)); err != nil {
		return -1, err
	}
	sweep(at(path))
	// Another helper's sweep can take a directory between its making and its locking.
	for range 3 {
		if t.locked, err = makeHome(at(path).child(helperPrefix + rand.Text()[:12])); err == nil {
			return unix.FcntlInt(t.locked.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		}
	}
	return -1, err
}

func (t *claimedHome) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	if t.locked == nil {
		return
	}
	defer t.locked.Close()
	// What outlasts this is left to the next sweep.
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if !errors.Is(at(t.locked.Name()).remove(), unix.EBUSY) {
			return
		}
	}
}

// enableControllers hands the controllers down. The kernel refuses while the cgroup itself has processes, so those
// go to a leaf. They may fork meanwhile, and one that is exiting cannot be moved: hence the rounds.
func enableControllers(delegated node) error {
	leaf := delegated.child(programLeaf)
	for round := 0; ; round++ {
		err := delegated.write("cgroup.subtree_control", controllers)
		if !errors.Is(err, unix.EBUSY) {
			return err
		}
		if round == 50 {
			return fmt.Errorf("the cgroup %s keeps processes that cannot be moved: %w", delegated.path, err)
		}
		time.Sleep(time.Duration(round) * time.Millisecond)
		if err := leaf.create(); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
		members, err := delegated.words("cgroup.procs")
		if err != nil {
			return err
		}
		for _, member := range members {
			pid, _ := strconv.Atoi(member)
			if pid == 0 {
				return fmt.Errorf("the cgroup %s holds a process of another PID namespace", delegated.path)
			}
			if err := leaf.admit(pid); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
}

func makeHome(home node) (*os.File, error) {
	if err := home.create(); err != nil {
		return nil, err
	}
	locked, err := lock(home)
	if err == nil {
		err = home.write("cgroup.subtree_control", controllers)
	}
	if err == nil {
		err = home.child(templateLeaf).create()
	}
	if err != nil {
		_ = home.remove()
		locked.Close()
		return nil, err
	}
	return locked, nil
}

func lock(home node) (*os.File, error) {
	directory, err := home.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(directory.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		directory.Close()
		return nil, fmt.Errorf("lock the cgroup %s: %w", home.path, err)
	}
	return directory, nil
}

// sweep removes the directories of helpers that were killed. A lock, unlike a PID, means the same in every namespace.
func sweep(delegated node) {
	names, _ := delegated.children()
	for _, name := range names {
		if !strings.HasPrefix(name, helperPrefix) {
			continue
		}
		if locked, err := lock(delegated.child(name)); err == nil {
			_ = delegated.child(name).remove()
			locked.Close()
		}
	}
}
