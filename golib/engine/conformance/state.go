package conformance

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/fault"
)

// set and holds keep one value in both memory and a file.
func (r *rig) set(value int) {
	r.Helper()
	r.eval(fmt.Sprintf("x = %d\nwith open('x', 'w') as f: f.write(str(x))", value))
}

func (r *rig) holds(value int) {
	r.Helper()
	equal(r, r.eval("x"), strconv.Itoa(value))
	equal(r, r.read("x"), strconv.Itoa(value))
}

func (r *rig) parentOf(child, want api.Checkpoint) {
	r.Helper()
	info, _ := child.Describe()
	equal(r, info.Parent, want)
}

const waitForGo = "import os, time\nprint('waiting')\nwhile not os.path.exists('go'): time.sleep(0.005)\n"

var stateCases = map[string]func(*rig){
	"back, forward and sideways": func(r *rig) {
		var saved []api.Checkpoint
		for value := range 3 {
			r.set(value)
			saved = append(saved, r.checkpoint(""))
		}
		r.rollback(saved[0])
		r.set(3)
		saved = append(saved, r.checkpoint(""))
		r.parentOf(saved[3], saved[0])
		equal(r, saved[0].Release(), nil)
		fails(r, r.box.Rollback(saved[0]), fault.CheckpointNotFound)
		for _, value := range []int{2, 3, 1, 1, 2} {
			r.rollback(saved[value])
			r.holds(value)
			r.set(9)
		}
	},
	"before the interpreter is ready": func(r *rig) {
		early := r.checkpoint("")
		r.set(1)
		r.rollback(early)
		r.raises("x", "NameError")
	},
	"forks go their own ways": func(r *rig) {
		r.set(7)
		first := r.checkpoint("")
		forks := append(r.each(r.box.Fork(3, api.ForkReseed)), r.each(first.Fork(2, api.ForkReseed))...)
		for value, fork := range forks {
			fork.holds(7)
			fork.set(value)
		}
		r.holds(7)
		equal(r, r.stats().Checkpoints, 1)
		r.parentOf(r.checkpoint(""), first)
		r.box.Close()
		for value, fork := range forks {
			fork.holds(value)
			r.parentOf(fork.checkpoint(""), first)
		}
	},
	"reseeding": func(r *rig) {
		r.eval("import random, ssl; ssl.RAND_bytes(1)")
		for _, draw := range []string{"random.random()", "ssl.RAND_bytes(16)"} {
			own := r.each(r.box.Fork(2, api.ForkReseed))
			equal(r, own[0].eval(draw) != own[1].eval(draw), true)
		}
		same := r.each(r.box.Fork(2, 0))
		equal(r, same[0].eval("random.random()"), same[1].eval("random.random()"))

		fork := r.each(r.box.Fork(1, api.ForkReseed))[0]
		start := fork.checkpoint("")
		drawn := fork.eval("random.random()")
		fork.rollback(start)
		equal(r, fork.eval("random.random()"), drawn)
	},
	"calls go on through a checkpoint and end at a rollback": func(r *rig) {
		code := r.underway(r.box.RunCode([]byte(waitForGo+"x = 5; print('late'); x"), streamed))
		run := r.underway(r.box.Run("echo 1; until [ -e go ]; do sleep 0.01; done; echo 2", streamed))
		busy := r.checkpoint("")
		r.write("go", "")
		equal(r, string(r.result(code).Stdout), "waiting\nlate\n")
		equal(r, string(r.result(run).Stdout), "1\n2\n")

		endless := r.underway(r.box.RunCode([]byte("print()\nwhile True: pass"), streamed))
		r.rollback(busy)
		fails(r, endless, fault.RolledBack)
		queued := r.box.RunCode([]byte("x + 1"), api.RunOptions{})
		r.write("go", "")
		result := r.result(queued)
		equal(r, string(result.Text)+string(result.Stdout), "6")
	},
	"a timeout interrupts a restored request": func(r *rig) {
		r.underway(r.box.RunCode([]byte("x = 1\n"+waitForGo), streamed))
		r.underway(r.box.Shell("y=2; echo; sleep 100", streamed))
		r.rollback(r.checkpoint(""))
		equal(r, r.result(r.box.RunCode([]byte("x = 2"), brief)).TimedOut, true)
		equal(r, r.result(r.box.Shell("y=3", brief)).TimedOut, true)
		equal(r, r.eval("x"), "1")
		r.shell("echo $y", "2\n", 0)
	},
	"no byte is lost or repeated": func(r *rig) {
		var input bytes.Buffer
		for i := range 100000 {
			fmt.Fprintln(&input, i)
		}
		slow := r.start("for i in $(seq 20); do dd bs=20000 count=1 2>/dev/null; sleep 0.01; done; cat")
		equal(r, failureOf(slow.Send(input.Bytes(), true)), nil)
		var saved []api.Checkpoint
		for range 5 {
			saved = append(saved, r.checkpoint(""))
		}
		for _, checkpoint := range append(saved, saved[0]) {
			r.result(slow.Wait(call.Forever))
			equal(r, bytes.Equal(r.result(slow.Read(0)).Stdout, input.Bytes()), true)
			r.rollback(checkpoint)
		}
	},
	"a handle follows its process": func(r *rig) {
		before := r.checkpoint("")
		cat := r.start("cat")
		alive := r.checkpoint("")
		equal(r, failureOf(cat.Send(nil, true)), nil)
		r.result(cat.Wait(call.Forever))
		ended := r.checkpoint("")

		r.rollback(before)
		r.start("sleep 100") // likely with the same PID
		fails(r, cat.Wait(0), fault.RolledBack)
		r.rollback(alive)
		r.echoes(cat, "back")
		r.rollback(ended)
		equal(r, r.result(cat.Wait(0)).Running, false)
	},
	"a rollback brings dead REPLs back": func(r *rig) {
		r.set(1)
		r.shell("y=2; sleep 100 &", "", 0)
		alive := r.checkpoint("")
		r.raises("import os; os._exit(1)", "InterpreterDied")
		r.shell("kill %1; exit", "", 0)
		r.rollback(alive)
		r.holds(1)
		r.shell("echo $y; kill %1; wait %1", "2\n", 143)
	},
	"checkpoints amid calls": func(r *rig) {
		r.set(0)
		var calls []*call.Call[api.Result]
		for i := range 20 {
			calls = append(calls, r.box.RunCode([]byte("x += 1; print(x)"), api.RunOptions{}),
				r.box.Run(fmt.Sprint("echo ", i+1), api.RunOptions{}))
			equal(r, r.checkpoint("").Release(), nil)
		}
		for i, c := range calls {
			equal(r, strings.TrimSpace(string(r.result(c).Stdout)), strconv.Itoa(i/2+1))
		}
	},
	"a diff is of the state that it began in": func(r *rig) {
		start := r.checkpoint("")
		for range 20 {
			r.write("new", "")
			r.settled()
			diff := r.box.Diff(nil)
			r.rollback(start)
			ended := end(r, diff)
			equal(r, len(ended.Value.Changes) == 1 || fault.Is(ended.Err, fault.RolledBack), true)
		}
	},
	"a fork's own checkpoint is not evicted": func(r *rig) {
		r.set(1)
		r.backend.SetBudget(api.NoMemory, false)
		r.each(r.box.Fork(4, 0))[3].holds(1)
		equal(r, r.settled().Evictions, 0)
	},
	"abandoned calls leave nothing": func(r *rig) {
		r.set(1)
		finished := r.box.Fork(2, api.ForkReseed)
		r.settled()
		for _, c := range []interface{ Abandon() }{finished, r.box.Fork(8, api.ForkReseed), r.box.Checkpoint(""), r.engine.Open(r.backend, api.SandboxOptions{})} {
			c.Abandon()
		}
		stats := r.settled()
		equal(r, [3]int64{stats.Sandboxes, stats.Checkpoints, stats.Spares}, [3]int64{1, 0, 0})
		r.holds(1)
	},
}

var spareCases = map[string]func(*rig){
	"rollbacks find spares": func(r *rig) {
		r.set(1)
		start := r.checkpoint("")
		for range 3 {
			equal(r, r.settled().Spares, 1)
			r.set(2)
			r.rollback(start)
			r.holds(1)
		}
		equal(r, start.Release(), nil)
		stats := r.settled()
		equal(r, [4]int64{stats.SpareHits, stats.SpareMisses, stats.Spares, stats.SpareBytes}, [4]int64{3, 0, 0, 0})
	},
	"the budget keeps the newest": func(r *rig) {
		r.set(1)
		older := r.checkpoint("")
		r.backend.SetSpareMemory(r.settled().SpareBytes * 3 / 2)
		newer := r.checkpoint("")
		equal(r, r.settled().Spares, 1)
		r.rollback(newer)
		r.rollback(older)
		stats := r.settled()
		equal(r, [2]int64{stats.SpareHits, stats.SpareMisses}, [2]int64{1, 1})

		r.backend.SetSpareMemory(0)
		r.rollback(older)
		r.holds(1)
		equal(r, r.settled().Spares, 0)
	},
	"a fork's own checkpoint gets none": func(r *rig) {
		r.each(r.box.Fork(2, api.ForkReseed))
		equal(r, r.settled().Spares, 0)
	},
}
