package procsd

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/pack"
	"deltabox/golib/log"
	"deltabox/golib/vault/blocks"
)

// dump is the directory in which CRIU has saved processes. Those have no subtrees or templates.
type dump string

func (d dump) remove() {
	if d != "" {
		log.Failure(context.Background(), "removing a dump of CRIU's", os.RemoveAll(string(d)))
	}
}

func (d dump) store(ctx context.Context, w *blocks.Writer) (_ *blocks.Ref, err error) {
	if d == "" {
		return nil, nil
	}
	defer log.Step(ctx, "write.dump")(&err)
	root, err := pack.Put(w, unix.AT_FDCWD, string(d))
	return &root, err
}

// readDump is the rest of readDocument, for processes that CRIU has saved.
func (s *Service) readDump(ctx context.Context, r *blocks.Reader, stored *storedProcesses, doc *document, saved *savedProcesses) (err error) {
	defer log.Step(ctx, "read.dump")(&err)
	if !stored.byCRIU { // it has been slipped past CheckTrust
		return errDamaged
	}
	for _, record := range doc.processes {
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
	return pack.Unpack(ctx, r, *doc.dump, unix.AT_FDCWD, directory)
}
