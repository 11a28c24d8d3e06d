package vdso

import (
	"encoding/binary"
	"maps"
	"slices"
)

// loaderOrder is that of the pointers to the vDSO's functions which glibc's loader has kept since 2.31. The last came in 2.41.
var loaderOrder = []string{
	"__vdso_clock_gettime", "__vdso_gettimeofday", "__vdso_time", "__vdso_getcpu", "__vdso_clock_getres", "__vdso_getrandom",
}

// getrandomBySystemCall refuses the question for the size of its state, and passes on any other call.
var getrandomBySystemCall = []byte{
	0x48, 0xc7, 0xc0, 0xda, 0xff, 0xff, 0xff, // mov $-ENOSYS, %rax
	0x49, 0x83, 0xf8, 0xff, // cmp $-1, %r8
	0x74, 0x07, // je to the ret
	0xb8, 0x3e, 0x01, 0x00, 0x00, // mov $SYS_getrandom, %eax
	0x0f, 0x05, // syscall
	0xc3, // ret
}

// Infer makes do for a checkpoint that was stored without its vDSO. It takes the data of a process's loader, and
// where that process had the vDSO. It gives nil unless the loader is glibc's.
//
// The image has no tables. A program that looks for a function later finds none, and makes the system call itself.
func Infer(loaderData []byte, start, size int) *Image {
	var words []int
	for ; len(loaderData) >= 8; loaderData = loaderData[8:] {
		words = append(words, int(binary.LittleEndian.Uint64(loaderData))-start)
	}
	isFunction := func(offset int) bool { return offset > 0 && offset < size-len(getrandomBySystemCall)-jumpSize }
	// The pointers follow the vDSO's own address, and that of the loader's record of it.
	for i := 0; i+2 < len(words); i++ {
		if words[i] != 0 {
			continue
		}
		count := slices.IndexFunc(words[i+2:], func(offset int) bool { return !isFunction(offset) })
		if count == len(loaderOrder) || count == len(loaderOrder)-1 {
			return withFunctions(words[i+2:][:count], size)
		}
	}
	return nil
}

func withFunctions(offsets []int, size int) *Image {
	const noOperation = 0x90
	image := &Image{Bytes: make([]byte, size), functions: map[string]int{}, partial: true}
	for i, offset := range offsets {
		image.functions[loaderOrder[i]] = offset
	}
	// Go calls getrandom even where glibc does not know of it. It is linked after the others, so a call slides down to this one.
	end := size - len(getrandomBySystemCall)
	for at := slices.Max(slices.Collect(maps.Values(image.functions))); at < end; at++ {
		image.Bytes[at] = noOperation
	}
	copy(image.Bytes[end:], getrandomBySystemCall)
	return image
}
