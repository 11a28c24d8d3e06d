package fsops

import (
	"errors"
	"maps"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// OverlayPrefix starts the extended attributes in which overlayfs keeps its own records.
const OverlayPrefix = "user.overlay."

// EscapedPrefix is how a layer stores a user's attribute that starts with OverlayPrefix.
const EscapedPrefix = OverlayPrefix + "overlay."

// Attributes is a file's metadata, as far as it can be set.
type Attributes struct {
	Mode     uint32            `stored:"Mode"` // without the type
	UID      uint32            `stored:"UID"`
	GID      uint32            `stored:"GID"`
	Accessed unix.Timespec     `stored:"Accessed"`
	Modified unix.Timespec     `stored:"Modified"`
	Extended map[string]string `stored:"Extended"`
}

// AttributesOf takes the attributes that stat reports.
func AttributesOf(stat *unix.Stat_t) Attributes {
	return Attributes{Mode: stat.Mode &^ unix.S_IFMT, UID: stat.Uid, GID: stat.Gid, Accessed: stat.Atim, Modified: stat.Mtim}
}

// ReadAttributes reads an open file or directory of a layer, leaving out the records of overlayfs.
func ReadAttributes(fd int) (Attributes, error) {
	stat, err := Stat(fd, "")
	if err != nil {
		return Attributes{}, err
	}
	attributes := AttributesOf(&stat)
	attributes.Extended, err = ReadExtended(fd, IsUsersAttribute)
	return attributes, err
}

// IsUsersAttribute reports an extended attribute of a layer that is not a record of overlayfs.
func IsUsersAttribute(name string) bool {
	return !strings.HasPrefix(name, OverlayPrefix) || strings.HasPrefix(name, EscapedPrefix)
}

// ReadExtended reads the extended attributes that wanted accepts.
func ReadExtended(fd int, wanted func(name string) bool) (map[string]string, error) {
	buffer, _ := buffers.Get().(*[64 << 10]byte) // the kernel's limit for a list and for a value
	defer buffers.Put(buffer)
	list, err := sized(buffer[:], func(into []byte) (int, error) { return unix.Flistxattr(fd, into) })
	if list == "" || err != nil {
		if errors.Is(err, unix.ENOTSUP) {
			err = nil
		}
		return nil, PathError("list the attributes of", ".", err)
	}
	extended := map[string]string{}
	for name := range strings.SplitSeq(strings.TrimSuffix(list, "\x00"), "\x00") {
		if !wanted(name) {
			continue
		}
		value, err := sized(buffer[:], func(into []byte) (int, error) { return unix.Fgetxattr(fd, name, into) })
		if err == nil {
			extended[name] = value
		} else if !errors.Is(err, unix.ENODATA) && strings.HasPrefix(name, "user.") {
			return nil, PathError("read the attribute", name, err)
		}
	}
	return extended, nil
}

// sized tries a small buffer first, because the kernel allocates as much as it is offered.
func sized(buffer []byte, read func([]byte) (int, error)) (string, error) {
	n, err := read(buffer[:256])
	if errors.Is(err, unix.ERANGE) {
		n, err = read(buffer)
	}
	if err != nil {
		return "", err
	}
	return string(buffer[:n]), nil
}

// Same compares all but the access time, which reading changes.
func (a Attributes) Same(b Attributes) bool {
	return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID && a.Modified == b.Modified &&
		maps.Equal(a.Extended, b.Extended)
}

// Apply gives an open file or directory exactly these attributes.
func (a Attributes) Apply(fd int) error {
	present, err := ReadAttributes(fd)
	if err != nil {
		return err
	}
	// A change of owner clears set-ID bits and file capabilities, so it comes first.
	if present.UID != a.UID || present.GID != a.GID {
		if err := unix.Fchown(fd, int(a.UID), int(a.GID)); err != nil && !errors.Is(err, unix.EINVAL) {
			return PathError("chown", ".", err) // EINVAL is an owner that this user namespace cannot name
		}
	}
	for name := range present.Extended {
		if _, kept := a.Extended[name]; !kept {
			_ = unix.Fremovexattr(fd, name) // a security label cannot be removed
		}
	}
	for name, value := range a.Extended {
		if err := unix.Fsetxattr(fd, name, []byte(value), 0); err != nil && !isForeign(name, err) {
			return PathError("set the attribute", name, err)
		}
	}
	if err := unix.Fchmod(fd, a.Mode); err != nil {
		return PathError("chmod", ".", err)
	}
	return SetOwnTimes(fd, a.Accessed, a.Modified)
}

// SetOwnTimes sets the access and modification times of an open file.
func SetOwnTimes(fd int, accessed, modified unix.Timespec) error {
	times := [2]unix.Timespec{accessed, modified}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return PathError("set the times of", ".", errno)
	}
	return nil
}

// isForeign reports a label or an access list that belongs to the host, and that we may not set.
func isForeign(name string, err error) bool {
	return !strings.HasPrefix(name, "user.") && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) ||
		errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTSUP))
}

// CopySpecial makes a symbolic link, FIFO or socket like the one that stat describes.
func CopySpecial(from int, name string, to int, newName string, stat *unix.Stat_t) (err error) {
	var target string
	if IsSymlink(stat) {
		if target, err = Readlink(from, name); err != nil {
			return err
		}
	}
	return MakeSpecial(to, newName, stat, target)
}

// MakeSpecial is CopySpecial for one that has been read. Only a link has a target.
func MakeSpecial(to int, name string, stat *unix.Stat_t, target string) error {
	if IsSymlink(stat) {
		if err := unix.Symlinkat(target, to, name); err != nil {
			return PathError("symlink", name, err)
		}
	} else if err := unix.Mknodat(to, name, stat.Mode, 0); err != nil {
		return PathError("mknod", name, err)
	}
	if stat.Uid != 0 || stat.Gid != 0 {
		if err := unix.Fchownat(to, name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return PathError("chown", name, err)
		}
	}
	return SetTimes(to, name, stat.Atim, stat.Mtim)
}
