package filesd

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/layout"
	"deltabox/golib/sys/cpus"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/mountfd"
)

// processorLists are the kernel's files in which programs count processors. The C library reads the first.
var processorLists = []struct {
	path string
	text func(cpus.Set) string
}{
	{"sys/devices/system/cpu/online", func(own cpus.Set) string { return own.String() + "\n" }},
	{"proc/cpuinfo", describeProcessors},
}

func describeProcessors(own cpus.Set) string {
	all, _ := os.ReadFile("/proc/cpuinfo")
	var kept strings.Builder
	for entry := range strings.SplitAfterSeq(string(all), "\n\n") {
		var number int
		if _, err := fmt.Sscanf(entry, "processor : %d", &number); err == nil && slices.Contains(own.Numbers(), number) {
			kept.WriteString(entry)
		}
	}
	return kept.String()
}

// ShowProcessors covers those files with ones that list only some processors, in this view and all later ones.
func (s *Mounts) ShowProcessors(own cpus.Set) error {
	dir := fmt.Sprintf("%s/cpus-%x", tablesName, sha256.Sum256([]byte(own.String())))
	err := s.service.buildOnce(dir, func(dir int) (err error) {
		for _, list := range processorLists {
			name := path.Base(list.path)
			err = errors.Join(err, layout.WriteFile(dir, name, []byte(list.text(own))), unix.Fchmodat(dir, name, 0o444, 0))
		}
		return err
	})
	for _, list := range processorLists {
		if err == nil {
			err = s.cover(list.path, dir+"/"+path.Base(list.path))
		}
	}
	return err
}

// cover mounts a file of the run directory on one of the kernel's, if the sandbox has that.
func (s *Mounts) cover(target, name string) error {
	mount, err := mountfd.BindReadOnly(s.service.run.FD, name, mountfd.Inert)
	if err != nil {
		return err
	}
	defer fsops.Close(mount)
	root := s.Tree().Root()
	if err = s.namespace.Run(func() error { return mountfd.Move(mount, root, target) }); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
