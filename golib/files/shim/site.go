package shim

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
)

// A site is a syscall instruction. It has only two bytes, so a patch takes the place of a neighbour: a single
// instruction, since a jump or a stopped thread may point at the start of any.
type site struct {
	address int
	// before says that the five bytes before it are replaced. The call itself then stays where it is, which
	// glibc and musl rely on to cancel a thread. Otherwise the comparison after it is replaced.
	before bool
	inGo   bool
}

// How many bytes on each side tell what a site is.
const (
	lead, trail = 16, 8
	jumpSize    = 5
)

var (
	syscallCode = []byte{0x0f, 0x05}
	// How syscall(3), and the cancellable calls of musl and of glibc 2.41, load their last arguments, and how
	// Go's rawSyscallNoError, which reads ids, loads its number.
	genericLeads = [][]byte{
		{0x4d, 0x89, 0xc8, 0x4c, 0x8b, 0x4c, 0x24, 0x08},
		{0x4c, 0x8b, 0x4c, 0x24, 0x10, 0x4c, 0x89, 0x5c, 0x24, 0x08},
		{0x48, 0x8b, 0x54, 0x24, 0x20, 0x48, 0x8b, 0x44, 0x24, 0x08},
	}
	// How Go's Syscall6 does.
	goLead = []byte{0x49, 0x89, 0xf2, 0x48, 0x89, 0xfa, 0x48, 0x89, 0xce, 0x48, 0x89, 0xdf}
)

// loadsCall reports whether code ends with an instruction, safe to replace, that leads to one of the shim's calls.
func loadsCall(code []byte) bool {
	const moveToEAX, toR8, load = 0xb8, 0x41, 0x8b
	last := code[len(code)-jumpSize-1:]
	if last[1] == moveToEAX && last[0] != toR8 && last[0] != load && Takes(int(binary.LittleEndian.Uint32(last[2:]))) {
		return true
	}
	return slices.ContainsFunc(genericLeads, func(generic []byte) bool { return bytes.HasSuffix(code, generic) })
}

// comparison gives the `cmp $constant, %rax` or `%eax` that code starts with, if it does.
func comparison(code []byte) []byte {
	switch {
	case code[0] == 0x3d:
		return code[:5]
	case code[0] == 0x48 && code[1] == 0x3d:
		return code[:6]
	}
	return nil
}

// window is the code around a site.
type window []byte

func (w window) earlier() []byte { return w[:lead] }
func (w window) later() []byte   { return w[lead+len(syscallCode):] }
func (w window) isCall() bool    { return bytes.HasPrefix(w[lead:], syscallCode) }

// fits reports whether the code is as the patch needs it, and so has not been patched already.
func (s site) fits(w window) bool {
	if s.before {
		return w.isCall() && loadsCall(w.earlier())
	}
	return w.isCall() && comparison(w.later()) != nil
}

// siteAt gives the patch for a place that a call has really come from.
func siteAt(address int, w window) (site, bool) {
	s := site{address: address, inGo: bytes.HasSuffix(w.earlier(), goLead)}
	if !s.fits(w) {
		s.before = true
	}
	return s, s.fits(w)
}

// findSites searches a C library's code, or else a Go program's. Addresses are offsets.
func findSites(code []byte, inLibrary bool) (sites []site) {
	for at := lead; at < len(code)-trail; at++ {
		next := bytes.Index(code[at:len(code)-trail+len(syscallCode)], syscallCode)
		if next < 0 {
			break
		}
		at += next
		if inLibrary && loadsCall(code[:at]) {
			sites = append(sites, site{address: at, before: true})
		} else if !inLibrary && bytes.HasSuffix(code[:at], goLead) {
			return []site{{address: at, inGo: true}} // a later one could be data
		}
	}
	return sites
}

// isNear reports whether a jump can go from a site to a page and back.
func isNear(site, page int) bool { return max(site-page, page-site) < math.MaxInt32-2*pageSize }

// assembly is code that will lie at an address.
type assembly struct {
	address int
	code    []byte
}

func (a *assembly) add(code ...byte) { a.code = append(a.code, code...) }
func (a *assembly) end() int         { return a.address + len(a.code) }

// relative adds an instruction that ends with the distance to a target.
func (a *assembly) relative(target int, opcode ...byte) {
	a.add(opcode...)
	a.code = binary.LittleEndian.AppendUint32(a.code, uint32(target-a.end()-4))
}

func (a *assembly) jump(target int) { a.relative(target, 0xe9) }

const enterSize = 16

// enter adds enterSize bytes that go to the shim, or to a bootstrap if that is not zero. resume is a syscall instruction.
func (a *assembly) enter(s site, resume, bootstrap int) {
	target := entry
	if s.inGo {
		target = goEntry
	}
	a.relative(resume, 0x48, 0x8d, 0x0d) // lea resume(%rip), %rcx
	if bootstrap != 0 {
		a.jump(bootstrap)
		a.add(0xcc, 0xcc, 0xcc, 0xcc)
		return
	}
	a.code = binary.LittleEndian.AppendUint32(append(a.code, 0x41, 0xbb), uint32(target)) // mov $target, %r11d
	a.add(0x41, 0xff, 0xe3)                                                               // jmp *%r11
}

// Again is the result with which a call that waits at a newly patched site is made once more, through the shim.
func Again(number int) int64 { return int64(number) - 0x10000 }

const longestTrampoline = 64

// patch adds a site's trampoline, and changes the code around the site to lead there.
func (a *assembly) patch(s site, w window, bootstrap int) {
	start := a.end()
	detour := assembly{address: s.address - jumpSize}
	if s.before {
		a.add(w[lead-jumpSize : lead]...)
		a.enter(s, s.address, bootstrap)
		detour.jump(start)
		copy(w[lead-jumpSize:], detour.code)
		return
	}
	// The site clears rcx, which a real call never leaves at zero. So a thread that is in that call can still return.
	displaced := comparison(w.later())
	a.add(0xe3, 18)                                 // jrcxz enter
	a.add(0x48, 0x8d, 0x88, 0x00, 0x00, 0x01, 0x00) // lea 0x10000(%rax), %rcx
	a.add(0x48, 0x81, 0xf9, 0x00, 0x10, 0x00, 0x00) // cmp $0x1000, %rcx
	a.add(0x73, 2+enterSize+2)                      // jae displaced: the result is not Again's
	a.add(0x89, 0xc8)                               // mov %ecx, %eax
	a.enter(s, a.end()+enterSize, bootstrap)
	a.add(syscallCode...)
	a.add(displaced...)
	a.jump(s.address + len(syscallCode) + len(displaced))
	detour.address = s.address
	detour.add(0x31, 0xc9) // xor %ecx, %ecx
	detour.jump(start)
	copy(w[lead:], detour.code)
}
