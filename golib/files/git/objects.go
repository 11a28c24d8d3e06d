package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"regexp"

	"deltabox/golib/api"
)

// ObjectID names a blob, in bytes.
func ObjectID(data []byte, form api.FormFlags) []byte {
	sum := sha1.New()
	if form&api.FormSHA256 != 0 {
		sum = sha256.New()
	}
	fmt.Fprintf(sum, "blob %d\x00", len(data))
	sum.Write(data)
	return sum.Sum(nil)
}

const (
	pointerStart   = "version https://git-lfs.github.com/spec/v1\n"
	largestPointer = 1024
)

var expandedIdent = regexp.MustCompile(`\$Id:[^$\n]*\$`)

// Held gives a file as `git add` would store it.
func Held(file api.Blob, form api.FormFlags) api.Blob {
	if file.Mode == api.LinkMode || len(file.Data) == 0 {
		return file
	}
	if form&api.FormLFS != 0 && (len(file.Data) >= largestPointer || !bytes.HasPrefix(file.Data, []byte(pointerStart))) {
		file.Data = fmt.Appendf(nil, "%soid sha256:%x\nsize %d\n", pointerStart, sha256.Sum256(file.Data), len(file.Data))
	}
	if form&api.FormLF != 0 {
		file.Data = bytes.ReplaceAll(file.Data, []byte("\r\n"), []byte("\n"))
	}
	if form&api.FormIdent != 0 {
		file.Data = expandedIdent.ReplaceAllLiteral(file.Data, []byte("$Id$"))
	}
	return file
}
