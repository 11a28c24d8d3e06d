package procsd

import (
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/shim"
	"deltabox/golib/procs/creds"
	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/procfs"
)

// ipcLists has the kernel's list of each class of System V objects, by the shim's number for that class.
var ipcLists = []string{"/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg"}

// ipcOwner is who a System V object belongs to, where ids are emulated.
type ipcOwner struct {
	class int `stored:"class"`
	id    int `stored:"id"`
	// ids are the owner's user and group, and then the creator's, as in struct ipc64_perm.
	ids [4]uint32 `stored:"ids"`
}

// ipcOwners are those of one IPC namespace.
type ipcOwners struct {
	mu sync.Mutex
	// bySlot is by class and by the kernel's index, so an object that is removed gives way to a later one.
	bySlot map[[2]int]ipcOwner
}

func (o ipcOwner) slot() [2]int {
	const slots = 1 << 15 // IPCMNI
	return [2]int{o.class, o.id % slots}
}

func (all *ipcOwners) find(class, id int) ipcOwner {
	all.mu.Lock()
	defer all.mu.Unlock()
	roots := ipcOwner{class: class, id: id}
	if found := all.bySlot[roots.slot()]; found.id == id && found.class == class {
		return found
	}
	return roots
}

func (all *ipcOwners) add(owners ...ipcOwner) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, o := range owners {
		if all.bySlot == nil {
			all.bySlot = map[[2]int]ipcOwner{}
		}
		all.bySlot[o.slot()] = o
	}
}

func (all *ipcOwners) list() (owners []ipcOwner) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, o := range all.bySlot {
		owners = append(owners, o)
	}
	return owners
}

func (g *generation) answerIPCOwner(request *seccomp.Request) {
	g.reply(request, func(a asker) (_ int, err error) {
		o, address := g.ipcOwners.find(int(request.Args[1]%uint64(len(ipcLists))), int(uint32(request.Args[2]))), int(request.Args[3])
		switch request.Args[0] {
		case shim.IPCMade:
			var set creds.Set
			set, err = creds.Of(int(a))
			user, group := set.Users[creds.Effective], set.Groups[creds.Effective]
			o.ids = [4]uint32{user, group, user, group}
		case shim.IPCGiven:
			err = a.read(address, bytesOf(o.ids[:2]))
		default:
			return 0, a.write(address, bytesOf(o.ids[:]))
		}
		if err == nil {
			g.ipcOwners.add(o)
		}
		return 0, err
	})
}

// replaceIPCList is for a file that the shim has just opened, and does nothing unless that is one of ipcLists.
func (g *generation) replaceIPCList(request *seccomp.Request, path string) error {
	class := slices.Index(ipcLists, path)
	if class < 0 || len(g.ipcOwners.list()) == 0 {
		return nil
	}
	// The list is of the namespaces of whoever opened it.
	status, _ := procfs.ReadFields(int(request.Task), "status")
	process, err := unix.PidfdOpen(int(status.Number("Tgid", 10)), 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, int(int32(request.Args[0])), 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	text, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<30))
	if err != nil {
		return err
	}
	standIn, err := standInWith(path, g.ipcOwners.show(class, string(text)))
	if err != nil {
		return err
	}
	return g.replace(request, standIn)
}

// show corrects a list, whose second column has the ids of the objects.
func (all *ipcOwners) show(class int, list string) string {
	heading, rows, _ := strings.Cut(list, "\n")
	first, lines := slices.Index(strings.Fields(heading), "uid"), []string{heading}
	for row := range strings.Lines(rows) {
		columns := strings.Fields(row)
		if first > 1 && first+len(ipcOwner{}.ids) <= len(columns) {
			id, _ := strconv.Atoi(columns[1])
			for i, shown := range all.find(class, id).ids {
				columns[first+i] = strconv.Itoa(int(shown))
			}
		}
		lines = append(lines, strings.Join(columns, " "))
	}
	return strings.Join(lines, "\n") + "\n"
}
