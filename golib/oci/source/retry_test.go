package source

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"deltabox/golib/fault"
	"deltabox/golib/oci/imagetest"
)

func TestEveryKindOfRequestOutlastsASpell(t *testing.T) {
	t.Parallel()
	layer, b := imagetest.Tar(t, "etc/a="+strings.Repeat("x", 5000)), blobSet{}
	b["1"] = b[b.image(configFor("amd64", layer), layer).Digest]
	var mu sync.Mutex
	asked := map[string]int{}
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		key := path.Base(request.URL.Path)
		mu.Lock()
		asked[key+request.Header.Get("Range")]++
		turn := asked[key+request.Header.Get("Range")]
		mu.Unlock()
		switch {
		case turn <= 2:
			reply.WriteHeader([]int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[turn-1])
		case key == "token":
			_, _ = io.WriteString(reply, `{"token": "granted"}`)
		case request.Header.Get("Authorization") != "Bearer granted":
			reply.Header().Set("WWW-Authenticate", `Bearer realm="http://`+request.Host+`/token",service="tests"`)
			reply.WriteHeader(http.StatusUnauthorized)
		case key == sum(layer) && request.Header.Get("Range") == "":
			reply.Header().Set("Content-Length", fmt.Sprint(len(layer)))
			_, _ = reply.Write(layer[:1000])
		default:
			http.ServeContent(reply, request, "", time.Time{}, strings.NewReader(b[key]))
		}
	}))
	defer server.Close()
	_, got, err := read(t, server.Listener.Addr().String()+"/app:1")
	// The greeting, the token, the manifest, the configuration, and the layer in two parts.
	if err != nil || !bytes.Equal(got, layer) || len(asked) != 6 {
		t.Errorf("got %d bytes after %v (%v)", len(got), asked, err)
	}
}

func TestNoRequestComesBeforeItsTime(t *testing.T) {
	t.Parallel()
	layer := imagetest.Tar(t, "etc/a=1")
	var due atomic.Pointer[time.Time]
	_, _, err := read(t, serve(t, layer, func(reply http.ResponseWriter, _ *http.Request) {
		if then := time.Now().Add(time.Second); due.CompareAndSwap(nil, &then) {
			reply.Header().Set("Retry-After", "1")
			reply.WriteHeader(http.StatusTooManyRequests)
		} else if time.Now().After(*due.Load()) {
			_, _ = reply.Write(layer)
		}
	}))
	must(t, err)
}

func TestAWaitOfHoursIsReportedAtOnce(t *testing.T) {
	var requests atomic.Int32
	_, _, err := read(t, serve(t, imagetest.Tar(t, "etc/a=1"), func(reply http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		reply.Header().Set("Retry-After", "21600")
		reply.WriteHeader(http.StatusTooManyRequests)
	}))
	imagetest.Refused(t, err, fault.LimitExceeded, "try again in 6h0m0s")
	if requests.Load() != 1 {
		t.Errorf("it asked %d times", requests.Load())
	}
}

func TestRetryAfterHasTwoForms(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "7": 7 * time.Second, "99999999999999999999": (1<<32 - 1) * time.Second,
		"Sat, 01 Jan 2000 00:02:00 GMT": 2 * time.Minute, "Saturday, 01-Jan-00 00:00:03 GMT": 3 * time.Second,
	} {
		if got := retryAfter(http.Header{"Retry-After": {text}, "Date": {"Sat, 01 Jan 2000 00:00:00 GMT"}}); got != want {
			t.Errorf("%q is %v", text, got)
		}
	}
	later := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	if got := retryAfter(http.Header{"Retry-After": {later}}); got.Round(time.Hour) != time.Hour {
		t.Errorf("with no Date, an hour is %v", got)
	}
}

func TestAFormIsSentAgainWhole(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		if request.FormValue("grant") != "refresh" || requests.Add(1) == 1 {
			reply.Header().Set("Connection", "close")
			reply.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	client := http.Client{Transport: &persistent{RoundTripper: &http.Transport{}}}
	response, err := client.PostForm(server.URL, map[string][]string{"grant": {"refresh"}})
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		t.Error(response.Status)
	}
}
