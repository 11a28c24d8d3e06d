package filesd

import (
	"context"
	"strings"

	"deltabox/golib/driver"
	"deltabox/golib/files/filesrpc"
	"deltabox/golib/files/layer"
	"deltabox/golib/files/pack"
	"deltabox/golib/files/reserve"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/vault/blocks"
	"deltabox/golib/wire"
)

// roomToMount leaves out the files that a mount copies.
var roomToMount = reserve.Amount{Bytes: reserve.Size.Bytes / 2, Inodes: reserve.Size.Inodes / 2}

func (s *Service) registerRoom(server *wire.Server) *reserve.Reserve {
	kept := reserve.New(s.run.FD)
	s.removals.Add(kept.Fill)
	s.closing.Add(kept.Close)
	reserve.UseCall.Handle(server, wire.NoReply(func(wire.None) error {
		s.dropLeftovers(func(*leftover) bool { return true })
		kept.Use()
		return nil
	}))
	reserve.DoneCall.Handle(server, wire.NoReply(func(wire.None) error { kept.Done(); return nil }))
	reserve.ToMountCall.Handle(server, s.roomFor)
	reserve.BlocksCall.Handle(server, s.blocks)
	return kept
}

// blocks errs towards no: on its word, the engine ends a sandbox's processes before it has their successors.
func (s *Service) blocks(request reserve.BlocksRequest) (bool, error) {
	freed := reserve.Amount{Bytes: request.Deleted}
	add := func(dir int) error {
		bytes, entries := layer.Visible(layer.Dir{{FD: dir}})
		freed = freed.Plus(reserve.Amount{Bytes: bytes, Inodes: entries})
		return nil
	}
	err := s.inView(filesrpc.Access{View: request.View}, func(tree *Tree) error {
		for _, mounted := range tree.overlays {
			_ = add(mounted.Upper)
		}
		return nil
	})
	for _, id := range request.Layers {
		_ = fsops.InDir(s.run.FD, dirName(id), add)
	}
	free := reserve.Free(s.run.Path)
	if request.OverQuota {
		free.Bytes = 0
	}
	return !free.Covers(request.Needed) && free.Plus(freed).Covers(request.Needed), err
}

// roomFor is what a mount takes of the disk. It copies each file that is open for writing.
func (s *Service) roomFor(request filesrpc.MountRequest) (reserve.Amount, error) {
	from, err := s.base(request.Base)
	if err != nil {
		return reserve.Amount{}, err
	}
	needed := roomToMount
	for index, v := range request.Volumes {
		for _, name := range v.OpenFiles.Writable {
			needed.Inodes += int64(strings.Count(name, "/")) + 1
		}
		needed.Bytes += s.openBytes(from.lowers(index, v.Layers), v.OpenFiles)
	}
	return needed, nil
}

func (s *Service) openBytes(lowers []string, open filesrpc.OpenFiles) (bytes int64) {
	_ = fsops.InDir(s.run.FD, dirName(open.SideDir), func(dir int) error { // there may be none
		bytes = layer.VisibleSize(layer.Dir{{FD: dir}})
		return nil
	})
	beside := map[string]bool{}
	for _, file := range open.SideFiles {
		beside[file.Path] = len(file.Deltas) == 0
	}
	for _, name := range open.Writable {
		for i := 0; i < len(lowers) && !beside[name]; i++ {
			err := fsops.InDir(s.run.FD, lowers[i]+"/.", func(top int) error {
				return inParent(top, name, func(dir int, last string) error {
					stat, err := fsops.Stat(dir, last)
					bytes += stat.Blocks * 512
					return err
				})
			})
			if err == nil {
				break
			}
		}
	}
	return bytes
}

// RoomToUnpack is at least what Unpack takes of the disk for an outline, with a mount of the result.
func (s *Service) RoomToUnpack(ctx context.Context, v *blocks.Vault, p *Packed, outline filesrpc.Saved) (driver.Need, error) {
	needed := roomToMount
	copies := map[string]int64{} // by the path in its volume, the largest version of each file that is open for writing
	for _, volume := range outline.Volumes {
		for _, name := range volume.OpenFiles.Writable {
			copies[name] = 0
		}
	}
	err := v.Read(func(r *blocks.Reader) error {
		var base PackedBase
		err := r.Document(p.base.tree, nil, &base)
		measure := func(tree blocks.Ref, times int64) {
			if err != nil || tree.IsZero() {
				return
			}
			err = pack.Measure(ctx, r, tree, func(name string, bytes int64) {
				needed = needed.Plus(reserve.Amount{Bytes: times * bytes, Inodes: times})
				if largest, isOpen := copies[name]; isOpen {
					copies[name] = max(largest, bytes)
				}
			})
		}
		ifNew := func(dir filesrpc.SavedDir) int64 {
			if dir.New {
				return 1
			}
			return 0
		}
		measure(base.root, ifNew(outline.Base))
		measure(base.system, ifNew(outline.Base))
		for i, volume := range p.volumes {
			for j, l := range volume.layers {
				measure(l.tree, ifNew(outline.Volumes[i].Layers[j]))
			}
			measure(volume.side, 2) // the mount copies these
		}
		return err
	})
	for name, bytes := range copies {
		needed = needed.Plus(reserve.Amount{Bytes: bytes, Inodes: int64(strings.Count(name, "/")) + 1})
	}
	return driver.Need{Bytes: needed.Bytes, Inodes: needed.Inodes, Unpacks: true}, err
}
