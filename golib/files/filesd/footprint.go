package filesd

import (
	"deltabox/golib/files/layer"
	"deltabox/golib/sys/fsops"
)

// OpenWritten gives the directories whose visible size Written measures. They keep nothing of the view in use, so they
// can be walked while it goes on to a checkpoint or ends. Close each afterwards, even if there is an error.
func (s *Mounts) OpenWritten() (dirs []layer.Dir, _ error) {
	tree := s.Tree()
	overlays, giveBack, err := tree.borrow()
	if err != nil {
		return nil, err
	}
	defer giveBack()
	for index, mounted := range overlays {
		layers := tree.volumes[index].Layers
		stack, err := layer.OpenStack(s.service.run.FD, tree.base.lowers(index, layers)[:len(layers)])
		if err != nil {
			return dirs, err
		}
		upper, err := fsops.OpenDir(mounted.Upper, ".")
		if err != nil {
			return append(dirs, stack), err
		}
		dirs = append(dirs, append(layer.Dir{{FD: upper}}, stack...))
	}
	return dirs, nil
}
