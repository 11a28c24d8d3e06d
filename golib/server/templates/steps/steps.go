// Package steps performs a template's instructions in a sandbox.
package steps

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/server/running"
)

// maxVariable is the kernel's limit for one NAME=value.
const maxVariable = 128<<10 - 1

// Step is one instruction, as the SDKs send it.
type Step struct {
	Type      string
	Args      []string
	FilesHash string
	Force     bool
}

var kinds = map[string]struct {
	least, most int // arguments
	perform     func(*Runner, context.Context, Step) error
}{
	"RUN":     {1, 2, (*Runner).run},
	"COPY":    {2, 4, (*Runner).copy},
	"ENV":     {2, 20_000, (*Runner).set},
	"ARG":     {2, 20_000, (*Runner).set},
	"WORKDIR": {1, 1, (*Runner).workdir},
	"USER":    {1, 2, (*Runner).user},
}

// Check refuses one that has no meaning.
func (s Step) Check() error {
	switch kind, known := kinds[s.Type]; {
	case !known:
		return fmt.Errorf("DeltaBox does not support steps of the type %.40q", s.Type)
	case len(s.Args) < kind.least || len(s.Args) > kind.most:
		return fmt.Errorf("%s takes from %d to %d arguments, not %d", s.Type, kind.least, kind.most, len(s.Args))
	case slices.ContainsFunc(s.Args, func(text string) bool { return strings.ContainsRune(text, 0) }):
		return fmt.Errorf("an argument of %s has a NUL in it", s.Type)
	}
	return nil
}

func (s Step) String() string { return strings.TrimSpace(s.Type + " " + strings.Join(s.Args, " ")) }

// argument is empty if it was left out.
func (s Step) argument(i int) string {
	if i < len(s.Args) {
		return s.Args[i]
	}
	return ""
}

// State is what steps leave outside the sandbox. Its maps never change.
type State struct {
	running.Defaults
	// Args are variables that only the steps have.
	Args map[string]string
}

// Runner performs one step at a time.
type Runner struct {
	State
	Box     api.Sandbox
	Output  io.Writer // of the commands
	Archive func(hash string) (*os.File, error)
}

// Perform takes a step that has been checked.
func (r *Runner) Perform(ctx context.Context, s Step) error { return kinds[s.Type].perform(r, ctx, s) }

// present gives the defaults of a step's command.
func (r *Runner) present() running.Defaults {
	return running.Defaults{User: r.User, Dir: r.Dir, Env: r.Args}.WithEnv(r.Env)
}

func (r *Runner) run(ctx context.Context, s Step) error {
	as := r.present()
	if user := s.argument(1); user != "" {
		as.User = user
	}
	options, err := r.logIn(ctx, as, s.Args[0])
	if err == nil {
		err = r.stream(ctx, options)
	}
	if err != nil {
		return fmt.Errorf("failed to run command '%.500s': %w", s.Args[0], err)
	}
	return nil
}

func (r *Runner) set(ctx context.Context, s Step) error {
	if len(s.Args)%2 != 0 {
		return fmt.Errorf("%s takes a value for each name", s.Type)
	}
	variables := map[string]string{}
	for pair := range slices.Chunk(s.Args, 2) {
		value, err := r.expand(ctx, pair[1])
		if err != nil {
			return err
		} else if name := pair[0]; name == "" || strings.Contains(name, "=") || len(name)+len(value) >= maxVariable {
			return fmt.Errorf("%.100q cannot be a variable: it is empty, has = in it, or passes 128 KiB", name)
		}
		variables[pair[0]] = value
	}
	if s.Type == "ENV" {
		r.Defaults = r.WithEnv(variables)
		return nil
	}
	earlier := r.Args
	r.Args = map[string]string{}
	maps.Copy(r.Args, earlier)
	maps.Copy(r.Args, variables)
	return nil
}

// variable is $NAME or ${NAME...}, which may have another in it, but no command.
var variable = regexp.MustCompile(`\$[A-Za-z_]\w*|\$\{[A-Za-z_](?:[^{}("'\\` + "`" + `]|\{\w+\})*\}`)

// expand replaces the variables in a text, and leaves the rest as it is. Only the sandbox knows those of its image.
func (r *Runner) expand(ctx context.Context, text string) (string, error) {
	if !variable.MatchString(text) {
		return text, nil
	}
	word, literals := "", variable.Split(text, -1)
	for i, found := range append(variable.FindAllString(text, -1), "") {
		word += "'" + strings.ReplaceAll(literals[i], "'", `'\''`) + `'"` + found + `"`
	}
	return output(ctx, r.Box, "printf %s "+word, api.RunOptions{User: r.User, Dir: "/", Env: r.present().Environ()})
}

// workdir gives the directories that it makes to the present user.
func (r *Runner) workdir(ctx context.Context, s Step) error {
	dir, err := r.expand(ctx, s.Args[0])
	if err != nil {
		return err
	} else if !path.IsAbs(dir) {
		dir = path.Join("/", r.Dir, dir)
	}
	r.Dir = path.Clean(dir)
	return r.makeDirs(ctx, r.Dir, r.User)
}

func (r *Runner) makeDirs(ctx context.Context, dir, owner string) error {
	_, err := r.Box.MakeDirectory(dir, 0o755, api.MkdirParents|api.MkdirExistOK, owner).Within(ctx)
	return err
}

// user makes one that is missing. A second argument of "true" lets it use sudo.
func (r *Runner) user(ctx context.Context, s Step) error {
	user, err := r.expand(ctx, s.Args[0])
	if err != nil {
		return err
	}
	if name, _, _ := strings.Cut(user, ":"); isUserName(name) {
		if err := addUser(ctx, r.Box, name, s.argument(1) == "true"); err != nil {
			return err
		}
	} else if name == "" {
		return fmt.Errorf("USER takes a name or a number, unlike %.100q", user)
	}
	r.User = user
	_, err = r.homeOf(ctx, user)
	return err
}
