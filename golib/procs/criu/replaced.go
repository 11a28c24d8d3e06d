package criu

import (
	"os"
	"path/filepath"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/fdinfo"
	"google.golang.org/protobuf/proto"
)

// Substitute makes, in an empty directory, a dump that takes some files from descriptors of the helper in place of
// their paths. It is valid while those and the first dump are.
func Substitute(dump, directory string, files map[string]int) error {
	names, err := os.ReadDir(dump)
	for i := 0; i < len(names) && err == nil; i++ {
		err = os.Link(filepath.Join(dump, names[i].Name()), filepath.Join(directory, names[i].Name()))
	}
	if err != nil {
		return err
	}
	return edit(images(directory), "files", func(entries []*fdinfo.FileEntry) error {
		for _, entry := range entries {
			file := entry.GetReg()
			fd, replaced := files[file.GetName()]
			if !replaced || file.GetExt() {
				continue
			}
			file.Name, file.Ext = copyName(file, file.GetName()), proto.Bool(true)
			if err := os.Symlink(shared(fd), copyOf(directory, file)); err != nil {
				return err
			}
		}
		return nil
	})
}
