package conformance

import (
	"fmt"
	"strings"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

var codeCases = map[string]func(*rig){
	"values and output": func(r *rig) {
		equal(r, r.code("x = 20").Text == nil, true)
		equal(r, r.eval("y = 1\nx * 2 + y"), "41")
		result := r.code("import os, sys; print('é'); os.system('echo child'); print('bad', file=sys.stderr)")
		equal(r, string(result.Stdout), "é\nchild\n")
		equal(r, string(result.Stderr), "bad\n")
		equal(r, r.eval("__name__, [n for n in globals() if n[0] != '_']"), "('__main__', ['x', 'y', 'os', 'sys'])")
	},
	"cells may replace what the server uses": func(r *rig) {
		result := r.code("import io, os, sys; os.write = os.getpid = None\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer); print(1)")
		equal(r, string(result.Stdout), "1\n")
		r.raises("sys.stdout = None; sys.modules['traceback'] = None; 1 / 0", "ZeroDivisionError")
		equal(r, r.eval("2"), "2")
	},
	"large source and value": func(r *rig) {
		text := strings.Repeat("abc", 1<<19)
		equal(r, r.eval("'"+text+"'") == "'"+text+"'", true)
	},
	"tracebacks show the user's lines only": func(r *rig) {
		r.run("echo 'raise SystemError' | tee traceback.py linecache.py tokenize.py")
		r.eval("def f():\n    return 1 / 0")
		trace := r.raises("f()", "ZeroDivisionError")
		r.contains(trace, "return 1 / 0")
		equal(r, strings.Count(trace, "  File "), 2)
		r.contains(r.raises("def g(:", "SyntaxError"), "def g(:")
		r.raises("raise SystemExit(3)", "SystemExit")
		r.raises("input()", "EOFError")
		r.raises("class E(Exception):\n def __str__(self): 1 / 0\nraise E", "E")
		equal(r, r.eval("f.__name__"), "'f'")
	},
	"rich results": func(r *rig) {
		result := r.code(`
class Rich:
    def _repr_html_(self): return "<b>"
    def _repr_png_(self): return b"\x89PNG", {}
    def _repr_latex_(self): raise ValueError
    def __repr__(self): return "rich"
class Bundle:
    def _repr_mimebundle_(self, **_): return {"application/json": {"a": 1}, "image/png": "aGk=", "text/plain": "b"}
display(Bundle())
Rich()`)
		var got []string
		for _, shown := range result.Displays {
			got = append(got, fmt.Sprintf("%d %t %s %s", shown.Object, shown.IsValue, shown.MIME, shown.Data))
		}
		equal(r, strings.Join(got, "|"), `0 false application/json {"a": 1}|0 false image/png hi|0 false text/plain b|`+
			"1 true text/html <b>|1 true image/png \x89PNG|1 true text/plain rich")
	},
	"children of fork do not serve": func(r *rig) {
		r.eval("import os\npid = os.fork()")
		equal(r, r.eval("os.waitpid(pid, 0)[1]"), "0")
		equal(r, r.eval("import multiprocessing as m\ndef double(x): return 2 * x\n"+
			"with m.get_context('fork').Pool(2) as p: out = p.map(double, [1, 2])\nout"), "[2, 4]")
	},
	"a timeout keeps the variables": func(r *rig) {
		r.eval("import os, time; x = 1")
		for _, source := range []string{"while True: pass", "time.sleep(100)", "os.system('sleep 100')"} {
			equal(r, r.result(r.box.RunCode([]byte(source), brief)).TimedOut, true)
			equal(r, r.eval("x"), "1")
		}
	},
	"an interrupt hits only its own request": func(r *rig) {
		for i := range 150 {
			soon := api.RunOptions{Timeout: time.Duration(1+i*3) * time.Microsecond}
			r.result(r.box.RunCode([]byte([]string{"1", "while True: pass"}[i%2]), soon))
			equal(r, r.eval("sum(range(1000))"), "499500")
		}
	},
	"code that ignores interrupts is left to finish": func(r *rig) {
		r.eval("import os, time")
		stubborn := "while not os.path.exists('go'):\n try: time.sleep(0.01)\n except KeyboardInterrupt: pass\nx = 5"
		left := r.result(r.box.RunCode([]byte(stubborn+"; open('done', 'w')"), brief))
		equal(r, left.TimedOut && left.Running, true)
		fails(r, r.box.RunCode([]byte("x = 6"), api.RunOptions{}), fault.InterpreterBusy)
		r.run("touch go; until [ -e done ]; do sleep 0.01; done")
		equal(r, r.eval("x"), "5")
	},
	"cancelling interrupts": func(r *rig) {
		c := r.underway(r.box.RunCode([]byte("x = 3; print()\nwhile True: pass"), streamed))
		c.Cancel()
		fails(r, c, fault.Cancelled)
		equal(r, r.eval("x"), "3")
	},
	"death is reported once": func(r *rig) {
		r.eval("x = 1")
		r.contains(r.raises("import os; os._exit(7)", "InterpreterDied"), "code 7")
		r.raises("x", "NameError")
		pid := r.eval("import os; os.getpid()")
		r.run("kill -9 " + pid + "; while kill -0 " + pid + "; do :; done")
		r.contains(r.raises("1", "InterpreterDied"), "SIGKILL")
		equal(r, r.eval("1"), "1")
	},
	"python3 is found on the PATH": func(r *rig) {
		equal(r, r.open(api.SandboxOptions{}).eval("6 * 7"), "42")
	},
}
