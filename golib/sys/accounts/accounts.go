// Package accounts finds users in a sandbox's /etc/passwd and /etc/group, as Docker's --user does.
package accounts

import (
	"cmp"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"deltabox/golib/fault"
	"deltabox/golib/sys/ids"
)

// maxTable bounds what is read of each file.
const maxTable = 16 << 20

// Account is a user, with the groups that a login would give.
type Account struct {
	UID, GID int
	Groups   []int
	Name     string // empty for a number that /etc/passwd lacks
	Home     string
}

// Opener opens a file of the sandbox to be read.
type Opener func(path string) (*os.File, error)

// Find takes USER or USER:GROUP, each a name or a number. A user with a group of the caller's choice has no others.
func Find(open Opener, wanted string) (found Account, err error) {
	name, group, _ := strings.Cut(wanted, ":")
	var row []string
	if found.UID, row, err = read(open, "/etc/passwd").find("user", cmp.Or(name, "0")); err != nil {
		return found, err
	}
	if found.Home = "/"; found.UID == 0 {
		found.Name, found.Home = "root", "/root"
	}
	if row != nil {
		found.GID, found.Name, found.Home = max(number(row[groupField]), 0), row[nameField], cmp.Or(row[homeField], found.Home)
	}
	if group != "" {
		found.GID, _, err = read(open, "/etc/group").find("group", group)
	} else if row != nil {
		found.Groups = read(open, "/etc/group").having(found.Name)
	}
	return found, err
}

// Names gives those of all the users and all the groups, by number.
func Names(open Opener) (users, groups map[uint32]string) {
	return read(open, "/etc/passwd").names(), read(open, "/etc/group").names()
}

// CheckIDs refuses a user or a group that no sandbox can have. Only the helper can tell.
func CheckIDs(uid, gid int) error {
	if !ids.Possible(ids.Owner{UID: uid, GID: gid}) {
		return fault.New(fault.HostUnsupported, "the user is %d:%d, which is beyond the ids that your sandboxes have", uid, gid)
	}
	return nil
}

// table is /etc/passwd or /etc/group. Each row has at least the fields below.
type table struct {
	path    string
	rows    [][]string
	failure error // why it could not be read
}

const (
	nameField    = 0
	idField      = 2
	groupField   = 3 // of a user
	membersField = 3 // of a group
	homeField    = 5
)

func read(open Opener, path string) table {
	file, err := open(path)
	if err != nil {
		return table{path: path, failure: err}
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTable))
	t := table{path: path, failure: err}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\uFEFF")) {
		row := strings.Split(strings.TrimSpace(line), ":")
		if len(row) > idField && number(row[idField]) >= 0 && !strings.HasPrefix(row[nameField], "#") {
			t.rows = append(t.rows, append(row, "", "", ""))
		}
	}
	return t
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
	for _, row := range t.rows {
		if id < 0 && row[nameField] == wanted || number(row[idField]) == id {
			return number(row[idField]), row, nil
		}
	}
	switch {
	case id >= 0:
		return id, nil, nil
	case t.failure != nil:
		return 0, nil, fault.New(fault.InvalidArgument, "the sandbox has no %s %q: %s", kind, wanted, t.failure.Error())
	default:
		return 0, nil, fault.New(fault.InvalidArgument, "the sandbox has no %s %q in its %s", kind, wanted, t.path)
	}
}

func (t table) names() map[uint32]string {
	names := map[uint32]string{0: "root"}
	for _, row := range slices.Backward(t.rows) { // the first of a number wins
		names[uint32(number(row[idField]))] = row[nameField]
	}
	return names
}

// having gives the groups that list a user.
func (t table) having(member string) (groups []int) {
	for _, row := range t.rows {
		if slices.Contains(strings.Split(row[membersField], ","), member) {
			groups = append(groups, number(row[idField]))
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}
