package criu

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	gocriu "github.com/checkpoint-restore/go-criu/v7"
	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"deltabox/golib/fault"
)

// Command is the first argument of the helper's program when it runs a job.
const Command = "criu"

const (
	helperProgram = "/proc/1/exe"
	logName       = "log"
)

func arguments(path string) []string { return []string{"deltabox-helper", Command, path} }

// job is a request and, once its process has written it back, the outcome.
type job struct {
	Setting setting
	Dump    *Dump
	Restore *Restore
	Paging  *paging

	Done    bool
	Failure *fault.Error
	PID     int
}

func (j *job) save(path string) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(j); err != nil {
		return err
	}
	return os.WriteFile(path, data.Bytes(), 0o600)
}

func (j *job) load(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return gob.NewDecoder(bytes.NewReader(data)).Decode(j)
}

// Main runs the job at a path, and gives the exit code.
func Main(path string) int {
	var j job
	if j.load(path) != nil {
		return 1
	}
	if err := j.perform(); err != nil {
		j.Failure = fault.From(err)
	}
	if j.Done = true; j.save(path) != nil {
		return 1
	}
	return 0
}

func (j *job) perform() (err error) {
	defer fault.Recover(&err)
	work, err := os.MkdirTemp(j.Setting.Scratch, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.Setenv("XDG_RUNTIME_DIR", j.Setting.Scratch); err != nil {
		return err
	}
	s := &session{Criu: gocriu.MakeCriu(), work: work}
	s.SetCriuPath(j.Setting.Program)
	switch {
	case j.Dump != nil:
		return j.Dump.run(s)
	case j.Paging != nil:
		return j.Paging.run(s, j.Setting)
	}
	j.PID, err = j.Restore.run(s)
	return err
}

// session is one run of CRIU. Its descriptors last until the job's process ends.
type session struct {
	*gocriu.Criu
	work string
}

// inheritable opens a file that CRIU will have too.
func inheritable(path string) (*int32, error) {
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s for CRIU: %w", path, err)
	}
	return proto.Int32(int32(fd)), nil
}

func (s *session) options(directory string) (*rpc.CriuOpts, error) {
	images, errImages := inheritable(directory)
	work, errWork := inheritable(s.work)
	return &rpc.CriuOpts{
		ImagesDirFd: images, WorkDirFd: work, LogFile: proto.String(logName),
		FileLocks:     proto.Bool(true),
		ManageCgroups: proto.Bool(true), ManageCgroupsMode: rpc.CriuCgMode_IGNORE.Enum(),
		NetworkLock: rpc.CriuNetworkLockMethod_SKIP.Enum(), // it sees no connection
		// In this mode CRIU does without what a user namespace forbids, and leaves the clocks alone.
		Unprivileged: proto.Bool(true),
	}, errors.Join(errImages, errWork)
}

var logError = regexp.MustCompile(`Error \([^)]*\): (.*)`)

// outcome gives the first errors of the log in place of go-criu's. CRIU reports success after some of them.
func (s *session) outcome(action string, err error) error {
	const most, harmless = 3, "RLIMIT_NOFILE for self" // which only the host's root may raise
	log, _ := os.ReadFile(filepath.Join(s.work, logName))
	var causes []string
	for _, match := range logError.FindAllStringSubmatch(string(log), -1) {
		if len(causes) < most && !strings.Contains(match[1], harmless) {
			causes = append(causes, match[1])
		}
	}
	switch {
	case len(causes) == 0 && err == nil:
		return nil
	case len(causes) == 0:
		return fmt.Errorf("CRIU failed to %s: %s", action, strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	text, code := strings.Join(slices.Compact(causes), "; "), fault.UnsupportedState
	for _, lack := range []error{unix.ENOSPC, unix.EDQUOT, unix.ENOMEM} {
		if strings.Contains(strings.ToLower(text), lack.Error()) {
			code = fault.LimitExceeded
		}
	}
	return fault.New(code, "CRIU cannot %s the processes: %s", action, text)
}

func numbered(kind string, number uint32) string { return kind + "-" + strconv.Itoa(int(number)) }
