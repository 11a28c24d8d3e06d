package filesd

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/frozen"
	"deltabox/golib/files/installed"
	"deltabox/golib/files/layout"
	"deltabox/golib/sys/threads"
	"deltabox/golib/vault/blocks"
)

// A stored base names what it has of the host, and holds none of it. Its files open whatever has become of the host.
// Its processes go on only if they would find the Python and the system that they began with.

// packedFrozen is a frozen copy. Its parts tell whether another copy will do, as on another machine.
type packedFrozen struct {
	selection installed.Selection `stored:"selection"`
	pool      string              `stored:"pool"`
	name      string              `stored:"name"`
	parts     map[string]string   `stored:"parts"`
}

func (b *base) packFrozen() (all []packedFrozen) {
	for _, v := range b.volumes {
		if dir := v.frozen; dir != nil {
			all = append(all, packedFrozen{*dir.selection, string(dir.Pool), dir.Name, dir.Parts})
		}
	}
	return all
}

// shownOf gives the directories that the host itself must have.
func shownOf(mounts []layout.Mount) (paths []string) {
	for _, mount := range mounts {
		if mount.Kind != layout.Masked && (mount.Frozen == nil || mount.Frozen.Partial) {
			paths = append(paths, mount.Path)
		}
	}
	return paths
}

func hostRelease() string {
	text, err := os.ReadFile("/etc/os-release")
	if err != nil {
		text, _ = os.ReadFile("/usr/lib/os-release")
	}
	return string(text)
}

var distributionLines = regexp.MustCompile(`(?m)^(?:ID|VERSION_ID)=["']?([^"'.\s]*)`)

// distribution gives the name and the major version in an os-release. Within those, libraries stay compatible.
func distribution(release string) string {
	var words []string
	for _, match := range distributionLines.FindAllStringSubmatch(release, -1) {
		words = append(words, match[1])
	}
	slices.Sort(words)
	slices.Reverse(words)
	return strings.Join(words, " ")
}

// find gives nil if no pool has the copy any more.
func (s *Service) find(ctx context.Context, stored *packedFrozen) (*frozen.Copy, error) {
	pools := []frozen.Pool{s.pool()}
	if strings.HasPrefix(path.Base(stored.pool), frozen.DirName) && stored.pool != string(s.pool()) {
		pools = append(pools, frozen.Pool(stored.pool))
	}
	for _, exact := range []bool{true, false} {
		for _, pool := range pools {
			name := stored.name
			if !exact {
				name = ""
			}
			if found, err := pool.Find(ctx, name, &stored.selection, stored.parts); found != nil || err != nil {
				return found, err
			}
		}
	}
	return nil, nil
}

// layOutAgain gives the base the copies that can still be found. What the host has now stands in for the others.
func (s *Service) layOutAgain(ctx context.Context, home string, b *base, packed *PackedBase, files *Packed) (*layout.Layout, error) {
	wanted := layout.Wanted{InstallPrefix: packed.installPrefix, Rewritten: map[string]string{}}
	wanted.Places = layout.Places{Workspace: b.workspace, Points: packed.points, Resolved: true}
	b.hostPaths, b.wasLive = nil, len(packed.copies) == 0
	for _, name := range packed.hostPaths {
		if b.wasLive && installed.IsPrefix(name) && !installed.IsSystemPrefix(name) {
			wanted.Frozen = append(wanted.Frozen, name)
		} else {
			b.hostPaths = append(b.hostPaths, name)
		}
	}
	wanted.Live = b.hostPaths
	for _, v := range files.volumes[min(1, len(files.volumes)):] {
		if len(v.layers)+len(v.sideFiles) > 0 {
			wanted.Volumes = append(wanted.Volumes, v.path)
		}
	}
	for i := range packed.copies {
		stored := &packed.copies[i]
		maps.Copy(wanted.Rewritten, stored.selection.Rewritten)
		found, err := s.find(ctx, stored)
		if err != nil {
			return nil, err
		} else if found == nil {
			wanted.Frozen = append(wanted.Frozen, stored.selection.Paths...)
			continue
		}
		dir, err := s.adopt(found, &stored.selection)
		if err != nil {
			return nil, err
		}
		b.copies, wanted.Copies = append(b.copies, dir), append(wanted.Copies, stored.selection)
	}
	return s.layOut(home, wanted)
}

// mismatch says why the stored base's processes cannot go on in the one that has been made of it.
func (p *PackedBase) mismatch(ctx context.Context, made *base) error {
	refuse := func(format string, args ...any) error {
		return fault.New(fault.HostUnsupported, "the checkpoint's processes cannot go on here: %s. "+
			"Pass processes=False to fork or rollback to get its files", fmt.Sprintf(format, args...))
	}
	if was, is := distribution(p.release), distribution(hostRelease()); was != is {
		return refuse("they began on %q, and this machine's os-release says %q", was, is)
	}
	for _, dir := range p.shown {
		if _, err := os.Stat(dir); err != nil {
			return refuse("they need the host's directory %s", dir)
		}
	}
	present := frozen.Parts{}
	for _, v := range made.volumes {
		if v.frozen != nil {
			maps.Copy(present, v.frozen.Parts)
		}
	}
	for _, stored := range p.copies {
		for part := range stored.parts {
			if present[part] == "" && made.fromHost(part) { // its directory cannot be overlaid here
				present[part] = frozen.LivePart(ctx, part)
			}
		}
		if part := frozen.Parts(stored.parts).FirstMissingIn(present); part != "" {
			return refuse("they began with a %s that the host does not have, and there is no copy of it in %s", part, stored.pool)
		}
	}
	return nil
}

// CheckHost says why the processes that were stored with some files cannot go on in a view of those.
func (s *Service) CheckHost(packed *Packed, id driver.ViewID) error {
	m, err := s.await(id)
	if err != nil || m.base.unpackedFrom != packed.base.key() {
		return err
	}
	return m.base.mismatch
}

// Hold keeps the frozen copies that stored files lie on.
func (s *Service) Hold(v *blocks.Vault, files *Packed, holder frozen.Holder) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("keep the checkpoint's Python: %w", err)
		}
	}()
	if open, known := s.borrowCopies(files.base.token); known {
		var holds []func() error
		for _, dir := range open {
			defer s.release(dir)
			holds = append(holds, func() error { return dir.Hold(holder) })
		}
		return threads.Together(holds...)
	}
	var packed PackedBase
	err = v.Read(func(r *blocks.Reader) error { return r.Document(files.base.tree, nil, &packed) })
	for i := 0; i < len(packed.copies) && err == nil; i++ {
		var found *frozen.Copy
		if found, err = s.find(s.open, &packed.copies[i]); found != nil {
			err = found.Hold(holder)
			found.Close()
		}
	}
	return err
}

// borrowCopies gives those of a stored base that is open here, which spares reading it.
func (s *Service) borrowCopies(token string) (copies []*frozenDir, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, b := range s.bases {
		if packed, is := s.packed[id]; is && packed.token == token {
			for _, v := range b.volumes {
				if v.frozen != nil {
					v.frozen.users.Add(1)
					copies = append(copies, v.frozen)
				}
			}
			return copies, true
		}
	}
	return nil, false
}
