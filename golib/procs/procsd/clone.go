package procsd

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/shim"
	"deltabox/golib/procs/holder"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
)

// clone is a generation built from an image. Its tasks are stopped under one tracer. Call start or discard.
type clone struct {
	generation *generation
	image      *image
	options    driver.RestoreOptions
	tracer     *ptrace.Tracer
	tasks      tree.Tasks
	anchors    []*newAnchor // those not yet handed to the generation
	processes  []*task.Rebuilt
	objects    *object.Restored
	ends       hostEnds
	filling    *sync.WaitGroup

	clocksStarted time.Time
	setBack       time.Duration
	expires       time.Duration // as in protocol.Cloned
}

// newAnchor is the memory that one family starts from, grabbed.
type newAnchor struct {
	*holder.Holder
	task *ptrace.Task
}

// build makes a clone of an image, which must be held meanwhile.
func (s *Service) build(tracer *ptrace.Tracer, i *image, view driver.ViewID, options driver.RestoreOptions) (*clone, error) {
	if i.dump != "" {
		return s.buildFromDump(tracer, i, view, options)
	}
	c := &clone{image: i, options: options, tracer: tracer, tasks: tree.Tasks{}, filling: &sync.WaitGroup{}}
	// Another thread gets the namespaces and mounts ready while the templates fork.
	entered := soon(func() (*generation, error) {
		g, err := s.takeEmpty()
		if err != nil {
			return nil, err
		}
		return g, g.enter(view)
	})
	defer tracer.KeepTogether()()
	err := c.forkAnchors(s, entered)
	var enterErr error
	c.generation, enterErr = entered()
	if err = errors.Join(enterErr, err); err == nil {
		err = c.assemble()
	}
	if err != nil {
		c.discard()
		return nil, err
	}
	c.generation.remember(i)
	c.generation.filling = c.filling
	c.generation.lineage = lineage{i.habits, i.depth + 1}
	return c, nil
}

// forkAnchors gives each family the memory of its heaviest process, in a holder that stays as its anchor.
func (c *clone) forkAnchors(s *Service, entered func() (*generation, error)) (err error) {
	for _, f := range c.image.families {
		source := s.seed.Holder
		if f.heaviest != nil && f.heaviest.space == nil {
			if a := c.takeHeadStart(s, f.heaviest.template, entered); a != nil {
				c.anchors = append(c.anchors, a)
				continue
			}
			if source, err = f.heaviest.template.ready(c.tracer, c.image, &s.chores); err != nil {
				return err
			}
		}
		held, t, err := source.Fork(c.tracer, 0)
		if errors.Is(err, ptrace.ErrGone) {
			return errTemplateKilled
		} else if err != nil {
			return err
		}
		c.anchors = append(c.anchors, &newAnchor{held, t})
		if f.heaviest != nil && f.heaviest.space != nil {
			if err := f.heaviest.space.Fill(t); err != nil {
				return fmt.Errorf("rebuild the memory of %s: %w", f.heaviest.Subject, err)
			}
		}
	}
	return failpoint.Check("clone-anchors")
}

func (c *clone) assemble() error {
	init, err := c.generation.init.Grab(c.tracer)
	if err != nil {
		return err
	}
	c.tasks[tree.InitPID] = init
	if err := c.resumeClocks(init); err != nil {
		return err
	}
	terminals, err := c.image.objects.OpenTerminals(c.generation.mounts.Tree())
	if err != nil {
		return err
	}
	defer terminals.Close()
	var newSession tree.NewSession
	if terminals != nil {
		newSession = terminals.Claim
	}
	for _, f := range c.image.families {
		if err := c.buildFamily(f, newSession); err != nil {
			return err
		}
	}
	if err := errors.Join(tree.Settle(c.image.members, c.tasks), failpoint.Check("clone-tree")); err != nil {
		return err
	}
	scene := object.Scene{Tree: c.generation.mounts.Tree(), Init: init, Terminals: terminals}
	for _, p := range c.image.processes {
		if err := p.live.Restore(c.tasks[p.PID], c.generation.mounts.Tree()); err != nil {
			return fmt.Errorf("%s: %w", p.Subject, err)
		}
		rebuilt, err := p.state.MakeThreads(c.tasks[p.PID])
		if err != nil {
			return fmt.Errorf("%s: %w", p.Subject, err)
		}
		c.processes = append(c.processes, rebuilt)
		scene.Processes = append(scene.Processes, &object.Process{Subject: p.Subject, Task: c.tasks[p.PID], UID: p.state.UID()})
	}
	if err := errors.Join(c.takeObjects(c.image.objects.Restore(&scene)), failpoint.Check("clone-objects")); err != nil {
		return err
	}
	return c.finish(init)
}

// finish gives the threads their state, and lets init go.
func (c *clone) finish(init *ptrace.Task) error {
	c.generation.past, c.generation.builtBy = c.image.past, math.MaxInt
	for i, p := range c.image.processes {
		var b ptrace.Batch
		p.advice.Set(&b)
		err := c.replaceUnreadStatFiles(i)
		if err == nil {
			err = c.processes[i].Finish(&b, c.generation.service.defaults)
		}
		if err == nil && c.image.past != nil {
			err = shim.MarkRebuilt(c.processes[i].Tasks[0], p.PID)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.Subject, err)
		}
	}
	// New processes then get the PIDs that they would have had.
	var b ptrace.Batch
	b.Call("set the last PID", unix.SYS_PWRITE64, holder.LastPIDFD, b.String(c.image.lastPID), len(c.image.lastPID), 0)
	if err := errors.Join(init.Run(&b), failpoint.Check("clone-finish")); err != nil {
		return err
	}
	c.releaseInit()
	c.catchUp()
	return nil
}

func (c *clone) releaseInit() {
	if init := c.tasks[tree.InitPID]; init != nil {
		delete(c.tasks, tree.InitPID)
		c.generation.releaseInit(init)
	}
}

func (c *clone) buildFamily(f family, newSession tree.NewSession) error {
	a := c.anchors[0]
	root, err := holder.Carry(a.task, c.generation.init.PID, f.RootPID())
	if err != nil {
		return err
	}
	var first ptrace.Batch
	holder.AddEntry(&first)
	if err := f.Build(root, &first, c.tasks, newSession); err != nil {
		return err
	}
	for _, pid := range f.Members {
		if f.heaviest == nil || pid != f.heaviest.PID {
			if err := c.rebuildMemory(pid); err != nil {
				return fmt.Errorf("rebuild the memory of process %d: %w", pid, err)
			}
		}
	}
	c.anchors = c.anchors[1:]
	if f.heaviest == nil {
		a.Abandon(a.task)
		return nil
	}
	return errors.Join(a.Park(a.task), c.generation.addAnchor(c.tasks[f.heaviest.PID].ID, f.heaviest.PID, a.Holder))
}

// rebuildMemory gives memory of its own to a process that was born with its family's.
func (c *clone) rebuildMemory(pid int) error {
	if err := tree.Blank(c.tasks[pid]); err != nil {
		return err
	}
	for _, p := range c.image.processes {
		if p.PID == pid {
			return p.space.Fill(c.tasks[pid])
		}
	}
	return nil // a zombie
}

func (c *clone) takeObjects(restored *object.Restored, err error) error {
	if c.objects = restored; err != nil {
		return err
	}
	c.ends = c.generation.takeOwnEnds()
	for _, end := range c.objects.HostEnds {
		err = errors.Join(err, c.generation.addChannel(end, &c.ends))
	}
	return err
}

// start lets the clone run. If it cannot be set off whole, it is killed, and the engine sees init's channel close.
func (c *clone) start() {
	defer c.objects.Close()
	c.generation.ran = true
	err := c.objects.Start()
	for _, p := range c.processes {
		err = errors.Join(err, p.StartClocks(c.generation.waits))
	}
	if err != nil {
		c.kill()
		c.generation.init.Kill()
		return
	}
	// Children go first, or a parent could find its stopped job still traced.
	for _, p := range slices.Backward(c.processes) {
		for _, t := range p.Tasks {
			_ = t.Resume() // it fails only for a task that has been killed
		}
	}
}

func (c *clone) kill() {
	for _, a := range c.anchors {
		a.Abandon(a.task)
	}
	c.anchors = nil
	c.tracer.KillMade()
	c.releaseInit()
}

func (c *clone) discard() {
	c.kill()
	c.ends.close()
	if c.objects != nil {
		c.objects.Close()
	}
	if g := c.generation; g != nil {
		g.service.chores.start(g.end)
	}
}
