package procfs

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Deleted ends the path of a file that has been unlinked.
const Deleted = " (deleted)"

// Mapping is one range of an address space.
type Mapping struct {
	Start  int    `stored:"Start"`
	End    int    `stored:"End"`
	Prot   int    `stored:"Prot"`
	Shared bool   `stored:"Shared"`
	Offset int    `stored:"Offset"`
	Device uint64 `stored:"Device"`
	Inode  uint64 `stored:"Inode"`
	Path   string `stored:"Path"` // a file, a name such as [heap], or empty
	// Nested says that Path may name another file by now, or none, with no mark of that. See NoteLayer.
	Nested bool `stored:"-"`

	// Only ReadSmaps fills these.
	Flags   string `stored:"Flags"`   // VmFlags
	Private int    `stored:"Private"` // the bytes that exist in no file
	// Clean is how many bytes in memory the kernel may drop, and Joint how many another process maps too.
	Clean int `stored:"-"`
	Joint int `stored:"-"`
}

// Size is the length in bytes.
func (m Mapping) Size() int { return m.End - m.Start }

// Has reports a two-letter flag of VmFlags.
func (m Mapping) Has(flag string) bool { return strings.Contains(m.Flags, " "+flag+" ") }

// ReadMaps lists a process's mappings.
func ReadMaps(pid int) ([]Mapping, error) { return readMappings(pid, "maps") }

// ReadSmaps lists them with their flags. It walks the page tables, so it costs by the size of the memory.
func ReadSmaps(pid int) ([]Mapping, error) { return readMappings(pid, "smaps") }

// ReadSmapsBelow is ReadSmaps, but stops soon after the mappings that start below an address.
func ReadSmapsBelow(pid, address int) (mappings []Mapping, err error) {
	fd, err := Open(pid, "smaps", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var text string
	for buffer := make([]byte, 4<<10); len(mappings) == 0 || mappings[len(mappings)-1].End < address; {
		n, err := unix.Read(fd, buffer)
		if n <= 0 {
			return mappings, err
		}
		text += string(buffer[:n])
		// A mapping's flags are its last line.
		if flags := strings.LastIndex(text[:strings.LastIndexByte(text, '\n')+1], "\nVmFlags:"); flags >= 0 {
			end := flags + 2 + strings.IndexByte(text[flags+1:], '\n')
			mappings, text = append(mappings, parseMappings(text[:end])...), text[end:]
		}
	}
	return mappings, nil
}

func readMappings(pid int, name string) ([]Mapping, error) {
	text, err := Read(pid, name)
	if err != nil {
		return nil, err
	}
	return parseMappings(text), nil
}

func parseMappings(text string) []Mapping {
	mappings := make([]Mapping, 0, min(strings.Count(text, "\n"), 256))
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		if line[0] < 'A' || line[0] > 'Z' {
			mappings = append(mappings, parseMapping(line))
			continue
		}
		last := &mappings[len(mappings)-1]
		key, value, _ := strings.Cut(line, ":")
		switch key {
		case "VmFlags":
			last.Flags = strings.Clone(value + " ")
		case "Anonymous", "Swap":
			last.Private += bytesOf(value)
		case "Private_Clean":
			last.Clean += bytesOf(value)
		case "Shared_Clean":
			last.Clean, last.Joint = last.Clean+bytesOf(value), last.Joint+bytesOf(value)
		case "Shared_Dirty":
			last.Joint += bytesOf(value)
		}
	}
	// [vsyscall] lies in the kernel's half, and is no mapping of the process.
	if n := len(mappings); n > 0 && mappings[n-1].Start < 0 {
		mappings = mappings[:n-1]
	}
	return mappings
}

func bytesOf(size string) int {
	kilobytes, _ := strconv.Atoi(strings.Trim(size, " kB"))
	return kilobytes << 10
}

func parseMapping(line string) Mapping {
	word := func(separator string) (text string) {
		text, line, _ = strings.Cut(line, separator)
		return text
	}
	number := func(separator string, base int) uint64 {
		value, _ := strconv.ParseUint(word(separator), base, 64)
		return value
	}
	m := Mapping{Start: int(number("-", 16)), End: int(number(" ", 16))}
	permissions := word(" ")
	for i, prot := range [...]int{unix.PROT_READ, unix.PROT_WRITE, unix.PROT_EXEC} {
		if permissions[i] != '-' {
			m.Prot |= prot
		}
	}
	m.Shared = permissions[3] == 's'
	m.Offset = int(number(" ", 16))
	m.Device = unix.Mkdev(uint32(number(":", 16)), uint32(number(" ", 16)))
	m.Inode = number(" ", 10)
	m.Path = strings.TrimLeft(line, " ")
	if m.Inode != 0 {
		m.mendNested()
	}
	return m
}

// Paths gives the file names that Path may stand for: the kernel writes a newline as \012,
// and does not escape the backslash.
func (m Mapping) Paths() []string {
	if unescaped := strings.ReplaceAll(m.Path, `\012`, "\n"); unescaped != m.Path {
		return []string{unescaped, m.Path}
	}
	return []string{m.Path}
}
