package blocks

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
)

// A hint is named by a file's SHA-256, and holds the Ref of its data. It lets programs share
// a file that each would store. It keeps nothing alive, so the data is verified before it is shared.

// PutOnce gives the data of the file with that digest and size. It calls put only if the vault lacks it.
func (w *Writer) PutOnce(digest [sha256.Size]byte, size int64, put func() (File, error)) (File, error) {
	hint := w.vault.path(hintsDir, hex.EncodeToString(digest[:]))
	if root := readHint(hint); !root.IsZero() && w.adopt(root) {
		return File{size, root}, nil
	}
	file, err := put()
	if err == nil && !file.Blocks.IsZero() {
		w.pinned = append(w.pinned, func() { // without it the file is only stored twice
			_ = os.Mkdir(w.vault.path(hintsDir), 0o700)
			_ = os.WriteFile(hint, file.Blocks.appendTo(nil), 0o600)
		})
	}
	return file, err
}

func readHint(path string) Ref {
	if data, _ := os.ReadFile(path); len(data) == refSize {
		return parseRef(data)
	}
	return Ref{}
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
		if path := v.path(hintsDir, entry.Name()); !live.covers(readHint(path)) {
			paths = append(paths, path)
		}
	}
	return paths
}
