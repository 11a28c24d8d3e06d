package source

import (
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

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

func notSHA256(reason any) error { return invalid("bad digest: it is not a SHA-256 (%v)", reason) }

var errNoDigest = notSHA256("none is given")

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

func readVerified(open func(string) (io.ReadCloser, error), digest v1.Hash) ([]byte, error) {
	if digest.Hex == "" {
		return nil, errNoDigest
	}
	data, err := readDocument(open, digest.String())
	if err == nil && digestOfBytes(data) != digest {
		err = badDigest(digest, digestOfBytes(data))
	}
	return data, err
}

// hashComplaint matches the errors of v1.Hash, which have no type.
var hashComplaint = regexp.MustCompile(`^(cannot parse hash|unsupported hash|found non-hex|wrong number of hex)`)

// decode fills one of go-containerregistry's types. Its Parse functions would pass over anything after the document.
func decode(what string, data []byte, into any) error {
	switch err := json.Unmarshal(data, into); {
	case err == nil:
		return nil
	case hashComplaint.MatchString(err.Error()):
		return notSHA256(err)
	default:
		return invalid("its %s is malformed: %v", what, err)
	}
}

// openManifest follows indexes to the image for this machine.
func openManifest(from blobs, data []byte) (*Image, error) {
	return (&search{from: from}).open(data)
}

type search struct {
	from blobs
	read int // manifests
}

// open goes by contents, since a media type is optional.
func (s *search) open(data []byte) (image *Image, err error) {
	var manifest v1.Manifest
	switch err := decode("manifest", data, &manifest); {
	case err != nil:
		return nil, err
	case manifest.SchemaVersion == 1:
		return nil, invalid("its manifest has Docker's schema 1, which is obsolete: push it again with a recent tool")
	case manifest.Config.Digest.Hex != "":
		return openImage(s.from, &manifest)
	}
	suitable, err := candidates(data)
	for _, entry := range suitable {
		if s.read++; s.read > maxManifests {
			return nil, invalid("its indexes lead to too many manifests")
		}
		if data, err = readVerified(s.from.manifest, entry.Digest); err == nil {
			image, err = s.open(data)
		}
		if !fault.Is(err, fault.HostUnsupported) { // an entry need not say what it is built for
			break
		}
	}
	return image, err
}

func openImage(from blobs, m *v1.Manifest) (*Image, error) {
	data, err := readVerified(from.blob, m.Config.Digest)
	if err != nil {
		return nil, err
	}
	layers := make([]Layer, len(m.Layers))
	for i, layer := range m.Layers {
		if layer.Digest.Hex == "" {
			return nil, errNoDigest
		}
		layers[i] = Layer{open: func() (io.ReadCloser, error) { return from.blob(layer.Digest.String()) }, size: layer.Size, digest: layer.Digest}
	}
	return configure(data, layers)
}

func noConfig() json.RawMessage { return json.RawMessage("{}") }

// configure ties the layers to the configuration, whose digest is the image's id.
func configure(data []byte, layers []Layer) (*Image, error) {
	var c v1.ConfigFile
	if err := decode("configuration", data, &c); err != nil {
		return nil, err
	}
	if platform := platformOf(c.Platform()); !runsHere(platform) {
		return nil, otherPlatform(platform.String())
	}
	if len(c.RootFS.DiffIDs) != len(layers) || len(layers) == 0 {
		return nil, invalid("it is not a container image: it has %d layers, and its configuration lists %d", len(layers), len(c.RootFS.DiffIDs))
	}
	if strings.Contains(strings.Join(c.Config.Env, "")+c.Config.WorkingDir+c.Config.User, "\x00") {
		return nil, invalid("its environment, working directory or user holds a NUL character")
	}
	var chain string
	for i, diffID := range c.RootFS.DiffIDs {
		if chain = oci.ChainID(chain, diffID.String()); i < oci.MaxShared {
			layers[i].ID = chain
		}
		layers[i].diffID = diffID
		layers[i].mismatch = invalid("bad digest: its contents are not the %q that the configuration lists", diffID)
	}
	raw := struct{ Config json.RawMessage }{noConfig()}
	if err := decode("configuration", data, &raw); err != nil {
		return nil, err
	}
	description := oci.Description{
		ID:         digestOfBytes(data).Hex,
		Config:     raw.Config,
		Env:        slices.DeleteFunc(c.Config.Env, func(entry string) bool { return strings.Index(entry, "=") < 1 }),
		WorkingDir: c.Config.WorkingDir,
		User:       c.Config.User,
	}
	return &Image{Description: description, Layers: layers}, nil
}
