// Command deltabox-helper does the namespace and ptrace work that cannot be done inside the host's process.
// It is a private child of the engine, which gives it a socket as descriptor 3 and a pidfd of the host as 4.
package main

import (
	"fmt"
	"os"
	"runtime"

	"deltabox/golib/procs/criu"
	"deltabox/golib/sys/child"
	"deltabox/golib/sys/ids"
	"deltabox/golib/sys/probe"
)

const (
	socketFD = child.SocketFD
	hostFD   = child.HostFD
	// launcherFD is serve's socket to launch, which does what needs the host's root.
	launcherFD = 5
	// sharesVariable has serve's quota.Shares, which only launch can work out.
	sharesVariable = "DELTABOX_SHARES"
)

// The main thread is the parent of every parked process, so no tracer may ever run on it.
func init() { runtime.LockOSThread() }

func main() {
	ids.Arrive()
	switch args := os.Args[1:]; {
	case len(args) > 0 && args[0] == "probe":
		os.Exit(probe.Main(args[1:]))
	case len(args) == 2 && args[0] == "launch":
		os.Exit(launch(args[1]))
	case len(args) == 2 && args[0] == "serve":
		os.Exit(serve(args[1]))
	case len(args) == 2 && args[0] == criu.Command:
		os.Exit(criu.Main(args[1]))
	}
	fmt.Fprintln(os.Stderr, "deltabox-helper is started by the DeltaBox library. To test this machine, run: deltabox doctor")
	os.Exit(2)
}
