// Package machine describes what a process's memory takes for granted about the machine that it runs on.
package machine

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"deltabox/golib/fault"
	"deltabox/golib/sys/procfs"
)

// Machine is such a description.
type Machine struct {
	// Programs choose their code by the processor when they start, and it decides the layout of their saved registers.
	vendor   string   `stored:"vendor"`
	features []string `stored:"features"`
	// Programs hold the addresses of the vDSO's functions, and may be stopped inside one.
	vdso [sha256.Size]byte `stored:"vdso"`
}

// instructions matches the flags of /proc/cpuinfo that a program can use.
var instructions = regexp.MustCompile(`^(3dnowprefetch|abm|adx|v?aes|amx.*|apx|avx.*|bmi\d|cldemote|clflushopt|clwb|clzero|cx16|f16c|` +
	`fma4?|fsgsbase|gfni|lahf_lm|movbe|movdir.*|mpx|ospke|v?pclmulqdq|pni|popcnt|rdpid|rdrand|rdseed|rdtscp|rtm|serialize|sha_ni|` +
	`s?sse.*|tbm|waitpkg|xgetbv1|xop|xsave|xsavec|xsaveopt)$`)

// This describes this machine.
var This = sync.OnceValues(func() (m Machine, err error) {
	text, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return m, err
	}
	first, _, _ := strings.Cut(string(text), "\n\n")
	for line := range strings.Lines(first) {
		switch name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) {
		case "vendor_id":
			m.vendor = strings.TrimSpace(value)
		case "flags":
			m.features = slices.DeleteFunc(strings.Fields(value), func(flag string) bool { return !instructions.MatchString(flag) })
		}
	}
	if m.vdso, err = vdsoDigest(); err != nil {
		return m, fmt.Errorf("read the vDSO: %w", err)
	}
	return m, nil
})

// vdsoDigest leaves out the notes, which change with each build of the kernel.
func vdsoDigest() (sum [sha256.Size]byte, err error) {
	maps, err := procfs.ReadMaps(os.Getpid())
	hash := sha256.New()
	for _, m := range maps {
		if strings.HasPrefix(m.Path, "[vvar") {
			fmt.Fprintln(hash, m.Path, m.Size())
		}
		if m.Path != "[vdso]" {
			continue
		}
		library, err := elf.NewFile(bytes.NewReader(unsafe.Slice((*byte)(unsafe.Pointer(uintptr(m.Start))), m.Size())))
		if err != nil {
			return sum, err
		}
		text := library.Section(".text")
		if text == nil {
			return sum, errors.New("it has no code")
		}
		code, err := text.Data()
		if err != nil {
			return sum, err
		}
		fmt.Fprintf(hash, "%d %d %x\n", m.Size(), text.Offset, code)
	}
	return [sha256.Size]byte(hash.Sum(nil)), err
}

// Check says how this machine differs, if it does.
func (m Machine) Check() error {
	here, err := This()
	if err != nil {
		return err
	}
	without := func(all, these []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(all), func(flag string) bool { return slices.Contains(these, flag) }), " ")
	}
	const otherCPU = "the checkpoint was made on a CPU with other features: "
	switch missing, added := without(m.features, here.features), without(here.features, m.features); {
	case m.vendor != here.vendor:
		return fault.New(fault.HostUnsupported, otherCPU+"that was %s, and this is %s", m.vendor, here.vendor)
	case missing != "":
		return fault.New(fault.HostUnsupported, otherCPU+"this one lacks %s", missing)
	case added != "":
		return fault.New(fault.HostUnsupported, otherCPU+"that one lacked %s", added)
	case m.vdso != here.vdso:
		return fault.New(fault.HostUnsupported, "the checkpoint was made on another base: this kernel's vDSO, which its processes call, differs")
	default:
		return nil
	}
}
