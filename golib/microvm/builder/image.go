package builder

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/microvm/guestdir"
	"deltabox/golib/oci"
	"deltabox/golib/sys/ids"
)

// ListImageCommand is the first argument with which this program must call ListImage.
const ListImageCommand = "list-image"

// BuildImage makes the base for a container image of the store, and gives its name.
func BuildImage(dir guestdir.Dir, store, id string) (string, error) {
	name := "image-" + id
	if !guestdir.IsBase(name) {
		return "", fault.New(fault.InvalidArgument, "%q is not an image's id", id)
	}
	return name, writeBase(dir.Base(name), func(to io.Writer) error {
		// Only the store's user namespace can read all of an image, and sees its true owners.
		var complaint bytes.Buffer
		lister := exec.Command("/proc/self/exe", ListImageCommand, store, id)
		lister.Stdout, lister.Stderr, lister.SysProcAttr = to, &complaint, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Cloneflags: unix.CLONE_NEWNS}
		err := ids.Start(lister)
		if err == nil {
			err = lister.Wait()
		}
		if err != nil {
			return fmt.Errorf("read image %s: %w: %s", id, err, bytes.TrimSpace(complaint.Bytes()))
		}
		return nil
	})
}

// ListImage writes an image's base to standard output, with the owners that it needs where root runs the engine.
func ListImage(store, id string) error {
	image, err := oci.Open(store, id)
	if err != nil {
		return err
	}
	defer image.Close()
	// The base has the whole image as its own root.
	whole := image.Description
	if whole.Layers = nil; len(image.Dirs) > 1 {
		if err := oci.Overlay(image.Dirs, ""); err != nil {
			return err
		}
	}
	t, err := newTree(os.Stdout, func(string, *unix.Stat_t) bool { return false }, ids.OnRootsDisk)
	if err == nil {
		err = errors.Join(t.add(image.Dirs[0], path.Join(guestdir.ImageDir, oci.RootDir)), t.addRecord(whole))
	}
	if err != nil {
		return err
	}
	return t.Close()
}

func (t *tree) addRecord(description oci.Description) error {
	record, err := json.Marshal(description)
	if err == nil {
		name := path.Join(guestdir.ImageDir, oci.DescriptionFile)
		err = t.WriteHeader(&tar.Header{Name: name[1:], Mode: 0o600, Uid: t.owner(0), Gid: t.owner(0), Size: int64(len(record))})
	}
	if err == nil {
		_, err = t.Write(record)
	}
	return err
}
