package criu

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/checkpoint-restore/go-criu/v7/crit/images/fdinfo"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/fown"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/mm"
	"github.com/checkpoint-restore/go-criu/v7/crit/images/regfile"
	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"deltabox/golib/procs/parked"
	"deltabox/golib/sys/procfs"
)

// unreachable is a file that CRIU could not find by its path: it has been deleted, or it is on the mounts of an
// earlier checkpoint. CRIU is told that it is external.
type unreachable struct {
	link string // in /proc, for a program or a private mapping. The helper restores any other use.
	path string
}

const memfdPrefix = "/memfd:"

// identify gives the key by which CRIU knows the file behind a link.
func identify(link string) (key string, stat unix.Statx_t, err error) {
	if err := unix.Statx(unix.AT_FDCWD, link, 0, unix.STATX_INO|unix.STATX_NLINK|unix.STATX_MNT_ID, &stat); err != nil {
		return "", stat, fmt.Errorf("examine %s: %w", link, err)
	}
	return fmt.Sprintf("file[%x:%x]", stat.Mnt_id, stat.Ino), stat, nil
}

func (d *Dump) findUnreachable(mounts map[uint64]string) (map[string]unreachable, error) {
	lastPID, _, err := identify(procfs.Path(d.Init, "fd/"+strconv.Itoa(parked.LastPIDFD)))
	if err != nil {
		return nil, err
	}
	files := map[string]unreachable{lastPID: {}}
	for _, pid := range d.Processes {
		private, others, err := linksOf(pid)
		if err != nil {
			return nil, err
		}
		for i, link := range append(private, others...) {
			key, stat, err := identify(link)
			path, errPath := os.Readlink(link)
			if err = errors.Join(err, errPath); err != nil {
				return nil, err
			}
			_, present := mounts[stat.Mnt_id]
			name, deleted := strings.CutSuffix(path, procfs.Deleted)
			switch {
			case present && !deleted && stat.Nlink > 0 || files[key].link != "" || i > 0 && !isOrdinaryFile(link):
			case i < len(private) && isOrdinaryFile(link):
				files[key] = unreachable{link, name}
			default: // placeProgram sees to a program that is a memfd
				files[key] = unreachable{}
			}
		}
	}
	return files, nil
}

// isOrdinaryFile tells the sandbox's files from the kernel's own, such as memfds.
func isOrdinaryFile(link string) bool {
	var stat unix.Stat_t
	return unix.Stat(link, &stat) == nil && stat.Dev != memoryDevice()
}

var memoryDevice = sync.OnceValue(func() uint64 {
	var stat unix.Stat_t
	if fd, err := unix.MemfdCreate("", unix.MFD_CLOEXEC); err == nil {
		_ = unix.Fstat(fd, &stat)
	}
	return stat.Dev
})

// linksOf lists, in /proc, a process's program and private mappings, and then its working directory and shared mappings.
func linksOf(pid int) (private, others []string, err error) {
	maps, err := procfs.ReadMaps(pid)
	private, others = []string{procfs.Path(pid, "exe")}, []string{procfs.Path(pid, "cwd")}
	for _, m := range maps {
		link := procfs.Path(pid, fmt.Sprintf("map_files/%x-%x", m.Start, m.End))
		if m.Shared {
			others = append(others, link)
		} else if m.Inode != 0 {
			private = append(private, link)
		}
	}
	return private, others, err
}

// placeUnreachable makes the images stand alone. An unreachable file gets its path back if that holds the same, and is copied if not.
func (d *Dump) placeUnreachable(files map[string]unreachable) error {
	root, err := procfs.Open(d.Init, "root", unix.O_PATH)
	if err != nil {
		return err
	}
	magic, entries, err := read[fdinfo.FileEntry](images(d.Directory), "files")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		file := entry.GetReg()
		if !file.GetExt() {
			continue
		}
		switch s := files[file.GetName()]; {
		case s.link == "" && file.GetMode()&unix.S_IFMT == unix.S_IFDIR:
			file.Name, file.Ext, file.Mode = proto.String("/"), nil, nil
		case s.link == "":
			file.Name, file.Ext, file.Mode, file.Size = proto.String(os.DevNull), nil, nil, nil
		case s.isStillAtPath(root):
			file.Name, file.Ext = &s.path, nil
		default:
			if err := d.keepCopy(file, s); err != nil {
				return err
			}
		}
	}
	for _, pid := range append(d.Processes, d.Init) {
		if entries, err = d.placeProgram(pid, entries); err != nil {
			return err
		}
	}
	return write(images(d.Directory), "files", magic, entries)
}

// placeProgram adds a copy of a program that is a memfd, as init's is. CRIU dumps such a one, and cannot restore it.
func (d *Dump) placeProgram(pid int, entries []*fdinfo.FileEntry) ([]*fdinfo.FileEntry, error) {
	link := procfs.Path(pid, "exe")
	path, err := os.Readlink(link)
	if err != nil || isOrdinaryFile(link) {
		return entries, err
	}
	status, err := procfs.ReadFields(pid, "status")
	if err != nil {
		return nil, err
	}
	var id uint32
	for _, entry := range entries {
		id = max(id, entry.GetId()+1)
	}
	zero := proto.Uint32(0)
	file := &regfile.RegFileEntry{
		Id: &id, Flags: zero, Pos: proto.Uint64(0), Ext: proto.Bool(true), Mode: proto.Uint32(unix.S_IFREG | 0o755),
		Fown: &fown.FownEntry{Uid: zero, Euid: zero, Signum: zero, PidType: zero, Pid: zero},
	}
	if err := d.keepCopy(file, unreachable{link, strings.TrimSuffix(strings.TrimPrefix(path, memfdPrefix), procfs.Deleted)}); err != nil {
		return nil, err
	}
	err = edit(images(d.Directory), numbered("mm", uint32(status.Inner("NSpid"))), func(spaces []*mm.MmEntry) error {
		spaces[0].ExeFileId = &id
		return nil
	})
	return append(entries, &fdinfo.FileEntry{Type: fdinfo.FdTypes_REG.Enum(), Id: &id, Reg: file}), err
}

func copyOf(directory string, file *regfile.RegFileEntry) string {
	return filepath.Join(directory, numbered("mapped", file.GetId()))
}

// copyName is unique, since CRIU takes it for a key, and ends in the file's path.
func copyName(file *regfile.RegFileEntry, path string) *string {
	return proto.String(numbered("file", file.GetId()) + ":" + path)
}

func (d *Dump) keepCopy(file *regfile.RegFileEntry, s unreachable) error {
	file.Name = copyName(file, s.path)
	target, err := os.OpenFile(copyOf(d.Directory, file), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(target, s.link), target.Close())
}

func (s unreachable) isStillAtPath(root int) bool {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(root, s.path, &how)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var now, then unix.Stat_t
	if unix.Fstat(fd, &now) != nil || unix.Stat(s.link, &then) != nil || now.Nlink == 0 || now.Mode != then.Mode || now.Size != then.Size {
		return false
	}
	return now.Ino == then.Ino && now.Ctim == then.Ctim || sameContents(s.link, shared(fd))
}

func sameContents(paths ...string) bool {
	var files [2]*os.File
	var buffers [2][]byte
	for i := range files {
		var err error
		if files[i], err = os.Open(paths[i]); err != nil {
			return false
		}
		defer files[i].Close()
		buffers[i] = make([]byte, 1<<18)
	}
	for {
		n, err := io.ReadFull(files[0], buffers[0])
		m, _ := io.ReadFull(files[1], buffers[1])
		if same := bytes.Equal(buffers[0][:n], buffers[1][:m]); !same || err != nil {
			return same && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF))
		}
	}
}

func fill(target *os.File, path string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	_, err = io.Copy(target, source)
	return err
}

// openCopies gives each copied file as a sealed memfd, so that no process holds a file of the store.
func openCopies(directory string) (all []*rpc.InheritFd, err error) {
	_, entries, err := read[fdinfo.FileEntry](images(directory), "files")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if file := entry.GetReg(); file.GetExt() {
			fd, err := openCopy(directory, file)
			if err != nil {
				return nil, fmt.Errorf("bring back the mapped %s: %w", file.GetName(), err)
			}
			all = append(all, &rpc.InheritFd{Key: file.Name, Fd: fd})
		}
	}
	return all, nil
}

func openCopy(directory string, file *regfile.RegFileEntry) (*int32, error) {
	const longestName = 249
	_, path, _ := strings.Cut(file.GetName(), ":")
	fd, err := unix.MemfdCreate(path[max(len(path)-longestName, 0):], unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	memory := os.NewFile(uintptr(fd), path)
	defer memory.Close()
	if err := fill(memory, copyOf(directory, file)); err != nil {
		return nil, err
	}
	errMode := unix.Fchmod(fd, file.GetMode()&^unix.S_IFMT)
	_, errSeal := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	readable, err := inheritable(shared(fd))
	return readable, errors.Join(errMode, errSeal, err)
}
