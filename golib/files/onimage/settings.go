// Package onimage prepares sandboxes whose root is a container image. An image is not trusted: its paths
// resolve inside it.
package onimage

import (
	"cmp"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/access"
	"deltabox/golib/oci"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

// maxTable bounds what is read of /etc/passwd and /etc/group.
const maxTable = 16 << 20

// Settings reads what an image asks for, given the root of its files. user, unless it is empty, takes the place of the image's.
func Settings(image *oci.Image, root int, user string) (settings driver.Settings, err error) {
	settings.Dir = realPath(root, path.Join("/", image.WorkingDir))
	if top, _, _ := strings.Cut(settings.Dir[1:], "/"); slices.Contains([]string{"", "dev", "proc", "sys"}, top) {
		settings.Dir = driver.Workspace
	}
	var home string
	settings.User, home, err = findUser(root, cmp.Or(user, image.User, "0"))
	// Docker takes an entry with no value from its caller's environment, which a sandbox never sees.
	settings.Env = slices.DeleteFunc(slices.Concat([]string{"HOME=" + home}, image.Env), func(entry string) bool {
		return strings.Index(entry, "=") < 1
	})
	return settings, err
}

// realPath resolves the links in as much of an absolute path as exists.
func realPath(root int, name string) string {
	fd, err := access.Root{FD: root}.Open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil && name != "/" {
		return path.Join(realPath(root, path.Dir(name)), path.Base(name))
	}
	defer fsops.Close(fd)
	whole, _ := os.Readlink(fsops.ProcPath(fd))
	prefix, _ := os.Readlink(fsops.ProcPath(root))
	return path.Join("/", strings.TrimPrefix(whole, prefix))
}

// table is /etc/passwd or /etc/group. Each row has at least the fields below.
type table [][]string

const (
	nameField    = 0
	idField      = 2
	groupField   = 3 // of a user
	membersField = 3 // of a group
	homeField    = 5
)

func readTable(root int, name string) (rows table) {
	fd, err := access.Root{FD: root}.Open(name, unix.O_RDONLY, 0)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxTable))
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) > idField && number(row[idField]) >= 0 {
			rows = append(rows, append(row, "", "", ""))
		}
	}
	return rows
}

// number gives -1 for what is no id.
func number(text string) int {
	if id, err := strconv.ParseUint(text, 10, 31); err == nil {
		return int(id)
	}
	return -1
}

// find takes a name or a number. A number needs no row, and root needs none either.
func (t table) find(kind, wanted string) (id int, row []string, _ error) {
	if id = number(wanted); wanted == "root" {
		id = 0
	}
	for _, row := range t {
		if id < 0 && row[nameField] == wanted || number(row[idField]) == id {
			return number(row[idField]), row, nil
		}
	}
	if id < 0 {
		return 0, nil, fault.New(fault.InvalidArgument, "the image has no %s %q", kind, wanted)
	}
	return id, nil, nil
}

// findUser takes USER or USER:GROUP.
func findUser(root int, wanted string) (user driver.User, home string, err error) {
	name, group, _ := strings.Cut(wanted, ":")
	groups := readTable(root, "/etc/group")
	var row []string
	if user.UID, row, err = readTable(root, "/etc/passwd").find("user", cmp.Or(name, "0")); err != nil {
		return user, "", err
	}
	if home = "/"; user.UID == 0 {
		home = "/root"
	}
	if row != nil {
		user.GID, home = max(number(row[groupField]), 0), cmp.Or(row[homeField], home)
	}
	if group != "" {
		user.GID, _, err = groups.find("group", group)
	} else if row != nil {
		user.Groups = groups.having(row[nameField])
	}
	if err == nil && !mayBe(user.UID, user.GID) {
		err = fault.New(fault.HostUnsupported, "the image's user %q is %d:%d, and your sandboxes have no such ids: "+
			`pass user="root", or get subordinate ids (newuidmap, and your ranges in /etc/subuid and /etc/subgid)`,
			wanted, user.UID, user.GID)
	}
	return user, home, err
}

// having gives the groups that list a user. Those that do not exist here own no file, and are left out.
func (t table) having(member string) (groups []int) {
	for _, row := range t {
		if id := number(row[idField]); slices.Contains(strings.Split(row[membersField], ","), member) && ids.Many() && mayBe(0, id) {
			groups = append(groups, id)
		}
	}
	return groups
}

func mayBe(uid, gid int) bool {
	caller := ids.CallerOwner()
	return ids.Has(ids.Owner{UID: uid, GID: gid}) && (caller.UID == 0 || uid != caller.UID && gid != caller.GID)
}
