package catalog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci"
)

// allowLayers raises the format, so that an earlier release does not take an image's own root for the whole of it.
func (c *Catalog) allowLayers() error {
	if err := os.MkdirAll(c.layout.Path(oci.LayersDir), 0o700); err != nil {
		return err
	}
	format := c.layout.Path(oci.FormatFile)
	if line, err := os.ReadFile(format); err != nil || string(line) == oci.FormatLine() {
		return err
	}
	return replaceFile(c.layout, format, []byte(oci.FormatLine()))
}

// collectLayers removes the layers that no image or cached step has, and that no pull or build holds.
func (c *Catalog) collectLayers() (err error) {
	entries, _ := os.ReadDir(c.layout.Path(oci.LayersDir))
	var locked []string
	isNeeded := c.neededLayers()
	for _, entry := range entries {
		if isNeeded(entry.Name()) {
			continue
		}
		if lock, err := oci.LockDir(c.layout.Path(oci.LayersDir, entry.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			defer lock.Release()
			locked = append(locked, entry.Name())
		}
	}
	// A pull lets go of its layers only after it has published their image, which it may have done just now.
	isNeeded = c.neededLayers()
	for _, name := range locked {
		if !isNeeded(name) {
			err = errors.Join(err, c.drop(c.layout.Path(oci.LayersDir, name), nil))
		}
	}
	return err
}

// neededLayers judges the names of their directories.
func (c *Catalog) neededLayers() func(name string) bool {
	inImage, inSteps := c.layersOfImages(), map[string]bool{}
	for _, names := range c.layersOfSteps() {
		for _, name := range names {
			inSteps[name] = true
		}
	}
	return func(name string) bool { return inImage(name) || inSteps[name] }
}

// layersOfImages judges those names too. An image whose record cannot be read may need any.
func (c *Catalog) layersOfImages() func(name string) bool {
	copies, err := c.copies()
	needed, unsure := map[string]bool{}, err != nil
	for id, dirs := range copies {
		for _, dir := range dirs {
			description, err := oci.Describe(dir, id)
			if err != nil {
				_, err = os.Lstat(dir)
				unsure = unsure || !errors.Is(err, fs.ErrNotExist)
			}
			for _, layer := range description.Layers {
				needed[layerName(dir, layer)] = true
			}
		}
	}
	return func(name string) bool { return unsure || needed[name] }
}

// layerName names the directory of a layer for the same mapping of ids as an image's directory, or a step's file.
func layerName(holder string, layer oci.SharedLayer) string {
	_, tag, _ := strings.Cut(filepath.Base(holder), "-")
	return layer.ID + "-" + tag
}
