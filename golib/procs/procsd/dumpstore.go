package procsd

import (
	"context"
	"os"

	"golang.org/x/sys/unix"

	"deltabox/golib/files/pack"
	"deltabox/golib/vault/blocks"
)

// dump is the directory of an image that CRIU has made. Such an image has no families or templates.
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
	stored, err := pack.Put(w, unix.AT_FDCWD, string(d))
	return &stored, err
}

// reviveDump is the rest of revive, for an image that CRIU has made.
func (s *Service) reviveDump(r *blocks.Reader, cold *coldImage, stored *storedImage, i *image) error {
	if !cold.byCRIU { // it has been slipped past CheckTrust
		return errBadImage
	}
	for _, record := range stored.processes {
		if err := record.state.Adapt(cold.origin, s.defaults); err != nil {
			return err
		}
		i.processes = append(i.processes, &process{Subject: record.Subject, state: record.state, advice: record.advice, resident: record.resident})
	}
	directory, err := s.files.NewScratch()
	if err != nil {
		return err
	}
	i.dump = dump(directory)
	if err := os.Remove(directory); err != nil { // only its name was wanted
		return err
	}
	return pack.Unpack(context.Background(), r, *stored.dump, unix.AT_FDCWD, directory)
}
