package oci

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// MaxShared is how many of an image's layers are stored apart. A sandbox's own must fit into one mount with them.
const MaxShared = 64

// SharedLayer is a layer as it changes the ones under it, in the form that overlayfs reads.
type SharedLayer struct {
	// ID stands for its contents and for those of all the layers under it.
	ID    string `json:"id"`
	Bytes int64  `json:"bytes"`
	// Digest is the SHA-256 of the archive that a build makes of its directory, if one has.
	Digest string `json:"digest,omitempty"`
}

// ChainID gives the ID of the layer that an archive makes on another, whose ID is empty if there is none.
func ChainID(under, diffID string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(under+" "+diffID)))
}

// LayerDirs takes layers in an image's order, and gives their directories in an overlay's: the newest first.
func (l Layout) LayerDirs(layers []SharedLayer) (dirs []string) {
	for _, layer := range slices.Backward(layers) {
		dirs = append(dirs, l.Path(LayersDir, Key(layer.ID)))
	}
	return dirs
}

// Overlay mounts some directories as one, over the first of them. With a work directory that one takes all changes,
// and without it nothing can be changed. The caller needs a mount namespace of its own.
func Overlay(dirs []string, work string) error {
	// Descriptors keep the store's path out of the options, and those within their one page.
	var names []string
	for _, dir := range append(slices.Clone(dirs), work) {
		if dir == "" {
			continue
		}
		fd, err := fsops.OpenDir(unix.AT_FDCWD, dir)
		if err != nil {
			return err
		}
		defer fsops.Close(fd)
		names = append(names, fsops.ProcPath(fd))
	}
	options, lowers := "userxattr,index=off,metacopy=off,xino=off,", names
	if last := len(names) - 1; work != "" {
		options, lowers = options+"volatile,upperdir="+names[0]+",workdir="+names[last]+",", names[1:last]
	}
	if err := unix.Mount("overlay", dirs[0], "overlay", 0, options+"lowerdir="+strings.Join(lowers, ":")); err != nil {
		return fmt.Errorf("mount an overlay in the store, which `deltabox doctor` can explain: %w", err)
	}
	return nil
}
