package build

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/sys/fsops"
)

func inDir(ctx context.Context, dir string, work func(*tree) error) error {
	return fsops.InDir(unix.AT_FDCWD, dir, func(root int) error { return work(&tree{ctx: ctx, root: root, name: dir}) })
}

// writeLayer makes an archive of a layer's directory, the same one each time.
func writeLayer(ctx context.Context, dir string, to io.Writer) error {
	buffered := bufio.NewWriterSize(to, 256<<10)
	archive, buffer := tar.NewWriter(buffered), make([]byte, 256<<10)
	err := inDir(ctx, dir, func(t *tree) error {
		return t.read(selection{real: ".", isLayer: true}, contents(func(header *tar.Header, data io.Reader) error {
			err := archive.WriteHeader(header)
			if err == nil && data != nil {
				_, err = io.CopyBuffer(archive, data, buffer)
			}
			return err
		}))
	})
	if err == nil {
		err = archive.Close()
	}
	if err != nil {
		return err
	}
	return buffered.Flush()
}

func (b *builder) digestOf(dir string) (string, error) {
	sum := sha256.New()
	err := writeLayer(b.ctx, dir, sum)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// base gives an image's files as layers. It copies them only if the image has some outside its layers.
func (b *builder) base(image *oci.Image) (catalog.Stack, error) {
	if own, err := os.ReadDir(image.Dirs[0]); err != nil {
		return nil, err
	} else if len(own) > 0 {
		return b.merged(image.ID, image.Dirs)
	}
	if err := b.layers.Hold(image.Layers...); err != nil {
		return nil, err
	}
	stack := catalog.Stack(slices.Clone(image.Layers))
	for i, layer := range stack {
		if layer.Digest != "" {
			continue
		}
		known, _, err := b.layers.Step(b.ctx, keyOf("digest", layer.ID), false, func() (_ catalog.Stack, err error) {
			layer.Digest, err = b.digestOf(b.layers.Dirs(layer)[0])
			return catalog.Stack{layer}, err
		})
		if err != nil {
			return nil, err
		}
		copy(stack[i:i+1], known)
	}
	return stack, nil
}

// withRoom gives the same files, in few enough layers that another fits on top.
func (b *builder) withRoom(stack catalog.Stack) (catalog.Stack, error) {
	if len(stack) < oci.MaxShared {
		return stack, nil
	}
	return b.merged(stack.Top(), b.layers.Dirs(stack...))
}

// merged copies into one layer what some directories make up. id stands for those.
func (b *builder) merged(id string, dirs []string) (catalog.Stack, error) {
	stack, _, err := b.layers.Step(b.ctx, keyOf("merged", id), false, func() (catalog.Stack, error) {
		root, err := b.layers.Mount(dirs)
		if err != nil {
			return nil, err
		}
		defer fsops.Close(root)
		from := &tree{ctx: b.ctx, root: root, name: "the image"}
		return b.addLayer(nil, func(to target) error { return from.read(selection{real: "."}, contents(to.Put)) })
	})
	return stack, err
}
