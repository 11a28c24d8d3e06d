package filesd

import (
	"errors"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// Written gives the size of the files that the sandbox has made or changed, as it sees them now.
// Where that is below enough, it may give a figure between the two, which costs only a walk of the upper directories.
func (s *Mounts) Written(enough int64) (bytes int64, err error) {
	tree := s.Tree()
	overlays, giveBack, err := tree.borrow()
	if err != nil {
		return 0, err
	}
	defer giveBack()
	for index, mounted := range overlays {
		bytes += layer.VisibleSize(layer.Dir{{FD: mounted.Upper}})
		for _, id := range tree.volumes[index].Layers {
			bytes += s.service.layerSize(id)
		}
	}
	if bytes <= enough {
		return bytes, nil
	}
	bytes = 0
	for index, mounted := range overlays {
		layers := tree.volumes[index].Layers
		stack, err := layer.OpenStack(s.service.run.FD, tree.base.lowers(index, layers)[:len(layers)])
		if err != nil {
			return 0, err
		}
		bytes += layer.VisibleSize(append(layer.Dir{{FD: mounted.Upper}}, stack...))
		stack.Close()
	}
	return bytes, nil
}

func (s *Service) layerSize(id filesrpc.ID) int64 {
	s.mu.Lock()
	size, known := s.sizes[id]
	s.mu.Unlock()
	if !known {
		err := fsops.InDir(s.run.FD, dirName(id), func(dir int) error {
			size = layer.VisibleSize(layer.Dir{{FD: dir}})
			s.mu.Lock()
			defer s.mu.Unlock()
			s.sizes[id] = size
			return nil
		})
		if !errors.Is(err, unix.ENOENT) { // its view has just been closed
			warn("measure a layer", err)
		}
	}
	return size
}

// FreeSpace gives the bytes that the store's file system has left.
func (s *Mounts) FreeSpace() int64 {
	var stat unix.Statfs_t
	_ = unix.Fstatfs(s.service.run.FD, &stat)
	return int64(stat.Bfree) * stat.Bsize
}
