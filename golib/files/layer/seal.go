package layer

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// Journal records the steps of a seal, so that they can be taken back.
type Journal struct{ steps []func() error }

// Add registers the reverse of the step just taken.
func (j *Journal) Add(step func() error) { j.steps = append(j.steps, step) }

// Revert undoes the steps, newest first.
func (j *Journal) Revert() (err error) {
	for i := len(j.steps) - 1; i >= 0; i-- {
		err = errors.Join(err, j.steps[i]())
	}
	j.steps = nil
	return err
}

// Seal moves the named entries of an upper directory, and its attributes, to an empty layer.
// The upper itself cannot be the layer: while its mount lives, each new use of it logs a kernel warning.
// The journal borrows both descriptors.
func Seal(upper int, names []string, attributes fsops.Attributes, layer int, journal *Journal) error {
	journal.Add(func() error { return fsops.SetTimes(upper, ".", attributes.Accessed, attributes.Modified) })
	for _, name := range names {
		if err := unix.Renameat(upper, name, layer, name); err != nil {
			return fsops.PathError("seal", name, err)
		}
		journal.Add(func() error { return fsops.PathError("unseal", name, unix.Renameat(layer, name, upper, name)) })
	}
	return attributes.Apply(layer)
}
