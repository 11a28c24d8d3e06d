package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"strings"
	"syscall"
	"time"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/web"
)

const (
	// chunk is how much of a file a request holds in memory.
	chunk = 4 << 20
	// The limits on a file of /proc or /sys, which may have no end.
	maxKernelFile, kernelPatience = 16 << 20, 10 * time.Second
)

func download(w http.ResponseWriter, r *http.Request) error {
	c := newCaller(r.Context(), r.URL.Query().Get("username"))
	name, err := c.resolve(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	file := &largeFile{caller: c, name: name}
	data, err := c.readRange(name, 0)
	var content io.ReadSeeker = bytes.NewReader(data)
	if top := strings.SplitN(path.Clean(name), "/", 3)[1]; errors.Is(err, syscall.EACCES) || err != nil && top == "proc" {
		data, err = c.readInside(name)
		content = bytes.NewReader(data)
	} else if err == nil && len(data) == chunk {
		file.seen, err = file.status()
		content = io.NewSectionReader(file, 0, file.seen.Size)
		w.Header().Set("Etag", fmt.Sprintf(`"%x-%x-%x.%x"`, file.seen.Inode, file.seen.Size, file.seen.Modified.Sec, file.seen.Modified.Nsec))
	}
	if err != nil {
		return err
	}
	if strings.Contains(r.Header.Get("Range"), ",") {
		r.Header.Del("Range") // HTTP lets it send the whole, and each small range would cost a chunk
	}
	// A browser must never run a sandbox's file as a page of this server.
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if http.ServeContent(w, r, name, time.Time{}, content); file.err != nil {
		panic(http.ErrAbortHandler) // a compressed answer has no length, and would pass for whole
	}
	return nil
}

func (c *caller) readRange(name string, offset int64) ([]byte, error) {
	read, err := ask(c, func() *call.Call[api.Data] { return c.box.ReadRange(name, offset, chunk) })
	return read.Data, err
}

// readInside is for the kernel's files, which the engine will not open since it has more rights than the sandbox.
func (c *caller) readInside(name string) ([]byte, error) {
	result, err := ask(c, func() *call.Call[api.Result] {
		return c.box.Run("", api.RunOptions{
			Args: []string{"cat", name}, Dir: "/", Env: []string{"LC_ALL=C"}, User: superuser, MaxOutput: maxKernelFile, Timeout: kernelPatience,
		})
	})
	switch {
	case err != nil:
		return nil, err
	case result.Truncated || result.TimedOut:
		return nil, invalid("%s has more than %d MiB, or has not ended within %v", name, maxKernelFile>>20, kernelPatience)
	case bytes.Contains(result.Stderr, []byte("No such file")):
		return nil, web.Fail(http.StatusNotFound, "%s does not exist", name)
	case result.ExitCode != 0:
		return nil, invalid("%s", bytes.TrimSpace(result.Stderr))
	}
	return result.Stdout, nil
}

// largeFile is opened again for each chunk, so that a slow client holds up no checkpoint. It may only grow meanwhile.
type largeFile struct {
	*caller
	name   string
	seen   api.FileStatus
	offset int64
	data   []byte
	err    error
}

func (f *largeFile) status() (api.FileStatus, error) {
	found, err := ask(f.caller, func() *call.Call[api.Status] { return f.box.StatFile(f.name, true) })
	return found.Status, err
}

func (f *largeFile) ReadAt(into []byte, offset int64) (n int, _ error) {
	for n < len(into) && f.err == nil {
		if at := offset + int64(n) - f.offset; at >= 0 && at < int64(len(f.data)) {
			n += copy(into[n:], f.data[at:])
		} else {
			f.err = f.load(offset + int64(n))
		}
	}
	return n, f.err
}

func (f *largeFile) load(offset int64) error {
	data, err := f.readRange(f.name, offset)
	if err != nil {
		return err
	}
	now, err := f.status()
	if err != nil {
		return err
	} else if len(data) == 0 || now.Inode != f.seen.Inode || now.Size < f.seen.Size || now.Size == f.seen.Size && now.Modified != f.seen.Modified {
		return errors.New("the file has changed")
	}
	f.offset, f.data, f.seen = offset, data, now
	return nil
}
