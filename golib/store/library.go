package store

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/driver"
	"deltabox/golib/engine/backend"
	"deltabox/golib/engine/backend/roster"
	"deltabox/golib/fault"
	"deltabox/golib/files/patch"
	"deltabox/golib/log"
	"deltabox/golib/store/location"
	"deltabox/golib/sys/hostenv"
)

// Library is an api.Library, which documents its methods. It gives each directory one store.
type Library struct {
	// OpenDrivers is called when a store is first opened, and again if its drivers have died.
	OpenDrivers func(storePath, helperPath string) (driver.Drivers, error)

	helper  string
	records log.Queue

	mu     sync.Mutex // guards stores
	stores map[string]*store
}

// NewLibrary takes the path of deltabox-helper, for the stores whose options name none.
func NewLibrary(helper string) *Library {
	return &Library{helper: helper, OpenDrivers: OpenDrivers, stores: map[string]*store{}}
}

// complete fills in the defaults.
func (l *Library) complete(options api.StoreOptions) (_ api.StoreOptions, err error) {
	if options.Memory < api.NoMemory {
		return options, fault.New(fault.InvalidArgument, "memory is negative")
	}
	if options.Path, err = pathOrDefault(options.Path); err == nil {
		options.Helper, err = backend.HostPath(cmp.Or(options.Helper, l.helper))
	}
	return options, err
}

func pathOrDefault(path string) (_ string, err error) {
	if path == "" {
		if path, err = location.Default(); err != nil {
			return "", err
		}
	}
	return backend.HostPath(path)
}

func (l *Library) OpenStore(options api.StoreOptions) *call.Call[api.OpenedStore] {
	if err := log.SetPrinted(hostenv.Get(log.Variable)); err != nil {
		return call.Failed[api.OpenedStore](fault.New(fault.InvalidArgument, "%w", err))
	}
	options, err := l.complete(options)
	if err != nil {
		return call.Failed[api.OpenedStore](err)
	}
	return call.Go(nil, func(context.Context, call.Progress) (api.OpenedStore, error) {
		// The directory is made first, so that all its spellings resolve to one.
		path, err := options.Path, os.MkdirAll(options.Path, 0o700)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil {
			return api.OpenedStore{}, fault.New(fault.HostUnsupported, "the store cannot be made: %w; name another, or set DELTABOX_HOME", err)
		}
		for {
			s := l.at(path)
			if open, err := s.open(options); open {
				return api.OpenedStore{Store: s, Path: path}, err
			}
		}
	})
}

func (l *Library) at(path string) *store {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stores[path] == nil {
		l.stores[path] = &store{library: l, path: path}
	}
	return l.stores[path]
}

func (l *Library) forget(s *store) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stores[s.path] == s {
		delete(l.stores, s.path)
	}
}

func (l *Library) DefaultStore() (api.Name, error) {
	path, err := location.Default()
	return api.Name{Name: path}, err
}

func (l *Library) Survey(path string) *call.Call[api.Survey] {
	path, err := pathOrDefault(path)
	if err != nil {
		return call.Failed[api.Survey](err)
	}
	return call.New[api.Survey](nil).Go(func(ctx context.Context) (api.Survey, error) { return roster.Survey(ctx, path) })
}

func (l *Library) Patch(changes []api.Change) *call.Call[api.Data] { return l.GitPatch(changes, nil) }

func (l *Library) Renames(changes []api.Change, forms []api.Form) *call.Call[api.Renames] {
	return call.Go(nil, func(ctx context.Context, _ call.Progress) (api.Renames, error) {
		renames, err := patch.Renames(ctx, changes, forms)
		return api.Renames{Renames: renames}, err
	})
}

func (l *Library) GitPatch(changes []api.Change, forms []api.Form) *call.Call[api.Data] {
	return call.Go(nil, func(ctx context.Context, _ call.Progress) (api.Data, error) {
		text, err := patch.Text(ctx, changes, forms)
		return api.Data{Data: text}, err
	})
}

func (l *Library) Apply(changes []api.Change, hostPath string) *call.Call[api.Nothing] {
	hostPath, err := backend.Absolute(hostPath)
	if err != nil {
		return call.Failed[api.Nothing](err)
	}
	return call.Go(nil, func(ctx context.Context, _ call.Progress) (api.Nothing, error) {
		return api.Nothing{}, patch.Apply(ctx, changes, hostPath)
	})
}

func (l *Library) LogWaiting() bool { return !l.records.Empty() }

func (l *Library) ReadLog(level api.LogLevel) (taken api.Log, _ error) {
	log.SetReader(slog.Level(level), l.records.Put)
	for _, r := range l.records.Take() {
		taken.Records = append(taken.Records, api.LogRecord{
			Time: r.Time, Level: api.LogLevel(r.Level), Program: cmp.Or(r.Program, "engine"), SandboxID: r.Sandbox,
			Message: r.Message, TookNS: r.Took.Nanoseconds(),
		})
	}
	return taken, nil
}
