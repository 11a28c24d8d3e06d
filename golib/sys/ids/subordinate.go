package ids

import (
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"deltabox/golib/sys/hostenv"
)

// maxExtents keeps a map within the one page that the kernel takes.
const maxExtents = 64

// subordinate gives the arguments for newuidmap and newgidmap that map the user's ranges from 1 on, or nil.
func subordinate() (uids, gids []string) {
	for _, program := range []string{"newuidmap", "newgidmap"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, nil
		}
	}
	// A static program cannot ask a directory service for the name. newuidmap checks the claim.
	names := []string{strconv.Itoa(os.Geteuid()), hostenv.Get("USER")}
	if account, err := user.LookupId(names[0]); err == nil {
		names[1] = account.Username
	}
	read := func(file string) []string {
		text, _ := os.ReadFile(file)
		return extentsOf(string(text), names)
	}
	return read("/etc/subuid"), read("/etc/subgid")
}

func extentsOf(text string, names []string) (arguments []string) {
	next := 1
	var seen []string
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || !slices.Contains(names, fields[0]) || slices.Contains(seen, fields[1]) || len(seen) == maxExtents {
			continue
		}
		if count, err := strconv.Atoi(fields[2]); err == nil && count > 0 {
			arguments, seen = append(arguments, strconv.Itoa(next), fields[1], fields[2]), append(seen, fields[1])
			next += count
		}
	}
	return arguments
}
