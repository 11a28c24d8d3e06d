package unpack

import (
	"archive/tar"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// AttributeRecord starts the PAX records that hold extended attributes.
const AttributeRecord = "SCHILY.xattr."

// impliedDir describes a directory that an archive uses and does not list.
var impliedDir = tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}

// KeepsAttribute leaves out what would grant a privilege, steer overlayfs or stand for an owner.
func KeepsAttribute(name string) bool {
	return strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, fsops.OverlayPrefix) && name != ids.OwnerAttribute
}

// Extended gives the extended attributes of an entry that are kept.
func Extended(header *tar.Header) map[string]string {
	kept := map[string]string{}
	for record, value := range header.PAXRecords {
		if name, found := strings.CutPrefix(record, AttributeRecord); found && KeepsAttribute(name) {
			kept[name] = value
		}
	}
	return kept
}

// attributesOf gives root the files of an owner that sandboxes lack, but not the right to act as root.
func attributesOf(header *tar.Header) fsops.Attributes {
	modified := timespec(header.ModTime)
	wanted := fsops.Attributes{Mode: uint32(header.Mode & 0o7777), Accessed: modified, Modified: modified, Extended: Extended(header)}
	if ids.Possible(ids.Owner{UID: header.Uid}) {
		wanted.UID = uint32(header.Uid)
	} else {
		wanted.Mode &^= unix.S_ISUID
	}
	if ids.Possible(ids.Owner{GID: header.Gid}) {
		wanted.GID = uint32(header.Gid)
	} else if header.Typeflag != tar.TypeDir {
		wanted.Mode &^= unix.S_ISGID
	}
	return ids.Encode(wanted, kindOf(header))
}

func kindOf(header *tar.Header) uint32 {
	switch header.Typeflag {
	case tar.TypeDir:
		return unix.S_IFDIR
	case tar.TypeSymlink:
		return unix.S_IFLNK
	case tar.TypeFifo:
		return unix.S_IFIFO
	}
	return unix.S_IFREG
}

func timespec(moment time.Time) unix.Timespec {
	return unix.Timespec{Sec: moment.Unix(), Nsec: int64(moment.Nanosecond())}
}
