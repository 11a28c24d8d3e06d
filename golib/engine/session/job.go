package session

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"deltabox/golib/driver"
	"deltabox/golib/engine/channel"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/output"
	"deltabox/golib/engine/repl"
)

// JobID names something that the engine started, in every state that has it. PIDs cannot: branches reuse them.
type JobID uint64

// lastJob starts at random, so that the jobs in another program's checkpoint keep their IDs to themselves.
var lastJob atomic.Uint64

func init() { lastJob.Store(rand.Uint64() >> 3) }

// role is what a job uses a channel for.
type role uint64

const (
	inputRole role = iota
	stdoutRole
	stderrRole
	replyRole
	roleCount
)

func (id JobID) channel(use role) driver.ChannelID {
	return driver.ChannelID(uint64(id)*uint64(roleCount) + uint64(use))
}

func splitChannel(id driver.ChannelID) (JobID, role) {
	return JobID(uint64(id) / uint64(roleCount)), role(uint64(id) % uint64(roleCount))
}

// job is a child of init. It is forgotten when it ends, unless a handle may still ask about it.
type job struct {
	jobState `stored:"jobState"`
	runner   *waiter    `stored:"-"` // of the run that started it
	watchers []*watcher `stored:"-"`
}

type jobState struct {
	id       JobID          `stored:"id"`
	pid      int            `stored:"pid"`
	exited   bool           `stored:"exited"`
	exitCode int            `stored:"exitCode"`
	held     bool           `stored:"held"`   // by a process handle
	merged   bool           `stored:"merged"` // standard error counts as standard output; only older checkpoints have it
	unread   output.Capture `stored:"unread"`
	terminal bool           `stored:"terminal"`
	inLine   bool           `stored:"inLine"` // the last key typed there left a line unfinished
	launch   *launch        `stored:"launch"` // nil unless Launch started it
}

func copyJobs(jobs map[JobID]*job) map[JobID]*job {
	copied := make(map[JobID]*job, len(jobs))
	for id, j := range jobs {
		state := j.jobState
		if state.unread = j.unread.Copy(); j.launch != nil {
			if j.launch.over {
				continue // it stays only for its listeners
			}
			state.launch = j.launch.saved()
		}
		copied[id] = &job{jobState: state}
	}
	return copied
}

// spawnAs starts a job with a pipe at each of fds, and names the channels of its terminal. It must run inside useDrivers,
// so that no checkpoint holds the process without the job. adopt runs under the lock, before anything is heard from the job.
func (s *Session) spawnAs(ctx context.Context, user driver.User, command driver.Command, fds map[role]int, adopt func(*job)) error {
	command.User = user
	id := JobID(lastJob.Add(1))
	sides := channel.Saved{}
	for use := range roleCount {
		if fd, wanted := fds[use]; wanted {
			command.Pipes = append(command.Pipes, driver.Pipe{Channel: id.channel(use), FD: fd, Input: use == inputRole})
			sides[id.channel(use)] = channel.Side{Input: use == inputRole}
		}
	}
	if t := command.Terminal; t != nil {
		t.Input, t.Output = id.channel(inputRole), id.channel(stdoutRole)
		sides[t.Input], sides[t.Output] = channel.Side{Input: true, Terminal: true}, channel.Side{Terminal: true}
	}
	s.locked(func() {
		s.channels.Drain(driver.Exits) // what has ended by now is not this job
		s.spawning++
		// These go with the sandbox and not with its state, and lie under the user's own.
		command.Env, _ = environ.Merge(s.sandbox.Network.Env(), command.Env)
	})
	// A spawn that was given up halfway would leave a process that nobody knows.
	pid, files, err := s.generation.Spawn(context.WithoutCancel(ctx), command)

	s.mu.Lock()
	defer s.mu.Unlock()
	exit, exitedEarly := s.earlyExits[pid]
	if s.spawning--; s.spawning <= 0 {
		s.earlyExits = nil
	}
	if err != nil {
		return err
	}
	s.channels.Attach(sides, files)
	if err := s.ended(); err != nil {
		return err
	}
	j := &job{jobState: jobState{id: id, pid: pid, terminal: command.Terminal != nil}}
	s.jobs[id] = j
	adopt(j)
	if exitedEarly {
		s.jobExited(j, exit)
	}
	return nil
}

func (s *Session) receiveExits(data []byte) {
	records := slices.Concat(s.exitBytes, data)
	whole := len(records) - len(records)%driver.ExitSize
	s.exitBytes = records[whole:]
	for record := range slices.Chunk(records[:whole], driver.ExitSize) {
		exit := driver.ParseExit(record)
		if j := s.runningJob(exit.PID); j != nil {
			s.jobExited(j, exit)
		} else if s.spawning > 0 {
			if s.earlyExits == nil {
				s.earlyExits = map[int]driver.Exit{}
			}
			s.earlyExits[exit.PID] = exit
		}
	}
}

func (s *Session) runningJob(pid int) *job {
	for _, j := range s.jobs {
		if j.pid == pid && !j.exited {
			return j
		}
	}
	return nil
}

func (s *Session) jobExited(j *job, exit driver.Exit) {
	s.channels.Drain(j.id.channel(replyRole))
	s.drainOutput(j.id)
	s.channels.Disown(j.id.channel(stdoutRole))
	j.exited, j.exitCode = true, repl.ExitCode(exit)
	s.channels.DropInput(j.id.channel(inputRole))
	if j.launch != nil {
		s.settle(j)
	} else if !j.held {
		delete(s.jobs, j.id) // what it left in the background is read and dropped
	}
	if c := s.replOf(j.id); c != nil {
		c.died(exit)
	}
	if j.runner != nil {
		s.answer(j.runner, repl.Reply{ExitCode: j.exitCode})
	}
	s.wakeWatchers(j)
}

// drainOutput is called when a job says that it has finished: all that it printed is in the pipes by then.
func (s *Session) drainOutput(id JobID) {
	s.channels.Drain(id.channel(stdoutRole))
	s.channels.Drain(id.channel(stderrRole))
}

func (s *Session) receiveOutput(j *job, stderr bool, data []byte) {
	stderr = stderr && !j.merged
	switch {
	case j.runner != nil:
		j.runner.print(stderr, data)
	case j.launch != nil:
		s.tell(j, stderr, data)
	case j.held:
		j.unread.Add(stderr, data)
		s.wakeWatchers(j)
	}
}
