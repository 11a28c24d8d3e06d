package catalog_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/imagetest"
	"deltabox/golib/oci/unpack"
)

var otherID, layerID = strings.Repeat("b", 64), strings.Repeat("c", 64)

func stageOnLayer(t *testing.T, c *catalog.Catalog, id string) *catalog.Draft {
	draft, err := c.Stage(t.Context(), id)
	must(t, err)
	needed, err := draft.BeginLayer(t.Context(), layerID)
	if must(t, err); needed {
		must(t, draft.Apply(bytes.NewReader(imagetest.Tar(t, "etc/motd=hello")), unpack.Layer))
		must(t, draft.EndLayer())
	}
	return draft
}

func expectLayers(t *testing.T, store string, count int) {
	t.Helper()
	if found, err := os.ReadDir(filepath.Join(store, oci.DirName, oci.LayersDir)); err != nil || len(found) != count {
		t.Errorf("the store has the layers %v (%v)", found, err)
	}
}

func TestAPullHoldsALayerWhoseLastImageGoes(t *testing.T) {
	store, c := newCatalog(t)
	must(t, stageOnLayer(t, c, id).Publish(oci.Description{ID: id}))
	second := stageOnLayer(t, c, otherID)
	must(t, c.Remove(id))
	expectLayers(t, store, 1)
	second.Discard()
	expectLayers(t, store, 0)
}

func TestAnImageWhoseRecordIsDamagedKeepsItsLayers(t *testing.T) {
	store, c := newCatalog(t)
	for _, id := range []string{id, otherID} {
		must(t, stageOnLayer(t, c, id).Publish(oci.Description{ID: id}))
	}
	must(t, os.Truncate(filepath.Join(store, oci.DirName, oci.UnpackedDir, oci.Key(id), oci.DescriptionFile), 1))
	must(t, c.Remove(otherID))
	expectLayers(t, store, 1)
	must(t, c.Remove(id))
	expectLayers(t, store, 0)
}
