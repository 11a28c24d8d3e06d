package server

import (
	"net/http"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"deltabox/golib/server/web"
)

// allowance is how much the holder of one secret may ask.
type allowance struct {
	rate     *rate.Limiter
	inFlight *semaphore.Weighted
	atOnce   int64
}

func newAllowance(perSecond int, atOnce int64) *allowance {
	return &allowance{rate.NewLimiter(rate.Limit(perSecond), perSecond), semaphore.NewWeighted(atOnce), atOnce}
}

// spend serves a request, or refuses it at once.
func (a *allowance) spend(w http.ResponseWriter, serve func()) error {
	if !a.rate.Allow() {
		w.Header().Set("Retry-After", "1")
		return web.Fail(http.StatusTooManyRequests, "the limit is %d requests a second", a.rate.Burst())
	} else if !a.inFlight.TryAcquire(1) {
		return web.Fail(http.StatusTooManyRequests, "the limit is %d requests at once", a.atOnce)
	}
	defer a.inFlight.Release(1)
	serve()
	return nil
}
