package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// oldest is the first Firecracker whose request to load a snapshot takes track_dirty_pages. An earlier one would boot,
// and fail only at the first isolated fork.
var oldest = version{1, 13, 0}

type version [3]int

func (v version) String() string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }

var versionLine = regexp.MustCompile(`(?m)^(?:Firecracker|Jailer) v(\d+)\.(\d+)\.(\d+)`)

func (m *monitor) checkVersions() error {
	ctx, cancel := context.WithTimeout(m.life, m.Patience)
	defer cancel()
	found, err := versionOf(ctx, m.Firecracker)
	if err != nil {
		return err
	} else if slices.Compare(found[:], oldest[:]) < 0 {
		return fmt.Errorf("%s is Firecracker %s, and DeltaBox needs %s or later", m.Firecracker, found, oldest)
	} else if m.Jailer == "" {
		return nil
	}
	jailer, err := versionOf(ctx, m.Jailer)
	if err == nil && jailer != found {
		err = fmt.Errorf("the jailer %s is version %s, and must be that of Firecracker, %s", m.Jailer, jailer, found)
	}
	return err
}

func versionOf(ctx context.Context, program string) (v version, err error) {
	command := exec.CommandContext(ctx, program, "--version")
	command.Env, command.WaitDelay = []string{}, time.Second
	printed, err := command.CombinedOutput()
	numbers := versionLine.FindSubmatch(printed)
	if numbers == nil {
		var said console
		_, _ = said.Write(printed)
		return v, fmt.Errorf("`%s --version` gave no version (%w)%s", program, cmp.Or(err, errors.New("it is another program")), said.quote())
	}
	for i := range v {
		v[i], _ = strconv.Atoi(string(numbers[i+1]))
	}
	return v, nil
}
