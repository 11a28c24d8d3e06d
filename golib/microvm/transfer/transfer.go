// Package transfer moves a file or a tree over a stream, with modes, times, attributes, holes and links of both kinds.
//
// Unlike tar it has no paths: an entry is one name in the directory that is open, so none can lead out of the target.
package transfer

import (
	"errors"
	"io"
	"strings"

	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
)

const (
	chunkSize = 128 << 10
	// maxDepth bounds the descriptors that a receiver holds.
	maxDepth = 512
	// entryCost is what an entry counts for against a receiver's limit.
	entryCost = 4096
)

// entry is followed by a file's chunks or a directory's entries. Both lists end with an empty message.
type entry struct {
	Name               string
	Mode               uint32 // with the type
	Size               int64
	Accessed, Modified [2]int64
	Target             string            `cbor:",omitempty"`
	Extended           map[string]string `cbor:",omitempty"`
	// Shared marks a file that has more names. A later one has SameAs, which counts those files from 1, and no chunks.
	Shared bool `cbor:",omitempty"`
	SameAs int  `cbor:",omitempty"`
}

type chunk struct {
	Offset int64
	Data   []byte
}

var errTooLarge = fault.New(fault.LimitExceeded, "the microVM sends more than it can hold")

// IsName reports one component of a path that names an entry.
func IsName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

func isCarried(attribute string) bool {
	return strings.HasPrefix(attribute, "system.posix_acl_") ||
		strings.HasPrefix(attribute, "user.") && !strings.HasPrefix(attribute, "user.overlay.")
}

// SendBytes sends all that a reader has.
func SendBytes(to io.Writer, from io.Reader) error {
	buffer := make([]byte, chunkSize)
	for {
		count, err := io.ReadFull(from, buffer)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if err := protocol.Write(to, chunk{Data: buffer[:count]}); err != nil || count == 0 {
			return err
		}
	}
}

// ReceiveBytes takes what SendBytes sent, up to a limit.
func ReceiveBytes(from io.Reader, to io.Writer, limit int64) error {
	return readChunks(from, &limit, func(c chunk) error {
		_, err := to.Write(c.Data)
		return err
	})
}

func readChunks(from io.Reader, room *int64, take func(chunk) error) error {
	for {
		var c chunk
		if err := protocol.Read(from, protocol.Small, &c); err != nil || len(c.Data) == 0 {
			return err
		}
		// However few its bytes, a chunk can take a block.
		if *room -= int64(max(len(c.Data), entryCost)); *room < 0 {
			return errTooLarge
		}
		if err := take(c); err != nil {
			return err
		}
	}
}
