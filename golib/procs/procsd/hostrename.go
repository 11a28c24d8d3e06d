package procsd

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/log"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/procsrpc"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/wire"
)

// rebuildForHost is rebuildDirectory for a rename of the host's.
func (s *Service) rebuildForHost(request procsrpc.RebuildRequest) (wire.None, error) {
	var running *generation
	if err := s.with(request.Generation, func(_ *ptrace.Tracer, g *generation, _ *ptrace.Task) error { running = g; return nil }); err != nil {
		return true, err
	}
	running.serving.RLock()
	if files := running.mounts.Tree(); needsRebuild(files, request.Path) {
		files.Replicate(request.Path)
	}
	running.serving.RUnlock()
	return true, retryTransient(func() error {
		return s.with(request.Generation, func(tracer *ptrace.Tracer, g *generation, init *ptrace.Task) error {
			paused, err := g.pause(tree.PauseMost, tracer, init)
			if err != nil || !needsRebuild(g.mounts.Tree(), request.Path) {
				return err
			}
			return g.rebuild(paused, request.Path)
		})
	})
}

// rebuild makes a directory of a lower layer anew, and moves there what the processes hold in it.
func (g *generation) rebuild(paused *tree.Paused, dir string) (err error) {
	defer g.moveToCopies(paused)
	defer log.Step(g.context(), "rebuild-directory")(&err)
	return object.Repoint(g.scopeOf(paused), []string{dir}, nil, func() error { return g.mounts.Tree().Rebuild(dir) })
}

func needsRebuild(files Tree, dir string) bool {
	fd, err := fsops.OpenBeneath(files.Root(), "."+dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	found, needed := files.NeedsRebuild(fd)
	return needed && found == dir
}
