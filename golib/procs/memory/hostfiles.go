package memory

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// HostFiles is the host's files that a restore opens by their paths, as they were at the checkpoint.
// The host may have replaced or removed one by then. Their descriptors must never reach a sandbox.
type HostFiles []*file

// KeepHostFiles holds those of the paths that show a file of the host's in a tree.
func (f *Files) KeepHostFiles(tree Tree, paths []string) (kept HostFiles, err error) {
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if !tree.FromHost(path) {
			continue
		}
		if tree.InMount(path) {
			if held := holdMounted(tree, path); held != nil {
				kept, f.others = append(kept, held), append(f.others, held)
			}
			continue
		}
		shown, errShown := fsops.Stat(tree.Root(), "."+path)
		own, errOwn := fsops.Stat(unix.AT_FDCWD, path)
		if errShown != nil || errOwn != nil || !fsops.IsRegular(&own) || !looksSame(&shown, &own) {
			continue // a layer has it
		}
		// It is opened outside the tree, whose mounts it would keep from being used again.
		path = strings.Clone(path)
		held, err := share(fileKey{own.Dev, own.Ino, path}, path, func() (int, error) {
			return unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		})
		if err != nil {
			return nil, fsops.PathError("keep the host's file", path, err)
		}
		kept, f.others = append(kept, held), append(f.others, held)
	}
	return kept, nil
}

// Replaced gives a borrowed descriptor of what a path showed at the checkpoint, if a tree no longer shows that there.
func (all HostFiles) Replaced(tree Tree, path string) (fd int, replaced bool) {
	at, found := slices.BinarySearchFunc(all, path, func(held *file, path string) int { return strings.Compare(held.path, path) })
	if !found {
		return -1, false
	}
	return all[at].fd, !all[at].isShownIn(tree)
}

// AllReplaced is Replaced for each path.
func (all HostFiles) AllReplaced(tree Tree) map[string]int {
	replaced := map[string]int{}
	for _, held := range all {
		if !held.isShownIn(tree) {
			replaced[held.path] = held.fd
		}
	}
	return replaced
}

func (f *file) isShownIn(tree Tree) bool {
	fd, _, err := openMapped(tree, []string{f.path}, unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if f.inMount {
		return f.mark().matches(fd)
	}
	shown, errShown := fsops.Stat(fd, "")
	held, errHeld := fsops.Stat(f.fd, "")
	if errShown != nil || errHeld != nil || shown.Size != held.Size {
		return false
	}
	if looksSame(&shown, &held) && shown.Nlink == held.Nlink {
		return true
	}
	sum, _, err := digestOf(f.fd)
	return err == nil && hasDigest(fd, sum)
}
