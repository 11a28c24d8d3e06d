package blocks

import (
	"slices"

	"deltabox/golib/fault"
	"deltabox/golib/vault/codec"
)

// maxDocument bounds the encoded record of one layer, or of a checkpoint's processes, which is read into memory whole.
const maxDocument = 1 << 30

var errDocumentSize = fault.New(fault.LimitExceeded, "a record of the checkpoint exceeds %d MiB", maxDocument>>20)

// A document is a Go value that may hold Refs. It is stored as a tree: the value's bytes at index 0, and the
// Refs after them. So GCs and archives follow the Refs without understanding the value.

// Linking has a schema store each Ref as its index in the document.
func Linking(schema *codec.Schema, links *[]Ref) {
	codec.Convert(schema, func(ref Ref) (int, error) {
		if ref.IsZero() {
			return 0, nil
		}
		*links = append(*links, ref)
		return len(*links), nil
	}, func(index int) (Ref, error) {
		switch {
		case index < 0 || index > len(*links):
			return Ref{}, damaged("a record refers to data that it does not have")
		case index == 0:
			return Ref{}, nil
		default:
			return (*links)[index-1], nil
		}
	})
}

// PutDocument stores what a pointer leads to. schema, which may be nil, serves this one call.
func (w *Writer) PutDocument(schema *codec.Schema, pointer any) (Ref, error) {
	if schema == nil {
		schema = &codec.Schema{}
	}
	var links []Ref
	Linking(schema, &links)
	data, err := schema.Encode(pointer)
	if err != nil {
		return Ref{}, err
	}
	if len(data) > maxDocument {
		return Ref{}, errDocumentSize
	}
	body := w.NewTree()
	for index := int64(0); len(data) > 0; index++ {
		size := nextCut(data)
		if err := body.Put(index, data[:size]); err != nil {
			return Ref{}, err
		}
		data = data[size:]
	}
	root, err := body.Finish()
	whole := w.NewTree()
	for index, ref := range slices.Insert(links, 0, root) {
		if err == nil {
			err = whole.Add(int64(index), ref)
		}
	}
	if err != nil {
		return Ref{}, err
	}
	return whole.Finish()
}

// nextCut gives the size of a document's next block. The bytes decide where it ends, so after a value that has grown
// or shrunk, the blocks are soon those of the earlier version again.
func nextCut(data []byte) int {
	const shortest, oddsBits, mixer = 1024, 10, 0x9e3779b97f4a7c15
	var hash uint64 // of the last 64 bytes
	longest := min(len(data), BlockSize-1)
	for i := shortest; i < longest; i++ {
		mixed := (uint64(data[i]) + 1) * mixer
		if hash = hash<<1 + (mixed^mixed>>29)*mixer; hash>>(64-oddsBits) == 0 {
			return i
		}
	}
	return longest
}

// Document reads what PutDocument stored.
func (r *Reader) Document(root Ref, schema *codec.Schema, pointer any) error {
	var data []byte
	var links []Ref
	err := r.Each(root, func(index int64, ref Ref) error {
		if index == 0 {
			return r.Each(ref, func(_ int64, ref Ref) error {
				block, err := r.Block(ref)
				if data = append(data, block...); len(data) > maxDocument {
					return errDocumentSize
				}
				return err
			})
		}
		if links = append(links, ref); len(links) > len(data) {
			return damaged("a record has more links than bytes")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if schema == nil {
		schema = &codec.Schema{}
	}
	Linking(schema, &links)
	return schema.Decode(data, pointer)
}
