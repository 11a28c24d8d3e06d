package templates

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/api"
	"deltabox/golib/server/running"
	"deltabox/golib/server/templates/steps"
)

// Version is one state of a template, and its record. Its maps never change.
type Version struct {
	Checkpoint string           `json:"checkpoint"`
	TemplateID string           `json:"template"`
	Build      string           `json:"build"` // a UUID, which a snapshot has too
	Namespace  string           `json:"namespace,omitempty"`
	Name       string           `json:"name,omitempty"`
	Created    time.Time        `json:"created"`
	Finished   time.Time        `json:"finished"`
	Defaults   running.Defaults `json:"defaults"`
	Size       Size             `json:"size"`
	// Tags say when each was assigned. The newest assignment holds, so moving a tag writes one record.
	Tags map[string]time.Time `json:"tags"`
	// Start is what a template that is built on this one runs, unless it has its own.
	Start *steps.Start `json:"start,omitempty"`
	// Sandbox is the one that a snapshot was taken of.
	Sandbox   string `json:"sandbox,omitempty"`
	FilesOnly bool   `json:"filesOnly,omitempty"`
	// BuiltIn is one of the operator's, whose checkpoint lasts no longer than the server.
	BuiltIn bool `json:"-"`
}

func (v Version) tagNames() []string { return append([]string{}, slices.Sorted(maps.Keys(v.Tags))...) }

// Reference is how clients name the version.
func (v Version) Reference() string {
	tag := defaultTag
	if _, has := v.Tags[tag]; !has {
		tag = append(v.tagNames(), v.Build)[0]
	}
	return cmp.Or(v.fullName(), v.TemplateID) + ":" + tag
}

func (v Version) fullName() string {
	if v.Namespace == "" {
		return v.Name
	}
	return v.Namespace + "/" + v.Name
}

// Size is what a client has asked for. Zero is the operator's limit.
type Size struct {
	CPUs     int64 `json:"cpus,omitempty"`
	MemoryMB int64 `json:"memoryMB,omitempty"`
}

// MaxMemoryMB keeps a number of bytes from overflowing.
const MaxMemoryMB = 1 << 30

// Within lowers the operator's limits to the size.
func (s Size) Within(bounds api.SandboxOptions) api.SandboxOptions {
	least := func(wanted, allowed int64) int64 { return min(cmp.Or(wanted, allowed), cmp.Or(allowed, wanted)) }
	bounds.CPUs, bounds.Memory = least(s.CPUs, bounds.CPUs), least(s.MemoryMB<<20, bounds.Memory)
	return bounds
}

// SizeOf gives the host's to a sandbox that has no limit.
func SizeOf(bounds api.SandboxOptions) Size {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it never fails
	processors := int64(runtime.NumCPU())
	return Size{min(cmp.Or(bounds.CPUs, processors), processors), cmp.Or(bounds.Memory, int64(host.Totalram)*int64(host.Unit)) >> 20}
}
