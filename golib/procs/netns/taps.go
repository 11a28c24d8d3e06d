package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// filter chooses among IPv4 packets, so that the workload's traffic with itself wakes nobody.
type filter []bpf.Instruction

var drop, take = bpf.RetConstant{Val: 0}, bpf.RetConstant{Val: math.MaxUint32}

const destinationOffset = 16

func outsideFilter() filter {
	return filter{bpf.LoadAbsolute{Off: destinationOffset, Size: 1}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: 127, SkipTrue: 1}, take, drop}
}

func synFilter(loopback []netip.AddrPort) filter {
	const portOffset, flagsOffset, syn, synResetAck = 2, 13, 0x02, 0x16
	f := filter{
		bpf.LoadMemShift{Off: 0}, // the size of the IP header
		bpf.LoadIndirect{Off: flagsOffset, Size: 1},
		bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: synResetAck},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: syn, SkipTrue: 1},
		drop,
	}
	for _, endpoint := range loopback {
		f = append(f,
			bpf.LoadIndirect{Off: portOffset, Size: 2},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(endpoint.Port()), SkipFalse: 3},
			bpf.LoadAbsolute{Off: destinationOffset, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(endpoint.Addr().AsSlice()), SkipFalse: 1},
			take)
	}
	return append(f, outsideFilter()...)
}

func attach(fd int, f filter) error {
	assembled, err := bpf.Assemble(f)
	if err != nil {
		return err
	}
	program := make([]unix.SockFilter, len(assembled))
	for i, step := range assembled {
		program[i] = unix.SockFilter{Code: step.Op, Jt: step.Jt, Jf: step.Jf, K: step.K}
	}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

func newTap(protocol int, f filter) (int, error) {
	const room = 1 << 20 // a packet that is dropped is sent again only after a second or more
	fd, err := newSocket(unix.SOCK_RAW, protocol, func(fd int) error {
		return errors.Join(attach(fd, f), unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_HDRINCL, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, room))
	})
	if err != nil {
		return -1, fmt.Errorf("make a raw socket for a sandbox's network: %w", err)
	}
	return fd, nil
}
