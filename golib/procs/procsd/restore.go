package procsd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/files/shim"
	"deltabox/golib/log"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/parked"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/ptrace"
)

// restore is a generation that is being built from saved processes. Its tasks are stopped under one tracer. Call start or discard.
type restore struct {
	ctx        context.Context // for the log
	generation *generation
	saved      *savedProcesses
	options    driver.RestoreOptions
	tracer     *ptrace.Tracer
	tasks      tree.Tasks
	anchors    []*newAnchor // those not yet handed to the generation
	anchored   []*process
	processes  []*task.Rebuilt
	objects    *object.Restored
	ends       hostEnds
	filling    *filling

	clocksStarted time.Time
	setBack       time.Duration
	expires       time.Duration // as in procsrpc.Restored
}

// newAnchor is the memory that one subtree starts from, grabbed.
type newAnchor struct {
	*parked.Process
	task *ptrace.Task
}

// build restores saved processes, which must be held meanwhile.
func (s *Service) build(ctx context.Context, tracer *ptrace.Tracer, saved *savedProcesses, view driver.ViewID, options driver.RestoreOptions) (*restore, error) {
	saved, err := s.intact(ctx, saved)
	if err != nil {
		return nil, err
	}
	build := s.buildFromMemory
	if saved.dump != "" {
		build = s.buildFromDump
	}
	r, err := build(ctx, tracer, saved, view, options)
	if err != nil && saved.fromElsewhere {
		err = explain(err)
	}
	return r, err
}

func (s *Service) buildFromMemory(ctx context.Context, tracer *ptrace.Tracer, saved *savedProcesses, view driver.ViewID, options driver.RestoreOptions) (*restore, error) {
	r := &restore{ctx: ctx, saved: saved, options: options, tracer: tracer, tasks: tree.Tasks{}, filling: &filling{}}
	// Another thread gets the namespaces and mounts ready while the templates fork.
	entered := soon(func() (_ *generation, err error) {
		defer log.Step(ctx, "restore.mounts")(&err)
		g, err := s.takeEmpty()
		if err != nil {
			return nil, err
		}
		g.logAs(ctx)
		return g, errors.Join(g.enter(view), r.route(g))
	})
	defer tracer.KeepTogether()()
	err := r.forkAnchors(s)
	var enterErr error
	r.generation, enterErr = entered()
	if err = errors.Join(enterErr, err); err == nil {
		err = r.assemble()
	}
	if err != nil {
		r.discard()
		return nil, err
	}
	r.generation.remember(saved)
	r.generation.filling = r.filling
	r.generation.inherited = inherited{workingSets: saved.workingSets}
	r.generation.ipcOwners.add(saved.ipcOwners...)
	for _, sub := range saved.subtrees {
		if t := sub.template(); t != nil {
			r.generation.depth = max(r.generation.depth, t.depth+1)
		}
	}
	return r, nil
}

// forkAnchors gives each subtree the memory that it starts from, in a parked process that stays as an anchor.
func (r *restore) forkAnchors(s *Service) (err error) {
	defer log.Step(r.ctx, "restore.fork")(&err)
	for _, sub := range r.saved.subtrees {
		source := s.zygote.Process
		if t := sub.template(); t != nil {
			if a := r.takeLazyMemory(s, t); a != nil {
				r.anchors = append(r.anchors, a)
				continue
			}
			if source, err = t.ready(r.ctx, r.tracer, &s.background); err != nil {
				return err
			}
		}
		held, t, err := source.Fork(r.tracer, 0)
		if errors.Is(err, ptrace.ErrGone) {
			return errTemplateKilled
		} else if err != nil {
			return err
		}
		r.anchors = append(r.anchors, &newAnchor{held, t})
		if sub.largest != nil && sub.template() == nil {
			if err := sub.largest.space.Fill(t); err != nil {
				return fmt.Errorf("rebuild the memory of %s: %w", sub.largest.Subject, err)
			}
		}
	}
	return failpoint.Check("restore-anchors")
}

func (r *restore) assemble() error {
	init, err := r.generation.init.Grab(r.tracer)
	if err != nil {
		return err
	}
	r.tasks[tree.InitPID] = init
	if err := r.resumeClocks(init); err != nil {
		return err
	}
	terminals, err := r.saved.objects.OpenTerminals(r.generation.mounts.Tree())
	if err != nil {
		return err
	}
	defer terminals.Close()
	if err := r.buildTree(terminals); err != nil {
		return err
	}
	if err := r.buildObjects(init, terminals); err != nil {
		return err
	}
	return r.finish(init)
}

// buildTree makes the processes, each with its memory and one thread.
func (r *restore) buildTree(terminals *object.Terminals) (err error) {
	defer log.Step(r.ctx, "restore.tree")(&err)
	var newSession tree.NewSession
	if terminals != nil {
		newSession = terminals.Claim
	}
	var shapings []*shaping
	for _, sub := range r.saved.subtrees {
		more, err := r.buildSubtree(sub, newSession)
		if shapings = append(shapings, more...); err != nil {
			return errors.Join(err, awaitShapings(shapings))
		}
	}
	if err := r.finishShapings(shapings); err != nil {
		return err
	}
	return errors.Join(tree.Settle(r.saved.members, r.tasks), failpoint.Check("restore-tree"))
}

// buildObjects gives them their other threads, and their kernel objects.
func (r *restore) buildObjects(init *ptrace.Task, terminals *object.Terminals) (err error) {
	defer log.Step(r.ctx, "restore.objects")(&err)
	scope := object.Scope{Tree: r.generation.mounts.Tree(), Init: init, Terminals: terminals, Replaced: r.replacedFile}
	scope.Tracker = r.generation.objectTracker()
	for i, p := range r.saved.processes {
		if err := p.live.Restore(r.tasks[p.PID], r.generation.mounts.Tree()); err != nil {
			return fmt.Errorf("%s: %w", p.Subject, err)
		}
		rebuilt, err := p.state.MakeThreads(r.tasks[p.PID], r.saved.objects.HighestNumber(i))
		if err != nil {
			return fmt.Errorf("%s: %w", p.Subject, err)
		}
		r.processes = append(r.processes, rebuilt)
		scope.Processes = append(scope.Processes, &object.Process{Subject: p.Subject, Task: r.tasks[p.PID], UID: p.state.UID()})
	}
	return errors.Join(r.takeObjects(r.saved.objects.Restore(&scope)), failpoint.Check("restore-objects"))
}

// finish gives the threads their state, and lets init go.
func (r *restore) finish(init *ptrace.Task) (err error) {
	defer log.Step(r.ctx, "restore.finish")(&err)
	r.generation.times, r.generation.builtBy = r.saved.times, math.MaxInt
	for i, p := range r.saved.processes {
		var b ptrace.Batch
		p.advice.Set(&b)
		if r.saved.times == nil {
			// It was stored with no shim, and no filter catches the calls that ask for times.
			_ = shim.Install(r.processes[i].Tasks[0]) // it may have no room
		}
		err := r.replaceUnreadStatFiles(i)
		if err == nil {
			err = r.processes[i].Finish(&b, r.generation.service.defaults)
		}
		if err == nil && r.saved.times != nil {
			err = shim.MarkRestored(r.processes[i].Tasks[0], p.PID)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.Subject, err)
		}
	}
	// New processes then get the PIDs that they would have had.
	var b ptrace.Batch
	b.Call("set the last PID", unix.SYS_PWRITE64, parked.LastPIDFD, b.String(r.saved.lastPID), len(r.saved.lastPID), 0)
	if err := errors.Join(init.Run(&b), failpoint.Check("restore-finish")); err != nil {
		return err
	}
	r.releaseInit()
	r.catchUp()
	return nil
}

func (r *restore) releaseInit() {
	if init := r.tasks[tree.InitPID]; init != nil {
		delete(r.tasks, tree.InitPID)
		r.generation.releaseInit(init)
	}
}

func (r *restore) takeObjects(restored *object.Restored, err error) error {
	if r.objects = restored; err != nil {
		return err
	}
	r.ends = r.generation.takeOwnEnds()
	for _, end := range r.objects.HostEnds {
		err = errors.Join(err, r.generation.addChannel(end, &r.ends))
	}
	return err
}

func (r *restore) kill() {
	for _, a := range r.anchors {
		a.Abandon(a.task)
	}
	r.anchors = nil
	r.tracer.KillMade()
	r.releaseInit()
}

func (r *restore) discard() {
	if r.generation != nil {
		r.generation.ended.Store(true)
	}
	r.kill()
	r.filling.end(r.ctx)
	r.ends.close()
	if r.objects != nil {
		r.objects.Close()
	}
	if g := r.generation; g != nil {
		g.service.background.start(g.end)
	}
}
