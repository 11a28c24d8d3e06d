package onimage

import (
	"errors"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layout"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// Populate fills the directory that lies on an image with what a sandbox needs and an image may lack:
// mount points, the files that name the host, and the working directory.
func Populate(image *oci.Image, root, own int, workspace string, owner ids.Owner) error {
	p, regardless := populator{root, own}, populator{-1, own}
	err := errors.Join(
		regardless.makeDir("/dev/shm", 0o1777, ids.Owner{}),
		regardless.makeDir("/proc", 0o555, ids.Owner{}), regardless.makeDir("/sys", 0o555, ids.Owner{}),
		p.makeDir(realPath(root, "/tmp"), 0o1777, ids.Owner{}), p.makeDir(workspace, 0o755, owner))
	for name, text := range layout.OwnFiles {
		err = errors.Join(err, p.write("/"+name, text))
	}
	if err = errors.Join(err, unix.Fchmod(own, 0o755)); err != nil {
		return fmt.Errorf("prepare the image %s: %w", image.Source, err)
	}
	return nil
}

// FindPlaces follows the image's links. replaced says that a copy of the user's directory hides its own workspace.
func FindPlaces(root int, wanted layout.Places, replaced bool) (layout.Places, error) {
	return wanted.Resolve(replaced, func(name string) layout.Entry { return layout.EntryAt(root, name[1:]) })
}

// MakeDir adds a directory and its parents to the one that lies on an image. No link may be on the way, in either.
func MakeDir(root, own int, name string) error {
	return populator{root, own}.makeDir(name, 0o755, ids.Owner{})
}

type populator struct{ image, own int }

// makeDir covers the image's directory, and so takes on its attributes. mode and owner are for one that it lacks.
func (p populator) makeDir(name string, mode uint32, owner ids.Owner) error {
	if name == "/" {
		return nil
	}
	if err := p.makeDir(path.Dir(name), 0o755, ids.Owner{}); err != nil {
		return err
	}
	if err := unix.Mkdirat(p.own, name[1:], 0o700); errors.Is(err, unix.EEXIST) {
		return nil
	} else if err != nil {
		return fsops.PathError("mkdir", name, err)
	}
	attributes := ids.Encode(fsops.Attributes{Mode: mode, UID: uint32(owner.UID), GID: uint32(owner.GID)}, unix.S_IFDIR)
	attributes.Accessed.Nsec, attributes.Modified.Nsec = unix.UTIME_OMIT, unix.UTIME_OMIT
	if covered, err := fsops.OpenBeneath(p.image, name[1:], unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		defer fsops.Close(covered)
		if attributes, err = fsops.ReadAttributes(covered); err != nil {
			return err
		}
	}
	return fsops.InDir(p.own, name[1:], attributes.Apply)
}

func (p populator) write(name, text string) error {
	dir := realPath(p.image, path.Dir(name))
	if err := p.makeDir(dir, 0o755, ids.Owner{}); err != nil {
		return err
	}
	return layout.WriteFile(p.own, path.Join(dir, path.Base(name)), []byte(text))
}
