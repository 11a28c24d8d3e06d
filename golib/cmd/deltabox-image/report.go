package main

import (
	"encoding/json"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
)

const progressInterval = 50 * time.Millisecond

func say(kind string, value any) { _ = json.NewEncoder(os.Stdout).Encode(map[string]any{kind: value}) }

// report prints the last line, and gives the exit status.
func report(result any, err error) int {
	if err == nil {
		say("result", result)
		return 0
	}
	flat := fault.From(err)
	switch {
	case flat.Code == fault.HostUnsupported: // a limit on namespaces shows as ENOSPC too
	case flat.Errno == unix.ENOSPC || flat.Errno == unix.EDQUOT:
		flat.Code, flat.Message = fault.LimitExceeded, "the store's disk is full: "+flat.Message
	case flat.Code == fault.SandboxClosed:
		flat.Code, flat.Message = fault.Internal, "the process that unpacks images has died"
	case flat.Code == fault.Internal && flat.Errno != 0:
		flat.Code = fault.OS
	}
	say("error", map[string]any{"code": flat.Code, "message": flat.Message, "errno": flat.Errno})
	return 1
}

// progress counts the bytes of the source that have been unpacked.
type progress struct {
	done, total int64
	said        time.Time
	show        func(done, total int64)
}

func sayProgress(done, total int64) { say("progress", [2]int64{done, total}) }

func startProgress(total int64, show func(done, total int64)) *progress {
	p := &progress{total: total, show: show}
	p.say()
	return p
}

func (p *progress) advance(bytes int) {
	if p.done += int64(bytes); time.Since(p.said) >= progressInterval {
		p.say()
	}
}

func (p *progress) finish() {
	p.done = p.total
	p.say()
}

func (p *progress) say() {
	p.said = time.Now()
	p.show(min(p.done, p.total), p.total)
}
