package control

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"deltabox/golib/api"
	"deltabox/golib/fault"
	"deltabox/golib/server/fleet"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

const (
	// maxSamples is how many a sandbox keeps, and maxMeasured how many sandboxes one request may name.
	maxSamples, maxMeasured = 720, 100
	// The use of processors is the mean since the last reading. The kernel counts in hundredths of a second, so that
	// must be some time ago, and if it is long ago the mean says little of the present.
	shortestSpan, longestSpan = 200 * time.Millisecond, 15 * time.Second
	// lateness allows for an end that was the client's "now", rounded to a second, when it sent the request.
	lateness = 2
)

type sample struct {
	Time      time.Time `json:"timestamp"`
	Unix      int64     `json:"timestampUnix"`
	CPUCount  int64     `json:"cpuCount"`
	CPUUsed   float64   `json:"cpuUsedPct"` // of all its processors
	MemUsed   int64     `json:"memUsed"`
	MemTotal  int64     `json:"memTotal"`
	MemCache  int64     `json:"memCache"` // always 0: the page cache is the host's
	DiskUsed  int64     `json:"diskUsed"`
	DiskTotal int64     `json:"diskTotal"`
}

// meters has a meter for each sandbox that has been asked about. Nothing is measured at other times.
type meters struct {
	*Plane
	byID sync.Map
}

// meter lasts through its sandbox's pauses and rollbacks.
type meter struct {
	turn    *semaphore.Weighted // guards the rest
	samples []sample            // oldest first, and one to a second
}

// reading belongs to one state of a sandbox, since the next counts from zero. The meter's turn guards it.
type reading struct {
	api.Footprint
	at time.Time
}

func (p *Plane) addMetricsRoutes(mux *http.ServeMux) {
	all := &meters{Plane: p}
	mux.Handle("GET /sandboxes/{sandbox}/metrics", web.Handler(all.history))
	mux.Handle("GET /sandboxes/metrics", web.Handler(all.latest))
}

func (all *meters) history(w http.ResponseWriter, r *http.Request) error {
	start, badStart := secondsOf(r.URL.Query(), "start", 0)
	end, badEnd := secondsOf(r.URL.Query(), "end", math.MaxInt64)
	box, err := all.Fleet.Get(r.PathValue("sandbox"))
	if err = cmp.Or(err, badStart, badEnd); err != nil {
		return err
	} else if start > end {
		return web.Fail(http.StatusBadRequest, "start is after end")
	}
	now := time.Now().Unix()
	samples, fresh, err := all.read(r.Context(), box, start <= now+1 && now-lateness <= end)
	if err != nil {
		return err
	}
	chosen := []sample{}
	for i, s := range samples {
		if start <= s.Unix && s.Unix <= end || fresh && i == len(samples)-1 {
			chosen = append(chosen, s)
		}
	}
	return web.Reply(w, http.StatusOK, chosen)
}

func secondsOf(query url.Values, name string, unset int64) (int64, error) {
	if !query.Has(name) {
		return unset, nil
	}
	seconds, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || seconds < 0 {
		return 0, web.Fail(http.StatusBadRequest, "%s must be whole seconds since the Unix epoch, not %.40q", name, query.Get(name))
	}
	return seconds, nil
}

// latest leaves out the sandboxes that do not run.
func (all *meters) latest(w http.ResponseWriter, r *http.Request) error {
	named := r.URL.Query()["sandbox_ids"]
	ids := strings.Split(strings.Join(named, ","), ",")
	if len(named) == 0 || len(ids) > maxMeasured {
		return web.Fail(http.StatusBadRequest, "sandbox_ids must name up to %d sandboxes, with commas between", maxMeasured)
	}
	var mu sync.Mutex // guards found
	var each errgroup.Group
	found := map[string]sample{}
	for _, id := range ids {
		if box, err := all.Fleet.Get(id); err == nil {
			each.Go(func() (err error) {
				defer fault.Recover(&err)
				samples, fresh, err := all.read(r.Context(), box, true)
				mu.Lock()
				defer mu.Unlock()
				if fresh {
					found[id] = samples[len(samples)-1]
				}
				return err
			})
		}
	}
	if err := each.Wait(); err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, map[string]any{"sandboxes": found})
}

func (all *meters) of(box *fleet.Sandbox) *meter {
	id := box.Spec().ID
	found, known := all.byID.LoadOrStore(id, &meter{turn: semaphore.NewWeighted(1)})
	if !known {
		runtime.AddCleanup(box, all.byID.Delete, any(id))
	}
	return found.(*meter)
}

// read gives a sandbox's samples. With measure, the last is fresh unless the sandbox does not run. It wakes none.
func (all *meters) read(ctx context.Context, box *fleet.Sandbox, measure bool) (_ []sample, fresh bool, _ error) {
	m, asked := all.of(box), time.Now()
	if err := m.turn.Acquire(ctx, 1); err != nil {
		return nil, false, err
	}
	defer m.turn.Release(1)
	for measure && !fresh {
		state, err := box.Running(ctx, false)
		if err != nil { // it is paused, or has just been killed
			return slices.Clone(m.samples), false, ctx.Err()
		}
		last := running.Attached(state, func(*running.Sandbox) *reading { return &reading{} })
		if fresh = last.at.After(asked) && len(m.samples) > 0 && m.samples[len(m.samples)-1].Time.Equal(last.at); fresh {
			break // another request has measured it meanwhile
		}
		busy, err := last.renew(ctx, state)
		if fresh = err == nil; fresh {
			m.add(all.sampleOf(box.Spec(), *last, busy))
		} else if fault.Is(err, fault.SandboxClosed) {
			break
		} else if state.Ended() == nil {
			return nil, false, err
		}
	}
	return slices.Clone(m.samples), fresh, nil
}

// renew gives how many processors were busy before the new reading.
func (r *reading) renew(ctx context.Context, state *running.Sandbox) (busy float64, _ error) {
	if time.Since(r.at) > longestSpan {
		if err := r.take(ctx, state); err != nil {
			return 0, err
		}
	}
	before := *r
	select {
	case <-time.After(shortestSpan - time.Since(before.at)):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if err := r.take(ctx, state); err != nil {
		return 0, err
	}
	return float64(r.CPU-before.CPU) / float64(r.at.Sub(before.at)), nil
}

func (r *reading) take(ctx context.Context, state *running.Sandbox) error {
	taken, err := running.Call(ctx, state, state.Footprint)
	if err == nil {
		*r = reading{taken, time.Now()}
	}
	return err
}

func (p *Plane) sampleOf(spec fleet.Spec, r reading, busy float64) sample {
	size := p.identify(spec)
	// The time of a process that nobody waited for is lost, and a tick may be counted early.
	percent := min(max(100*busy/float64(size.CPUCount), 0), 100)
	return sample{
		Time: r.at.UTC(), Unix: r.at.Unix(), CPUCount: size.CPUCount, CPUUsed: math.Round(100*percent) / 100,
		MemUsed: r.Memory, MemTotal: size.MemoryMB << 20,
		DiskUsed: r.Disk, DiskTotal: cmp.Or(p.Fleet.Bounds(spec.Wishes).Disk, r.Disk+r.FreeDisk),
	}
}

func (m *meter) add(newest sample) {
	m.samples = append(slices.DeleteFunc(m.samples, func(s sample) bool { return s.Unix == newest.Unix }), newest)
	m.samples = m.samples[max(len(m.samples)-maxSamples, 0):]
}
