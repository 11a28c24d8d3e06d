package dockerfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// platformArgs exist before the first FROM without being declared.
var platformArgs = variables{
	"BUILDPLATFORM=linux/amd64", "BUILDOS=linux", "BUILDOSVERSION=", "BUILDARCH=amd64", "BUILDVARIANT=",
	"TARGETPLATFORM=linux/amd64", "TARGETOS=linux", "TARGETOSVERSION=", "TARGETARCH=amd64", "TARGETVARIANT=",
}

// Options say which image a Dockerfile is to give.
type Options struct {
	Args   map[string]string
	Target string // empty: the last stage
	// Find brings an image into the store. Only the name in a FROM may be a path.
	Find func(name string, inFrom bool) (id string, config Config, err error)
}

type planner struct {
	*file
	Options
	plan    Plan
	globals variables
	planned map[int]*state
	images  map[string]*Stage // those that --from names
}

// state is a stage as far as it has been read.
type state struct {
	*Stage
	index  int
	env    variables // of ENV and ARG
	hasCmd bool      // of its own
}

// Read plans a build. name is the Dockerfile's, for messages.
func Read(name string, text []byte, options Options) (*Plan, error) {
	f, err := parse(name, text)
	if err != nil {
		return nil, err
	}
	p := &planner{file: f, Options: options, planned: map[int]*state{}, images: map[string]*Stage{}}
	target := len(f.stages) - 1
	if options.Target != "" {
		if target = stageNamed(f.stages, options.Target); target < 0 {
			return nil, invalid("%s has no stage named %q", name, options.Target)
		}
	}
	p.globals = platformArgs.with("TARGETSTAGE", cmp.Or(f.stages[target].Name, "default"))
	for _, command := range f.args {
		if p.globals, err = p.declare(p.globals, &command); err != nil {
			return nil, f.place(command.Location(), "").Blame(err)
		}
	}
	if _, err := p.stage(target); err != nil {
		return nil, err
	}
	p.plan.UnusedArgs = p.unusedArgs()
	return &p.plan, nil
}

// declare gives each argument the caller's value, or else its default, or else what it had before the first FROM.
func (p *planner) declare(scope variables, command *instructions.ArgCommand) (_ variables, err error) {
	for _, arg := range command.Args {
		value, isSet := p.Args[arg.Key]
		switch {
		case isSet:
		case arg.Value != nil:
			if value, err = scope.expander(p.lexer)(*arg.Value); err != nil {
				return nil, err
			}
			isSet = true
		default:
			value, isSet = p.globals.get(arg.Key)
		}
		if isSet {
			scope = scope.with(arg.Key, value)
		}
	}
	return scope, nil
}

func (p *planner) unusedArgs() []string {
	unused := maps.Clone(p.Args)
	strike := func(command *instructions.ArgCommand) {
		for _, arg := range command.Args {
			delete(unused, arg.Key)
		}
	}
	for _, command := range p.args {
		strike(&command)
	}
	for _, stage := range p.stages {
		for _, command := range stage.Commands {
			if arg, is := command.(*instructions.ArgCommand); is {
				strike(arg)
			}
		}
	}
	return slices.Sorted(maps.Keys(unused))
}

// blamed is an error that has its line, and is on its way out through the instructions that needed its stage.
type blamed struct{ error }

func (b blamed) Unwrap() error { return b.error }

func blameOnce(place Place, err error) error {
	if _, is := err.(blamed); is { //nolint:errorlint // nothing wraps one
		return err
	}
	return blamed{place.Blame(err)}
}

func (p *planner) stage(index int) (*state, error) {
	if s := p.planned[index]; s != nil {
		return s, nil
	}
	written := p.stages[index]
	s := &state{Stage: &Stage{Place: p.place(written.Location, written.SourceCode)}, index: index}
	if err := p.begin(s, written); err != nil {
		return nil, blameOnce(s.Place, err)
	}
	for _, command := range written.Commands {
		place := p.place(command.Location(), textOf(command))
		action, err := p.interpret(s, command)
		if err != nil {
			return nil, blameOnce(place, err)
		} else if action != (Action{}) {
			s.Steps = append(s.Steps, Step{place, action})
		}
	}
	p.planned[index], p.plan.Stages = s, append(p.plan.Stages, s.Stage)
	return s, nil
}

func textOf(command instructions.Command) string {
	if written, is := command.(interface{ String() string }); is {
		return written.String()
	}
	return command.Name()
}

// begin reads a FROM.
func (p *planner) begin(s *state, written instructions.Stage) error {
	expand := p.globals.expander(p.lexer)
	platform, err := expand(written.Platform)
	if err != nil {
		return err
	}
	if !slices.Contains([]string{"", "linux", "amd64", "linux/amd64", "linux/amd64/v1", "linux/x86_64"}, strings.ToLower(platform)) {
		return invalid("--platform=%s is not supported: sandboxes run linux/amd64", platform)
	}
	name, err := expand(written.BaseName)
	switch earlier := stageNamed(p.stages[:s.index], name); {
	case err != nil:
		return err
	case name == "":
		return invalid("the image's name, %s, is empty: give its ARG a value, before the first FROM", written.BaseName)
	case earlier >= 0:
		parent, err := p.stage(earlier)
		if err != nil {
			return err
		}
		s.Parent, s.Config, s.env = parent.Stage, parent.Config, parent.env
	case name != "scratch":
		if s.Image, s.Config, err = p.Find(name, true); err != nil {
			return err
		}
	}
	if len(s.Config.OnBuild) > 0 {
		return invalid("%s has ONBUILD instructions, which are not supported", name)
	}
	if _, has := variables(s.Config.Env).get("PATH"); !has {
		s.Config.Env = variables(s.Config.Env).with("PATH", defaultPath)
	}
	for _, entry := range s.Config.Env {
		if name, value, _ := strings.Cut(entry, "="); name != "" {
			s.env = s.env.with(name, value)
		}
	}
	return nil
}

// origin reads a --from. It gives nil for the context.
func (p *planner) origin(s *state, name string) (*Stage, error) {
	index, notNumber := strconv.Atoi(name)
	if notNumber != nil {
		index = stageNamed(p.stages, name)
	}
	switch {
	case name == "":
		return nil, nil
	case strings.Contains(name, "$"):
		return nil, invalid("--from takes no variable: start a stage with `FROM %s AS name`, and give that name", name)
	case index >= s.index || notNumber == nil && index < 0:
		return nil, invalid("--from=%s is not an earlier stage", name)
	case index >= 0:
		earlier, err := p.stage(index)
		if err != nil {
			return nil, err
		}
		return earlier.Stage, nil
	case p.images[name] != nil:
		return p.images[name], nil
	}
	image := &Stage{Place: s.Place}
	image.Text = "FROM " + name
	if name != "scratch" {
		var err error
		if image.Image, _, err = p.Find(name, false); err != nil {
			return nil, fmt.Errorf("no stage has that name: %w", err)
		}
	}
	p.images[name], p.plan.Stages = image, append(p.plan.Stages, image)
	return image, nil
}
