package dockerfile

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"deltabox/golib/fault"
)

// interpret applies an instruction to its stage's state. It gives no action for one that changes no file.
func (p *planner) interpret(s *state, command instructions.Command) (action Action, err error) {
	if err := p.expand(s, command); err != nil {
		return action, err
	}
	switch c := command.(type) {
	case *instructions.RunCommand:
		action.Run, err = p.run(s, c)
	case *instructions.CopyCommand:
		action.Copy, err = p.copy(s, c)
	case *instructions.AddCommand:
		action.Copy, err = s.add(c)
	case *instructions.WorkdirCommand:
		s.Config.WorkingDir = s.absolute(c.Path)
		action.MakeDir = &MakeDir{Path: s.Config.WorkingDir, Owner: s.Config.User}
	case *instructions.ArgCommand:
		s.env, err = p.declare(s.env, c)
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			if pair.Key == "" || strings.Contains(pair.Key, "=") {
				return action, invalid("%q cannot be a variable's name", pair.Key)
			}
			s.env, s.Config.Env = s.env.with(pair.Key, pair.Value), variables(s.Config.Env).with(pair.Key, pair.Value)
		}
	case *instructions.UserCommand:
		s.Config.User = c.User
	case *instructions.ShellCommand:
		s.Config.Shell = c.Shell
	case *instructions.CmdCommand:
		s.Config.Cmd, s.hasCmd = s.arguments(c.CmdLine, c.PrependShell), true
	case *instructions.EntrypointCommand:
		if s.Config.Entrypoint = s.arguments(c.CmdLine, c.PrependShell); !s.hasCmd {
			s.Config.Cmd = nil // it was meant for the base's entry point
		}
	default:
		err = p.describe(s, command)
	}
	return action, err
}

// describe takes the instructions that are recorded, and have no effect on a sandbox.
func (p *planner) describe(s *state, command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.LabelCommand:
		for _, pair := range c.Labels {
			s.Config.Labels = withEntry(s.Config.Labels, pair.Key, pair.Value)
		}
	case *instructions.VolumeCommand:
		for _, volume := range c.Volumes {
			s.Config.Volumes = withEntry(s.Config.Volumes, volume, struct{}{})
		}
	case *instructions.ExposeCommand:
		return p.expose(s, c.Ports)
	case *instructions.StopSignalCommand:
		s.Config.StopSignal = c.Signal
	case *instructions.HealthCheckCommand:
		s.Config.Healthcheck = c.Health
	case *instructions.MaintainerCommand:
	default:
		return invalid("%s is not supported", strings.ToUpper(command.Name()))
	}
	return nil
}

// withEntry leaves the map alone, since stages share theirs.
func withEntry[V any](entries map[string]V, key string, value V) map[string]V {
	changed := map[string]V{}
	maps.Copy(changed, entries)
	changed[key] = value
	return changed
}

func (p *planner) expand(s *state, command instructions.Command) (err error) {
	_, isArg := command.(*instructions.ArgCommand) // a default that is not used is not expanded
	if c, is := command.(instructions.SupportsSingleWordExpansion); is && !isArg {
		err = c.Expand(s.env.expander(p.lexer))
	}
	if c, is := command.(instructions.SupportsSingleWordExpansionRaw); is && err == nil {
		inDocuments := shell.NewLex('\\')
		inDocuments.SkipProcessQuotes = true
		err = c.ExpandRaw(s.env.expander(inDocuments))
	}
	if err != nil && !fault.Is(err, fault.InvalidArgument) {
		return invalid("%v", err)
	}
	return err
}

func (s *state) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.Config.WorkingDir, name)
}

func (s *state) arguments(words []string, forShell bool) []string {
	if !forShell {
		return words
	}
	program := s.Config.Shell
	if len(program) == 0 {
		program = []string{"/bin/sh", "-c"}
	}
	return append(slices.Clone(program), strings.Join(words, " "))
}

// portPattern passes over a port of the host, which old Dockerfiles have.
var portPattern = regexp.MustCompile(`^(?:.*:)?(\d+)(?:-(\d+))?(?:/(tcp|udp|sctp))?$`)

func (p *planner) expose(s *state, written []string) error {
	ports := map[string]struct{}{}
	maps.Copy(ports, s.Config.ExposedPorts)
	for _, word := range written {
		expanded, err := p.lexer.ProcessWords(word, shell.EnvsFromSlice(s.env))
		if err != nil {
			return invalid("%v", err)
		}
		for _, port := range expanded {
			found := append(portPattern.FindStringSubmatch(strings.ToLower(port)), "", "", "", "")
			first, badFirst := strconv.ParseUint(found[1], 10, 16)
			last, badLast := strconv.ParseUint(cmp.Or(found[2], found[1]), 10, 16)
			if badFirst != nil || badLast != nil || last < first {
				return invalid("%q is not a port, such as 80, 53/udp or 8000-8010", port)
			}
			for number := first; number <= last; number++ {
				ports[fmt.Sprintf("%d/%s", number, cmp.Or(found[3], "tcp"))] = struct{}{}
			}
		}
	}
	s.Config.ExposedPorts = ports
	return nil
}
