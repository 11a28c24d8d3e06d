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

// KeepsAttribute leaves out what would grant a privilege, or steer overlayfs.
func KeepsAttribute(name string) bool {
	return strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, fsops.OverlayPrefix)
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
	if isSandboxOwner(ids.Owner{UID: header.Uid}) {
		wanted.UID = uint32(header.Uid)
	} else {
		wanted.Mode &^= unix.S_ISUID
	}
	if isSandboxOwner(ids.Owner{GID: header.Gid}) {
		wanted.GID = uint32(header.Gid)
	} else if header.Typeflag != tar.TypeDir {
		wanted.Mode &^= unix.S_ISGID
	}
	return wanted
}

// isSandboxOwner excludes the host's own accounts, which in root's namespace follow on from the caller's id.
func isSandboxOwner(owner ids.Owner) bool {
	uid, gid := ids.Caller()
	return ids.Has(owner) && (uid == 0 || owner.UID < uid) && (gid == 0 || owner.GID < gid)
}

func timespec(moment time.Time) unix.Timespec {
	return unix.Timespec{Sec: moment.Unix(), Nsec: int64(moment.Nanosecond())}
}
