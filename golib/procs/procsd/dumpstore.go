package procsd

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/pack"
	"deltabox/golib/vault/blocks"
)

// dump is the directory in which CRIU has saved processes. Those have no subtrees or templates.
type dump string

func (d dump) remove() {
	if d != "" {
		_ = os.RemoveAll(string(d))
	}
}

func (d dump) store(w *blocks.Writer) (*blocks.Ref, error) {
	if d == "" {
		return nil, nil
	}
	doc, err := pack.Put(w, unix.AT_FDCWD, string(d))
	return &doc, err
}

// readDump is the rest of readDocument, for processes that CRIU has saved.
func (s *Service) readDump(r *blocks.Reader, stored *storedProcesses, doc *document, saved *savedProcesses) error {
	if !stored.byCRIU { // it has been slipped past CheckTrust
		return errDamaged
	}
	for _, record := range doc.processes {
		if err := record.state.Adapt(stored.origin, s.defaults); err != nil {
			return err
		}
		saved.processes = append(saved.processes, &process{Subject: record.Subject, state: record.state, advice: record.advice, resident: record.resident})
	}
	directory, err := s.files.NewScratch()
	if err != nil {
		return err
	}
	saved.dump = dump(directory)
	if err := os.Remove(directory); err != nil { // only its name was wanted
		return err
	}
	return pack.Unpack(context.Background(), r, *doc.dump, unix.AT_FDCWD, directory)
}
