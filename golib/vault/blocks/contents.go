package blocks

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"slices"
)

// A hint is named by a file's SHA-256, and holds the Ref of its data. It lets programs share
// a file that each would store. It keeps nothing alive, so the data is verified before it is shared.

// PutOnce gives the data of the file with that digest and size. It calls put only if the vault lacks it.
func (w *Writer) PutOnce(digest [sha256.Size]byte, size int64, put func() (File, error)) (File, error) {
	hint := hex.EncodeToString(digest[:])
	for _, root := range readHint(w.vault.path(hintsDir, hint)) {
		if w.adopt(root) {
			return File{size, root}, nil
		}
	}
	file, err := put()
	if err == nil && !file.Blocks.IsZero() {
		w.leaveHint(hint, file.Blocks)
	}
	return file, err
}

// leaveHint writes one if the write succeeds. Without it the data is only stored twice.
func (w *Writer) leaveHint(name string, roots ...Ref) {
	w.pinned = append(w.pinned, func() {
		var data []byte
		for _, root := range roots {
			data = root.appendTo(data)
		}
		v := w.vault
		_ = os.Mkdir(v.path(hintsDir), 0o700)
		_ = os.WriteFile(v.path(hintsDir, name), data, 0o600)
		// Those who follow the hint would take each later block in these segments for a change from outside.
		v.pages.abandon()
		v.small.abandon()
	})
}

func readHint(path string) (roots []Ref) {
	data, _ := os.ReadFile(path)
	for stored := range slices.Chunk(data[:min(len(data), 2*refSize)], refSize) {
		if len(stored) == refSize && !parseRef(stored).IsZero() {
			roots = append(roots, parseRef(stored))
		}
	}
	return roots
}

// adopt reports whether a tree is whole. Its writer may not have synced it, so this program will.
func (w *Writer) adopt(root Ref) bool {
	var damage error
	err := w.visit(root, func(ref Ref) bool {
		if damage == nil {
			_, damage = w.Block(ref)
			w.vault.unsynced[ref.segment] = true
		}
		return damage == nil
	})
	return err == nil && damage == nil
}

// deadHints lists those that lead to nothing live.
func (v *Vault) deadHints(live livePages) (paths []string) {
	entries, _ := os.ReadDir(v.path(hintsDir))
	for _, entry := range entries {
		if path := v.path(hintsDir, entry.Name()); !slices.ContainsFunc(readHint(path), live.covers) {
			paths = append(paths, path)
		}
	}
	return paths
}
