package tree

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/procs/refusal"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
)

// Inspect finishes each Member, and refuses the relations that cannot be rebuilt.
// Every thread must have run a batch since the pause, so that late stops and continues have shown.
func (paused *Paused) Inspect() error {
	byPID := map[int]*Stopped{}
	for _, p := range paused.Processes {
		byPID[p.PID] = p
		for _, t := range p.Tasks {
			p.JobStop = max(p.JobStop, t.JobStop)
		}
	}
	for _, p := range paused.Processes {
		if parent := byPID[p.Parent]; parent != nil {
			if err := p.inspectWithParent(parent); err != nil {
				return err
			}
		}
	}
	if err := paused.AskStatuses(); err != nil {
		return err
	}
	return paused.refuseSharing()
}

// AskStatuses is needed since some kernels show 0 in /proc for a zombie that was not dumpable, as those are that CRIU
// ends with a signal. Its parent is told the truth.
func (paused *Paused) AskStatuses() error {
	for _, p := range paused.Processes {
		if !p.Zombie || p.Status != 0 {
			continue
		}
		reaper := paused.Init
		if parent := paused.Find(p.Parent); parent != nil {
			reaper = parent.Leader()
		}
		if err := p.askStatus(reaper); err != nil {
			return err
		}
	}
	return nil
}

func (p *Stopped) askStatus(parent *ptrace.Task) error {
	const exited, dumped, coreFlag = 1, 3, 0x80
	var b ptrace.Batch
	info := b.Reserve(128)
	b.Call("look at an ended child", unix.SYS_WAITID, unix.P_PID, p.PID, info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL)
	if err := parent.Run(&b); err != nil {
		return err
	}
	told := ptrace.Get[struct{ _, _, Code, _, PID, _, Status int32 }](&b, info)
	switch p.Status = unix.WaitStatus(told.Status); {
	case told.PID == 0:
		return refusal.Transient(p.Refuse("an exit that its parent cannot see yet"))
	case told.Code == exited:
		p.Status <<= 8
	case told.Code == dumped:
		p.Status |= coreFlag
	}
	return nil
}

func (p *Stopped) inspectWithParent(parent *Stopped) error {
	stat, err := procfs.ReadStat(p.Host)
	if err != nil {
		return err
	}
	if signal := stat.Number(procfs.StatExitSignal); signal != int(unix.SIGCHLD) {
		return refusal.Transient(p.Refuse("the exit signal %d in place of SIGCHLD", signal))
	}
	if p.JobStop == 0 {
		return nil
	}
	var b ptrace.Batch
	info := b.Reserve(128)
	b.Call("look for a stopped child", unix.SYS_WAITID, unix.P_PID, p.PID, info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT)
	err = parent.Leader().Run(&b)
	p.StopUnseen = ptrace.Get[int32](&b, info) != 0
	return err
}

func (paused *Paused) refuseSharing() error {
	for resource, name := range map[procfs.Resource]string{
		procfs.Memory: "memory", procfs.FileTable: "descriptor table", procfs.Directories: "working directory",
	} {
		distinct := procfs.Distinct[*Stopped]{Resource: resource}
		for _, p := range paused.Processes {
			if p.Zombie {
				continue
			}
			other, shared, err := distinct.Add(procfs.Ref{Task: p.Host}, p)
			if err != nil {
				return err
			}
			if shared {
				return refusal.Transient(p.Refuse("the same %s as %s", name, other.Subject))
			}
		}
	}
	return nil
}

// Leaders gives the leading thread of each process but the zombies.
func (paused *Paused) Leaders() (all []*ptrace.Task) {
	for _, p := range paused.Processes {
		if !p.Zombie {
			all = append(all, p.Leader())
		}
	}
	return all
}

// Members lists the places of all processes.
func (paused *Paused) Members() []Member {
	members := make([]Member, len(paused.Processes))
	for i, p := range paused.Processes {
		members[i] = p.Member
	}
	return members
}
