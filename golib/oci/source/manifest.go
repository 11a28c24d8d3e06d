package source

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
)

const (
	maxDocument = 16 << 20
	// maxManifests bounds the search through indexes that hold indexes.
	maxManifests = 64
)

// blobs is a registry or an OCI layout. It verifies nothing, and is given only well-formed digests.
type blobs interface {
	manifest(digest string) (io.ReadCloser, error)
	blob(digest string) (io.ReadCloser, error)
}

type platform struct{ OS, Architecture, Variant string }

// suits is true of an image that does not say.
func (p platform) suits() bool {
	return cmp.Or(p.OS, "linux") == "linux" && cmp.Or(p.Architecture, "amd64") == "amd64"
}

func (p platform) String() string {
	return strings.TrimSuffix(p.OS+"/"+p.Architecture+"/"+p.Variant, "/")
}

func otherPlatform(platforms ...string) error {
	return fault.New(fault.HostUnsupported, "it is built for %s, and DeltaBox runs linux/amd64", strings.Join(platforms, ", "))
}

type descriptor struct {
	Digest      string
	Size        int64
	Platform    platform
	Annotations map[string]string
}

func (d descriptor) check() error {
	if digits, found := strings.CutPrefix(d.Digest, "sha256:"); !found || !oci.IsID(digits) {
		return invalid("bad digest: %q is not a SHA-256", d.Digest)
	}
	return nil
}

// manifest is an image's or an index, in Docker's format or the OCI's.
type manifest struct {
	SchemaVersion int
	Manifests     []descriptor
	Config        descriptor
	Layers        []descriptor
}

type config struct {
	platform
	Config struct {
		Env              []string
		WorkingDir, User string
	}
	RootFS struct {
		DiffIDs []string `json:"diff_ids"`
	}
}

func readDocument(open func(string) (io.ReadCloser, error), name string) ([]byte, error) {
	stream, err := open(name)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	data, err := io.ReadAll(io.LimitReader(stream, maxDocument+1))
	if len(data) > maxDocument {
		return nil, invalid("%s is over %d MiB", name, maxDocument>>20)
	}
	return data, err
}

func readVerified(open func(string) (io.ReadCloser, error), what descriptor) ([]byte, error) {
	if err := what.check(); err != nil {
		return nil, err
	}
	data, err := readDocument(open, what.Digest)
	if err == nil && digestOfBytes(data) != what.Digest {
		err = badDigest(what.Digest, digestOfBytes(data))
	}
	return data, err
}

func decode(what string, data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return invalid("its %s is malformed: %v", what, err)
	}
	return nil
}

// openManifest follows indexes to the one image for this machine.
func openManifest(from blobs, data []byte) (*Image, error) {
	for range maxManifests {
		var m manifest
		if err := decode("manifest", data, &m); err != nil {
			return nil, err
		}
		if m.SchemaVersion == 1 {
			return nil, invalid("its manifest has Docker's schema 1, which is obsolete: push it again with a recent tool")
		}
		if m.Config.Digest != "" {
			return openImage(from, m)
		}
		chosen, err := choose(m.Manifests)
		if err == nil {
			data, err = readVerified(from.manifest, chosen)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, invalid("its indexes are nested too deeply")
}

func choose(offered []descriptor) (descriptor, error) {
	var suitable []descriptor
	var others []string
	for _, one := range offered {
		if !one.Platform.suits() {
			if one.Platform.OS != "unknown" { // an attestation
				others = append(others, one.Platform.String())
			}
		} else if !slices.ContainsFunc(suitable, func(seen descriptor) bool { return seen.Digest == one.Digest }) {
			suitable = append(suitable, one)
		}
	}
	if len(suitable) == 0 && len(others) > 0 {
		return descriptor{}, otherPlatform(others...)
	} else if len(suitable) == 0 {
		return descriptor{}, invalid("its index lists no image")
	}
	// The lowest level of the instruction set runs everywhere.
	lowest := slices.MinFunc(suitable, func(a, b descriptor) int { return cmp.Compare(a.Platform.Variant, b.Platform.Variant) })
	var rivals []string
	for _, one := range suitable {
		if one.Platform.Variant == lowest.Platform.Variant {
			rivals = append(rivals, cmp.Or(one.Annotations["io.containerd.image.name"], one.Annotations["org.opencontainers.image.ref.name"], one.Digest))
		}
	}
	if len(rivals) > 1 {
		return descriptor{}, several(rivals)
	}
	return lowest, nil
}

func several(names []string) error {
	return invalid("it holds %d images (%s): save one of them alone", len(names), strings.Join(names, ", "))
}

func openImage(from blobs, m manifest) (*Image, error) {
	data, err := readVerified(from.blob, m.Config)
	if err != nil {
		return nil, err
	}
	layers := make([]Layer, len(m.Layers))
	for i, layer := range m.Layers {
		if err := layer.check(); err != nil {
			return nil, err
		}
		layers[i] = Layer{open: func() (io.ReadCloser, error) { return from.blob(layer.Digest) }, size: layer.Size, digest: layer.Digest}
	}
	return configure(data, layers)
}

// configure ties the layers to the configuration, whose digest is the image's id.
func configure(data []byte, layers []Layer) (*Image, error) {
	var c config
	if err := decode("configuration", data, &c); err != nil {
		return nil, err
	}
	if !c.suits() {
		return nil, otherPlatform(c.String())
	}
	if len(c.RootFS.DiffIDs) != len(layers) || len(layers) == 0 {
		return nil, invalid("it is not a container image: it has %d layers, and its configuration lists %d", len(layers), len(c.RootFS.DiffIDs))
	}
	if strings.Contains(strings.Join(c.Config.Env, "")+c.Config.WorkingDir+c.Config.User, "\x00") {
		return nil, invalid("its environment, working directory or user holds a NUL character")
	}
	for i, diffID := range c.RootFS.DiffIDs {
		layers[i].diffID = diffID
		layers[i].mismatch = invalid("bad digest: its contents are not the %q that the configuration lists", diffID)
	}
	description := oci.Description{
		ID:         strings.TrimPrefix(digestOfBytes(data), "sha256:"),
		Env:        slices.DeleteFunc(c.Config.Env, func(entry string) bool { return strings.Index(entry, "=") < 1 }),
		WorkingDir: c.Config.WorkingDir,
		User:       c.Config.User,
	}
	return &Image{Description: description, Layers: layers}, nil
}
