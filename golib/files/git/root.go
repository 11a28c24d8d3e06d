package git

import (
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// largestText bounds a file of rules or settings.
const largestText = 4 << 20

// Root is the open root directory of the host or of a sandbox. No path or link leads out of it.
type Root int

// OpenHost gives the host's root. Close it as a descriptor.
func OpenHost() (Root, error) {
	fd, err := unix.Open("/", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return Root(fd), fsops.PathError("open", "/", err)
}

func (r Root) find(path string) (int, error) {
	return fsops.Open2(int(r), path, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
}

// stat is zero where there is nothing.
func (r Root) stat(path string) (stat unix.Stat_t) {
	if place, err := r.find(path); err == nil {
		defer fsops.Close(place)
		stat, _ = fsops.Stat(place, "")
	}
	return stat
}

// read gives nil for what is no regular file.
func (r Root) read(path string, limit int64) []byte {
	place, err := r.find(path)
	if err != nil {
		return nil
	}
	return readPlace(place, limit)
}

func (r Root) readLine(path string) string {
	return strings.TrimRight(string(r.read(path, unix.PathMax)), "\r\n")
}

// readRules gives a .gitignore or .gitattributes of an open directory. Like git, it follows no link there.
func readRules(dir int, name string) []byte {
	place, err := fsops.OpenBeneath(dir, name, unix.O_PATH)
	if err != nil {
		return nil
	}
	return readPlace(place, largestText)
}

// readPlace closes the descriptor. Opening a FIFO or a device could block or act, so it looks first.
func readPlace(place int, limit int64) []byte {
	defer fsops.Close(place)
	if stat, err := fsops.Stat(place, ""); err != nil || !fsops.IsRegular(&stat) {
		return nil
	}
	file, err := os.OpenFile(fsops.ProcPath(place), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return data
}

// from gives the path that a file of git's names. It leaves ".." to the kernel, since dir may have links.
func from(dir, path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return dir + "/" + path
}
