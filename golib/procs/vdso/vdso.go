// Package vdso lets a process that was stored under one kernel call the vDSO of another.
//
// The process holds the addresses of its old vDSO's functions and tables. So that stays where it was, as plain memory,
// and each of its functions becomes a jump to the new one's. After another change of kernel, the jumps form a chain.
package vdso

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"deltabox/golib/sys/procfs"
)

// IsPart is true of the vDSO's mapping, and of those of its data.
func IsPart(m procfs.Mapping) bool { return IsCode(m) || strings.HasPrefix(m.Path, "[vvar") }

// IsCode is true of the vDSO's own mapping.
func IsCode(m procfs.Mapping) bool { return m.Path == "[vdso]" }

// Image is a vDSO.
type Image struct {
	Bytes []byte
	// functions has their offsets, by name.
	functions map[string]int
	// partial says that only its functions' places are known.
	partial bool
}

// Parse reads one.
func Parse(contents []byte) (*Image, error) {
	library, err := elf.NewFile(bytes.NewReader(contents))
	if err != nil {
		return nil, err
	}
	symbols, err := library.DynamicSymbols()
	image := &Image{Bytes: contents, functions: map[string]int{}}
	for _, symbol := range symbols {
		if elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && symbol.Value < uint64(len(contents)-jumpSize) {
			image.functions[symbol.Name] = int(symbol.Value)
		}
	}
	return image, err
}

// Kernel is the running kernel's vDSO.
type Kernel struct {
	*Image
	// Parts are its mappings in this process. Its code finds its data by their distances.
	Parts []procfs.Mapping
}

// Here gives it.
var Here = sync.OnceValues(func() (here Kernel, err error) {
	maps, err := procfs.ReadMaps(os.Getpid())
	here.Parts = slices.DeleteFunc(maps, func(m procfs.Mapping) bool { return !IsPart(m) })
	if at := slices.IndexFunc(here.Parts, IsCode); at >= 0 {
		code := here.Parts[at]
		here.Image, err = Parse(slices.Clone(unsafe.Slice((*byte)(unsafe.Pointer(uintptr(code.Start))), code.Size())))
	} else if err == nil {
		err = errors.New("the kernel has none")
	}
	if err != nil {
		return here, fmt.Errorf("read the vDSO: %w", err)
	}
	return here, nil
})

const (
	jumpSize = 5
	// Reach is the furthest that a jump goes, less the size of any vDSO.
	Reach = 1<<31 - 1<<20
)

var systemCall = []byte{0x0f, 0x05}

// Bridge gives the image with each function led to that of another, which lies a distance further on.
//
// A function that the other lacks stays as it is. Its data must then be zeros, which tell it to make a system call.
// So must a call that a signal's handler has interrupted.
func (old *Image) Bridge(to *Image, distance int) []byte {
	bridge := slices.Clone(old.Bytes)
	for name, from := range old.functions {
		if target, has := to.functions[name]; has {
			bridge[from] = 0xe9
			binary.LittleEndian.PutUint32(bridge[from+1:], uint32(distance+target-from-jumpSize))
		}
	}
	return bridge
}

// CanResumeAt reports whether a thread that is stopped at an offset can go on in the bridge.
// Anywhere but at a system call, it may hold half of what it has read from the old kernel's data.
func (old *Image) CanResumeAt(offset int) bool {
	for _, start := range old.functions {
		if start <= offset && offset < start+jumpSize {
			return offset == start
		}
	}
	return !old.partial && (bytes.HasPrefix(old.Bytes[offset:], systemCall) || bytes.HasSuffix(old.Bytes[:offset], systemCall))
}
