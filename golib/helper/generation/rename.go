package generation

import (
	"errors"

	"deltabox/golib/fault"
	"deltabox/golib/helper/object"
	"deltabox/golib/helper/rename"
	"deltabox/golib/helper/seccomp"
)

// answerRename lets a rename through, unless overlayfs would refuse it for naming a directory of a
// lower layer. That directory is first rebuilt in the upper.
func (s *Service) answerRename(box *sandbox, request *seccomp.Request) {
	decide := func() {
		_, failed := box.renameFailed.take(request.Task)
		needed := !failed && box.current != nil && len(box.current.toRebuild(request)) > 0
		box.mu.Unlock()
		if needed {
			s.whileFrozen(box, request, rebuildDirectories)
		} else {
			s.listener.Continue(request)
		}
	}
	if box.mu.TryLock() {
		decide()
		return
	}
	fault.Go(func() {
		box.mu.Lock()
		decide()
	}, nil)
}

func (g *generation) toRebuild(request *seccomp.Request) []string {
	return rename.NeedsRebuild(g.stage.Tree(), int(request.Task), int(request.Number), request.Args)
}

func rebuildDirectories(call *interrupted) error {
	g := call.generation
	paths := g.toRebuild(call.Request)
	scene := object.Scene{Tree: g.stage.Tree()}
	for _, p := range call.frozen.Processes {
		if !p.Zombie {
			scene.Processes = append(scene.Processes, &object.Process{Subject: p.Subject, Task: p.Leader()})
		}
	}
	err := object.Repoint(&scene, paths, func() (err error) {
		for _, path := range paths {
			err = errors.Join(err, rename.Rebuild(g.stage.Tree(), path))
		}
		return err
	})
	if err != nil {
		call.box.renameFailed.put(call.Task, true) // it then gets the kernel's EXDEV
	}
	return nil
}
