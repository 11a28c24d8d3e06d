package memory

import (
	"slices"

	"deltabox/golib/sys/ptrace"
	"deltabox/golib/vault/blocks"
)

// storedGathering is a template in the making, out of the vault.
type storedGathering struct {
	gathering
	contents map[*slot]storedPages
	copies   PageCopies
}

// GatherStored is Gather for the stored processes of a subtree, and a blank task. Blocks that forks of one process
// have in common are read once, so the restored processes share those pages again.
func GatherStored(r *blocks.Reader, blank *ptrace.Task, stored []*StoredSpace) (_ *Image, spaces []*Space, err error) {
	g := &storedGathering{contents: map[*slot]storedPages{}, copies: PageCopies{}}
	if g.image, err = blankImage(blank); err != nil {
		return nil, nil, err
	}
	g.image.families, g.next, g.taken = map[int][]*slot{}, slotsStart, spansOf(g.image.vdso)
	for _, s := range stored {
		g.taken = append(g.taken, s.space.spans()...)
	}
	g.taken = joined(g.taken)
	for _, s := range stored {
		space, err := g.addStored(r, s)
		if err != nil {
			return nil, nil, err
		}
		spaces = append(spaces, space)
	}
	return g.image, spaces, g.fill(blank)
}

func (g *storedGathering) addStored(reader *blocks.Reader, stored *StoredSpace) (*Space, error) {
	found, err := stored.find(reader)
	if err != nil {
		return nil, err
	}
	space := stored.emptySpace()
	g.image.sort()
	match := space.matcher(g.image)
	var kept storedPages
	var fresh []*region
	for i := range space.regions {
		r := &space.regions[i]
		own := found.in(r.span())
		if !g.deservesSlot(r, len(own.pages)*pageSize) {
			kept.add(own)
			continue
		}
		if r.slot = match(r, nil); r.slot != nil {
			if differing := r.differing(own, g.contents[r.slot]); len(differing.pages) <= len(own.pages)/2 {
				kept.add(differing)
				continue
			}
		}
		g.contents[g.newSlot(r)], fresh, g.count = own, append(fresh, r), g.count+1
	}
	for _, r := range fresh {
		g.image.add(space, r, r.slot)
	}
	g.image.sort()
	space.pages, err = kept.copied(g.copies)
	return space, err
}

// differing gives the pages that a region must have over those of its slot.
func (r *region) differing(own, slots storedPages) (found storedPages) {
	slots = slots.in(r.piece())
	for len(own.pages) > 0 || len(slots.pages) > 0 {
		switch {
		case len(slots.pages) == 0 || len(own.pages) > 0 && own.pages[0].address < slots.pages[0].address:
			found.add(own.cut(0, 1))
			own = own.cut(1, len(own.pages))
			continue
		case len(own.pages) == 0 || slots.pages[0].address < own.pages[0].address:
			if p := slots.pages[0]; meets(r.private, p.span()) { // zeros are not stored
				found.add(storedPages{[]page{{p.address, &zeroPage}}, []blocks.Ref{{}}})
			}
		default:
			if own.refs[0] != slots.refs[0] || own.refs[0].IsZero() {
				found.add(own.cut(0, 1))
			}
			own = own.cut(1, len(own.pages))
		}
		slots = slots.cut(1, len(slots.pages))
	}
	return found
}

// fill maps the slots in the template, and gives them their pages.
func (g *storedGathering) fill(t *ptrace.Task) error {
	slots := slices.Collect(g.image.slots)
	var b ptrace.Batch
	unmapAllBut(&b, spansOf(g.image.vdso))
	if err := mapSlots(t, &b, slots); err != nil {
		return err
	}
	var all storedPages
	for _, s := range slots {
		first := len(all.pages)
		all.add(g.contents[s])
		for j := first; j < len(all.pages); j++ {
			all.pages[j].address += s.shift
		}
	}
	return all.verified(func(pages []page) error { return writePages(t.ID, pages) })
}
