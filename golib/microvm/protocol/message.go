package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sys/unix"
)

// Small bounds a message that holds no output and no file.
const Small = 1 << 20

// A message is its size and then CBOR. Its strings are bytes, since names and commands need not be UTF-8.
// The options are constant and valid.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString}.UserBufferEncMode()
	decoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, MaxArrayElements: 1 << 20}.DecMode()
)

// Write sends one message.
func Write(to io.Writer, message any) error {
	encoded, err := Encode(message)
	if err == nil {
		_, err = to.Write(encoded)
	}
	return err
}

// Encode gives what Write would send.
func Encode(message any) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 4, 256))
	if err := encoding.MarshalToBuffer(message, buffer); err != nil {
		return nil, err
	}
	size := buffer.Len() - 4
	if size > math.MaxUint32 {
		return nil, fmt.Errorf("a message of %d bytes is too large for a microVM", size)
	}
	binary.LittleEndian.PutUint32(buffer.Bytes(), uint32(size))
	return buffer.Bytes(), nil
}

// Read takes one message of at most limit bytes. It allocates only as they arrive.
func Read(from io.Reader, limit int64, message any) error {
	var head [4]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return err
	}
	size := int64(binary.LittleEndian.Uint32(head[:]))
	if size > limit {
		return fmt.Errorf("a message of %d bytes, where %d are allowed", size, limit)
	}
	if size <= Small {
		return decode(from, make([]byte, size), message)
	}
	// A mapping takes memory only as it is filled, and leaves no garbage. Decoding copies what it keeps.
	body, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("making room for a message of %d bytes: %w", size, err)
	}
	return errors.Join(decode(from, body, message), unix.Munmap(body))
}

func decode(from io.Reader, body []byte, message any) error {
	if _, err := io.ReadFull(from, body); err != nil {
		return err
	}
	return decoding.Unmarshal(body, message)
}
