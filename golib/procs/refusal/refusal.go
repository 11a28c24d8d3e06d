// Package refusal words the errors for state that a checkpoint cannot reproduce.
package refusal

import (
	"errors"
	"fmt"

	"deltabox/golib/fault"
)

// Subject names a process as the sandbox sees it.
type Subject struct {
	PID  int    `stored:"PID"`
	Name string `stored:"Name"`
}

func (s Subject) String() string { return fmt.Sprintf("process %d (%s)", s.PID, s.Name) }

// Refuse says that the process has something which cannot be kept. The text follows "has".
func (s Subject) Refuse(format string, args ...any) error {
	return fault.New(fault.UnsupportedState, "cannot checkpoint: %s has %s", s, fmt.Sprintf(format, args...))
}

// CannotGoOn says why stored processes cannot run on this host, and names the way to their checkpoint's files.
func CannotGoOn(format string, args ...any) error {
	return fault.New(fault.HostUnsupported, "the checkpoint's processes cannot go on here: %w. "+
		"Fork it or roll back to it with processes=False, which gives its files with nothing running", fmt.Errorf(format, args...))
}

type transient struct{ error }

func (p transient) Unwrap() error { return p.error }

// Transient marks a state that usually ends by itself. The sandbox runs on for a moment and the
// checkpoint is tried again; the error stands only if the state lasts.
func Transient(err error) error { return transient{err} }

// IsTransient reports whether Transient marked the error.
func IsTransient(err error) bool { return errors.As(err, &transient{}) }

type forCRIU struct{ error }

func (f forCRIU) Unwrap() error { return f.error }

// ForCRIU marks a state that CRIU can keep.
func ForCRIU(err error) error { return forCRIU{err} }

// IsForCRIU reports whether ForCRIU marked the error.
func IsForCRIU(err error) bool { return errors.As(err, &forCRIU{}) }
