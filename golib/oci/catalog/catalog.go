// Package catalog adds, finds and removes a store's images. All but Create runs in the store's user namespace.
package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsync"
)

// ErrNotFound wraps fs.ErrNotExist.
var ErrNotFound error = &fault.Error{Code: fault.OS, Errno: unix.ENOENT, Message: "the store has no such image"}

// Catalog is the images of one store.
type Catalog struct {
	store  string
	layout oci.Layout
}

// Entry is an image, with the references and paths that last gave it.
type Entry struct {
	oci.Description
	Names []string `json:"names"`
}

// New does nothing on disk.
func New(store string) (*Catalog, error) {
	layout, err := oci.LayoutOf(store)
	return &Catalog{store: store, layout: layout}, err
}

// Create makes the directories, as the user's own. It can be repeated, and run by several programs at once.
func Create(store string) (oci.Layout, error) {
	layout, err := oci.LayoutOf(store)
	if err != nil {
		return "", err
	}
	var stat unix.Stat_t
	if unix.Stat(layout.Path(), &stat) == nil && (int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0) {
		// Images hold set-user-ID programs.
		return "", fault.New(fault.HostUnsupported, "%s must belong to you, and have mode 0700", layout)
	}
	if _, err := os.Stat(layout.Path(oci.FormatFile)); err == nil {
		return layout, nil
	}
	for _, name := range []string{oci.UnpackedDir, oci.NamesDir, oci.StagingDir} {
		if err := os.MkdirAll(layout.Path(name), 0o700); err != nil {
			return "", err
		}
	}
	// Images must not inherit an access list from the store.
	_ = unix.Removexattr(layout.Path(oci.StagingDir), "system.posix_acl_default")
	return layout, errors.Join(replaceFile(layout, layout.Path(oci.FormatFile), []byte(oci.FormatLine())), fsync.Path(store))
}

func (c *Catalog) dirOf(id string) string { return c.layout.Path(oci.UnpackedDir, oci.Key(id)) }

// Has reports whether an image is whole, and unpacked for this mapping of ids.
func (c *Catalog) Has(id string) bool {
	_, _, err := c.layout.Inspect(id)
	return err == nil
}

// Complete adds an image's Config to its record, if an earlier release has left that out.
func (c *Catalog) Complete(known oci.Description) error {
	image, err := oci.Open(c.store, known.ID)
	if err != nil {
		return err
	}
	defer image.Close()
	if image.Config != nil {
		return nil
	}
	image.Config = known.Config
	data, err := json.Marshal(image.Description)
	if err != nil {
		return err
	}
	return replaceFile(c.layout, filepath.Join(c.dirOf(known.ID), oci.DescriptionFile), data)
}

// Store is the directory that has the catalog.
func (c *Catalog) Store() string { return c.store }

// Open is oci.Open.
func (c *Catalog) Open(id string) (*oci.Image, error) { return oci.Open(c.store, id) }

// copies gives the directories of each image: it has one for each mapping of ids that it was used with.
func (c *Catalog) copies() (map[string][]string, error) {
	entries, err := os.ReadDir(c.layout.Path(oci.UnpackedDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	copies := map[string][]string{}
	for _, entry := range entries {
		if id, _, _ := strings.Cut(entry.Name(), "-"); oci.IsID(id) {
			copies[id] = append(copies[id], c.layout.Path(oci.UnpackedDir, entry.Name()))
		}
	}
	return copies, err
}

// List gives the oldest first. An image whose record is damaged has only its id and names.
// Its Bytes include the layers that no older image has, so that they add up to what is on disk.
func (c *Catalog) List() ([]Entry, error) {
	copies, err := c.copies()
	names := map[string][]string{}
	for _, name := range c.names() {
		names[name.ID] = append(names[name.ID], name.Source)
	}
	var entries []Entry
	layers := map[string]map[string]int64{} // by image, the size of each layer's directory
	for id, dirs := range copies {
		entry := Entry{Description: oci.Description{ID: id}, Names: slices.Sorted(slices.Values(names[id]))}
		layers[id] = map[string]int64{}
		for _, dir := range dirs {
			if description, err := oci.Describe(dir, id); err == nil {
				description.Bytes += entry.Bytes
				entry.Description = description
				for _, layer := range description.Layers {
					layers[id][layerName(dir, layer)] = layer.Bytes
				}
			}
		}
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	counted := map[string]bool{}
	for i := range entries {
		for name, bytes := range layers[entries[i].ID] {
			if !counted[name] {
				entries[i].Bytes, counted[name] = entries[i].Bytes+bytes, true
			}
		}
	}
	return entries, err
}

// Find gives the one image whose id starts with the digits.
func (c *Catalog) Find(digits string) (Entry, error) {
	entries, err := c.List()
	entries = slices.DeleteFunc(entries, func(entry Entry) bool { return !strings.HasPrefix(entry.ID, digits) })
	switch {
	case err != nil:
		return Entry{}, err
	case len(entries) == 0:
		return Entry{}, ErrNotFound
	case len(entries) > 1:
		return Entry{}, fault.New(fault.InvalidArgument, "%d images have an id that starts so: give more digits", len(entries))
	}
	return entries[0], nil
}

// replaceFile takes one step, and returns once that is on disk. Its draft lies where a sweep will find it.
func replaceFile(layout oci.Layout, path string, data []byte) error {
	scratch, err := newScratch(layout)
	if err != nil {
		return err
	}
	defer scratch.discard()
	draft := filepath.Join(scratch.path, "draft")
	if err := writeSynced(draft, data); err != nil {
		return err
	}
	return renameSynced(draft, path)
}

func writeSynced(path string, data []byte) error {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return fsync.Path(path)
}

func renameSynced(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return fsync.Path(filepath.Dir(to))
}
