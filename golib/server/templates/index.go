package templates

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"deltabox/golib/log"
	"deltabox/golib/server/web"
)

// maxUntagged bounds the builds that a template keeps without a tag, for the clients that name one by its id.
const maxUntagged = 5

// template is the stored versions under one name. All in this file needs the catalog's mu.
type template struct {
	id, namespace, name string
	builds              map[string]*entry
	tags                map[string]*entry
	untagged            []*entry
	leaving             sync.WaitGroup // versions that are no longer listed, but are still on disk
}

// entry is a stored version. Its Tags are those of its record, some of which may have moved on.
type entry struct {
	Version
	users sync.WaitGroup
}

// lend keeps it on disk until ctx ends.
func (e *entry) lend(ctx context.Context) {
	e.users.Add(1)
	context.AfterFunc(ctx, e.users.Done)
}

// present gives a version with only the tags that lead to it.
func (t *template) present(e *entry) Version {
	v := e.Version
	v.Tags = maps.Clone(v.Tags)
	maps.DeleteFunc(v.Tags, func(tag string, _ time.Time) bool { return t.tags[tag] != e })
	return v
}

// takes lets any namespace stand for the server's one team, unless the template was made under another.
func (t *template) takes(namespace string) bool {
	return namespace == "" || t.namespace == "" || namespace == t.namespace
}

func (c *Catalog) templateOf(text string) (*template, reference, error) {
	r, _ := parseReference(text) // no template has a bad name
	if t := c.byName[r.name]; t != nil && t.takes(r.namespace) {
		return t, r, nil
	}
	return nil, r, notFound(text)
}

func (c *Catalog) entryOf(text string) (*template, *entry, error) {
	t, r, err := c.templateOf(text)
	if e := c.byCheckpoint[text]; err != nil && e != nil {
		return c.byName[e.TemplateID], e, nil
	} else if err != nil {
		return nil, nil, err
	}
	tag := cmp.Or(r.tag, defaultTag)
	if e := cmp.Or(t.tags[tag], t.builds[tag]); e != nil {
		return t, e, nil
	}
	return nil, nil, web.Fail(http.StatusNotFound, "template %q was not found: the tag '%s' does not exist", text, tag)
}

// stamp is later than every one before it, whatever the clock does.
func (c *Catalog) stamp() time.Time {
	if c.latest = c.latest.Add(time.Nanosecond); c.latest.Before(time.Now().Round(0)) {
		c.latest = time.Now().Round(0)
	}
	return c.latest
}

// link lists a version, and moves to it the tags that it has been given last. Call prune afterwards.
func (c *Catalog) link(e *entry) *template {
	t := c.byName[e.TemplateID]
	if t == nil {
		t = &template{id: e.TemplateID, name: e.Name, builds: map[string]*entry{}, tags: map[string]*entry{}}
		c.byName[t.id], c.byName[cmp.Or(t.name, t.id)] = t, t
	}
	t.namespace = cmp.Or(t.namespace, e.Namespace)
	t.builds[e.Build], c.byCheckpoint[e.Checkpoint] = e, e
	for tag, assigned := range e.Tags {
		if holder := t.tags[tag]; holder == nil || assigned.After(holder.Tags[tag]) {
			if t.tags[tag] = e; holder != nil {
				t.reconsider(holder)
			}
		}
		if assigned.After(c.latest) {
			c.latest = assigned
		}
	}
	t.reconsider(e)
	return t
}

// reconsider follows a change to the tags of a version.
func (t *template) reconsider(e *entry) {
	if t.untagged = slices.DeleteFunc(t.untagged, func(other *entry) bool { return other == e }); len(t.present(e).Tags) == 0 {
		t.untagged = append(t.untagged, e)
	}
}

// prune removes the snapshots that have lost their tags, and the builds that lost theirs longest ago.
func (c *Catalog) prune(t *template) {
	kept := 0
	for _, e := range slices.Backward(slices.Clone(t.untagged)) {
		if e == c.beingTagged {
			continue
		} else if e.Sandbox == "" && kept < maxUntagged {
			kept++
			continue
		}
		c.unlink(t, e)
		t.leaving.Add(1)
		c.inBackground(func() { log.Failure(c.life, "remove a version that has been replaced", c.remove(e)) }, t.leaving.Done)
	}
}

func (c *Catalog) unlink(t *template, e *entry) {
	for tag := range t.present(e).Tags {
		delete(t.tags, tag)
	}
	t.untagged = slices.DeleteFunc(t.untagged, func(other *entry) bool { return other == e })
	delete(c.byCheckpoint, e.Checkpoint)
	if delete(t.builds, e.Build); len(t.builds) == 0 {
		delete(c.byName, t.id)
		delete(c.byName, t.name)
	}
}
