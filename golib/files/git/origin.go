package git

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"deltabox/golib/sys/fsops"
)

// Origin is what git on the host knew of a workspace when a sandbox began on it. It is stored with the sandbox's first
// files, out of the sandbox's sight, so that a diff needs the host no more. Its tags must not change.
type Origin struct {
	User       Settings      `cbor:"user"`
	Repository *Surroundings `cbor:"repository"` // nil if the workspace was in none
	// Shown has the files that give git inside the user's rules, by their paths. SystemConfig is one, unless it is empty.
	Shown map[string][]byte `cbor:"shown"`
}

// SystemConfig is for the sandbox's GIT_CONFIG_SYSTEM.
const SystemConfig = shownDir + "config"

const shownDir = "/etc/deltabox/git/"

// Survey looks at a directory of the host. hostPrograms says that the sandbox has the host's git-lfs, if there is one.
func Survey(workspace string, variables []string, hostPrograms bool) (*Origin, error) {
	workspace, err := filepath.EvalSymlinks(workspace)
	if err != nil {
		return nil, err
	}
	host, err := OpenHost()
	if err != nil {
		return nil, err
	}
	defer fsops.Close(int(host))
	env, ceilings := Environment{}, map[string]bool{}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	for _, ceiling := range filepath.SplitList(env["GIT_CEILING_DIRECTORIES"]) {
		resolved, _ := filepath.EvalSymlinks(ceiling)
		ceilings[resolved] = true
	}
	repo := host.findRepository(workspace, ceilings)
	if repo == nil { // there may be repositories in it
		return &Origin{User: host.userSettings(env, &Repository{Top: workspace, Dir: workspace + "/.git"})}, nil
	}
	origin := &Origin{User: host.userSettings(env, repo)}
	origin.Repository = repo.surroundings(workspace, origin.User, env)
	if own, _ := fsops.Stat(int(host), workspace+"/.git"); repo.Top != workspace || !fsops.IsDir(&own) {
		origin.Repository.Tracked = origin.Repository.index()
	}
	if repo.Top == workspace {
		origin.Shown = origin.User.shown(hostPrograms && host.stat(repo.Common+"/lfs").Ino != 0)
	}
	return origin, nil
}

// shown keeps `git add` inside from taking what the user ignores everywhere, which would then count as tracked.
func (s Settings) shown(withLFS bool) map[string][]byte {
	files, config := map[string][]byte{}, Config{}
	for _, file := range []struct {
		key  string
		text []byte
	}{{"excludesfile", s.Excludes}, {"attributesfile", s.Attributes}} {
		if len(file.text) > 0 {
			files[shownDir+file.key], config = file.text, append(config, Setting{"core", "", file.key, shownDir + file.key})
		}
	}
	if isTrue(s.AutoCRLF) {
		config = append(config, Setting{"core", "", "autocrlf", s.AutoCRLF})
	}
	if s.LFS && withLFS {
		config = append(config, Setting{"filter", "lfs", "clean", "git-lfs clean -- %f"}, Setting{"filter", "lfs", "smudge", "git-lfs smudge -- %f"})
	}
	if len(config) > 0 {
		files[SystemConfig] = append(Config{{"include", "", "path", "/etc/gitconfig"}}, config...).Text()
	}
	return files
}

// Encode gives what DecodeOrigin takes.
func (o *Origin) Encode() []byte {
	encoded, _ := cbor.Marshal(o) // it has no type that could fail
	return encoded
}

// DecodeOrigin gives nil for no bytes, as of a sandbox that began on no directory of the host.
func DecodeOrigin(encoded []byte) (origin *Origin, _ error) {
	if len(encoded) == 0 {
		return origin, nil
	}
	mode, err := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32}.DecMode()
	if err == nil {
		err = mode.Unmarshal(encoded, &origin)
	}
	if err != nil {
		return nil, fmt.Errorf("read what git knew of the workspace: %w", err)
	}
	return origin, nil
}
