package source

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const bufferSize = 256 << 10

// Layer is a tar archive, perhaps compressed.
type Layer struct {
	// ID is that of an oci.SharedLayer, or empty for a layer that is not shared.
	ID string

	open func() (io.ReadCloser, error)
	size int64
	// digest covers it as it is stored, and may be unknown. diffID covers it uncompressed.
	digest, diffID v1.Hash
	// mismatch explains another diffID.
	mismatch error
}

// Size is that of the archive as it is stored.
func (l Layer) Size() int64 { return l.size }

// Copy writes it uncompressed. What was written may be trusted only once this has returned nil.
// advance is told of each piece that is read.
func (l Layer) Copy(to io.Writer, advance func(bytes int)) error {
	stored, err := l.open()
	if err != nil {
		return err
	}
	defer stored.Close()
	storedSum, plainSum := sha256.New(), sha256.New()
	from := io.TeeReader(stored, meter(advance))
	if l.digest.Hex != "" {
		from = io.TeeReader(io.LimitReader(from, l.size), storedSum)
	}
	err = expand(io.MultiWriter(plainSum, to), from)
	if err != nil && isExplained(err) {
		return err
	}
	// A wrong digest is the better explanation of a stream that cannot be expanded.
	if _, err := io.Copy(io.Discard, from); err != nil {
		return err
	}
	switch {
	case l.digest.Hex != "" && digestOf(storedSum) != l.digest:
		return badDigest(l.digest, digestOf(storedSum))
	case err != nil:
		return damaged(err)
	case digestOf(plainSum) != l.diffID:
		return l.mismatch
	}
	return nil
}

type meter func(bytes int)

func (m meter) Write(piece []byte) (int, error) {
	m(len(piece))
	return len(piece), nil
}

func digestOf(sum hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum.Sum(nil))}
}

func digestOfBytes(data []byte) v1.Hash {
	digest, _, _ := v1.SHA256(bytes.NewReader(data)) // reading memory cannot fail
	return digest
}

func badDigest(wanted, found v1.Hash) error {
	return invalid("bad digest: what should be %s is %s", wanted, found)
}

var errCut = invalid("the archive is cut short")

func damaged(err error) error {
	switch {
	case isExplained(err):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errCut
	default:
		return invalid("the archive is damaged: %v", err)
	}
}

const magicSize = 10

// decompressor goes by the first bytes, since media types are often wrong. It is nil for plain data.
func decompressor(start []byte) func(io.Reader) (io.ReadCloser, error) {
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b\x08")):
		return func(from io.Reader) (io.ReadCloser, error) { return gzip.NewReader(from) }
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		return func(from io.Reader) (io.ReadCloser, error) {
			decoder, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
			return decoder.IOReadCloser(), err
		}
	case bytes.HasPrefix(start, []byte("BZh")) && bytes.HasSuffix(start, []byte("1AY&SY")):
		return func(from io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(from)), nil }
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		return func(from io.Reader) (io.ReadCloser, error) {
			decoder, err := xz.NewReader(from)
			return io.NopCloser(decoder), err
		}
	default:
		return nil
	}
}

// Expanded reads what may be compressed. Closing it leaves from open.
func Expanded(from io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(from, bufferSize)
	start, err := buffered.Peek(magicSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if open := decompressor(start); open != nil {
		return open(buffered)
	}
	return io.NopCloser(buffered), nil
}

func expand(to io.Writer, from io.Reader) error {
	plain, err := Expanded(from)
	if err != nil {
		return err
	}
	defer plain.Close()
	_, err = io.Copy(to, plain)
	return err
}
