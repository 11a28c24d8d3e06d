package session

import (
	"context"
	"os"
	"slices"
	"strings"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/sys/accounts"
)

// logIn finds a user in the files as they are now, and gives the sandbox's environment as that user's. An empty name
// is the sandbox's own user.
func (s *Session) logIn(ctx context.Context, name string) (user driver.User, env []string, err error) {
	if name == "" {
		return s.config.User, s.config.Env, nil
	}
	found, err := accounts.Find(s.opener(ctx), name)
	if err != nil {
		return user, nil, err
	}
	if err := ctx.Err(); err != nil {
		return user, nil, err // a file may have gone unread
	}
	env = slices.DeleteFunc(slices.Clone(s.config.Env), func(entry string) bool {
		variable, _, _ := strings.Cut(entry, "=")
		return variable == "USER" || variable == "LOGNAME" || variable == "HOME" && found.UID != s.config.User.UID
	})
	if found.UID != s.config.User.UID { // its own user keeps the home that the image or the caller chose
		env = append(env, "HOME="+found.Home)
	}
	if found.Name != "" {
		env = append(env, "USER="+found.Name, "LOGNAME="+found.Name)
	}
	return driver.User{UID: found.UID, GID: found.GID, Groups: found.Groups}, env, nil
}

func (s *Session) opener(ctx context.Context) accounts.Opener {
	return func(path string) (*os.File, error) { return s.view.Open(ctx, path, os.O_RDONLY, 0) }
}

// Home fails for a user that the sandbox lacks.
func (s *Session) Home(user string) *call.Call[api.Name] {
	return serve(s, func(ctx context.Context) (home api.Name, _ error) {
		_, env, err := s.logIn(ctx, user)
		for _, entry := range env {
			if value, found := strings.CutPrefix(entry, "HOME="); found {
				home.Name = value
			}
		}
		return home, err
	})
}
