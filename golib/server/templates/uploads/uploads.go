// Package uploads has the archives that clients send for the COPY steps of their builds. They last no longer than the server.
package uploads

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"deltabox/golib/log"
	"deltabox/golib/server/web"
)

const (
	// Route takes an archive, with no key.
	Route = "PUT /uploads/{hash}"

	maxArchive, maxTogether = 4 << 30, 16 << 30
	maxArchives             = 10_000
	// lifetime is that of an address, of a transfer, and of an archive that nothing uses.
	lifetime = time.Hour
	// promised is how long an archive waits for its build, however little room there is.
	promised = 10 * time.Minute
)

// isHash reports a name that is safe for a file. The hash is the client's, and is not one of the archive's bytes.
var isHash = regexp.MustCompile(`^[0-9a-f]{64}$`).MatchString

type archive struct {
	size   int64
	builds int // that need it
	used   time.Time
}

// Archives is safe for concurrent use.
type Archives struct {
	dir    string
	secret []byte

	mu           sync.Mutex // guards the rest
	byHash       map[string]*archive
	bytes, count int64 // with those that are arriving
}

// Open empties a directory.
func Open(dir string) (*Archives, error) {
	a := &Archives{dir: dir, secret: []byte(rand.Text()), byHash: map[string]*archive{}}
	if err := a.Close(); err != nil {
		return nil, err
	}
	return a, os.Mkdir(dir, 0o700)
}

// Close removes it.
func (a *Archives) Close() error { return os.RemoveAll(a.dir) }

// Offer says whether an archive is here, and where to send it.
func (a *Archives) Offer(w http.ResponseWriter, r *http.Request) error {
	hash, until := r.PathValue("hash"), strconv.FormatInt(time.Now().Add(lifetime).Unix(), 10)
	if !isHash(hash) {
		return web.Fail(http.StatusBadRequest, "the hash of files has 64 hexadecimal digits")
	}
	a.mu.Lock()
	present := a.byHash[hash]
	if present != nil {
		present.used = time.Now()
	}
	a.mu.Unlock()
	query := url.Values{"until": {until}, "signature": {a.sign(hash, until)}}
	address := url.URL{Scheme: "http", Host: r.Host, Path: "/uploads/" + hash, RawQuery: query.Encode()}
	return web.Reply(w, http.StatusCreated, map[string]any{"present": present != nil, "url": address.String()})
}

func (a *Archives) sign(hash, until string) string {
	mac := hmac.New(sha256.New, a.secret)
	mac.Write([]byte(hash + " " + until))
	return hex.EncodeToString(mac.Sum(nil))
}

// Receive serves Route.
func (a *Archives) Receive(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Connection", "close") // a stranger keeps none of the connections, and a refused body is not read
	hash, until := r.PathValue("hash"), r.URL.Query().Get("until")
	switch end, _ := strconv.ParseInt(until, 10, 64); {
	case !isHash(hash) || !hmac.Equal([]byte(r.URL.Query().Get("signature")), []byte(a.sign(hash, until))) || time.Now().Unix() > end:
		return web.Fail(http.StatusUnauthorized, "the server has not given this address, or it has expired")
	case r.ContentLength < 0:
		return web.Fail(http.StatusLengthRequired, "an upload needs a Content-Length")
	case r.ContentLength > maxArchive:
		return &http.MaxBytesError{Limit: maxArchive}
	case !a.reserve(r.ContentLength):
		return web.Fail(http.StatusTooManyRequests, "the server keeps %d GiB in %d uploads at most: try again later", maxTogether>>30, maxArchives)
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(lifetime)) // every connection can
	draft, err := a.write(r.Body)
	defer os.Remove(draft)

	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		err = os.Rename(draft, filepath.Join(a.dir, hash))
	}
	if err != nil {
		a.free(r.ContentLength)
		return err
	}
	if old := a.byHash[hash]; old != nil {
		a.free(old.size)
	} else {
		a.byHash[hash] = &archive{}
	}
	a.byHash[hash].size, a.byHash[hash].used = r.ContentLength, time.Now()
	return web.Reply(w, http.StatusOK, nil)
}

func (a *Archives) write(body io.Reader) (name string, _ error) {
	file, err := os.CreateTemp(a.dir, "draft")
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = io.Copy(file, body)
	return file.Name(), err
}

func (a *Archives) reserve(size int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	fits := func() bool { return a.bytes+size <= maxTogether && a.count < maxArchives }
	if !fits() {
		a.removeUnused(promised)
	}
	if !fits() {
		return false
	}
	a.bytes, a.count = a.bytes+size, a.count+1
	return true
}

func (a *Archives) free(size int64) { a.bytes, a.count = a.bytes-size, a.count-1 }

// Sweep removes those that have had their time.
func (a *Archives) Sweep() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.removeUnused(lifetime)
}

func (a *Archives) removeUnused(during time.Duration) {
	maps.DeleteFunc(a.byHash, func(hash string, one *archive) bool {
		unused := one.builds == 0 && time.Since(one.used) > during
		if unused {
			log.Failure(context.Background(), "remove an upload", os.Remove(filepath.Join(a.dir, hash)))
			a.free(one.size)
		}
		return unused
	})
}

// Keep holds on to archives until ctx ends, or fails if one is missing.
func (a *Archives) Keep(ctx context.Context, hashes []string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if at := slices.IndexFunc(hashes, func(hash string) bool { return a.byHash[hash] == nil }); at >= 0 {
		return web.Fail(http.StatusBadRequest, "the files with the hash %.64q have not been uploaded", hashes[at])
	}
	count := func(builds int) {
		for _, hash := range hashes {
			a.byHash[hash].builds += builds
			a.byHash[hash].used = time.Now()
		}
	}
	count(1)
	context.AfterFunc(ctx, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		count(-1)
	})
	return nil
}

// Read opens one that is being kept.
func (a *Archives) Read(hash string) (*os.File, error) { return os.Open(filepath.Join(a.dir, hash)) }
