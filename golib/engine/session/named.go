package session

import (
	"context"
	"path"
	"slices"
	"strings"
	"syscall"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/descendants"
	"deltabox/golib/engine/environ"
	"deltabox/golib/engine/repl"
	"deltabox/golib/engine/repl/languages"
	"deltabox/golib/fault"
)

// identity is what a named REPL keeps over a restart. It never changes.
type identity struct {
	name     string `stored:"name"`
	language string `stored:"language"`
	dir      string `stored:"dir"`
	user     string `stored:"user"`
}

// namedState is what a checkpoint keeps of a named REPL.
type namedState struct {
	identity `stored:"identity"`
	state    replState `stored:"state"`
}

func (i identity) describe() api.Interpreter {
	return api.Interpreter{Name: i.name, Language: i.language, Dir: i.dir, User: i.user}
}

func errNoInterpreter(name string) error {
	return fault.New(fault.StaleHandle, "the sandbox has no interpreter %.64q", name)
}

// AddInterpreter makes sure that the sandbox has the language's runtime.
func (s *Session) AddInterpreter(wanted api.Interpreter) *call.Call[api.Interpreter] {
	var existing *replClient
	var given []string
	if s.locked(func() { existing, given = s.named(wanted.Name), s.namedEnv }); existing != nil {
		return call.Finished(existing.describe(), nil)
	}
	protocol := languages.Find(wanted.Language)
	if protocol == nil {
		return call.Failed[api.Interpreter](fault.New(fault.HostUnsupported,
			"there is no interpreter of %.40q: the languages are %s", wanted.Language, languages.Names()))
	} else if wanted.Name == "" || len(wanted.Dir) >= syscall.PathMax || strings.ContainsRune(wanted.Dir, 0) {
		return call.Failed[api.Interpreter](fault.New(fault.InvalidArgument, "an interpreter needs a name, and a path for its directory"))
	}
	return serve(s, func(ctx context.Context) (added api.Interpreter, err error) {
		_, env, err := s.logIn(ctx, wanted.User)
		if err != nil {
			return added, err
		}
		if _, err := s.findProgram(ctx, protocol.Program().Name, slices.Concat(env, given)); err != nil {
			return added, err
		}
		s.locked(func() {
			added, err = s.addNamed(identity{wanted.Name, wanted.Language, fromHome(wanted.Dir, env), wanted.User})
		})
		return added, err
	})
}

func fromHome(dir string, env []string) string {
	for _, entry := range env {
		if home, found := strings.CutPrefix(entry, "HOME="); found && !path.IsAbs(dir) {
			return path.Join(home, dir)
		}
	}
	return dir
}

func (s *Session) addNamed(wanted identity) (api.Interpreter, error) {
	if existing := s.named(wanted.name); existing != nil {
		return existing.describe(), nil
	} else if len(s.repls)-firstNamedREPL >= api.MaxInterpreters {
		return api.Interpreter{}, fault.New(fault.LimitExceeded, "a sandbox can have %d interpreters: remove some", api.MaxInterpreters)
	}
	s.repls = append(s.repls, s.newNamed(namedState{identity: wanted}))
	return wanted.describe(), nil
}

// ListInterpreters gives the named ones.
func (s *Session) ListInterpreters() *call.Call[[]api.Interpreter] {
	var list []api.Interpreter
	s.locked(func() {
		for _, c := range s.repls[firstNamedREPL:] {
			list = append(list, c.describe())
		}
	})
	return call.Finished(list, s.ended())
}

// EndInterpreter ends the code that is running. What is queued runs in the next one, or fails if there will be none.
func (s *Session) EndInterpreter(name string, remove bool) *call.Call[api.Nothing] {
	return serve(s, func(ctx context.Context) (none api.Nothing, _ error) {
		var c *replClient
		s.locked(func() {
			if c = s.named(name); c != nil && remove {
				s.repls = slices.DeleteFunc(s.repls, func(other *replClient) bool { return other == c })
				c.failQueue(errNoInterpreter(name))
			}
		})
		if c == nil {
			return none, errNoInterpreter(name)
		}
		return none, c.end(func(pid int) { descendants.Kill(context.WithoutCancel(ctx), s.generation, pid) })
	})
}

// SetInterpreterEnv is for the named ones.
func (s *Session) SetInterpreterEnv(env []string) *call.Call[api.Nothing] {
	env, err := environ.Merge(nil, env)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	s.locked(func() { s.namedEnv = env })
	return call.Finished(api.Nothing{}, s.ended())
}

func (s *Session) newNamed(saved namedState) *replClient {
	return &replClient{session: s, protocol: languages.Find(saved.language), identity: saved.identity, replState: saved.state}
}

func (s *Session) named(name string) *replClient {
	for _, c := range s.repls[firstNamedREPL:] {
		if c.name == name {
			return c
		}
	}
	return nil
}

func (s *Session) savedNamed() (saved []namedState) {
	for _, c := range s.repls[firstNamedREPL:] {
		saved = append(saved, namedState{c.identity, c.saved()})
	}
	return saved
}

// prepareNamed counts a cell, and adds the variables that are new. The others stay as earlier code has left them.
func (c *replClient) prepareNamed(cell *repl.Cell) {
	if strings.TrimSpace(cell.Source) != "" {
		c.count++
	}
	if env := c.session.namedEnv; !slices.Equal(env, c.given) {
		known := map[string]bool{}
		for _, entry := range c.given {
			known[entry] = true
		}
		cell.Lasting, c.given = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return known[entry] }), env
	}
}
