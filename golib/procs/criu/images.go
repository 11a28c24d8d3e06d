package criu

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"deltabox/golib/fault"
)

// images is a directory of CRIU's files. Each is one or two magic numbers, and then messages with their sizes.
type images string

const (
	commonMagic = 0x54564319
	wordSize    = 4
)

func (i images) path(name string) string { return filepath.Join(string(i), name+".img") }

// matching lists the images whose names have a prefix.
func (i images) matching(prefix string) (names []string) {
	entries, _ := os.ReadDir(string(i))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			names = append(names, strings.TrimSuffix(entry.Name(), ".img"))
		}
	}
	return names
}

// message is a pointer to a generated type.
type message[T any] interface {
	*T
	proto.Message
}

func read[T any, M message[T]](i images, name string) (magic []byte, entries []M, err error) {
	data, err := os.ReadFile(i.path(name))
	if err != nil {
		return nil, nil, err
	}
	damaged := fault.New(fault.CorruptCheckpoint, "CRIU's image %s is damaged", name)
	if len(data) < 2*wordSize {
		return nil, nil, damaged
	}
	if magic = data[:wordSize:wordSize]; binary.LittleEndian.Uint32(data) == commonMagic {
		magic = data[: 2*wordSize : 2*wordSize]
	}
	for rest := data[len(magic):]; len(rest) > 0; {
		if len(rest) < wordSize {
			return nil, nil, damaged
		}
		end, entry := wordSize+int(binary.LittleEndian.Uint32(rest)), M(new(T))
		if end > len(rest) || proto.Unmarshal(rest[wordSize:end], entry) != nil {
			return nil, nil, damaged
		}
		entries, rest = append(entries, entry), rest[end:]
	}
	if len(entries) == 0 {
		return nil, nil, damaged
	}
	return magic, entries, nil
}

// edit changes the messages of a file. Fields that go-criu does not know are kept.
func edit[T any, M message[T]](i images, name string, change func([]M) error) error {
	magic, entries, err := read[T, M](i, name)
	if err != nil {
		return err
	}
	if err := change(entries); err != nil {
		return err
	}
	return write(i, name, magic, entries)
}

func write[M proto.Message](i images, name string, magic []byte, entries []M) error {
	data := magic
	for _, entry := range entries {
		encoded, err := proto.Marshal(entry)
		if err != nil {
			return fmt.Errorf("write CRIU's image %s: %w", name, err)
		}
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(encoded))), encoded...)
	}
	// Emptying a file makes ext4 write it out when it is closed.
	if err := os.Remove(i.path(name)); err != nil {
		return err
	}
	return os.WriteFile(i.path(name), data, 0o600)
}
