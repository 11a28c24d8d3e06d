package build

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"io"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/sys/fsops"
)

// reading is the part of a task that reads files. It does so twice: to look for the step in the cache, and to perform it.
type reading struct {
	*builder
	mounted map[*dockerfile.Stage]*tree
	first   string
}

// treeOf takes nil for the context.
func (r *reading) treeOf(stage *dockerfile.Stage) (*tree, error) {
	if stage == nil {
		return r.context, nil
	} else if t := r.mounted[stage]; t != nil {
		return t, nil
	}
	root, err := r.layers.Mount(r.layers.Dirs(r.results[stage].stack...))
	if err != nil {
		return nil, err
	}
	if r.mounted == nil {
		r.mounted = map[*dockerfile.Stage]*tree{}
	}
	r.mounted[stage] = &tree{ctx: r.ctx, root: root, name: "`" + stage.Text + "`"}
	return r.mounted[stage], nil
}

func (r *reading) close() {
	for _, t := range r.mounted {
		fsops.Close(t.root)
	}
}

// tally sums entries, all but their times: a fresh checkout of the same files is no reason to run a step again.
type tally struct {
	sum    hash.Hash
	buffer []byte
}

func newTally() *tally { return &tally{sha256.New(), make([]byte, 128<<10)} }

// through counts each entry on its way to next, which may be nil.
func (t *tally) through(next visitor) visitor {
	return func(e entry) error {
		_, _ = fmt.Fprintf(t.sum, "%#v\n", []any{e.isTop, e.isImplied, e.Typeflag, e.Name, e.Linkname, e.Mode, e.Uid, e.Gid, e.Size, e.PAXRecords})
		if e.data != nil {
			e.data = io.TeeReader(e.data, t.sum)
		}
		if next != nil {
			if err := next(e); err != nil {
				return err
			}
		}
		for e.data != nil {
			if _, err := e.data.Read(t.buffer); err == io.EOF {
				break
			} else if err != nil {
				return err
			}
		}
		return nil
	}
}

func (t *tally) String() string { return fmt.Sprintf("%x", t.sum.Sum(nil)) }

// confirm keeps a step from being cached under the sum of other files than it has read.
func (r *reading) confirm(second *tally) error {
	if second.String() != r.first {
		return errChanged
	}
	return nil
}
