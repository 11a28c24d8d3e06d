package procsd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/log"
	"deltabox/golib/procs/criu"
	"deltabox/golib/procs/object"
	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/task"
	"deltabox/golib/procs/tree"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// buildFromDump is build for processes that CRIU has saved.
func (s *Service) buildFromDump(ctx context.Context, tracer *ptrace.Tracer, saved *savedProcesses, view driver.ViewID, options driver.RestoreOptions) (*restore, error) {
	g, err := soon(func() (*generation, error) { // this thread is tracing
		if _, err := s.probe(driver.CRIU); err != nil { // the dump may be another program's
			return nil, err
		}
		return s.takeEmpty()
	})()
	if err != nil {
		return nil, err
	}
	g.logAs(ctx)
	r := &restore{ctx: ctx, generation: g, saved: saved, options: options, tracer: tracer, tasks: tree.Tasks{}, filling: &filling{}}
	if err = step(ctx, "restore.mounts", func() error { return errors.Join(g.enter(view), r.route(g)) }); err == nil {
		err = r.assembleFromDump()
	}
	if err != nil {
		r.discard()
		return nil, err
	}
	g.remember(saved)
	g.inherited = inherited{workingSets: saved.workingSets}
	return r, nil
}

func (r *restore) assembleFromDump() error {
	g := r.generation
	init, err := g.init.Grab(r.tracer)
	if err != nil {
		return err
	}
	r.tasks[tree.InitPID] = init
	if err := r.resumeClocks(init); err != nil {
		return err
	}
	d := r.saved.dump
	if replaced := r.saved.hostFiles.AllReplaced(g.mounts.Tree()); len(replaced) > 0 {
		directory, err := g.service.files.NewScratch()
		if err != nil {
			return err
		}
		defer dump(directory).remove()
		if err := criu.Substitute(string(d), directory, replaced); err != nil {
			return fmt.Errorf("give CRIU the files that the host has replaced: %w", err)
		}
		d = dump(directory)
	}
	pager := r.startPager()
	err = g.restoreDump(r.ctx, r.tracer, init, d, pager)
	if pager != nil {
		g.ended.Store(err != nil) // the pager then fails too
		r.awaitPager(pager)
	}
	if err := cmp.Or(err, failpoint.Check("criu-restore")); err != nil {
		return err
	}
	// They were handed over when they were dumped, so they sleep in the stub.
	paused, err := tree.Pause(r.tracer, init, task.Waits{})
	if err != nil {
		return err
	}
	for _, p := range paused.Processes {
		for _, t := range p.Tasks {
			t.Own()
		}
	}
	if err := paused.AskStatuses(); err != nil {
		return err
	}
	if m, lacking := paused.Lacks(r.saved.members); lacking {
		return r.subject(m.PID).Refuse("a parent, group or session that CRIU does not keep")
	}
	if err := paused.StopJobs(r.saved.members); err != nil {
		return err
	}
	scope := object.Scope{Tree: g.mounts.Tree(), Init: init, Replaced: r.replacedFile}
	for _, p := range r.saved.processes {
		found := paused.Find(p.PID)
		if found == nil {
			return errDamaged
		}
		rebuilt, err := p.state.AdoptThreads(&found.Live)
		if err != nil {
			return err
		}
		r.processes = append(r.processes, rebuilt)
		scope.Processes = append(scope.Processes, &object.Process{Subject: p.Subject, Task: rebuilt.Tasks[0], UID: p.state.UID()})
	}
	if err := r.saved.prove(r.ctx, scope); err != nil {
		return err
	}
	if scope.Terminals, err = r.saved.objects.OpenTerminals(scope.Tree); err != nil {
		return err
	}
	defer scope.Terminals.Close()
	if scope.Terminals != nil {
		if err := scope.Terminals.ClaimAll(&scope); err != nil {
			return err
		}
	}
	if err := step(r.ctx, "restore.objects", func() error { return r.takeObjects(r.saved.objects.Complete(&scope)) }); err != nil {
		return err
	}
	return r.finish(init)
}

func (r *restore) subject(pid int) refusal.Subject {
	if p := r.saved.byPID()[pid]; p != nil {
		return p.Subject
	}
	return refusal.Subject{PID: pid, Name: "a zombie"}
}

// restoreDump fills an empty generation, whose init is stopped, with the processes of a dump.
func (g *generation) restoreDump(ctx context.Context, tracer *ptrace.Tracer, init *ptrace.Task, d dump, pager *criu.Pager) (err error) {
	defer log.Step(ctx, "criu.restore")(&err)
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

// prove refuses a checkpoint whose first restore has, from CRIU, other objects than the original.
func (s *savedProcesses) prove(ctx context.Context, scope object.Scope) (err error) {
	if !s.unproven {
		return nil
	}
	defer log.Step(ctx, "criu.prove")(&err)
	scope.ForCRIU = true
	for _, p := range scope.Processes {
		if p.Maps, err = procfs.ReadMaps(p.Task.ID); err != nil {
			return err
		}
	}
	copied, err := object.Capture(&scope)
	if err != nil {
		return err
	}
	defer copied.Release()
	if err := s.objects.Compare(&scope, copied); err != nil {
		return err
	}
	s.objects.DropDumped()
	s.unproven = false
	return nil
}
