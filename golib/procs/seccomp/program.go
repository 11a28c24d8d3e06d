package seccomp

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// program is classic BPF over struct seccomp_data.
type program []unix.SockFilter

// Offsets in struct seccomp_data.
const (
	fieldNumber      = 0
	fieldArch        = 4
	fieldAddress     = 8
	fieldAddressHigh = 12
)

// argument is the offset of an argument's low half.
func argument(index uint32) uint32 { return 16 + 8*index }

func returning(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

func (p *program) load(offset uint32) {
	*p = append(*p, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
}

func (p *program) mask(bits uint32) {
	*p = append(*p, unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: bits})
}

// whenAny runs body if the loaded word is one of the values.
func (p *program) whenAny(values []uint32, body program) {
	for i, value := range values {
		*p = append(*p, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: uint8(len(values) - i)})
	}
	*p = append(*p, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(body))})
	*p = append(*p, body...)
}

// branch runs body if the loaded word passes the test.
func (p *program) branch(test uint16, value uint32, body program) {
	*p = append(*p, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: uint8(len(body))})
	*p = append(*p, body...)
}

func (p *program) when(value, action uint32) {
	p.branch(unix.BPF_JEQ, value, program{returning(action)})
}

func (p *program) unless(value, action uint32) {
	*p = append(*p, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: 1}, returning(action))
}

// allowStub allows the calls that the stub makes. It overwrites the loaded word.
func (p *program) allowStub() {
	p.whenFrom(ptrace.CodeAddress, ptrace.DataAddress-ptrace.CodeAddress, program{returning(allow)})
}

// whenFrom runs body for the calls that return to some low addresses, whose number is a power of two.
func (p *program) whenFrom(start, size uint32, body program) {
	var low program
	low.load(fieldAddress)
	low.mask(-size)
	low.branch(unix.BPF_JEQ, start, body)
	p.load(fieldAddressHigh)
	p.branch(unix.BPF_JEQ, 0, low)
}

// header is struct sock_fprog.
type header struct{ length, instructions int }

// put gives the address of the program's struct sock_fprog.
func (p program) put(b *ptrace.Batch) int {
	return ptrace.Put(b, &header{len(p), ptrace.PutAll(b, p)})
}
