package spare

import (
	"context"
	"slices"
	"testing"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/engine/cache"
	"deltabox/golib/engine/idle"
	"deltabox/golib/engine/session"
)

// These stand for the drivers, whose restores cannot be given an age.
type (
	aged struct {
		driver.Restored
		life time.Duration
	}
	noView        struct{ driver.View }
	noFiles       struct{ driver.Files }
	slowProcesses struct {
		driver.SavedProcesses
		lives []time.Duration // of the restores to come
	}
)

func (a aged) Life() time.Duration                                   { return a.life }
func (aged) Channels() driver.Channels                               { return nil }
func (aged) Network() driver.Network                                 { return nil }
func (aged) Discard()                                                {}
func (noView) Close()                                                {}
func (noFiles) Mount(context.Context, driver.SavedFiles) driver.View { return noView{} }

func (i *slowProcesses) Restore(context.Context, driver.View, driver.RestoreOptions) (driver.Restored, error) {
	made := aged{life: i.lives[0]}
	i.lives = i.lives[1:]
	return made, nil
}

func spareOf(life, effort, sinceWanted time.Duration) *slot {
	return &slot{
		checkpoint: &cache.Checkpoint{}, spare: &Restored{session: session.Prepare(nil, noView{}, nil, session.Blank(session.Config{})), processes: aged{life: life}},
		effort: effort, period: time.Second, wanted: time.Now().Add(-sinceWanted),
	}
}

func TestWhichSparesAreRenewed(t *testing.T) {
	const young, old, ended, cheap, dear, none = time.Second, renewAhead, 0, time.Millisecond, 30 * time.Millisecond, -1
	for name, c := range map[string]struct {
		entries []*slot
		due     int
		kept    []int
	}{
		"young":                      {[]*slot{spareOf(young, cheap, 0)}, none, []int{0}},
		"old":                        {[]*slot{spareOf(young, cheap, 0), spareOf(old, cheap, time.Minute)}, 1, []int{0, 1}},
		"not wanted for long":        {[]*slot{spareOf(old, cheap, renewFor), spareOf(ended, cheap, renewFor)}, none, []int{0}},
		"beyond the share together":  {[]*slot{spareOf(young, dear, 0), spareOf(ended, dear, 0), spareOf(old, cheap, 0)}, 2, []int{0, 2}},
		"beyond the share by itself": {[]*slot{spareOf(ended, 2*dear, 0)}, none, nil},
		"ageless":                    {[]*slot{spareOf(driver.Ageless, 2*dear, renewFor)}, none, []int{0}},
		"missing comes first":        {[]*slot{spareOf(old, cheap, 0), {checkpoint: &cache.Checkpoint{}}}, 1, []int{0, 1}},
	} {
		p := NewPool(func() driver.Files { return noFiles{} }, &idle.Scheduler{}, Budget{})
		p.mu.Lock()
		p.slots = slices.Clone(c.entries)
		due := slices.Index(c.entries, p.next())
		var kept []int
		for _, s := range p.slots {
			kept = append(kept, slices.Index(c.entries, s))
		}
		if due != c.due || !slices.Equal(kept, c.kept) || (p.alarm != nil) != (due == none && kept != nil) {
			t.Errorf("%s: %d is due, %v are kept, and the alarm is %v", name, due, kept, p.alarm)
		}
		p.slots = nil
		p.mu.Unlock()
	}
}

func TestAnEndedSpareIsPassedOver(t *testing.T) {
	p, ended, young := NewPool(func() driver.Files { return noFiles{} }, &idle.Scheduler{}, Budget{}), spareOf(0, 1, 0), spareOf(1, 1, 0)
	p.slots = []*slot{ended, young}
	if p.TakeReady(ended.checkpoint) != nil || p.TakeReady(young.checkpoint) == nil || len(p.slots) != 0 {
		t.Errorf("the wrong spare was taken; %d are left", len(p.slots))
	}
}

func TestARestoreThatIsBornTooOldIsBuiltAgain(t *testing.T) {
	for want, lives := range map[time.Duration][]time.Duration{1: {1, 2}, 2: {-1, 2, 3}, -3: {-1, -2, -3, 4}} {
		p := NewPool(func() driver.Files { return noFiles{} }, &idle.Scheduler{}, Budget{})
		restored, err := p.Build(t.Context(), session.Contents{Processes: &slowProcesses{lives: lives}, State: session.Blank(session.Config{})}, false)
		if err != nil || restored.processes.Life() != want {
			t.Errorf("of restores with lives %v: %v, %v", lives, restored, err)
		}
	}
}
