package procsd

import (
	"context"
	"slices"
	"sync/atomic"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/log"
	"deltabox/golib/procs/procsrpc"
)

func (s *Service) commit(ctx context.Context, request procsrpc.CommitRequest) (costs driver.Costs, err error) {
	err = s.inPause(request.Generation, func(p *pause) (err error) {
		p.ctx = ctx
		if p.staying || request.Next == 0 || request.Next == driver.SameMounts {
			err = p.goOnAsItIs(request.Next)
		} else {
			err = p.goOnInNext(request.Next)
		}
		if err != nil {
			return err
		}
		if p.saved.dump == "" {
			p.generation.remember(p.saved)
		} else { // a dump knows nothing of the files that the processes still map
			p.generation.earlier = nil
		}
		s.saved.put(request.Saved, p.saved)
		if slices.ContainsFunc(p.keepings, func(k *keeping) bool { return k.isNew }) {
			s.background.start(func() { s.finishWhenIdle(ctx, p.saved) })
		}
		costs = p.saved.costs()
		costs.Lightweight = request.Next == 0 && p.foundNoChange()
		return nil
	})
	return costs, err
}

// remember notes the checkpoint that the generation's processes have just gone through, or come from.
func (g *generation) remember(saved *savedProcesses) {
	earlier := g.files
	g.files, g.earlier = saved.files.Hold(), saved.byPID()
	earlier.Release()
}

func (p *pause) finishTemplates() (err error) {
	defer log.Step(p.ctx, "checkpoint.fork")(&err)
	if err := p.finishForks(); err != nil {
		return err
	}
	for _, k := range p.keepings {
		if err := k.finish(); err != nil {
			return err
		}
	}
	return failpoint.Check("checkpoint-templates")
}

// goOnInNext moves the stopped processes to the next mounts.
func (p *pause) goOnInNext(next driver.ViewID) error {
	// Another thread waits for the mounts and enters them, while the anchors fork.
	var arrived atomic.Bool
	enter := soon(func() (_ Switch, err error) {
		defer arrived.Store(true)
		defer log.Step(p.ctx, "checkpoint.mounts")(&err)
		return p.generation.mounts.Enter(next)
	})
	err := p.finishTemplates()
	if err == nil {
		p.prefault(&arrived)
	}
	entered, enterErr := enter()
	if enterErr != nil {
		return enterErr
	}
	if err == nil {
		err = p.follow()
	}
	if err == nil {
		err = entered.Commit()
	}
	if err != nil {
		p.killUnlessBack(entered.Undo())
	}
	return err
}

// prefault spends the wait for the mounts on the copy-on-write faults that the forks have just set up.
func (p *pause) prefault(until *atomic.Bool) {
	for _, k := range p.keepings {
		s := k.forked
		if s == nil {
			continue
		}
		for b := range p.saved.workingSets.Plan(s.PID, s.record.layout.Writable()) {
			if until.Load() || s.Leader().Run(b) != nil {
				return
			}
		}
	}
}

// follow opens again, on the present tree, all that the processes hold on another.
func (p *pause) follow() (err error) {
	defer log.Step(p.ctx, "checkpoint.switch")(&err)
	p.scope.Tree = p.generation.mounts.Tree()
	follow, err := p.saved.objects.PrepareFollow(&p.scope)
	if err != nil {
		return err
	}
	if err := failpoint.Check("checkpoint-follow"); err != nil {
		follow.Abort()
		return err
	}
	p.followed = true
	return follow.Apply()
}

// killUnlessBack takes the outcome of a return to the old mounts. Better dead than writing to mounts that nobody keeps.
func (p *pause) killUnlessBack(err error) {
	if err != nil {
		p.generation.warnKilled("returning to their mounts", err)
		p.paused.Init.Kill() // the kernel kills a PID namespace with its init
	}
}

// goOnAsItIs leaves the processes on their mounts. A next view is used up for the saved processes.
func (p *pause) goOnAsItIs(next driver.ViewID) error {
	s := p.generation.service
	if p.saved.dump != "" {
		proof, err := s.build(p.ctx, p.tracer, p.saved, next, driver.RestoreOptions{})
		if err == nil {
			proof.discard()
		}
		return err
	}
	if p.newlyMapped {
		// This thread is tracing. The anchors fork meanwhile.
		open := func(tree Tree) error { return p.saved.files.OpenSavedCopies(tree) }
		if _, err := soon(func() (_ bool, err error) {
			defer log.Step(p.ctx, "checkpoint.mounts")(&err)
			return true, s.openInView(next, open)
		})(); err != nil {
			return err
		}
	}
	p.saved.files.ListSavedCopies()
	return p.finishTemplates()
}

// openInView enters a view in a generation of its own, for files to be opened in it, and then makes it read-only.
func (s *Service) openInView(id driver.ViewID, open func(Tree) error) error {
	g, err := s.takeEmpty()
	if err != nil {
		return err
	}
	defer s.background.start(g.end)
	if err := g.enter(id); err != nil {
		return err
	}
	if err := open(g.mounts.Tree()); err != nil {
		return err
	}
	return g.mounts.Retire() // its init holds nothing of the view but its root
}
