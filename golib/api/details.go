package api

import "deltabox/golib/api/call"

// FileDetails are the calls on files that only the server needs. None keeps a file open, so a checkpoint can fall
// between any two.
type FileDetails interface {
	// Home gives the HOME that a user's commands start with.
	Home(user string) *call.Call[Name]
	// DescribeFiles gives one entry, or those under a directory: sorted, and each directory before what it holds.
	DescribeFiles(path string, scope FileScope) *call.Call[[]FileEntry]
	// ReadRange gives less than size only at the end of the file.
	ReadRange(path string, offset int64, size int) *call.Call[Data]
	// StageRange writes into a file that is being put together. Offset 0 makes it, for its owner alone to use and execute.
	StageRange(path string, offset int64, data []byte) *call.Call[Nothing]
	// PutFile is WriteFileAs, and sets extended attributes too.
	PutFile(path string, contents FileContents) *call.Call[Nothing]
}

// FileScope says what to describe.
type FileScope struct {
	Depth  int    // zero is the file itself
	Prefix string // of the extended attributes that are wanted
}

// The limits of one DescribeFiles.
const (
	MaxEntries    = 200_000
	MaxEntryBytes = 48 << 20 // of all their paths, targets and attributes
)

// FileEntry describes a file as lstat(2) does.
type FileEntry struct {
	Path         string // relative to what was asked for
	Mode         uint32
	UID, GID     uint32
	Owner, Group string // their names, or else their numbers
	Size         int64
	Modified     Timespec
	// Target is the real path that a link leads to. If it leads nowhere, Target is its text, and TargetMode is zero.
	Target     string
	TargetMode uint32
	Attributes map[string]string // without the prefix; a link shows its target's
}

// FileContents are what a file is to have.
type FileContents struct {
	Data   []byte
	Staged string // a file to copy, in place of Data
	User   string
	// Attributes replace those that have the Prefix, which their keys lack.
	Prefix     string
	Attributes map[string]string
}
