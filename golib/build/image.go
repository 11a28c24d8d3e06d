package build

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
)

// configuration is the OCI document whose digest is a built image's id. So the id stands for the image's very files,
// and not for the steps that gave them, which may give others tomorrow. It must keep this form.
func configuration(config json.RawMessage, layers []oci.SharedLayer) (document []byte, id string, err error) {
	digests := []string{}
	for _, layer := range layers {
		digests = append(digests, "sha256:"+layer.Digest)
	}
	document, err = json.Marshal(map[string]any{
		"architecture": "amd64", "os": "linux", "config": config, "rootfs": map[string]any{"type": "layers", "diff_ids": digests},
	})
	return document, fmt.Sprintf("%x", sha256.Sum256(document)), err
}

func (b *builder) publish(config dockerfile.Config, stack catalog.Stack) (id string, err error) {
	description := oci.Description{Source: b.Dockerfile, Env: config.Env, WorkingDir: config.WorkingDir, User: config.User, Layers: stack}
	if !filepath.IsAbs(b.Dockerfile) {
		description.Source = filepath.Join(b.Context, b.Dockerfile)
	}
	if description.Config, err = json.Marshal(config); err == nil {
		_, description.ID, err = configuration(description.Config, stack)
	}
	if err != nil {
		return "", err
	}
	return description.ID, b.layers.Publish(b.ctx, description)
}

// counter counts the bytes that are written to it.
type counter int64

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}

// Save writes a built image as `docker save` would. A pull of that gives the same id.
func Save(ctx context.Context, c *catalog.Catalog, id string, to io.Writer) error {
	image, err := c.Open(id)
	if err != nil {
		return err
	}
	defer image.Close()
	layers, sizes := make([]oci.SharedLayer, len(image.Layers)), make([]counter, len(image.Layers))
	dirOf := func(layer int) string { return image.Dirs[len(image.Dirs)-1-layer] }
	names := []string{}
	for i := range layers {
		sum := sha256.New()
		if err := writeLayer(ctx, dirOf(i), io.MultiWriter(sum, &sizes[i])); err != nil {
			return err
		}
		layers[i].Digest = fmt.Sprintf("%x", sum.Sum(nil))
		names = append(names, fmt.Sprintf("%d-%s.tar", i, layers[i].Digest))
	}
	document, found, err := configuration(image.Config, layers)
	if err != nil || found != id {
		return invalid("only an image that DeltaBox has built can be saved, with its files unchanged: pull this one from %s", image.Source)
	}
	manifest, err := json.Marshal([]any{map[string]any{"Config": id + ".json", "RepoTags": nil, "Layers": names}})
	archive := tar.NewWriter(to)
	add := func(name string, size int64, write func() error) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: size})
		}
		if err == nil {
			err = write()
		}
	}
	addDocument := func(name string, data []byte) {
		add(name, int64(len(data)), func() error {
			_, err := archive.Write(data)
			return err
		})
	}
	addDocument("manifest.json", manifest)
	addDocument(id+".json", document)
	for i, name := range names {
		add(name, int64(sizes[i]), func() error { return writeLayer(ctx, dirOf(i), archive) })
	}
	if err != nil {
		return err
	}
	return archive.Close()
}
