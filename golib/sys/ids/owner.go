package ids

import (
	"encoding/binary"
	"errors"
	"maps"
	"math"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
)

// Where owners are emulated, each lies in the file's own metadata, so that every copy of the file has it. This is part
// of the stored format, and the shim reads it too.
//
// A regular file or a directory has OwnerAttribute, with the user, the group and its true sticky bit. Its real sticky
// bit says so, which spares other files a second call. With one real user, the kernel has no use for that bit.
//
// Any other file can have no attribute, so its access time holds the owner. That time lies after 2106 and within what
// ext4 can hold. Mounts with relatime leave such a time alone.
const (
	// OwnerAttribute is no attribute of the user's. Leave it out of any copy that leaves a sandbox.
	OwnerAttribute = "user.deltabox.owner"

	// Nobody is the id that the kernel shows for one that it cannot.
	Nobody = 65534

	recordSize = 9
	firstStamp = 1 << 32
	userBits   = 31
	billion    = 1_000_000_000
	lastStamp  = firstStamp + (math.MaxUint32/billion+1)<<userBits - 1
)

// Owner is a user and a group of a sandbox.
type Owner struct {
	UID int `stored:"UID"`
	GID int `stored:"GID"`
}

// OwnerOf takes the one that a stat has.
func OwnerOf(stat *unix.Stat_t) Owner { return Owner{int(stat.Uid), int(stat.Gid)} }

func takesAttributes(mode uint32) bool {
	return mode&unix.S_IFMT == unix.S_IFREG || mode&unix.S_IFMT == unix.S_IFDIR
}

func (o Owner) record(mode uint32) []byte {
	record := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(o.UID)), uint32(o.GID))
	return append(record, byte(mode&unix.S_ISVTX/unix.S_ISVTX))
}

func (o Owner) stamp() unix.Timespec {
	if o.UID >= 1<<userBits { // no time has room for it
		o.UID = Nobody
	}
	return unix.Timespec{Sec: int64(firstStamp + o.GID/billion<<userBits + o.UID), Nsec: int64(o.GID % billion)}
}

// Decode gives what a sandbox sees of the attributes on disk of a file of some type.
func Decode(a fsops.Attributes, kind uint32) fsops.Attributes {
	record, recorded := a.Extended[OwnerAttribute]
	if recorded {
		a.Extended = maps.Clone(a.Extended)
		delete(a.Extended, OwnerAttribute)
	}
	switch stamp := a.Accessed; {
	case a.UID != 0 || a.GID != 0:
	case takesAttributes(kind):
		if a.Mode&unix.S_ISVTX != 0 && len(record) == recordSize {
			a.UID, a.GID = binary.LittleEndian.Uint32([]byte(record)), binary.LittleEndian.Uint32([]byte(record[4:]))
			a.Mode = a.Mode&^unix.S_ISVTX | uint32(record[8]&1)*unix.S_ISVTX
		}
	case stamp.Sec >= firstStamp && stamp.Sec <= lastStamp:
		stamp.Sec -= firstStamp
		a.UID, a.GID, a.Accessed = uint32(stamp.Sec%(1<<userBits)), uint32(stamp.Sec>>userBits*billion+stamp.Nsec), a.Modified
	}
	return a
}

// Encode gives the attributes on disk with which a sandbox sees these. The owner must be Possible.
func Encode(a fsops.Attributes, kind uint32) fsops.Attributes {
	owner := Owner{int(a.UID), int(a.GID)}
	if Many() || owner == (Owner{}) {
		return a
	}
	if a.UID, a.GID = 0, 0; !takesAttributes(kind) {
		a.Accessed = owner.stamp()
		return a
	}
	extended := map[string]string{}
	maps.Copy(extended, a.Extended)
	extended[OwnerAttribute] = string(owner.record(a.Mode))
	a.Extended, a.Mode = extended, a.Mode|unix.S_ISVTX
	return a
}

// pathOf is for the calls that take neither a directory nor an O_PATH descriptor.
func pathOf(dir int, name string) string {
	switch {
	case name == "":
		return fsops.ProcPath(dir)
	case dir == unix.AT_FDCWD || name[0] == '/':
		return name
	}
	return fsops.ProcPath(dir) + "/" + name
}

// Show turns the kernel's stat of an entry, or of dir itself if name is empty, into what a sandbox sees: its owner, its
// mode and its access time. The entry may be of any kind, in a layer or in an overlay.
func Show(dir int, name string, stat *unix.Stat_t) {
	if Many() {
		return
	}
	a := fsops.AttributesOf(stat)
	if a.UID != 0 || a.GID != 0 { // it is the host's, and the kernel has no number for its owner here
		stat.Uid, stat.Gid = 0, 0
		return
	}
	if takesAttributes(stat.Mode) && stat.Mode&unix.S_ISVTX != 0 {
		read := unix.Lgetxattr
		if name == "" {
			read = unix.Getxattr
		}
		var record [recordSize]byte
		if size, err := read(pathOf(dir, name), OwnerAttribute, record[:]); err == nil {
			a.Extended = map[string]string{OwnerAttribute: string(record[:size])}
		}
	}
	a = Decode(a, stat.Mode)
	stat.Uid, stat.Gid, stat.Mode, stat.Atim = a.UID, a.GID, stat.Mode&unix.S_IFMT|a.Mode, a.Accessed
}

// Stat is fsops.Stat and Show.
func Stat(dir int, name string) (unix.Stat_t, error) {
	stat, err := fsops.Stat(dir, name)
	if err == nil {
		Show(dir, name, &stat)
	}
	return stat, err
}

// Offer makes a new entry the owner's, or dir itself if name is empty. It fails only where the file system
// has no owners to give, as on FAT, and that is no reason to lose the file. From then on, change its mode with Chmod.
func (o Owner) Offer(dir int, name string) {
	if o != (Owner{}) {
		_ = o.Give(dir, name)
	}
}

// Give makes an entry the owner's, or dir itself if name is empty. A real change of owner clears set-ID bits, and an
// emulated one does not.
func (o Owner) Give(dir int, name string) error {
	if Many() {
		return unix.Fchownat(dir, name, o.UID, o.GID, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	}
	if name != "" {
		fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		dir = fd
	}
	stat, err := Stat(dir, "")
	switch path := fsops.ProcPath(dir); {
	case err != nil || OwnerOf(&stat) == o:
		return err
	case takesAttributes(stat.Mode):
		return o.mark(path, stat.Mode)
	case o == Owner{}:
		return unix.UtimesNano(path, []unix.Timespec{stat.Mtim, {Nsec: unix.UTIME_OMIT}})
	default:
		return unix.UtimesNano(path, []unix.Timespec{o.stamp(), {Nsec: unix.UTIME_OMIT}})
	}
}

// mark gives a regular file or a directory an emulated owner, and a mode.
func (o Owner) mark(path string, mode uint32) error {
	if mode &^= unix.S_IFMT; o == (Owner{}) {
		return errors.Join(unix.Chmod(path, mode), unix.Removexattr(path, OwnerAttribute))
	}
	if err := unix.Setxattr(path, OwnerAttribute, o.record(mode), 0); err != nil {
		return err
	}
	return unix.Chmod(path, mode|unix.S_ISVTX)
}

// Chmod changes the mode of an open file, which keeps its emulated owner. It takes an O_PATH descriptor too.
func Chmod(fd int, mode uint32) error {
	if !Many() {
		if stat, err := Stat(fd, ""); err == nil && takesAttributes(stat.Mode) && OwnerOf(&stat) != (Owner{}) {
			return OwnerOf(&stat).mark(fsops.ProcPath(fd), mode)
		}
	}
	if err := unix.Fchmod(fd, mode); !errors.Is(err, unix.EBADF) {
		return err
	}
	return unix.Chmod(fsops.ProcPath(fd), mode)
}
