package layer

import (
	"context"
	"path"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// EntryWeight is about how many bytes can be copied in the time that making one entry takes.
const EntryWeight = 32 << 10

// Weight is what copying an entry costs, in bytes.
func Weight(stat *unix.Stat_t) int64 { return EntryWeight + stat.Blocks*512 }

// Merge fills an empty directory with one layer that does what the top count layers of a stack do,
// and gives its weight. It copies files: a hard link would change the link count and the change
// time that every sandbox on the old layers sees.
func Merge(ctx context.Context, stack Dir, count, into int) (int64, error) {
	m := merger{count: count, root: into, linked: map[uint64]string{}}
	err := m.mergeDir(ctx, stack, into, ".")
	return m.weight, err
}

type merger struct {
	count  int
	root   int
	weight int64
	linked map[uint64]string // where each inode with several names was first copied to
}

func (m *merger) mergeDir(ctx context.Context, dir Dir, into int, at string) error {
	below := dir.From(m.count)
	seen := map[string]bool{}
	for i, part := range dir[:len(dir)-len(below)] {
		names, err := fsops.Names(part.FD)
		if err != nil {
			return err
		}
		for _, name := range names {
			if seen[name] {
				continue
			}
			seen[name] = true
			if err := m.mergeEntry(ctx, dir[i:], name, into, at); err != nil {
				return err
			}
		}
	}
	attributes, err := fsops.ReadAttributes(dir[0].FD)
	if err != nil {
		return err
	}
	return attributes.Apply(into)
}

// mergeEntry copies a name whose newest entry is in the first part of dir.
func (m *merger) mergeEntry(ctx context.Context, dir Dir, name string, into int, at string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	stat, err := fsops.Stat(dir[0].FD, name)
	if err != nil {
		return err
	}
	if IsWhiteout(&stat) {
		// In a directory that only one layer has, overlayfs would list a whiteout as a file.
		if hidden, err := dir.From(m.count).Visible(name); hidden == nil {
			return err
		}
		m.weight += EntryWeight
		return MakeWhiteout(into, name)
	}
	if fsops.IsDir(&stat) {
		m.weight += Weight(&stat)
		return m.mergeChild(ctx, dir, name, into, path.Join(at, name))
	}
	if stat.Nlink > 1 {
		if first, copied := m.linked[stat.Ino]; copied {
			return Link(m.root, first, into, name)
		}
		m.linked[stat.Ino] = path.Join(at, name)
	}
	m.weight += Weight(&stat)
	if !fsops.IsRegular(&stat) {
		return fsops.CopySpecial(dir[0].FD, name, into, name, &stat)
	}
	return CopyFile(dir[0].FD, name, into, stat.Size)
}

func (m *merger) mergeChild(ctx context.Context, dir Dir, name string, into int, at string) error {
	child, err := dir.Child(name)
	if err != nil {
		return err
	}
	defer child.Close()
	merged, err := fsops.MakeDir(into, name)
	if err != nil {
		return err
	}
	defer fsops.Close(merged)
	if len(child.From(m.count)) == 0 {
		// Whatever is below was cut off inside the run: by a whiteout, a file or an opaque directory.
		hidden, err := dir.From(m.count).Visible(name)
		if err == nil && hidden != nil {
			err = MakeOpaque(merged)
		}
		if err != nil {
			return err
		}
	}
	return m.mergeDir(ctx, child, merged, at)
}

// CopyFile copies a regular file, with its attributes, to the same name in another directory.
func CopyFile(from int, name string, into int, size int64) error {
	source, err := fsops.OpenRead(from, name, 0)
	if err != nil {
		return err
	}
	defer fsops.Close(source)
	attributes, err := fsops.ReadAttributes(source)
	if err != nil {
		return err
	}
	target, err := fsops.CreateFile(into, name)
	if err != nil {
		return err
	}
	defer fsops.Close(target)
	if err := fsops.CopyData(source, target, size); err != nil {
		return err
	}
	return attributes.Apply(target)
}
