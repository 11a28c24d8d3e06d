package daemon

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"google.golang.org/protobuf/proto"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/daemon/messages"
	"deltabox/golib/server/web"
)

// maxWatchers bounds those of one sandbox. Each takes one of the inotify instances that the host allows a user.
const maxWatchers = 32

// watches starts deltabox-watch inside a sandbox, where checkpoints keep it with the changes that it has yet to tell.
// That program's own comment says what it is asked, and how it answers.
type watches struct {
	// inside is where sandboxes have it. It is named by its contents, since a snapshot may hold an older one that still runs.
	inside  func() (string, error)
	program func() ([]byte, error)
}

func newWatches(hostPath string) watches {
	program := sync.OnceValues(func() ([]byte, error) { return os.ReadFile(hostPath) })
	return watches{program: program, inside: sync.OnceValues(func() (string, error) {
		contents, err := program()
		return fmt.Sprintf("%s/watch-%.4x", ownDir, sha256.Sum256(contents)), err
	})}
}

func (w watches) install(c *caller) (string, error) {
	name, err := w.inside()
	if err != nil {
		return "", err
	}
	if present, err := ask(c, func() *call.Call[api.Exists] { return c.box.FileExists(name) }); err != nil || present.Exists {
		return name, err
	}
	program, _ := w.program()
	staged := stagedName()
	if err = c.stage(staged, bytes.NewBuffer(bytes.Clone(program)), http.NoBody); err == nil {
		_, err = ask(c, func() *call.Call[api.Nothing] { return c.box.RenameFile(staged, name) })
	}
	if err != nil {
		_ = c.lasting().remove(staged) // the first error says more
	}
	return name, err
}

// begin returns once changes are being noted. It resolves the request's path. A watcher that is not polled ends with its listener.
func (w watches) begin(c *caller, request *messages.Watch, polled bool) (l listener, err error) {
	if request.Path, err = c.resolve(request.Path); err != nil {
		return l, err
	}
	if found, err := ask(c, func() *call.Call[api.Status] { return c.box.StatFile(request.Path, true) }); err != nil {
		return l, err
	} else if found.Status.Mode&syscall.S_IFMT != syscall.S_IFDIR {
		return l, invalid("%s is not a directory", request.Path)
	}
	all, err := c.commands(func(api.Command) bool { return true })
	if err != nil {
		return l, err
	} else if len(slices.DeleteFunc(all, func(one command) bool { return one.Start != nil })) >= maxWatchers {
		return l, web.Fail(http.StatusInsufficientStorage, "a sandbox can have %d watches at once: stop some", maxWatchers)
	}
	program, err := w.install(c)
	if err != nil {
		return l, err
	}
	options := api.RunOptions{
		Args: []string{program, request.Path, strconv.FormatBool(request.Recursive)}, Dir: "/", User: superuser, Env: []string{"GOMAXPROCS=1"},
	}
	if polled {
		if options.Label, err = proto.Marshal(&messages.Label{Watch: request}); err != nil {
			return l, err
		}
	}
	if l, _, err = c.launch(options, api.Launching{Input: true, Tethered: !polled}); err != nil {
		return l, err
	}
	if _, err = l.changes(request, "check", nil); err != nil {
		_ = c.lasting().signal(l.Command, syscall.SIGKILL) // it may have ended
		l.leave()
	}
	return l, err
}

func (w watches) stream(c *caller, request *messages.Watch, send func(*messages.WatchReport) error) error {
	l, err := w.begin(c, request, false)
	if err != nil {
		return err
	}
	defer l.leave()
	err = send(&messages.WatchReport{Start: &messages.Empty{}})
	for err == nil {
		var changes []*messages.Change
		changes, err = l.changes(request, "wait", func() error { return send(&messages.WatchReport{Keepalive: &messages.Empty{}}) })
		for _, change := range changes {
			if err := send(&messages.WatchReport{Filesystem: change}); err != nil {
				return err
			}
		}
	}
	return err
}

func (w watches) create(c *caller, request *messages.Watch) (*messages.Watcher, error) {
	l, err := w.begin(c, request, true)
	if err != nil {
		return nil, err
	}
	l.leave()
	return &messages.Watcher{WatcherId: watcherID(l.Command)}, nil
}

func watcherID(id api.CommandID) string { return fmt.Sprintf("w%x", id) }

func (c *caller) findWatcher(id string) (command, error) {
	found, err := c.commands(func(one api.Command) bool { return watcherID(one.ID) == id })
	if err != nil || len(found) == 0 || found[0].Watch == nil {
		return command{}, cmp.Or(err, web.Fail(http.StatusNotFound, "watcher with id %.40q not found", id))
	}
	return found[0], nil
}

func pollWatcher(c *caller, request *messages.Watcher) (*messages.Changes, error) {
	found, err := c.findWatcher(request.WatcherId)
	if err != nil {
		return nil, err
	}
	l, err := c.listen(found.ID)
	if err != nil {
		return nil, err
	}
	defer l.leave()
	changes, err := l.changes(found.Watch, "take", nil)
	return &messages.Changes{Events: changes}, err
}

func removeWatcher(c *caller, request *messages.Watcher) (*messages.Empty, error) {
	found, err := c.findWatcher(request.WatcherId)
	if err != nil {
		return nil, err
	}
	return &messages.Empty{}, c.signal(found.ID, syscall.SIGKILL)
}

// changes asks a watcher one question. idle may be nil.
func (l listener) changes(watch *messages.Watch, verb string, idle func() error) (changes []*messages.Change, _ error) {
	words, err := l.question(verb, idle)
	if err != nil {
		return nil, err
	}
	entries := map[string]*messages.Entry{}
	for _, word := range words {
		kind, quoted, _ := strings.Cut(word, " ")
		name, _ := strconv.Unquote(quoted)
		change := &messages.Change{Name: text(name), Type: messages.Change_Type(messages.Change_Type_value["EVENT_TYPE_"+kind])}
		if change.Type == messages.Change_EVENT_TYPE_UNSPECIFIED {
			return nil, web.Fail(http.StatusInternalServerError, "the watch of %s has failed: %s", watch.Path, name)
		}
		if watch.IncludeEntry && change.Type != messages.Change_EVENT_TYPE_REMOVE && change.Type != messages.Change_EVENT_TYPE_RENAME {
			if _, known := entries[name]; !known {
				described, _ := l.describeOne(path.Join(watch.Path, name)) // it may have gone again
				entries[name] = described.GetEntry()
			}
			change.Entry = entries[name]
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// question gives the fields of the line that answers it. Other lines answer other requests, perhaps from before a checkpoint.
func (l listener) question(verb string, idle func() error) ([]string, error) {
	const maxAnswer = 32 << 20 // the sandbox can make its watcher say anything
	token := rand.Text()
	if err := l.feed(l.Command, []byte(verb+" "+token+"\n"), false); err != nil {
		return nil, err
	}
	for line := []byte(nil); len(line) <= maxAnswer; {
		heard, err := l.hear(idle)
		if err != nil {
			return nil, err
		}
		for _, piece := range heard.Pieces {
			for part := range bytes.Lines(piece.Data) {
				if line = append(line, part...); !bytes.HasSuffix(part, []byte("\n")) {
					continue
				} else if bytes.HasPrefix(line, []byte(token)) {
					return strings.Split(string(line[:len(line)-1]), "\t")[1:], nil
				}
				line = line[:0]
			}
		}
		if heard.Over {
			return nil, web.Fail(http.StatusInternalServerError, "the watcher has ended with %s", ending(heard).GetError())
		}
	}
	return nil, web.Fail(http.StatusInternalServerError, "the watcher's answer has no end")
}
