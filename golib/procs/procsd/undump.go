package procsd

import (
	"cmp"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/procs/criu"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// buildFromDump is build for an image that CRIU has made.
func (s *Service) buildFromDump(tracer *ptrace.Tracer, i *image, view driver.ViewID, options driver.RestoreOptions) (*clone, error) {
	g, err := soon(func() (*generation, error) { // this thread is tracing
		if _, err := s.probe(driver.CRIU); err != nil { // the image may be another program's
			return nil, err
		}
		return s.takeEmpty()
	})()
	if err != nil {
		return nil, err
	}
	c := &clone{generation: g, image: i, options: options, tracer: tracer, tasks: tree.Tasks{}, filling: &sync.WaitGroup{}}
	if err = g.enter(view); err == nil {
		err = c.undump()
	}
	if err != nil {
		c.discard()
		return nil, err
	}
	g.remember(i)
	g.lineage = lineage{habits: i.habits}
	return c, nil
}

func (c *clone) undump() error {
	g := c.generation
	init, err := g.init.Grab(c.tracer)
	if err != nil {
		return err
	}
	c.tasks[tree.InitPID] = init
	if err := c.resumeClocks(init); err != nil {
		return err
	}
	pager := c.startPager()
	err = g.restore(c.tracer, init, c.image.dump, pager)
	if pager != nil {
		c.awaitPager(pager)
	}
	if err := cmp.Or(err, failpoint.Check("criu-restore")); err != nil {
		return err
	}
	// They were lent when they were dumped, so they sleep in the stub.
	frozen, err := tree.Freeze(c.tracer, init, task.Waits{})
	if err != nil {
		return err
	}
	for _, p := range frozen.Processes {
		for _, t := range p.Tasks {
			t.Own()
		}
	}
	if m, lacking := frozen.Lacks(c.image.members); lacking {
		return c.subject(m.PID).Refuse("a parent, group or session that CRIU does not keep")
	}
	if err := frozen.StopJobs(c.image.members); err != nil {
		return err
	}
	scene := object.Scene{Tree: g.mounts.Tree(), Init: init}
	for _, p := range c.image.processes {
		found := frozen.Find(p.PID)
		if found == nil {
			return errBadImage
		}
		rebuilt, err := p.state.AdoptThreads(&found.Live)
		if err != nil {
			return err
		}
		c.processes = append(c.processes, rebuilt)
		scene.Processes = append(scene.Processes, &object.Process{Subject: p.Subject, Task: rebuilt.Tasks[0], UID: p.state.UID()})
	}
	if err := c.image.prove(scene); err != nil {
		return err
	}
	if scene.Terminals, err = c.image.objects.OpenTerminals(scene.Tree); err != nil {
		return err
	}
	defer scene.Terminals.Close()
	if scene.Terminals != nil {
		if err := scene.Terminals.ClaimAll(&scene); err != nil {
			return err
		}
	}
	if err := c.takeObjects(c.image.objects.Complete(&scene)); err != nil {
		return err
	}
	return c.finish(init)
}

func (c *clone) subject(pid int) refusal.Subject {
	if p := c.image.byPID()[pid]; p != nil {
		return p.Subject
	}
	return refusal.Subject{PID: pid, Name: "a zombie"}
}

// restore fills an empty generation, whose init is stopped, with the processes of a dump.
func (g *generation) restore(tracer *ptrace.Tracer, init *ptrace.Task, d dump, pager *criu.Pager) error {
	s := g.service
	s.restoring.put(g.namespace, true)
	defer s.restoring.take(g.namespace)
	between, err := s.criu.Restore(tracer, criu.Restore{Directory: string(d), Init: init.ID}, pager)
	if err != nil {
		return err
	}
	pidfd, err := unix.PidfdOpen(between, 0)
	if err != nil {
		return fmt.Errorf("find the processes that CRIU has restored: %w", err)
	}
	defer unix.Close(pidfd)
	// Init adopts the go-between's children.
	if err := unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0); err != nil {
		return fmt.Errorf("end a go-between: %w", err)
	}
	return criu.AwaitEnd(pidfd)
}

// prove refuses a checkpoint whose first clone has, from CRIU, other objects than the original.
func (i *image) prove(scene object.Scene) (err error) {
	if !i.unproven {
		return nil
	}
	scene.ForCRIU = true
	for _, p := range scene.Processes {
		if p.Maps, err = procfs.ReadMaps(p.Task.ID); err != nil {
			return err
		}
	}
	copied, err := object.Capture(&scene)
	if err != nil {
		return err
	}
	defer copied.Release()
	if err := i.objects.Compare(&scene, copied); err != nil {
		return err
	}
	i.objects.DropDumped()
	i.unproven = false
	return nil
}
