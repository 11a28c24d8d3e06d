// Command deltabox-vm is the host's side of a microVM. It keeps Firecracker's SDK out of the library.
//
//	deltabox-vm monitor                       runs one machine, as a private child of the engine
//	deltabox-vm HOST_PID STORE kernel FILE    installs the guest's kernel
//	deltabox-vm HOST_PID STORE image WHY ID   makes what is missing of a guest, and gives its base's name
//	deltabox-vm HOST_PID STORE host WHY PATH...
//
// WHY is "run", "build", or "renew", which copies the host's directories even if no package has changed.
// The last three answer with a line of JSON, as deltabox-image does, and end with the process HOST_PID.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"deltabox/golib/fault"
	"deltabox/golib/microvm/builder"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/guestdir"
	"deltabox/golib/microvm/monitor"
	"deltabox/golib/sys/hostenv"
	"deltabox/golib/sys/ids"
)

func main() {
	ids.Arrive()
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "monitor":
		err = monitor.Main()
	case len(args) == 3 && args[0] == builder.ListImageCommand:
		err = builder.ListImage(args[1], args[2])
	case len(args) >= 4:
		go endWith(args[0])
		err = report(build(args[1], args[2], args[3], args[4:]))
	default:
		err = errors.New("it is started by the DeltaBox library; to build a guest, run: deltabox guest")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "deltabox-vm:", err)
		os.Exit(1)
	}
}

func endWith(host string) {
	for strconv.Itoa(os.Getppid()) == host {
		time.Sleep(100 * time.Millisecond)
	}
	os.Exit(1)
}

func build(store, what, first string, rest []string) (string, error) {
	dir, err := guestdir.Of(store)
	if err != nil {
		return "", err
	}
	if what == "kernel" {
		return dir.Kernel(), builder.InstallKernel(dir, first)
	}
	if first == "run" { // a base takes minutes, so first say what else is missing
		if _, _, err := control.FindPrograms(); err != nil {
			return "", err
		}
	}
	if err := dir.CheckKernel(); err != nil {
		return "", err
	}
	if _, err := builder.Prepare(dir); err != nil {
		return "", err
	}
	go reportProgress(dir)
	if what == "image" && len(rest) == 1 {
		return builder.BuildImage(dir, store, rest[0])
	}
	return builder.Host{Store: store, Home: hostenv.Get("HOME"), Paths: rest}.Build(dir, first == "renew")
}

// reportProgress has no total to give.
func reportProgress(dir guestdir.Dir) {
	for range time.Tick(250 * time.Millisecond) {
		fmt.Printf("{\"progress\": [%d, 0]}\n", builder.Written(dir))
	}
}

func report(result string, err error) error {
	message := map[string]any{"result": result}
	if err != nil {
		flat := fault.From(err)
		if flat.Code == fault.Internal && flat.Errno != 0 {
			flat.Code = fault.OS
		}
		message = map[string]any{"error": map[string]any{"code": flat.Code, "message": flat.Message, "errno": int(flat.Errno)}}
	}
	return json.NewEncoder(os.Stdout).Encode(message)
}
