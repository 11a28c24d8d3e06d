package builder

import (
	"bytes"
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
		lister.Stdout, lister.Stderr, lister.SysProcAttr = to, &complaint, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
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
	t, err := newTree(os.Stdout, func(string, *unix.Stat_t) bool { return false }, ids.OnRootsDisk)
	if err == nil {
		err = t.add(path.Dir(image.Root), guestdir.ImageDir)
	}
	if err != nil {
		return err
	}
	return t.Close()
}
