package source

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci/imagetest"
)

var must = imagetest.Must

// TestMain keeps the tests from the user's own credentials.
func TestMain(m *testing.M) {
	_ = os.Setenv("DOCKER_CONFIG", "/nonexistent")
	m.Run()
}

func text(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data)
	writer.Close()
	return packed.Bytes()
}

func written(t *testing.T, data []byte) string {
	file := filepath.Join(t.TempDir(), "archive")
	must(t, os.WriteFile(file, data, 0o600))
	return file
}

// read gives the id, and the layers one after another.
func read(t *testing.T, text string) (id string, layers []byte, err error) {
	name, err := Parse(text)
	must(t, err)
	image, err := Open(name, t.TempDir())
	if err != nil {
		return "", nil, err
	}
	defer image.Close()
	var all bytes.Buffer
	for _, layer := range image.Layers {
		err = errors.Join(err, layer.Copy(&all, func(int) {}))
	}
	return image.ID, all.Bytes(), err
}

func idOf(t *testing.T, text string) string {
	t.Helper()
	id, _, err := read(t, text)
	must(t, err)
	return id
}

// These write the documents without go-containerregistry's types, which could not hold a bad one.
type (
	platform   struct{ OS, Architecture, Variant string }
	descriptor struct {
		Digest   string `json:",omitempty"`
		Size     int64
		Platform platform
	}
	manifest struct {
		Manifests, Layers []descriptor
		Config            descriptor
	}
	saved struct {
		Config           string
		RepoTags, Layers []string
	}
)

func sum(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// blobSet is the blobs of an OCI layout, by digest.
type blobSet map[string]string

func (b blobSet) add(data string) descriptor {
	b[sum([]byte(data))] = data
	return descriptor{Digest: sum([]byte(data)), Size: int64(len(data))}
}

func configFor(architecture string, layers ...[]byte) string {
	var diffIDs []string
	for _, layer := range layers {
		diffIDs = append(diffIDs, sum(layer))
	}
	return text(map[string]any{"os": "linux", "architecture": architecture, "rootfs": map[string]any{"diff_ids": diffIDs}})
}

func (b blobSet) image(config string, stored []byte) descriptor {
	return b.add(text(manifest{Config: b.add(config), Layers: []descriptor{b.add(string(stored))}}))
}

func (b blobSet) archive(t *testing.T, listed ...descriptor) []byte {
	entries := []string{"index.json=" + text(manifest{Manifests: listed})}
	for digest, data := range b {
		entries = append(entries, "blobs/"+strings.Replace(digest, ":", "/", 1)+"="+data)
	}
	return imagetest.Tar(t, entries...)
}

func on(d descriptor, os, architecture, variant string) descriptor {
	d.Platform = platform{os, architecture, variant}
	return d
}

func TestNames(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.Mkdir("here", 0o700))
	for kind, texts := range map[Kind][]string{
		Reference: {"python", "python:3.12", "org/app", "localhost:5000/app", "app:1.tar", "app@sha256:" + strings.Repeat("0", 64)},
		Path:      {"here", ".", "./absent", "../absent", "/absent", "~/absent", "absent/", "absent.tar", "a/absent.tar.gz"},
		ID:        {"0123456789ab", "sha256:" + strings.Repeat("0", 64)},
	} {
		for _, text := range texts {
			if name, err := Parse(text); err != nil || name.Kind != kind {
				t.Errorf("%s is %+v (%v)", text, name, err)
			}
		}
	}
	short, _ := Parse("python")
	if long, _ := Parse("docker.io/library/python:latest"); short.Key != long.Key {
		t.Errorf("%s is not %s", short.Key, long.Key)
	}
	for _, text := range []string{"Absent", "a b", "https://example.invalid/app"} {
		_, err := Parse(text)
		imagetest.Refused(t, err, fault.InvalidArgument, "not a reference")
	}
	_, _, err := read(t, "here")
	imagetest.Refused(t, err, fault.InvalidArgument, "add its tag")
}

func TestEveryFormGivesTheSameImage(t *testing.T) {
	layer := imagetest.Tar(t, "etc/a=1")
	config, b := configFor("amd64", layer), blobSet{}
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	plain, absent := b.image(config, layer), blobSet{}.add("absent")
	nested := b.add(text(manifest{Manifests: []descriptor{
		on(absent, "linux", "arm64", ""), on(absent, "linux", "amd64", "v3"), on(plain, "linux", "amd64", ""), on(absent, "unknown", "unknown", ""),
	}}))
	for form, archive := range map[string][]byte{
		"plain":        b.archive(t, plain),
		"gzip":         gzipped(b.archive(t, b.image(config, gzipped(layer)))),
		"zstd":         encoder.EncodeAll(b.archive(t, b.image(config, encoder.EncodeAll(layer, nil))), nil),
		"nested index": b.archive(t, nested),
		"two tags":     b.archive(t, plain, plain),
		"linked layer": imagetest.Tar(t, "./c="+config, "1/layer.tar="+string(layer), "2/layer.tar -> ../1/layer.tar",
			"manifest.json="+text([]saved{{Config: "c", Layers: []string{"2/layer.tar"}}})),
	} {
		id, got, err := read(t, written(t, archive))
		if err != nil || "sha256:"+id != sum([]byte(config)) || !bytes.Equal(got, layer) {
			t.Errorf("%s: got %s and %d bytes (%v)", form, id, len(got), err)
		}
	}
}

func TestBadArchivesAreRefusedByName(t *testing.T) {
	layer := imagetest.Tar(t, "etc/a=1", "etc/b=2")
	config, b := configFor("amd64", layer), blobSet{}
	good := b.image(config, layer)
	altered := func(victim, instead string) []byte {
		own := blobSet{}
		listed := own.image(config, gzipped(layer))
		own[sum([]byte(victim))] = instead
		return own.archive(t, listed)
	}
	save := func(listed ...saved) []byte {
		return imagetest.Tar(t, "c="+config, strings.Repeat("0", 64)+".json="+config, "loop -> loop", "manifest.json="+text(listed))
	}
	for i, c := range []struct {
		archive []byte
		want    string
	}{
		{nil, "not a tar archive"},
		{[]byte(strings.Repeat("text ", 500)), "not a tar archive"},
		{[]byte("\xfd7zXZ\x00...."), "cut short"},
		{imagetest.Tar(t, "wrapped/etc/a=1"), "neither a root file system"},
		{layer[:1024], "cut short"},
		{layer[:1100], "cut short"},
		{gzipped(layer)[:40], "cut short"},
		{altered(config, configFor("amd64")), "bad digest"},
		{altered(string(gzipped(layer)), string(gzipped(layer)[:40])), "bad digest"},
		{b.archive(t, b.image(config, imagetest.Tar(t, "etc/a=lie"))), "that the configuration lists"},
		{b.archive(t, b.image(configFor("amd64", layer, layer), layer)), "its configuration lists 2"},
		{b.archive(t, b.image("{", layer)), "configuration is malformed"},
		{b.archive(t, descriptor{Digest: "sha256:../../x"}), "not a SHA-256"},
		{b.archive(t, descriptor{Digest: "sha256:00"}), "not a SHA-256"},
		{b.archive(t, descriptor{Digest: "md5:00"}), "not a SHA-256"},
		{b.archive(t, descriptor{Digest: "00"}), "not a SHA-256"},
		{b.archive(t, descriptor{}), "not a SHA-256"},
		{b.archive(t, b.add(text(manifest{Config: b.add(config), Layers: []descriptor{{}}}))), "not a SHA-256"},
		{b.archive(t, b.image(config+"{", layer)), "configuration is malformed"},
		{b.archive(t, b.add(`{"schemaVersion": 1}`)), "schema 1"},
		{b.archive(t, good, b.image(config+" ", layer)), "2 images"},
		{b.archive(t), "lists no image"},
		{blobSet{}.archive(t, good), "it lacks"},
		{save(saved{Config: "c", RepoTags: []string{"a:1"}}, saved{Config: "d", RepoTags: []string{"b:1"}}), "2 images (a:1, b:1)"},
		{save(saved{Config: "c", Layers: []string{"loop"}}), `lacks "loop"`},
		{save(saved{Config: strings.Repeat("0", 64) + ".json"}), "bad digest"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			_, _, err := read(t, written(t, c.archive))
			imagetest.Refused(t, err, fault.InvalidArgument, c.want)
		})
	}
	for _, listed := range []descriptor{on(good, "linux", "arm64", ""), b.image(configFor("arm64", layer), layer)} {
		_, _, err := read(t, written(t, b.archive(t, listed)))
		imagetest.Refused(t, err, fault.HostUnsupported, "built for linux/arm64")
	}
}

func TestTheIDOfARootDependsOnItsContentsAlone(t *testing.T) {
	of := func(entries string) string {
		return idOf(t, written(t, imagetest.Tar(t, strings.Split(entries, ", ")...)))
	}
	first := of("etc/, etc/a=1, etc/b => etc/a, l -> etc")
	if first != "d56a6275c46a68606c5f09e1e310679ea48a3a4eeecdb4fc3136e98899593a8d" {
		t.Errorf("the id has changed to %s, and saved checkpoints name theirs", first)
	}
	if of("./, ./l -> etc, ./etc/b=1, ./etc/a => ./etc/b, ./etc/") != first {
		t.Error("the order counts")
	}
	seen := map[string]string{first: "the first"}
	for _, entries := range []string{
		"etc/, etc/a=2, etc/b => etc/a, l -> etc",
		"etc/, etc/a=1, etc/b=1, l -> etc",
		"etc/, etc/a=1, etc/b => etc/a, l -> usr",
		// These list the same as another does, and unpack to something else.
		"etc -> usr, etc/a=1, etc/b => etc/a, etc/, l -> etc",
		"l -> etc, etc/a=1, l/a=2",
		"l -> etc, l/a=2, etc/a=1",
	} {
		id := of(entries)
		if seen[id] != "" {
			t.Errorf("%s has the id of %s", entries, seen[id])
		}
		seen[id] = entries
	}
}

func newRoot(t *testing.T) string {
	root := t.TempDir()
	must(t, os.Mkdir(root+"/etc", 0o755))
	must(t, errors.Join(os.WriteFile(root+"/etc/a", []byte("1"), 0o644), os.WriteFile(root+"/\xff", nil, 0o600)))
	must(t, errors.Join(os.Link(root+"/etc/a", root+"/b"), os.Symlink("/etc", root+"/link"), unix.Mkfifo(root+"/fifo", 0o600)))
	must(t, unix.Setxattr(root+"/b", "user.note", []byte("x"), 0))
	return root
}

func TestADirectoryIsItsTarball(t *testing.T) {
	root, tarball := newRoot(t), filepath.Join(t.TempDir(), "root.tar")
	must(t, exec.Command("tar", "-cf", tarball, "--xattrs", "--owner=0", "--group=0", "-C", root, ".").Run())
	if idOf(t, root) != idOf(t, tarball) {
		t.Error("their ids differ")
	}
}

func TestADirectorysOwners(t *testing.T) {
	root, want := newRoot(t), map[string]int{}
	if os.Lchown(root+"/link", 7, 7) == nil { // only root can
		want["link"] = 7
	}
	_, layer, err := read(t, root)
	must(t, err)
	var names []string
	for entries := tar.NewReader(bytes.NewReader(layer)); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if names = append(names, header.Name); header.Uid != want[header.Name] || header.Gid != want[header.Name] {
			t.Errorf("%s belongs to %d:%d", header.Name, header.Uid, header.Gid)
		}
	}
	if !slices.Equal(names, []string{"b", "etc", "etc/a", "fifo", "link", "\xff"}) {
		t.Errorf("got %q", names)
	}
}

func TestADirectoryThatChangesOrHoldsTheStore(t *testing.T) {
	root := newRoot(t)
	name, err := Parse(root)
	must(t, err)
	_, err = Open(name, root+"/etc")
	imagetest.Refused(t, err, fault.InvalidArgument, "holds the store")
	image, err := Open(name, t.TempDir())
	must(t, err)
	must(t, os.WriteFile(root+"/b", []byte("2"), 0))
	imagetest.Refused(t, image.Layers[0].Copy(io.Discard, func(int) {}), fault.Conflict, "changed")
}

func TestAFingerprintSeesAChangeThatHidesItsTime(t *testing.T) {
	root := newRoot(t)
	settled := func() string {
		for ; ; time.Sleep(5 * time.Millisecond) {
			fingerprint, err := Fingerprint(root)
			if must(t, err); fingerprint != "" {
				return fingerprint
			}
		}
	}
	before := settled()
	if settled() != before {
		t.Error("it changes by itself")
	}
	info, err := os.Stat(root + "/b")
	must(t, errors.Join(err, os.WriteFile(root+"/b", []byte("2"), 0), os.Chtimes(root+"/b", time.Time{}, info.ModTime())))
	if settled() == before {
		t.Error("it stays the same")
	}
	if _, err := Fingerprint(root + "/absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

// serve offers an image as app:1. answer takes the request for its layer.
func serve(t *testing.T, layer []byte, answer http.HandlerFunc) string {
	b := blobSet{}
	b["1"] = b[b.image(configFor("amd64", layer), layer).Digest]
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		if key := path.Base(request.URL.Path); key == sum(layer) {
			answer(reply, request)
		} else {
			_, _ = io.WriteString(reply, b[key])
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/app:1"
}

func TestABrokenDownloadGoesOn(t *testing.T) {
	layer := imagetest.Tar(t, "etc/a="+strings.Repeat("x", 5000))
	for _, knowsRanges := range []bool{true, false} {
		var requests atomic.Int32
		_, got, err := read(t, serve(t, layer, func(reply http.ResponseWriter, request *http.Request) {
			switch {
			case requests.Add(1) == 1:
				reply.Header().Set("Content-Length", fmt.Sprint(len(layer)))
				_, _ = reply.Write(layer[:1000])
			case knowsRanges:
				http.ServeContent(reply, request, "", time.Time{}, bytes.NewReader(layer))
			default:
				_, _ = reply.Write(layer)
			}
		}))
		if err != nil || !bytes.Equal(got, layer) || requests.Load() != 2 {
			t.Errorf("got %d bytes in %d requests (%v)", len(got), requests.Load(), err)
		}
	}
}

func TestARegistryThatFails(t *testing.T) {
	defer func(was time.Duration) { spell = was }(spell)
	spell = time.Millisecond
	layer := imagetest.Tar(t, "etc/a=1")
	_, _, err := read(t, serve(t, layer, func(reply http.ResponseWriter, _ *http.Request) { reply.Header().Set("Content-Length", "9") }))
	imagetest.Refused(t, err, fault.OS, "cannot get it")
	_, _, err = read(t, serve(t, layer, func(reply http.ResponseWriter, _ *http.Request) { _, _ = reply.Write(layer[1:]) }))
	imagetest.Refused(t, err, fault.InvalidArgument, "bad digest")
	_, _, err = read(t, serve(t, layer, func(reply http.ResponseWriter, _ *http.Request) { reply.WriteHeader(http.StatusTooManyRequests) }))
	imagetest.Refused(t, err, fault.LimitExceeded, "rate of pulls")
}

func TestATokenIsFetchedWithTheCredentials(t *testing.T) {
	layer, b := imagetest.Tar(t, "etc/a=1"), blobSet{}
	b["1"] = b[b.image(configFor("amd64", layer), layer).Digest]
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		switch _, password, _ := request.BasicAuth(); {
		case password == "secret" && request.FormValue("scope") == "repository:app:pull":
			_, _ = io.WriteString(reply, `{"token": "granted"}`)
		case request.Header.Get("Authorization") == "Bearer granted":
			_, _ = io.WriteString(reply, b[path.Base(request.URL.Path)])
		default:
			reply.Header().Set("WWW-Authenticate", `Bearer realm="http://`+request.Host+`/token",service="tests"`)
			reply.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	_, _, err := read(t, host+"/app:1")
	imagetest.Refused(t, err, fault.OS, "needs credentials")
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	login := `{"auths": {"` + host + `": {"username": "me", "password": "secret"}}}`
	must(t, os.WriteFile(os.Getenv("DOCKER_CONFIG")+"/config.json", []byte(login), 0o600))
	if _, got, err := read(t, host+"/app:1"); err != nil || !bytes.Equal(got, layer) {
		t.Errorf("got %d bytes (%v)", len(got), err)
	}
}
