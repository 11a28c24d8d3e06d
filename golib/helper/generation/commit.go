package generation

import (
	"errors"
	"sync/atomic"

	"deltabox/golib/driver"
	"deltabox/golib/failpoint"
	"deltabox/golib/helper/view"
	"deltabox/golib/procdriver/protocol"
)

func (s *Service) commit(request protocol.CommitRequest) (protocol.Committed, []int, error) {
	var reply protocol.Committed
	var ends hostEnds
	err := s.inPause(request.Generation, func(p *pause) (err error) {
		switch {
		case request.Next == 0, request.Next == driver.SameMounts:
			err = p.finishTemplates()
		case p.wantsClone || !p.image.objects.CanFollow():
			err = p.goOnInClone(request.Next, &ends)
		default:
			err = p.goOnInPlace(request.Next)
		}
		if err != nil {
			return err
		}
		p.image.objects.LetGoOutside()
		p.box.current.remember(p.image)
		s.images.put(request.Image, p.image)
		reply = protocol.Committed{Costs: p.image.costs(), Channels: ends.Channels}
		reply.Costs.Lightweight = request.Next == 0 && p.shared && !p.forked
		return nil
	})
	return reply, ends.fds, err
}

// remember notes the checkpoint that the generation's processes have just gone through, or come from.
func (g *generation) remember(i *image) {
	earlier := g.files
	g.files, g.earlier = i.files.Hold(), i.byPID()
	earlier.Release()
}

func (p *pause) finishTemplates() error {
	return errors.Join(p.finishForks(), failpoint.Check("checkpoint-templates"))
}

// goOnInPlace moves the stopped processes to the next mounts.
func (p *pause) goOnInPlace(next driver.ViewID) error {
	// Another thread waits for the mounts and enters them, while the anchors fork.
	var arrived atomic.Bool
	enter := soon(func() (*view.Switch, error) {
		defer arrived.Store(true)
		return p.generation.stage.Enter(next)
	})
	err := p.finishTemplates()
	if err == nil {
		p.warm(&arrived)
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
	if err != nil && entered.Undo() != nil {
		p.killAll() // better dead than writing to mounts that nobody keeps
	}
	return err
}

// warm spends the wait for the mounts on the copy-on-write faults that the forks have just set up.
func (p *pause) warm(until *atomic.Bool) {
	for _, s := range p.sources {
		if s.record.template == nil {
			continue
		}
		for b := range p.image.habits.Plan(s.PID, s.record.layout.Writable()) {
			if until.Load() || s.Leader().Run(b) != nil {
				return
			}
		}
	}
}

// follow opens again, on the present tree, all that the processes hold on another.
func (p *pause) follow() error {
	p.scene.Tree = p.generation.stage.Tree()
	follow, err := p.image.objects.PrepareFollow(&p.scene)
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

// killAll ends the generation's processes: the kernel kills a PID namespace with its init.
func (p *pause) killAll() { p.frozen.Init.Kill() }

// goOnInClone replaces the generation with a clone of the new image. Until that is whole, the old one is untouched.
func (p *pause) goOnInClone(next driver.ViewID, ends *hostEnds) error {
	old := p.generation
	if err := p.finishTemplates(); err != nil {
		return err
	}
	built, err := old.service.build(p.tracer, p.image, next, driver.CloneOptions{})
	if err != nil {
		return err
	}
	if err := p.box.confine(p.tracer, built.generation); err != nil {
		built.discard()
		return err
	}
	// The image refers to the old mounts, which can be made read-only only when nothing writes to them.
	old.guard.Stop()
	p.killAll()
	if err := old.stage.Retire(); err != nil {
		built.discard()
		return err
	}
	p.box.adopt(built.generation)
	old.service.chores.start(old.end)
	*ends, built.ends = built.ends, hostEnds{}
	built.start()
	return nil
}
