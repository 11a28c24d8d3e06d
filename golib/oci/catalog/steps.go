package catalog

import (
	"encoding/json"
	"errors"
	"os"
	"slices"

	"deltabox/golib/oci"
	"deltabox/golib/oci/unpack"
)

// Stack is the layers that a step of a build has left, the oldest first. Each has its Digest.
type Stack []oci.SharedLayer

// Top stands for all of its files. It is empty if there is no layer.
func (s Stack) Top() string {
	if len(s) == 0 {
		return ""
	}
	return s[len(s)-1].ID
}

func (c *Catalog) stepFile(key string) string { return c.layout.Path(oci.StepsDir, oci.Key(key)) }

// readStep takes a damaged record for none. Losing one costs only that step's time.
func readStep(file string) (stack Stack, found bool) {
	data, err := os.ReadFile(file)
	if err != nil || json.Unmarshal(data, &stack) != nil ||
		slices.ContainsFunc(stack, func(layer oci.SharedLayer) bool { return !oci.IsID(layer.ID) || !oci.IsID(layer.Digest) }) {
		return nil, false
	}
	return stack, true
}

func (c *Catalog) writeStep(key string, stack Stack) error {
	data, err := json.Marshal(stack)
	if err == nil {
		err = os.MkdirAll(c.layout.Path(oci.StepsDir), 0o700)
	}
	if err != nil {
		return err
	}
	return replaceFile(c.layout, c.stepFile(key), data)
}

// layersOfSteps gives, for each step's file, the names of its layers' directories.
func (c *Catalog) layersOfSteps() map[string][]string {
	entries, _ := os.ReadDir(c.layout.Path(oci.StepsDir))
	steps := map[string][]string{}
	for _, entry := range entries {
		file := c.layout.Path(oci.StepsDir, entry.Name())
		stack, _ := readStep(file)
		steps[file] = nil
		for _, layer := range stack {
			steps[file] = append(steps[file], layerName(file, layer))
		}
	}
	return steps
}

// forgetStepsOn drops the steps that would keep a removed image's layers on disk.
func (c *Catalog) forgetStepsOn(imageDir string, layers []oci.SharedLayer) {
	inImage, freed := c.layersOfImages(), map[string]bool{}
	for _, layer := range layers {
		name := layerName(imageDir, layer)
		freed[name] = !inImage(name)
	}
	for file, names := range c.layersOfSteps() {
		if slices.ContainsFunc(names, func(name string) bool { return freed[name] }) {
			_ = os.Remove(file)
		}
	}
}

// ForgetSteps empties the cache of builds, and gives the bytes freed.
func (c *Catalog) ForgetSteps() (bytes int64, err error) {
	unfinished, err := newScratch(c.layout) // it has a sweep collect the layers, if this program is killed
	if err != nil {
		return 0, err
	}
	defer unfinished.discard()
	inImage, sizes := c.layersOfImages(), map[string]int64{}
	for file, names := range c.layersOfSteps() {
		for _, name := range names {
			if dir := c.layout.Path(oci.LayersDir, name); !inImage(name) && sizes[dir] == 0 {
				sizes[dir], _ = unpack.Size(dir) // one that has gone frees nothing
			}
		}
		err = errors.Join(err, os.RemoveAll(file))
	}
	err = errors.Join(err, c.collectLayers())
	for dir, size := range sizes {
		if _, gone := os.Lstat(dir); gone != nil {
			bytes += size
		}
	}
	return bytes, err
}
