package conformance

import (
	"time"

	"deltabox/golib/api"
)

var shellCases = map[string]func(*rig){
	"state stays": func(r *rig) {
		equal(r, string(r.shell("cd /usr; declare x=1; f() { echo f$x; }; sleep 100 &", "", 0).Stderr), "")
		r.shell("f; pwd; jobs -p | wc -l; kill %1; (exit 4)", "f1\n/usr\n1\n", 4)
	},
	"text stays text": func(r *rig) {
		r.shell("cat <<'E'\n$x !! 'é' \\\r\nE", "$x !! 'é' \\\r\n", 0)
		r.shell("printf '%s' \xff", "\xff", 0)
		r.shell("cat; read -r line", "", 1)
		r.shell("", "", 0)
	},
	"mistakes keep the shell": func(r *rig) {
		r.shell("x=1", "", 0)
		r.contains(string(r.shell("if then", "", 2).Stderr), "syntax error")
		r.shell("echo 'open", "", 2)
		r.shell("f() { (exit 3); echo no; }; set -e; echo yes; f; echo no", "yes\n", 3)
		r.shell("set -u; echo $missing", "", 1)
		r.shell("false; echo $x", "1\n", 0)
	},
	"exit ends it": func(r *rig) {
		r.shell("x=1; exit 5", "", 5)
		r.shell("echo x$x", "x\n", 0)
	},
	"a timeout keeps the shell and its jobs": func(r *rig) {
		r.shell("x=1; (trap - INT; exec sleep 101) &", "", 0)
		for _, command := range []string{
			"sleep 100; echo no", "while :; do :; done", "while :; do sleep 100 | cat; done",
			`while :; do sh -c 'trap "" INT; sleep 100'; done`, `sh -c 'trap exit INT; sleep 100'; echo no`,
			"read -r < <(sleep 100); echo no", "while :; do /bin/true; done", "f() { wait; echo no; }; f", "y=$(sleep 100); echo no",
		} {
			result := r.result(r.box.Shell(command, brief))
			equal(r, result.TimedOut, true)
			equal(r, command+string(result.Stdout), command)
			r.shell("echo $x # after "+command, "1\n", 0)
		}
		r.awaitRunning("sleep 100", 0)
		r.awaitRunning("sleep 101", 1)
	},
	"a shell that ignores interrupts is replaced": func(r *rig) {
		r.shell("trap '' INT", "", 0)
		r.contains(string(r.result(r.box.Shell("while :; do :; done", brief)).Stderr), "the shell was killed")
		r.shell("echo new", "new\n", 0)
	},
	"an interrupt hits only its own command": func(r *rig) {
		r.shell("x=1", "", 0)
		for i := range 100 {
			soon := api.RunOptions{Timeout: time.Duration(1+i*5) * time.Microsecond}
			r.result(r.box.Shell([]string{":", "while :; do :; done"}[i%2], soon))
			r.shell("echo $x", "1\n", 0)
		}
	},
}
