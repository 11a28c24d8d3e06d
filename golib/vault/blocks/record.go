package blocks

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/fault/failpoint"
	"deltabox/golib/sys/fsync"
	"deltabox/golib/vault/codec"
)

const recordPrefix = "deltabox checkpoint "

// record is a persisted checkpoint.
type record struct {
	metadata driver.Metadata
	root     Ref
}

func (r *record) encode() ([]byte, error) {
	metadata, err := new(codec.Schema).Encode(&r.metadata)
	data := append(r.root.appendTo([]byte(versionLine(recordPrefix))), metadata...)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...), err
}

func parseRecord(id string, data []byte) (r record, err error) {
	end := max(len(data)-sha256.Size, 0)
	if sum := sha256.Sum256(data[:end]); !bytes.Equal(sum[:], data[end:]) {
		return r, damaged("the record of checkpoint %s fails its checksum", id)
	}
	line, body, _ := bytes.Cut(data[:end], []byte("\n"))
	if err := checkVersion("the record of checkpoint "+id, string(line)+"\n", recordPrefix); err != nil {
		return r, err
	}
	if len(body) < refSize {
		return r, damaged("the record of checkpoint %s is too short", id)
	}
	r.root = parseRef(body)
	if err = new(codec.Schema).Decode(body[refSize:], &r.metadata); err == nil && r.metadata.ID != id {
		err = damaged("the record of checkpoint %s is another's", id)
	}
	return r, err
}

func notFound(id string) error {
	return fault.New(fault.CheckpointNotFound, "the store has no checkpoint with the id %q", id)
}

func (v *Vault) record(id string) (record, error) {
	if !driver.IsCheckpointID(id) {
		return record{}, notFound(id)
	}
	data, err := os.ReadFile(v.path(recordsDir, id))
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, notFound(id)
	} else if err != nil {
		return record{}, fmt.Errorf("read the record of checkpoint %s: %w", id, err)
	}
	return parseRecord(id, data)
}

// records gives those that can be read, and why the others cannot.
func (v *Vault) records() (whole []record, broken map[string]error, err error) {
	if made, err := v.exists(); !made || err != nil {
		return nil, nil, err
	}
	entries, err := os.ReadDir(v.path(recordsDir))
	broken = map[string]error{}
	for _, entry := range entries {
		if r, err := v.record(entry.Name()); err == nil {
			whole = append(whole, r)
		} else if !fault.Is(err, fault.CheckpointNotFound) {
			broken[entry.Name()] = err
		}
	}
	return whole, broken, err
}

// List lists the persisted checkpoints whose records are whole.
func (v *Vault) List() ([]driver.Metadata, error) {
	records, _, err := v.records()
	all := make([]driver.Metadata, len(records))
	for i, r := range records {
		all[i] = r.metadata
	}
	return all, err
}

// Metadata describes one.
func (v *Vault) Metadata(id string) (driver.Metadata, error) {
	if _, err := v.exists(); err != nil {
		return driver.Metadata{}, err
	}
	r, err := v.record(id)
	return r.metadata, err
}

// Get pins a persisted checkpoint's tree.
func (v *Vault) Get(id string) (*Pin, error) {
	if _, err := v.Metadata(id); err != nil {
		return nil, err
	}
	unlock, err := v.lock(unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer unlock()
	r, err := v.record(id)
	if err == nil {
		err = v.remember(r.root)
	}
	if err != nil {
		return nil, err
	}
	return v.pin(r.root)
}

// Persist returns once a pinned tree would survive a loss of power. The record appears only if all of first succeed.
// They are given its draft, which is renamed to it.
func (v *Vault) Persist(metadata driver.Metadata, pin *Pin, first ...func(draft string) error) error {
	unlock, err := v.lock(unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer unlock()
	data, err := (&record{metadata, pin.Ref}).encode()
	if err == nil {
		syncBlocks := func(string) error { return errors.Join(v.sync(), failpoint.Check("store-persist")) }
		err = publish(v.path(recordsDir, metadata.ID), data, append(first, syncBlocks)...)
	}
	if err != nil {
		return fmt.Errorf("persist checkpoint %s: %w", metadata.ID, err)
	}
	return nil
}

// Remove deletes a record, whole or damaged.
func (v *Vault) Remove(id string) error {
	if made, err := v.exists(); err != nil {
		return err
	} else if !made || !driver.IsCheckpointID(id) {
		return notFound(id)
	}
	// The lock keeps its blocks until the removal is on disk: a crash could bring back a record without them.
	unlock, err := v.lock(unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer unlock()
	_ = v.pins.open() // so that the garbage is found if the program dies first; a full disk must not stop a removal
	defer v.GCSoon()
	if err := os.Remove(v.path(recordsDir, id)); errors.Is(err, fs.ErrNotExist) {
		return notFound(id)
	} else if err != nil {
		return fault.New(fault.OS, "remove checkpoint %s: %w", id, err)
	}
	return fsync.Path(v.path(recordsDir))
}
