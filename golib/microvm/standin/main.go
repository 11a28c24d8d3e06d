// Command standin is for tests: it takes Firecracker's place where no machine can boot, and isolates nothing.
//
// It accepts any configuration, takes no snapshot, and runs the agent itself with the deltabox-helper that lies beside
// it. In the test guest it reaches the agent over the kernel's vsock, and elsewhere over a Unix socket.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mdlayher/vsock"

	"deltabox/golib/engine/backend"
	"deltabox/golib/microvm/agent"
	"deltabox/golib/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if slices.Contains(os.Args, "--version") {
		fmt.Println("Firecracker v1.13.0-standin")
		return
	}
	dial := startAgent()
	go bridge(must(net.Listen("unix", "vsock.sock")), dial)
	log.Fatal(http.Serve(must(net.Listen("unix", "api.sock")), http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !strings.HasPrefix(request.URL.Path, "/snapshot") {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"fault_message": "the stand-in takes no snapshots"}`)
	})))
}

func startAgent() (dial func() (net.Conn, error)) {
	var listener net.Listener
	if slices.Contains(strings.Fields(string(must(os.ReadFile("/proc/cmdline")))), "deltabox_guest=1") {
		port := uint32(1<<16 + os.Getpid())
		listener = must(vsock.ListenContextID(vsock.Local, port, nil))
		dial = func() (net.Conn, error) { return vsock.Dial(vsock.Local, port, nil) }
	} else {
		listener = must(net.Listen("unix", "agent.sock"))
		dial = func() (net.Conn, error) { return net.Dial("unix", "agent.sock") }
	}
	here, helper := must(os.Getwd()), filepath.Join(filepath.Dir(must(os.Executable())), "deltabox-helper")
	open := func() (backend.Backend, error) { return store.OpenNative(filepath.Join(here, "store"), helper) }
	// The clock and the entropy are the host's own.
	options := agent.Options{OpenBackend: open, Staging: here, Reseed: func([]byte) error { return nil }, SetClock: func(int64) error { return nil }}
	go func() { log.Fatal(agent.Serve(listener, options)) }()
	return dial
}

func bridge(listener net.Listener, dial func() (net.Conn, error)) {
	for {
		host := must(listener.Accept())
		reader := bufio.NewReader(host)
		must(reader.ReadString('\n'))
		guest := must(dial())
		fmt.Fprintln(host, "OK 1")
		pass := func(to net.Conn, from io.Reader) {
			_, _ = io.Copy(to, from)
			to.Close()
		}
		go pass(guest, reader)
		go pass(host, guest)
	}
}
