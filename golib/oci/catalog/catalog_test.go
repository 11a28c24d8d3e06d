package catalog_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/imagetest"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/vault/blocks"
)

func TestMain(m *testing.M) { imagetest.Main(m) }

var (
	must = imagetest.Must
	id   = strings.Repeat("a", 64)
)

func newCatalog(t *testing.T) (string, *catalog.Catalog) {
	store := t.TempDir()
	_, err := catalog.Create(store)
	must(t, err)
	c, err := catalog.New(store)
	must(t, err)
	return store, c
}

func stage(t *testing.T, c *catalog.Catalog, id string) *catalog.Draft {
	draft, err := c.Stage(t.Context(), id)
	must(t, err)
	must(t, draft.Apply(bytes.NewReader(imagetest.Tar(t, "etc/motd=hello")), unpack.Layer))
	return draft
}

func TestAnOpenImageCannotBeRemoved(t *testing.T) {
	store, c := newCatalog(t)
	must(t, stage(t, c, id).Publish(oci.Description{ID: id, Source: "app:1", User: "app"}))
	image, err := oci.Open(store, id)
	must(t, err)
	imagetest.Refused(t, c.Remove(id), fault.Conflict, "a running program")
	if data, _ := os.ReadFile(filepath.Join(image.Dirs[0], "etc/motd")); string(data) != "hello" || image.Source != "app:1" || image.User != "app" {
		t.Errorf("got %q in %+v", data, image)
	}
	image.Close()
	must(t, c.Remove(id))
	if _, err := oci.Open(store, id); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opened after its removal: %v", err)
	}
	_, err = oci.Open(store, "../"+id)
	imagetest.Refused(t, err, fault.InvalidArgument, "not an image's id")
}

func TestAPersistedCheckpointKeepsItsImage(t *testing.T) {
	store, c := newCatalog(t)
	must(t, stage(t, c, id).Publish(oci.Description{ID: id}))
	v := blocks.New(store)
	defer v.Close()
	pin, err := v.Write(t.Context(), func(w *blocks.Writer) (blocks.Ref, error) { return w.Put([]byte("state")) })
	must(t, err)
	const checkpoint = "0123456789abcdef"
	must(t, v.Persist(driver.Metadata{ID: checkpoint, Image: id}, pin))
	imagetest.Refused(t, c.Remove(id), fault.Conflict, checkpoint)
	must(t, v.Remove(checkpoint))
	must(t, c.Remove(id))
}

func TestASecondProgramWaitsAndTakesOverOnlyAfterAFailure(t *testing.T) {
	_, c := newCatalog(t)
	first := stage(t, c, id)
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := c.Stage(brief, id); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("did not wait: %v", err)
	}
	first.Discard()
	second := stage(t, c, id)
	c.Sweep()
	must(t, second.Publish(oci.Description{ID: id}))
	if draft, err := c.Stage(t.Context(), id); draft != nil || err != nil {
		t.Errorf("staged again: %v", err)
	}
}

func TestACopyForOtherIDsIsListedAndRemovedButNotUsed(t *testing.T) {
	store, c := newCatalog(t)
	must(t, stage(t, c, id).Publish(oci.Description{ID: id}))
	unpacked := filepath.Join(store, oci.DirName, oci.UnpackedDir)
	must(t, os.Rename(filepath.Join(unpacked, oci.Key(id)), filepath.Join(unpacked, id+"-other")))
	one, err := c.Find(id)
	must(t, err)
	must(t, stage(t, c, id).Publish(oci.Description{ID: id}))
	if both, err := c.Find(id); err != nil || one.Bytes == 0 || both.Bytes != 2*one.Bytes {
		t.Errorf("one copy has %d bytes, and two have %d (%v)", one.Bytes, both.Bytes, err)
	}
	must(t, c.Remove(id))
	if left, _ := os.ReadDir(unpacked); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestAShortIDMustFitOneImage(t *testing.T) {
	_, c := newCatalog(t)
	for _, id := range []string{id, id[:63] + "b"} {
		must(t, stage(t, c, id).Publish(oci.Description{ID: id}))
	}
	_, err := c.Find(id[:12])
	imagetest.Refused(t, err, fault.InvalidArgument, "2 images")
}

func TestOthersMustHaveNoWayIn(t *testing.T) {
	store, _ := newCatalog(t)
	must(t, os.Chmod(filepath.Join(store, oci.DirName), 0o755))
	_, err := catalog.Create(store)
	imagetest.Refused(t, err, fault.HostUnsupported, "0700")
}
