package daemon

import (
	"cmp"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/daemon/messages"
	"deltabox/golib/server/web"
)

const (
	// metadataPrefix starts the extended attributes that hold a file's metadata.
	metadataPrefix = "user.e2b."
	// maxDepth bounds a listing, which has a directory open for each level.
	maxDepth = 256
)

func (c *caller) describe(name string, depth int) (entries []*messages.Entry, _ error) {
	found, err := ask(c, func() *call.Call[[]api.FileEntry] {
		return c.box.DescribeFiles(name, api.FileScope{Depth: depth, Prefix: metadataPrefix})
	})
	for _, file := range found {
		entries = append(entries, entryOf(path.Join(name, file.Path), file))
	}
	return entries, err
}

func (c *caller) describeOne(name string) (*messages.Described, error) {
	entries, err := c.describe(name, 0)
	if errors.Is(err, syscall.ENOTDIR) || err == nil && len(entries) != 1 {
		return nil, web.Fail(http.StatusNotFound, "%s does not exist", name)
	} else if err != nil {
		return nil, err
	}
	return &messages.Described{Entry: entries[0]}, nil
}

var (
	entryTypes = map[uint32]messages.Entry_Type{
		syscall.S_IFREG: messages.Entry_FILE_TYPE_FILE, syscall.S_IFDIR: messages.Entry_FILE_TYPE_DIRECTORY, syscall.S_IFLNK: messages.Entry_FILE_TYPE_SYMLINK,
	}
	// E2B writes permissions as Go does.
	modeTypes = map[uint32]fs.FileMode{
		syscall.S_IFDIR: fs.ModeDir, syscall.S_IFLNK: fs.ModeSymlink, syscall.S_IFIFO: fs.ModeNamedPipe, syscall.S_IFSOCK: fs.ModeSocket,
		syscall.S_IFBLK: fs.ModeDevice, syscall.S_IFCHR: fs.ModeDevice | fs.ModeCharDevice,
	}
	modeBits = map[uint32]fs.FileMode{syscall.S_ISUID: fs.ModeSetuid, syscall.S_ISGID: fs.ModeSetgid, syscall.S_ISVTX: fs.ModeSticky}
)

// entryOf calls a FIFO, a socket or a device a file, since the SDKs would leave an entry of no type out of a listing.
func entryOf(name string, file api.FileEntry) *messages.Entry {
	const lastSecond = 253402300799 // a message can hold the years up to 9999
	shown, mode := cmp.Or(file.TargetMode, file.Mode), modeTypes[file.Mode&syscall.S_IFMT]|fs.FileMode(file.Mode).Perm()
	for bit, flag := range modeBits {
		if file.Mode&bit != 0 {
			mode |= flag
		}
	}
	entry := &messages.Entry{
		Name: text(path.Base(name)), Path: text(name), Type: cmp.Or(entryTypes[shown&syscall.S_IFMT], messages.Entry_FILE_TYPE_FILE),
		Size: file.Size, Mode: shown & 0o777, Permissions: mode.String(), Owner: text(file.Owner), Group: text(file.Group),
		ModifiedTime: timestamppb.New(time.Unix(min(max(file.Modified.Sec, time.Time{}.Unix()), lastSecond), file.Modified.Nsec)),
		Metadata:     map[string]string{},
	}
	if entry.IsSymlink = mode&fs.ModeSymlink != 0; entry.IsSymlink {
		entry.SymlinkTarget = new(text(file.Target))
	}
	for key, value := range file.Attributes {
		entry.Metadata[text(key)] = text(value)
	}
	return entry
}

func stat(c *caller, request *messages.Path) (*messages.Described, error) {
	name, err := c.resolve(request.Path)
	if err != nil {
		return nil, err
	}
	return c.describeOne(name)
}

// listDir takes a greater depth than its limit to mean "all", and refuses only if the tree is that deep.
func listDir(c *caller, request *messages.Path) (*messages.Listing, error) {
	name, err := c.resolve(request.Path)
	if err != nil {
		return nil, err
	}
	entries, err := c.describe(name, int(min(max(request.Depth, 1), maxDepth+1)))
	above := strings.Count(path.Join(name, "entry"), "/") - 1
	if slices.ContainsFunc(entries, func(e *messages.Entry) bool { return strings.Count(e.Path, "/") > above+maxDepth }) {
		return nil, invalid("a listing can be %d levels deep, and %s is deeper", maxDepth, name)
	}
	return &messages.Listing{Entries: entries}, err
}

func (c *caller) makeDir(name string, flags api.MkdirFlags) error {
	_, err := ask(c, func() *call.Call[api.Nothing] {
		return c.box.MakeDirectory(name, 0o755, api.MkdirParents|flags, c.user)
	})
	return err
}

func makeDir(c *caller, request *messages.Path) (*messages.Described, error) {
	name, err := c.resolve(request.Path)
	if err != nil {
		return nil, err
	}
	if err = c.makeDir(name, 0); err != nil && !errors.Is(err, syscall.EEXIST) {
		return nil, err
	}
	existed := err != nil
	made, err := c.describeOne(name)
	switch {
	case err != nil || !existed:
		return made, err
	case made.Entry.Type != messages.Entry_FILE_TYPE_DIRECTORY:
		return nil, invalid("%s exists already, and is not a directory", name)
	default:
		return nil, connect.NewError(connect.CodeAlreadyExists, errors.New("the directory exists already: "+made.Entry.Path))
	}
}

func move(c *caller, request *messages.Move) (*messages.Described, error) {
	from, errFrom := c.resolveNamed(request.Source)
	to, errTo := c.resolveNamed(request.Destination)
	err := cmp.Or(errFrom, errTo)
	if err == nil {
		_, err = c.describeOne(from) // so that no directory is made in vain
	}
	if err == nil {
		err = c.makeDir(path.Dir(path.Clean(to)), api.MkdirExistOK)
	}
	if err == nil {
		_, err = ask(c, func() *call.Call[api.Nothing] { return c.box.RenameFile(from, to) })
	}
	if err != nil {
		return nil, err
	}
	return c.describeOne(to)
}

func (c *caller) remove(name string) error {
	if _, err := ask(c, func() *call.Call[api.Nothing] { return c.box.RemoveFile(name) }); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	return nil
}

func remove(c *caller, request *messages.Path) (*messages.Empty, error) {
	name, err := c.resolveNamed(request.Path)
	if err != nil {
		return nil, err
	}
	return &messages.Empty{}, c.remove(name)
}
