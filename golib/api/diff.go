package api

// Diff is how two workspaces differ.
//
//c:db_result
type Diff struct {
	Changes []Change
	Forms   []Form   // one for each change, or none if git holds them all as they are
	LeftOut []string `c:"names"`
}

// RawDiffOptions are the options of db_raw_diff.
//
//c:db_raw_diff_options input sized
type RawDiffOptions struct {
	Paths []string // files and directories, relative to the workspace; default: all of it
}

// Scope is what a diff looks at. The zero value is what git would.
type Scope struct {
	// Raw takes files as they are, whatever git says, and leaves out the largest rather than pass the limit.
	Raw   bool
	Paths []string // files and directories of the workspace; none means all of it
}

// Change is a path of the workspace that differs.
//
//c:db_change
//c:order path old_mode new_mode old_data new_data
type Change struct {
	Path     string
	Old, New Blob
}

// Blob is a file or a link, as git sees it.
type Blob struct {
	Mode uint32 // 0100644, 0100755, 0120000 for a link, or 0 where there is none
	Data []byte // of a link, its target
}

// The modes of a change.
//
//c:enum
const (
	FileMode    = 0100644
	ProgramMode = 0100755
	LinkMode    = 0120000
)

// Form is how the repository holds a change.
//
//c:db_form
type Form struct {
	Path               string    // from the top of the repository, which may lie above the workspace
	OldFlags, NewFlags FormFlags // DB_FORM_ flags
}

// FormFlags are what a repository's settings and attributes say of one version of a file.
type FormFlags uint32

// The flags of a form.
//
//c:enum
const (
	FormSHA256 FormFlags = 1  // objects are named by SHA-256
	FormBinary FormFlags = 2  // it is not compared by lines
	FormLF     FormFlags = 4  // CRLF is held as LF
	FormIdent  FormFlags = 8  // an expanded $Id$ is held collapsed
	FormLFS    FormFlags = 16 // it is held as a Git LFS pointer
)

// Renames are the files that a patch moves.
//
//c:db_result
type Renames struct{ Renames []Rename }

// Rename is a removed path of the workspace, and the added one that has most of its contents.
//
//c:db_rename
type Rename struct{ OldPath, NewPath string }
