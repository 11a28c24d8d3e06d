package dockerfile

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

// scriptDir is where a here-document that names its own interpreter lies while it runs.
const scriptDir = "/run/deltabox-build"

// isKernels reports a path that a sandbox's own mounts cover.
var isKernels = regexp.MustCompile(`^/(dev|proc|sys)(/|$)`).MatchString

func (p *planner) run(s *state, c *instructions.RunCommand) (*Run, error) {
	switch {
	case instructions.GetNetwork(c) == instructions.NetworkHost:
		return nil, invalid("--network=host is not supported: name the hosts in the build's network")
	case instructions.GetSecurity(c) == instructions.SecurityInsecure:
		return nil, invalid("--security=insecure is not supported")
	case len(instructions.GetDevices(c)) > 0:
		return nil, invalid("--device is not supported")
	case len(c.CmdLine) == 0 || !c.PrependShell && c.CmdLine[0] == "":
		return nil, invalid("RUN has no command")
	}
	planned := &Run{Env: s.env, Dir: s.absolute("."), User: s.Config.User, Offline: instructions.GetNetwork(c) == instructions.NetworkNone}
	for _, written := range instructions.GetMounts(c) {
		mount, err := p.mount(s, written)
		if err != nil {
			return nil, err
		}
		planned.Mounts = append(planned.Mounts, mount)
	}
	words := c.CmdLine
	if len(c.Files) > 0 {
		words = []string{withDocuments(c)}
		if isOnlyDocument(c) && strings.HasPrefix(words[0], "#!") {
			script := Mount{Target: path.Join(scriptDir, path.Base("/"+c.Files[0].Name)), Script: words[0]}
			planned.Mounts, words = append(planned.Mounts, script), []string{shellWord(script.Target)}
		}
	}
	planned.Args = s.arguments(words, c.PrependShell)
	if strings.ContainsRune(strings.Join(planned.Args, ""), 0) {
		return nil, invalid("a command cannot hold a NUL character")
	}
	slices.SortStableFunc(planned.Mounts, func(a, b Mount) int { return strings.Compare(a.Target, b.Target) }) // outer ones first
	return planned, nil
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func isOnlyDocument(c *instructions.RunCommand) bool {
	return parser.MustParseHeredoc(c.CmdLine[0]) != nil
}

// withDocuments gives the script. A here-document with no command is itself the script, and the shell reads any other.
func withDocuments(c *instructions.RunCommand) string {
	switch first := c.Files[0]; {
	case isOnlyDocument(c) && first.Chomp:
		return parser.ChompHeredocContent(first.Data)
	case isOnlyDocument(c):
		return first.Data
	}
	lines := slices.Clone(c.CmdLine)
	for _, document := range c.Files {
		lines = append(lines, document.Data+document.Name)
	}
	return strings.Join(lines, "\n")
}

func (p *planner) mount(s *state, written *instructions.Mount) (mount Mount, err error) {
	mount.Target = s.absolute(written.Target)
	switch written.Type {
	case instructions.MountTypeBind:
		mount.Source = path.Join("/", written.Source)
	case instructions.MountTypeTmpfs:
		mount.Mode = 0o1777
	case instructions.MountTypeCache:
		mount.Mode, mount.UID, mount.GID = numberOr(written.Mode, 0o755)&0o7777, numberOr(written.UID, 0), numberOr(written.GID, 0)
		mount.Cache = fmt.Sprint(cmp.Or(written.CacheID, mount.Target), " ", mount.Mode, mount.UID, mount.GID)
		if mount.ReadOnly = written.ReadOnly; written.From != "" {
			mount.Source = path.Join("/", written.Source)
		}
	default:
		return mount, invalid("--mount=type=%s is not supported: a Route in the build's network gives a server a key that no step sees", written.Type)
	}
	if mount.Target == "/" || isKernels(mount.Target) && mount.Target != "/dev/shm" {
		return mount, invalid("a mount needs a target other than /, and outside /dev, /proc and /sys")
	}
	mount.From, err = p.origin(s, written.From)
	return mount, err
}

func numberOr(number *uint64, otherwise int) int {
	if number == nil {
		return otherwise
	}
	return int(*number)
}
