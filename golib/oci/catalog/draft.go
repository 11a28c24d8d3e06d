package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/oci"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsync"
)

// Draft is an image that is being unpacked: first the layers that it shares, and then its own root on top of them.
// It ends with either Publish or Discard.
type Draft struct {
	catalog *Catalog
	dir     *scratch
	target  string

	layers []oci.SharedLayer
	held   []*oci.Lock // they keep those from being collected

	tree *unpack.Tree // what Apply writes to, if it has begun
	// newLayer is where that lies, between BeginLayer and EndLayer.
	newLayer   *scratch
	newLayerID string
}

// Stage waits while another program unpacks the same image. It gives nil if the store then has it.
func (c *Catalog) Stage(ctx context.Context, id string) (*Draft, error) {
	dir, err := c.claimUnless(ctx, oci.Key(id), func() (bool, error) { return c.Has(id), nil })
	if dir == nil {
		return nil, err
	}
	if err := c.dropDamaged(id); err != nil {
		dir.discard()
		return nil, err
	}
	return &Draft{catalog: c, dir: dir, target: c.dirOf(id)}, nil
}

// BeginLayer adds a shared layer, and waits while another program unpacks that. If the store lacks it,
// Apply and EndLayer must follow.
func (d *Draft) BeginLayer(ctx context.Context, id string) (needed bool, err error) {
	d.newLayerID = id
	d.newLayer, err = d.catalog.claimUnless(ctx, "layer-"+oci.Key(id), func() (bool, error) {
		lock, err := oci.LockDir(d.layerDir(), unix.LOCK_SH)
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		d.held = append(d.held, lock)
		bytes, err := unpack.Size(d.layerDir())
		d.layers = append(d.layers, oci.SharedLayer{ID: id, Bytes: bytes})
		return true, err
	})
	if d.newLayer != nil {
		err = d.beginTree(d.newLayer)
	}
	return d.newLayer != nil, err
}

func (d *Draft) layerDir() string { return d.catalog.layout.Path(oci.LayersDir, oci.Key(d.newLayerID)) }

func (d *Draft) beginTree(in *scratch) (err error) {
	if d.tree == nil {
		d.tree, err = unpack.New(filepath.Join(in.path, oci.RootDir), d.catalog.layout.LayerDirs(d.layers)...)
	}
	return err
}

func (d *Draft) endTree() (bytes int64, err error) {
	tree := d.tree
	d.tree = nil
	defer tree.Close()
	return tree.Finish()
}

// Apply adds an archive to the layer that has been begun, or else to the image's own root.
func (d *Draft) Apply(stream io.Reader, kind unpack.Kind) error {
	if err := d.beginTree(d.dir); err != nil {
		return err
	}
	return d.tree.Apply(stream, kind)
}

// EndLayer offers the layer to all images, so its archive must have been verified.
func (d *Draft) EndLayer() error {
	bytes, err := d.endTree()
	if err == nil {
		err = d.catalog.allowLayers()
	}
	if err != nil {
		return err
	}
	root := filepath.Join(d.newLayer.path, oci.RootDir)
	lock, err := oci.LockDir(root, unix.LOCK_SH)
	if err != nil {
		return err
	}
	d.held, d.layers = append(d.held, lock), append(d.layers, oci.SharedLayer{ID: d.newLayerID, Bytes: bytes})
	err = renameSynced(root, d.layerDir())
	d.newLayer.discard()
	d.newLayer = nil
	return err
}

// Publish returns once the image would survive a loss of power. After a failure, the draft is discarded.
func (d *Draft) Publish(description oci.Description) error {
	if err := d.record(description); err != nil {
		d.Discard()
		return err
	}
	d.releaseLayers()
	d.dir.lock.Release()
	return fsync.Path(filepath.Dir(d.target))
}

func (d *Draft) record(description oci.Description) (err error) {
	if err = d.beginTree(d.dir); err == nil {
		description.Bytes, err = d.endTree()
	}
	if err != nil {
		return err
	}
	description.Created, description.Layers = time.Now().UTC(), d.layers
	data, err := json.Marshal(description)
	if err != nil {
		return err
	}
	if err := errors.Join(writeSynced(filepath.Join(d.dir.path, oci.DescriptionFile), data), fsync.Path(d.dir.path)); err != nil {
		return err
	}
	return os.Rename(d.dir.path, d.target)
}

func (d *Draft) releaseLayers() {
	for _, lock := range d.held {
		lock.Release()
	}
}

// Discard leaves nothing behind.
func (d *Draft) Discard() {
	if d.tree != nil {
		d.tree.Close()
	}
	if d.newLayer != nil {
		d.newLayer.discard()
	}
	d.releaseLayers()
	_ = d.catalog.collectLayers() // a later collection finds what is left
	d.dir.discard()
}
