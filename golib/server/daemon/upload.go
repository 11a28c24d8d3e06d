package daemon

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strings"
	"syscall"

	"github.com/klauspost/compress/gzip"

	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/server/running"
	"deltabox/golib/server/web"
)

const (
	// The limits of one request. Its bytes count as they are once unpacked, and must fit the sandbox's disk too.
	maxUpload, maxUploadFiles = 32 << 30, 10_000
	// On ext4, one block holds all of a file's attributes, the engine's too. Each takes up to keyCost beyond its text.
	maxMetadata, keyCost = 3584, 32
	maxMetadataKey       = 255 - len(metadataPrefix)

	stagingDir = ownDir + "/staged"
)

// written is what the SDKs are told of each file.
type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

type uploader struct {
	*caller
	metadata map[string]string
	written  []written
}

func upload(w http.ResponseWriter, r *http.Request) (err error) {
	u := &uploader{caller: newCaller(r.Context(), r.URL.Query().Get("username")), written: []written{}}
	if u.metadata, err = metadataOf(r.Header); err != nil {
		return err
	}
	if r.Body, err = u.unpacked(r); err != nil {
		return err
	}
	switch kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind {
	case "application/octet-stream":
		err = u.put(r.URL.Query().Get("path"), r.Body)
	case "multipart/form-data":
		err = u.putParts(r)
	default:
		err = invalid("the Content-Type must be multipart/form-data or application/octet-stream, not %.100q", kind)
	}
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, u.written)
}

func metadataOf(header http.Header) (map[string]string, error) {
	metadata, size := map[string]string{}, 0
	for name := range header {
		if key, is := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); is {
			metadata[key] = header.Get(name)
			if size += len(key) + len(metadata[key]) + keyCost; key == "" || len(key) > maxMetadataKey || size > maxMetadata {
				return nil, invalid("a key of metadata must have 1 to %d bytes, and all of it %d, counting %d more for each key", maxMetadataKey, maxMetadata, keyCost)
			}
		}
	}
	return metadata, nil
}

func (c *caller) unpacked(r *http.Request) (body io.ReadCloser, err error) {
	disk, _ := c.box.Limit(api.LimitDisk) // it knows this one
	limit := min(cmp.Or(disk, maxUpload), maxUpload)
	if r.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
		body = r.Body
	case "gzip":
		if body, err = gzip.NewReader(r.Body); err != nil {
			return nil, unreadable(err)
		}
	default:
		return nil, invalid("the Content-Encoding must be gzip or identity, not %.40q", encoding)
	}
	return http.MaxBytesReader(nil, body, limit), nil
}

func unreadable(err error) error {
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return err
	}
	return invalid("the upload is cut short or damaged: %v", err)
}

// putParts writes each file as it comes. A path in the query, which may be all that was signed, overrules their names.
func (u *uploader) putParts(r *http.Request) error {
	parts, err := r.MultipartReader()
	if err != nil {
		return unreadable(err)
	}
	only := r.URL.Query().Get("path")
	for {
		part, err := parts.NextRawPart()
		switch {
		case err == io.EOF && len(u.written) == 0: // a form that is cut short gives an error that wraps it
			return invalid(`the form has no part with the name "file"`)
		case err == io.EOF:
			return nil
		case err != nil:
			return unreadable(err)
		case part.FormName() != "file":
			continue
		case only != "" && len(u.written) > 0:
			return invalid("an upload to one path can have one file, and only the first has been written")
		case len(u.written) == maxUploadFiles:
			return invalid("an upload can have %d files, and only those have been written", maxUploadFiles)
		}
		_, about, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")) // FileName would drop the directories
		if err := u.put(cmp.Or(only, about["filename"]), part); err != nil {
			return err
		}
	}
}

// put touches the file only once all of its new contents have come.
func (u *uploader) put(given string, from io.Reader) error {
	name, err := u.resolveNamed(given)
	if err != nil {
		return err
	}
	contents := api.FileContents{User: u.user, Prefix: metadataPrefix, Attributes: u.metadata}
	var first bytes.Buffer
	if _, err := first.ReadFrom(io.LimitReader(from, chunk)); err != nil {
		return unreadable(err)
	} else if first.Len() < chunk {
		contents.Data = first.Bytes()
	} else {
		contents.Staged = stagedName()
		defer u.lasting().remove(contents.Staged) //nolint:errcheck // if the state has ended, the next one removes it
		if err := u.stage(contents.Staged, &first, from); err != nil {
			return err
		}
	}
	if _, err := ask(u.caller, func() *call.Call[api.Nothing] { return u.box.PutFile(name, contents) }); errors.Is(err, syscall.EISDIR) {
		return invalid("path is a directory: %s", name)
	} else if err != nil {
		return err
	}
	u.written = append(u.written, written{Name: path.Base(name), Path: name, Type: "file", Metadata: u.metadata})
	return nil
}

func stagedName() string { return stagingDir + "/" + rand.Text() }

type stagingCleared struct{}

// stage writes what the buffer has, and then the rest through it.
func (c *caller) stage(name string, buffer *bytes.Buffer, rest io.Reader) error {
	running.Attached(c.box, func(*running.Sandbox) stagingCleared {
		_ = c.lasting().remove(stagingDir) // what a checkpoint caught halfway only takes room
		return stagingCleared{}
	})
	_, err := ask(c, func() *call.Call[api.Nothing] {
		return c.box.MakeDirectory(stagingDir, 0o700, api.MkdirParents|api.MkdirExistOK, superuser)
	})
	for offset := int64(0); err == nil && buffer.Len() > 0; {
		if _, err := ask(c, func() *call.Call[api.Nothing] { return c.box.StageRange(name, offset, buffer.Bytes()) }); err != nil {
			return err
		}
		offset += int64(buffer.Len())
		buffer.Reset()
		if _, err := buffer.ReadFrom(io.LimitReader(rest, chunk)); err != nil {
			return unreadable(err)
		}
	}
	return err
}
