package object

import (
	"io"

	"golang.org/x/sys/unix"

	"deltabox/golib/helper/refusal"
)

func init() { kinds = append(kinds, kind{claims: isViewDirectory, capture: captureDirectory}) }

func isViewDirectory(d *descriptor) bool {
	return d.onView && d.linked && d.is(unix.S_IFDIR) && !d.pathOnly()
}

// captureDirectory keeps a directory that has not been read. An offset in an overlay's directory
// means nothing on another mount.
func captureDirectory(_ *capturer, d *descriptor) (object, error) {
	if position, _ := unix.Seek(d.local, 0, io.SeekCurrent); position != 0 {
		return nil, refusal.Passing(d.refuse("a directory that it is in the middle of reading"))
	}
	return &viewFile{nameOf(d)}, nil
}
