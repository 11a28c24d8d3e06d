package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"deltabox/golib/log"
)

const (
	firstPause, longestPause = 250 * time.Millisecond, 10 * time.Second
	worthTelling             = 4 * time.Second
	// longestAsked is the longest Retry-After that is waited for. A quota's can be hours.
	longestAsked = 5 * time.Minute
)

// spell is how long one request is tried again.
var spell = 90 * time.Second

var passingStatuses = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

// backoff paces the attempts at one thing. The zero value is ready.
type backoff struct {
	began time.Time
	pause time.Duration
}

// next gives the time until the next attempt, which is random so that programs do not come back together.
func (b *backoff) next() (pause time.Duration, worthTrying bool) {
	if b.began.IsZero() {
		b.began = time.Now()
	}
	b.pause = min(max(2*b.pause, firstPause), longestPause)
	return b.pause/2 + rand.N(b.pause/2), time.Since(b.began) < spell
}

// persistent waits for a busy server. It lies under the library's transport, so it also carries the requests for tokens.
type persistent struct {
	http.RoundTripper
	// tooLong is the last Retry-After that it would not wait for.
	tooLong atomic.Int64
}

func (p *persistent) RoundTrip(request *http.Request) (*http.Response, error) {
	var pace backoff
	for {
		response, err := p.RoundTripper.RoundTrip(request)
		if err != nil || !slices.Contains(passingStatuses, response.StatusCode) {
			return response, err
		}
		asked := retryAfter(response.Header)
		if asked > longestAsked {
			p.tooLong.Store(int64(asked))
			return response, nil
		}
		pause, worthTrying := pace.next()
		if !worthTrying {
			return response, nil
		}
		response.Body.Close()
		if pause = max(pause, asked); pause > worthTelling {
			log.Failure(request.Context(), "a request to "+request.URL.Host,
				fmt.Errorf("status %d; trying again in %v", response.StatusCode, pause.Round(time.Second)))
		}
		if request, err = again(request, pause); err != nil {
			return nil, err
		}
	}
}

// again gives a request anew, after a pause.
func again(request *http.Request, pause time.Duration) (_ *http.Request, err error) {
	ctx := request.Context()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(pause):
	}
	if request = request.Clone(ctx); request.GetBody != nil {
		request.Body, err = request.GetBody()
	}
	return request, err
}

// retryAfter reads seconds or a date. A date is by the server's clock, which may differ from ours.
func retryAfter(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	then, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	now, _ := http.ParseTime(header.Get("Date"))
	return then.Sub(cmp.Or(now, time.Now()))
}
