package microvm

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/microvm/control"
	"deltabox/golib/microvm/guestdir"
)

// An archive has three lines, which the host writes: its format, a record, and the SHA-256 of the record's line.
// The rest is the archive that the guest's engine wrote, which the host never reads into.
const (
	formatPrefix = "deltabox microvm checkpoint "
	formatLine   = formatPrefix + "1\n"
	maxLine      = 1 << 20
)

type record struct {
	ID        string   `json:"id"`
	Name      []byte   `json:"name"` // it need not be UTF-8
	Ancestors []string `json:"ancestors"`
	Created   int64    `json:"created_ns"`
	control.Shape
	Limits recordedLimits `json:"limits"`
}

type recordedLimits struct {
	Memory int64 `json:"memory"`
	PIDs   int64 `json:"pids"`
	Disk   int64 `json:"disk"`
	CPUs   int64 `json:"cpus,omitempty"`
}

func (r recordedLimits) limits() driver.Limits {
	return driver.Limits{Memory: r.Memory, PIDs: r.PIDs, Disk: r.Disk, CPUs: r.CPUs}
}

func newRecord(metadata driver.Metadata, shape control.Shape, limits driver.Limits) record {
	recorded := recordedLimits{limits.Memory, limits.PIDs, limits.Disk, limits.CPUs}
	return record{metadata.ID, []byte(metadata.Name), metadata.Ancestors, metadata.Created, shape, recorded}
}

func (r record) metadata() driver.Metadata {
	return driver.Metadata{ID: r.ID, Name: string(r.Name), Ancestors: r.Ancestors, Created: r.Created}
}

func (r record) isSound() bool {
	return driver.IsCheckpointID(r.ID) && !slices.ContainsFunc(r.Ancestors, func(id string) bool { return !driver.IsCheckpointID(id) || id == r.ID }) &&
		guestdir.IsBase(r.Base) && r.MemoryMiB >= minMemoryMiB && r.MemoryMiB <= maxMemoryMiB && r.CPUs >= 1 && r.CPUs <= maxCPUs
}

func checksum(line []byte) string { return fmt.Sprintf("%x\n", sha256.Sum256(line)) }

func (r record) write(to io.Writer) error {
	line, err := json.Marshal(r)
	if line = append(line, '\n'); len(line) > maxLine {
		return fault.New(fault.LimitExceeded, "the checkpoint's name is too long to be stored")
	} else if err == nil {
		_, err = fmt.Fprintf(to, "%s%s%s", formatLine, line, checksum(line))
	}
	return err
}

// IsArchive reports a file that a checkpoint in a microVM was saved to.
func IsArchive(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, len(formatPrefix))
	_, _ = io.ReadFull(file, start)
	return string(start) == formatPrefix
}

// archive is open, at the start of the guest's part.
type archive struct {
	record
	io.Reader
	io.Closer
	size int64
}

func openArchive(path string) (*archive, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fault.New(fault.OS, "%w", err)
	}
	reader := bufio.NewReaderSize(file, 4096)
	a := &archive{Reader: reader, Closer: file}
	if info, err := file.Stat(); err == nil {
		a.size = info.Size()
	}
	format, line, sum := readLine(reader), readLine(reader), readLine(reader)
	switch {
	case string(format) != formatLine && regexp.MustCompile(`^`+formatPrefix+`\d+\n$`).Match(format):
		err = fault.New(fault.HostUnsupported, "%s is a %s, which is newer than this DeltaBox: upgrade", path, strings.TrimSpace(string(format)))
	case string(format) != formatLine || string(sum) != checksum(line) || json.Unmarshal(line, &a.record) != nil || !a.isSound():
		err = fault.New(fault.CorruptCheckpoint, "%s is damaged: its record cannot be read", path)
	default:
		return a, nil
	}
	file.Close()
	return nil, err
}

func readLine(reader *bufio.Reader) (line []byte) {
	for len(line) < maxLine {
		part, err := reader.ReadSlice('\n')
		if line = append(line, part...); !errors.Is(err, bufio.ErrBufferFull) {
			break
		}
	}
	return line
}
