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

	"deltabox/golib/procs/refusal"
	"deltabox/golib/procs/vdso"
)

// Machine is such a description.
type Machine struct {
	// Programs choose their code by the processor when they start, and it decides the layout of their saved registers.
	vendor   string   `stored:"vendor"`
	model    string   `stored:"model"` // empty in a checkpoint that was stored without it
	features []string `stored:"features"`
	// Programs hold the addresses of the vDSO's functions, and may be stopped inside one.
	vdso [sha256.Size]byte `stored:"vdso"`
}

// instructions matches the flags of /proc/cpuinfo that a program can use.
var instructions = regexp.MustCompile(`^(3dnowprefetch|abm|adx|v?aes|amx.*|apx|avx.*|bmi\d|cldemote|clflushopt|clwb|clzero|cx16|f16c|` +
	`fma4?|fsgsbase|gfni|lahf_lm|movbe|movdir.*|mpx|ospke|v?pclmulqdq|pni|popcnt|rdpid|rdrand|rdseed|rdtscp|rtm|serialize|sha_ni|` +
	`s?sse.*|tbm|waitpkg|xgetbv1|xop|xsave|xsavec|xsaveopt)$`)

var (
	// addingRegisters are the features that a process cannot gain. Its loader has measured the registers once, and would
	// overrun the stack when it saved more.
	addingRegisters = []string{"xsave", "avx", "avx512f", "mpx", "amx_tile", "apx"}
	// neverUsed need the kernel's help, which no sandbox gets, or else are hints that do nothing where they are missing.
	neverUsed = []string{"mpx", "ospke", "cldemote"}
	// withdrawn are those that microcode or a kernel stops advertising on a processor that goes on executing them.
	withdrawn = []string{"rtm", "rdrand", "rdseed"}
)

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
		case "cpu family", "model", "model name":
			m.model += strings.TrimSuffix(value, "\n")
		case "flags":
			m.features = slices.DeleteFunc(strings.Fields(value), func(flag string) bool { return !instructions.MatchString(flag) })
		}
	}
	m.vdso, err = vdsoDigest()
	return m, err
})

// vdsoDigest leaves out the notes, which change with each build of the kernel.
func vdsoDigest() (sum [sha256.Size]byte, err error) {
	here, err := vdso.Here()
	if err != nil {
		return sum, err
	}
	library, err := elf.NewFile(bytes.NewReader(here.Bytes))
	if err != nil {
		return sum, err
	}
	text := library.Section(".text")
	if text == nil {
		return sum, errors.New("the vDSO has no code")
	}
	code, err := text.Data()
	hash := sha256.New()
	for _, m := range here.Parts {
		if vdso.IsCode(m) {
			fmt.Fprintf(hash, "%d %d %x\n", m.Size(), text.Offset, code)
		} else {
			fmt.Fprintln(hash, m.Path, m.Size())
		}
	}
	return [sha256.Size]byte(hash.Sum(nil)), err
}

// SameVDSO reports whether processes can move between two machines with no bridge.
func (m Machine) SameVDSO(other Machine) bool { return m.vdso == other.vdso }

// SameFeatures reports whether two machines save the same registers.
func (m Machine) SameFeatures(other Machine) bool { return slices.Equal(m.features, other.features) }

// Check says why processes from that machine cannot go on on this one, if they cannot.
func (m Machine) Check() error {
	here, err := This()
	if err != nil {
		return err
	}
	return m.checkMoveTo(here)
}

func (m Machine) checkMoveTo(here Machine) error {
	var missing, added []string
	for _, flag := range m.features {
		stillRuns := slices.Contains(neverUsed, flag) || m.model == here.model && slices.Contains(withdrawn, flag)
		if !stillRuns && !slices.Contains(here.features, flag) {
			missing = append(missing, flag)
		}
	}
	for _, flag := range addingRegisters {
		if slices.Contains(here.features, flag) && !slices.Contains(m.features, flag) {
			added = append(added, flag)
		}
	}
	const otherCPU = "they started on another CPU, "
	switch {
	case m.vendor != here.vendor:
		return refusal.CannotGoOn(otherCPU+"which was %s where this is %s", m.vendor, here.vendor)
	case len(missing) > 0:
		return refusal.CannotGoOn(otherCPU+"and this one lacks %s", strings.Join(missing, " "))
	case len(added) > 0:
		return refusal.CannotGoOn(otherCPU+"and have set aside no room for the registers of %s", strings.Join(added, " "))
	default:
		return nil
	}
}
