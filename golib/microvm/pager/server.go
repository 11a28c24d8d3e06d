package pager

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/userfault"
)

// runPages is the most that one fault brings in. A guest's neighbouring pages are mostly wanted together.
const runPages = 16

// Region is a part of the memory, as Firecracker describes it.
type Region struct {
	Address  int `json:"base_host_virt_addr"`
	Size     int `json:"size"`
	Offset   int `json:"offset"`
	PageSize int `json:"page_size"`
}

type server struct {
	snapshot string
	faults   userfault.FD
	regions  []Region
	index    []byte // a private mapping
	layers   map[uint32][]byte
}

// Serve takes Firecracker's handshake, and serves a snapshot until that connection ends. After an error the caller
// must end the machine, which would wait for its page for ever.
func Serve(conn *net.UnixConn, snapshot string) error {
	s := &server{snapshot: snapshot, faults: -1, layers: map[uint32][]byte{}}
	defer s.close()
	err := s.shakeHands(conn)
	if err == nil {
		s.index, err = mapFile(filepath.Join(snapshot, indexName), unix.PROT_READ|unix.PROT_WRITE)
	}
	if err != nil {
		return err
	}
	for _, r := range s.regions {
		if r.PageSize != PageSize || r.Offset < 0 || r.Size < 0 || r.Offset > s.size() || r.Size > s.size()-r.Offset {
			return fmt.Errorf("the machine's memory %+v is not that of its snapshot", r)
		}
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	failure := raw.Control(func(socket uintptr) { err = s.serve(int(socket)) })
	return errors.Join(failure, err)
}

func (s *server) size() int { return len(s.index) / entrySize * PageSize }

func (s *server) close() {
	unix.Close(int(s.faults))
	_ = unix.Munmap(s.index)
	for _, layer := range s.layers {
		_ = unix.Munmap(layer)
	}
}

func (s *server) shakeHands(conn *net.UnixConn) error {
	text, control := make([]byte, 16<<10), make([]byte, unix.CmsgSpace(4))
	size, controlSize, _, _, err := conn.ReadMsgUnix(text, control)
	if err != nil {
		return err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			s.faults = userfault.FD(fds[0])
			return json.Unmarshal(text[:size], &s.regions)
		}
	}
	return errors.New("the handshake has no userfaultfd")
}

func mapFile(path string, protection int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), protection, unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("map %s: %w", path, err)
	}
	return data, nil
}

func (s *server) serve(socket int) error {
	watched := []unix.PollFd{{Fd: int32(s.faults), Events: unix.POLLIN}, {Fd: int32(socket), Events: unix.POLLIN}}
	for {
		event, ready, err := s.faults.Next()
		switch {
		case err != nil:
		case !ready:
			if _, err = unix.Poll(watched, -1); errors.Is(err, unix.EINTR) {
				continue
			} else if watched[1].Revents != 0 {
				return nil
			}
		case event.Kind == userfault.Fault:
			err = s.fill(event.Args[1] &^ (PageSize - 1))
		case event.Kind == userfault.Remove:
			s.forget(event.Args[0], event.Args[1])
		}
		if errors.Is(err, unix.ESRCH) { // the machine has ended
			return nil
		} else if err != nil {
			return err
		}
	}
}

// forget makes zeros of the pages that the machine has given back.
func (s *server) forget(start, end int) {
	for _, r := range s.regions {
		if from, to := max(start-r.Address, 0), min(end-r.Address, r.Size); from < to {
			clear(s.index[(r.Offset+from)/PageSize*entrySize : (r.Offset+to)/PageSize*entrySize])
		}
	}
}

func (s *server) layerOf(offset int) uint32 {
	return binary.LittleEndian.Uint32(s.index[offset/PageSize*entrySize:])
}

func (s *server) fill(address int) error {
	found := slices.IndexFunc(s.regions, func(r Region) bool { return r.Address <= address && address-r.Address < r.Size })
	if found < 0 {
		return fmt.Errorf("a fault at %#x, outside the machine's memory", address)
	}
	region := s.regions[found]
	offset := region.Offset + address - region.Address
	number, size := s.layerOf(offset), PageSize
	for size < runPages*PageSize && offset+size+PageSize <= region.Offset+region.Size && s.layerOf(offset+size) == number {
		size += PageSize
	}
	var err error
	if number == 0 {
		err = s.faults.Zero(address, size)
	} else if err = s.open(number); err == nil {
		_, err = s.faults.Copy(address, &s.layers[number][offset], size)
	}
	// The kernel stops at a page that is there, or for an event that is unread. A thread that still lacks its page faults again.
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EAGAIN) {
		return s.faults.Wake(address, PageSize)
	} else if err != nil {
		return fmt.Errorf("serve the page at %#x from layer %d: %w", offset, number, err)
	}
	return nil
}

func (s *server) open(number uint32) (err error) {
	if s.layers[number] == nil {
		s.layers[number], err = mapFile(LayerPath(s.snapshot, int(number)), unix.PROT_READ)
	}
	if err == nil && len(s.layers[number]) != s.size() {
		return errors.New("its file has been cut")
	}
	return err
}
