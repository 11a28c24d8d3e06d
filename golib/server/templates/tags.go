package templates

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"deltabox/golib/server/web"
)

// assign moves tags to a version.
func (c *Catalog) assign(ctx context.Context, target string, tags []string) (Version, error) {
	c.editing.Lock()
	defer c.editing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	t, e, err := c.entryOf(target)
	if err != nil {
		return Version{}, c.images.unchangeable(target, err)
	}
	v, now := t.present(e), c.stamp()
	for _, tag := range tags {
		v.Tags[tag] = now
	}
	if len(v.Tags) > maxTags {
		return v, errManyTags
	}
	c.beingTagged = e
	if err = c.rewrite(ctx, e, v); err == nil {
		e.Tags = v.Tags
		c.link(e)
	}
	c.beingTagged = nil
	c.prune(t)
	return v, err
}

// rewrite needs editing and mu, and gives up mu meanwhile.
func (c *Catalog) rewrite(ctx context.Context, e *entry, v Version) error {
	writing, written := context.WithCancel(context.WithoutCancel(ctx))
	defer written()
	e.lend(writing)
	c.mu.Unlock()
	defer c.mu.Lock()
	return c.shelf.Write(v.Checkpoint, v)
}

// untag needs editing and mu. It clears the records of the earlier holders first, whose tags would else come back.
func (c *Catalog) untag(ctx context.Context, t *template, tags []string) error {
	isRemoved := func(tag string) bool { return slices.Contains(tags, tag) }
	var earlier, holders []*entry
	for _, e := range t.builds {
		if slices.ContainsFunc(t.present(e).tagNames(), isRemoved) {
			holders = append(holders, e)
		} else if slices.ContainsFunc(e.tagNames(), isRemoved) {
			earlier = append(earlier, e)
		}
	}
	for _, e := range slices.Concat(earlier, holders) {
		if t.builds[e.Build] != e {
			continue // it has been replaced meanwhile
		}
		v := t.present(e)
		maps.DeleteFunc(v.Tags, func(tag string, _ time.Time) bool { return isRemoved(tag) })
		if err := c.rewrite(ctx, e, v); err != nil {
			return err
		}
		maps.DeleteFunc(t.tags, func(tag string, holder *entry) bool { return holder == e && isRemoved(tag) })
		if e.Tags = v.Tags; t.builds[e.Build] == e {
			t.reconsider(e)
		}
	}
	return nil
}

func (c *Catalog) removeTags(ctx context.Context, name string, tags []string) error {
	c.editing.Lock()
	defer c.editing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	t, r, err := c.templateOf(name)
	if err != nil {
		return c.images.unchangeable(name, err)
	} else if r.tag != "" || slices.Contains(tags, defaultTag) {
		return web.Fail(http.StatusBadRequest, "the name must have no tag, and the tag %q cannot be removed", defaultTag)
	}
	defer c.prune(t)
	return c.untag(ctx, t, tags)
}

// Delete removes a template, and ends its builds. With a tag it removes that tag, and its version unless another leads
// there. Sandboxes go on.
func (c *Catalog) Delete(ctx context.Context, text string) error {
	t, unlisted, err := c.unlist(ctx, text)
	if err != nil || t == nil {
		return err
	}
	c.mu.Lock()
	isWhole := len(t.builds) == 0
	c.mu.Unlock()
	if isWhole {
		t.leaving.Wait() // or a crash would bring one of those back
	}
	for i, e := range unlisted {
		if err := c.remove(e); err != nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, left := range unlisted[i:] {
				c.link(&entry{Version: left.Version})
			}
			return err
		}
	}
	return nil
}

// unlist gives the versions to remove, the oldest first.
func (c *Catalog) unlist(ctx context.Context, text string) (_ *template, unlisted []*entry, _ error) {
	c.editing.Lock()
	defer c.editing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	t, r, err := c.templateOf(text)
	if r.tag == "" && c.forgetBuilds(r) && err != nil {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, c.images.unchangeable(text, err)
	}
	unlisted = slices.Collect(maps.Values(t.builds))
	if r.tag != "" {
		_, e, err := c.entryOf(text)
		if err != nil {
			return nil, nil, err
		}
		tags := []string{r.tag}
		if r.tag == e.Build {
			tags = t.present(e).tagNames()
		}
		if len(tags) == 0 || len(tags) < len(t.tags) { // otherwise nothing is left that has a tag
			if err := c.untag(ctx, t, tags); err != nil || !slices.Contains(t.untagged, e) {
				return nil, nil, err
			}
			unlisted = []*entry{e}
		}
	}
	slices.SortFunc(unlisted, func(a, b *entry) int { return byAge(a.Version, b.Version) })
	for _, e := range unlisted {
		c.unlink(t, e)
	}
	return t, unlisted, nil
}
