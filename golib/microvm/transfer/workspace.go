package transfer

import (
	"bytes"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/gitdirs"
	"deltabox/golib/microvm/protocol"
)

// addition follows a workspace's tree, and is followed by a tree or by bytes. The list ends with an empty one.
type addition struct {
	Path            string
	IsTree, IsBytes bool
}

// SendWorkspace is Send, with a private repository in the place of each worktree's or submodule's .git file.
func SendWorkspace(to io.Writer, workspace string, skip Skip) error {
	finder := gitdirs.Finder{Workspace: workspace}
	if err := Send(to, workspace, finder.Skipping(skip)); err != nil {
		return err
	}
	parts, err := finder.Parts()
	for i := 0; i < len(parts) && err == nil; i++ {
		part := parts[i]
		if err = protocol.Write(to, addition{part.Path, part.Source != "", part.Data != nil}); err == nil && part.Source != "" {
			err = Send(to, part.Source, nil)
		} else if err == nil && part.Data != nil {
			err = SendBytes(to, bytes.NewReader(part.Data))
		}
	}
	if err != nil {
		return failure("copy", workspace, err)
	}
	return protocol.Write(to, addition{})
}

// ReceiveWorkspace takes what SendWorkspace sent. It trusts the sender.
func ReceiveWorkspace(from io.Reader, target string, options Options) error {
	err := Receive(from, target, options)
	for err == nil {
		var next addition
		if err := protocol.Read(from, protocol.Small, &next); err != nil || next.Path == "" {
			return err
		}
		switch name := filepath.Join(target, next.Path); {
		case next.IsTree:
			err = Receive(from, name, options)
		case next.IsBytes:
			var data bytes.Buffer
			if err = ReceiveBytes(from, &data, options.Limit); err == nil {
				err = os.WriteFile(name, data.Bytes(), 0o644)
			}
		default:
			err = os.MkdirAll(name, 0o755)
		}
	}
	return err
}

// discardDir reads past the entries of a directory.
func (r *receiver) discardDir() error {
	for depth := 1; depth > 0; {
		var e entry
		err := protocol.Read(r.from, protocol.Small, &e)
		switch r.Limit -= entryCost; {
		case r.Limit < 0:
			return errTooLarge
		case e.Mode == 0:
			depth--
		case e.Mode&unix.S_IFMT == unix.S_IFDIR:
			depth++
		case err == nil && e.Mode&unix.S_IFMT == unix.S_IFREG && e.SameAs == 0:
			if e.Shared {
				r.shared = append(r.shared, "") // later files count it
			}
			err = readChunks(r.from, &r.Limit, func(chunk) error { return nil })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
