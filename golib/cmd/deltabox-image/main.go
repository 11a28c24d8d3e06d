// Command deltabox-image pulls container images into a store or builds them there, and lists, saves and removes them.
//
// It reads sources as the user, with their credentials and proxies. A second process of it, in the store's user
// namespace, does all the writing. Progress and then the outcome go to standard output, as lines of JSON.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/log"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/sys/ids"
)

const usage = `deltabox-image is started by the DeltaBox library. To get an image, run: deltabox pull
usage: deltabox-image PARENT_PID STORE (list | build | forget | (pull | resolve | remove) IMAGE | refer JSON | save IMAGE FILE)`

// The writer's signal for its parent's death is tied to the thread that started it.
func init() { runtime.LockOSThread() }

// commands has the number of each one's arguments, its own name included.
var commands = map[string]int{"list": 1, "build": 1, "forget": 1, "pull": 2, "resolve": 2, "remove": 2, "refer": 2, "save": 3}

func main() {
	ids.Arrive()
	unix.Umask(0o077)
	stops := make(chan os.Signal, 1)
	signal.Notify(stops, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a reader that has gone must not prevent the clearing up
	args := os.Args[1:]
	if len(args) == 2 && args[0] == writerCommand {
		os.Exit(serveWrites(args[1]))
	}
	if len(args) > 2 && commands[args[2]] == len(args)-2 {
		if parent, err := strconv.Atoi(args[0]); err == nil {
			fault.Go(func() { watch(parent, stops) }, nil)
			os.Exit(report(run(args[1], args[2:], stops)))
		}
	}
	fmt.Fprintln(os.Stderr, usage)
	os.Exit(2)
}

// watch uses a pidfd, since the parent's thread may end before the parent does.
func watch(parent int, stops chan<- os.Signal) {
	pidfd, err := unix.PidfdOpen(parent, 0)
	if os.Getppid() == parent {
		if err != nil {
			log.Failure(context.Background(), "watch for the end of the calling program", err)
			return
		}
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
		}
	}
	stops <- unix.SIGTERM
}

func run(store string, args []string, stops <-chan os.Signal) (any, error) {
	layout, err := catalog.Create(store)
	if err != nil {
		return nil, fmt.Errorf("open the store's images: %w", err)
	}
	s, err := startJob(store, layout)
	if err != nil {
		return nil, err
	}
	defer s.close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var result any
	done := make(chan error, 1)
	fault.Go(func() {
		var err error
		result, err = s.perform(ctx, args)
		done <- err
	}, func(err error) { done <- err })
	select {
	case err := <-done:
		return result, err
	case <-stops:
		return nil, fault.New(fault.Cancelled, "deltabox-image was told to stop")
	}
}

func (s *job) perform(ctx context.Context, args []string) (result any, err error) {
	switch args[0] {
	case "list":
		return listCall.Call(s.writer, false)
	case "build":
		return s.build(ctx)
	case "forget":
		return forgetCall.Call(s.writer, false)
	case "refer":
		return s.refer(ctx, args[1])
	}
	name, err := s.parse(args[1])
	switch {
	case err != nil:
	case args[0] == "pull":
		result, err = s.pull(name)
	case args[0] == "resolve":
		result, err = s.resolve(name)
	case args[0] == "remove":
		result, err = s.remove(name)
	default:
		result, err = s.save(name, args[2])
	}
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", args[1], err)
	}
	return result, nil
}
