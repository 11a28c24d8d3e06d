// Package filesd is the helper's side of the files driver. It builds bases, mounts and seals views, copies files up,
// merges and removes layers, and moves each generation's mount namespace from one view to the next.
package filesd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/copyout"
	"deltabox/golib/files/deltas"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/identity"
	"deltabox/golib/files/kernelfs"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/overlay"
	"deltabox/golib/log"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/rundir"
	"deltabox/golib/sys/threads"
	"deltabox/golib/sys/undo"
	"deltabox/golib/wire"
)

// Service serves every sandbox of one store.
type Service struct {
	run     *rundir.Dir
	store   unix.Stat_t
	reflink bool // copies in the store share their blocks
	times   copyout.Times
	empty   *kernelfs.EmptyNamespace
	mounter *overlay.Mounter
	workers *threads.Pool
	// A merge or the removal of a base can take long, and must hold up neither the other nor each step's teardown.
	background, merges, removals *threads.Queue
	open                         context.Context // the service's own life
	closing                      undo.Stack
	common                       commonDirs
	links                        linkIndex
	frozen                       frozenDirs
	watching                     sync.Once
	watcher                      *copyout.Watcher
	leftovers                    leftovers
	origins                      deltas.Origins
	sweeps                       *threads.Queue
	overlayable                  sync.Map // has the names of the host directories that have been lowers

	mu      sync.Mutex // guards the rest, and the fields of mounts that say so
	bases   map[filesrpc.ID]*base
	imports map[filesrpc.ID]context.CancelFunc
	hosts   map[hostDir]string // the name in the run directory of each host directory
	views   map[driver.ViewID]*view
	packed  map[filesrpc.ID]packedCopy
	entries map[string][]*identity.Layer // by the directory that they last as long as
	drafts  map[filesrpc.ID]*draft
	sizes   map[filesrpc.ID]int64 // of the layers that have been measured
}

// NewService makes a run directory in the store, and proves that overlays can be mounted there.
func NewService(store string) (*Service, error) {
	s := &Service{
		bases: map[filesrpc.ID]*base{}, imports: map[filesrpc.ID]context.CancelFunc{},
		hosts: map[hostDir]string{}, views: map[driver.ViewID]*view{}, packed: map[filesrpc.ID]packedCopy{},
		drafts: map[filesrpc.ID]*draft{}, sizes: map[filesrpc.ID]int64{}, entries: map[string][]*identity.Layer{},
		links:  linkIndex{byDir: map[string]func() (map[uint64][]string, error){}},
		frozen: frozenDirs{turn: make(chan struct{}, 1), current: map[string]*frozenDir{}},
	}
	if err := s.start(store); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Service) start(store string) (err error) {
	if s.run, err = rundir.Make(store); err != nil {
		return fault.New(fault.OS, "use %s as the store: %w", store, err)
	}
	s.closing.Add(s.run.Remove)
	s.closing.Add(func() { s.origins.Forget(func(string) bool { return true }) })
	if s.store, err = fsops.Stat(s.run.FD, ".."); err != nil {
		return err
	}
	if s.empty, err = kernelfs.NewEmptyNamespace(); err != nil {
		return fault.New(fault.HostUnsupported, "this host does not let a user namespace mount file systems: %w", err)
	}
	s.closing.Add(s.empty.Close)
	if s.workers, err = threads.NewPool(s.run.FD); err != nil {
		return err
	}
	s.closing.Add(s.workers.Close)
	if err := s.mountTables(); err != nil {
		return fault.New(fault.HostUnsupported, "%w", err)
	}
	s.background = threads.NewQueue()
	s.closing.Add(s.background.Close)
	if s.mounter, err = overlay.NewMounter(s.run.FD, s.workers, s.background); err != nil {
		return fault.New(fault.HostUnsupported, "%w", err)
	}
	s.closing.Add(s.mounter.Close)
	s.merges, s.removals, s.sweeps = threads.NewQueue(), threads.NewQueue(), threads.NewQueue()
	s.closing.Add(s.sweeps.Close)
	s.closing.Add(s.closeFrozen)
	s.closing.Add(s.merges.Close)
	s.closing.Add(s.removals.Close)
	s.closing.Add(func() {
		for _, id := range s.draftIDs() {
			s.dropDraft(id)
		}
	})
	s.closing.Add(func() {
		if s.watching.Do(func() {}); s.watcher != nil {
			s.watcher.Close()
		}
	})
	open, cancel := context.WithCancel(context.Background())
	s.open = open
	s.closing.Add(cancel)
	if err := s.probe(); err != nil {
		if fault.Is(err, fault.LimitExceeded) {
			return err
		}
		return fault.New(fault.HostUnsupported, "the store %s cannot hold an overlay's upper directory: %w. "+
			"Set DELTABOX_HOME to a directory on ext4, XFS, btrfs or (from Linux 6.6) tmpfs, not on overlayfs or NFS", s.run.Store, err)
	}
	s.removals.Add(s.run.Sweep)
	return nil
}

// probe tries what layers need. Overlayfs mounts without some of it, and then misbehaves.
func (s *Service) probe() error {
	const name = "probe.d"
	dir, err := fsops.MakeDir(s.run.FD, name)
	if err != nil {
		return err
	}
	defer s.background.Add(func() { fsops.Discard(context.Background(), s.run.FD, name) })
	defer fsops.Close(dir)
	if err := unix.Fsetxattr(dir, fsops.OverlayPrefix+"probe", []byte("y"), 0); err != nil {
		return fmt.Errorf("set an extended attribute: %w", err)
	}
	if err := layer.MakeWhiteout(dir, "whiteout"); err != nil {
		return err
	}
	source, errSource := unix.Openat(dir, "source", unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	target, errTarget := fsops.CreateFile(dir, "target")
	s.reflink = errors.Join(errSource, errTarget) == nil && unix.IoctlFileClone(target, source) == nil
	s.times = copyout.ProbeTimes(source)
	fsops.Close(source, target)
	return s.mounter.Probe(name)
}

// Register adds the files driver's calls to a server.
func (s *Service) Register(server *wire.Server) {
	s.registerFrozen(server)
	filesrpc.Settings.Handle(server, s.settings)
	filesrpc.Create.Handle(server, s.create)
	filesrpc.CancelCreate.Handle(server, wire.NoReply(s.cancelCreate))
	filesrpc.CatchUp.Handle(server, s.catchUp)
	filesrpc.Mount.Handle(server, wire.NoReply(s.mount))
	filesrpc.Unmount.Handle(server, wire.NoReply(s.unmount))
	filesrpc.Seal.Handle(server, s.seal)
	filesrpc.Switch.Handle(server, wire.NoReply(s.switchVolume))
	filesrpc.Unseal.Handle(server, wire.NoReply(s.unseal))
	filesrpc.Merge.Handle(server, s.merge)
	filesrpc.Diff.Handle(server, s.diff)
	s.registerChanges(server)
	filesrpc.Remove.Handle(server, wire.NoReply(s.remove))
	filesrpc.Settle.Handle(server, wire.NoReply(func(wire.None) error {
		s.removals.Wait()
		s.writeDrafts()
		s.sweeps.Wait()
		s.background.Wait()
		s.removals.Wait() // which the end of an overlay adds to
		return nil
	}))
	s.registerAccess(server)
}

// EmptyNamespace is the descriptor of a mount namespace that leads nowhere on the host. The service owns it.
func (s *Service) EmptyNamespace() int { return s.empty.FD }

// Store is the store's directory, without symbolic links.
func (s *Service) Store() string { return s.run.Store }

// Close removes the run directory. Every process must be dead.
func (s *Service) Close() { s.closing.Run() }

// warn logs a failure that no call can report, unless it comes of a view or the helper closing.
func warn(work string, err error) {
	if !fault.Is(err, fault.SandboxClosed) {
		log.Failure(context.Background(), work, err)
	}
}

// dirName is the name in the run directory of a base, a layer or a set of side files.
// The service's other names there all have a character that these cannot.
func dirName(id filesrpc.ID) string { return strconv.FormatUint(uint64(id), 36) }

func (s *Service) merge(request filesrpc.MergeRequest) (weight int64, err error) {
	from, err := s.base(request.Base)
	if err != nil {
		return 0, err
	}
	if d := s.draftOf(request.Run[0]); d != nil {
		time.Sleep(time.Until(d.due)) // a merge would compete all the more
	}
	err = s.merges.Do(func() error {
		stack, err := s.openStack(from, request.Volume, append(request.Run, request.Below...))
		if err != nil {
			return err
		}
		defer stack.Close()
		into, err := fsops.MakeDir(s.run.FD, dirName(request.Into))
		if err != nil {
			return err
		}
		defer fsops.Close(into)
		weight, err = layer.Merge(s.open, stack, len(request.Run), into)
		if err != nil {
			return err
		}
		v := from.volumes[request.Volume].identities
		identities, err := s.readIdentities(v, from.lowers(request.Volume, request.Run)[:len(request.Run)]...)
		if err != nil {
			return err
		}
		return s.recordLayer(v, dirName(request.Into), dirName(request.Into), identities)
	})
	return weight, err
}

func (s *Service) remove(ids []filesrpc.ID) error {
	wasBase := false
	s.mu.Lock()
	for _, id := range ids {
		s.packed[id].pin.Release()
		delete(s.packed, id)
		delete(s.sizes, id)
		if gone := s.bases[id]; gone != nil {
			for _, host := range gone.volumes[min(1, len(gone.volumes)):] {
				s.mounter.Discard(host.reusable)
			}
			s.closeBase(gone)
			wasBase = true
			delete(s.bases, id)
		}
	}
	s.mu.Unlock()
	s.removals.Add(func() {
		for _, id := range ids {
			s.dropDraft(id)
			s.forget(dirName(id))
			fsops.Discard(context.Background(), s.run.FD, dirName(id))
			s.dropLeftovers(func(left *leftover) bool { return left.base == id || isIn(left.origin, id) })
			s.origins.Forget(func(path string) bool { return wasBase || isIn(path, id) }) // an image is not in its base
		}
	})
	return nil
}
