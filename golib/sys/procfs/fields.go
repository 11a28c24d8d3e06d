package procfs

import (
	"io"
	"math"
	"os"
	"strconv"
	"strings"
)

// Fields is a file of "Name: value" lines, such as status or fdinfo. A missing field reads as zero.
type Fields string

// ReadFields reads such a file.
func ReadFields(pid int, name string) (Fields, error) {
	text, err := anywhere.read("\n", Path(pid, name))
	return Fields(text), err
}

// ReadFieldsAgain reads one that is open, from its start.
func ReadFieldsAgain(file *os.File) (Fields, error) {
	var text strings.Builder
	text.WriteByte('\n')
	_, err := io.Copy(&text, io.NewSectionReader(file, 0, math.MaxInt64))
	return Fields(text.String()), err
}

// Text gives the first value of a field.
func (f Fields) Text(name string) string {
	// To search for the newline first would stop at every line.
	for rest := string(f); ; {
		at := strings.Index(rest, name)
		if at < 0 {
			return ""
		}
		startsLine := at > 0 && rest[at-1] == '\n'
		if rest = rest[at+len(name):]; startsLine && strings.HasPrefix(rest, ":") {
			value, _, _ := strings.Cut(rest[1:], "\n")
			return strings.TrimSpace(value)
		}
	}
}

// All gives every value of a field that repeats.
func (f Fields) All(name string) []string {
	var values []string
	for line := range strings.Lines(string(f)) {
		if value, found := strings.CutPrefix(line, name+":"); found {
			values = append(values, strings.TrimSpace(value))
		}
	}
	return values
}

// Number gives a field's first word, in a base.
func (f Fields) Number(name string, base int) uint64 {
	word, _, _ := strings.Cut(f.Text(name), " ")
	number, _ := strconv.ParseUint(word, base, 64)
	return number
}

// Integers gives a field that lists decimal numbers.
func (f Fields) Integers(name string) []int { return integers(f.Text(name)) }

// Inner gives NSpid, NSpgid or NSsid as the innermost PID namespace sees it.
func (f Fields) Inner(name string) int {
	levels := f.Integers(name)
	if len(levels) == 0 {
		return 0
	}
	return levels[len(levels)-1]
}

// Stat is a task's stat file, indexed by the field numbers of proc_pid_stat(5).
type Stat []string

// The fields of Stat that are in use.
const (
	StatID               = 1
	StatState            = 3
	StatUserTime         = 14 // the system time follows
	StatChildrenUserTime = 16
	StatStartTime        = 22
	StatStartCode        = 26
	StatEndCode          = 27
	StatStartStack       = 28
	StatExitSignal       = 38
	StatStartData        = 45
	StatEndData          = 46
	StatStartBrk         = 47
	StatArgStart         = 48
	StatArgEnd           = 49
	StatEnvStart         = 50
	StatEnvEnd           = 51
	StatExitCode         = 52
)

// ReadStat reads a task's stat file.
func ReadStat(pid int) (Stat, error) {
	text, err := Read(pid, "stat")
	if err != nil {
		return nil, err
	}
	return ParseStat(text), nil
}

// ParseStat takes the text of a stat file.
func ParseStat(text string) Stat {
	// The name may hold spaces and parentheses.
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	return append(Stat{"", text[:max(open-1, 0)], text[open+1 : max(end, open+1)]}, strings.Fields(text[end+1:])...)
}

// String gives the text again.
func (s Stat) String() string {
	return s[StatID] + " (" + s.Name() + ") " + strings.Join(s[3:], " ") + "\n"
}

// Name gives the task's name.
func (s Stat) Name() string { return s[2] }

// Number gives a numeric field.
func (s Stat) Number(field int) int {
	if field >= len(s) {
		return 0
	}
	number, _ := strconv.Atoi(s[field])
	return number
}
