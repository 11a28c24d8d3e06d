package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci"
	"deltabox/golib/oci/catalog"
	"deltabox/golib/oci/source"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/ids"
	"deltabox/golib/wire"
)

// job is the user's side of one command.
type job struct {
	store   string
	layout  oci.Layout
	process *exec.Cmd
	writer  *wire.Client
	show    func(done, total int64) // a pull's progress

	mu      sync.Mutex // guards closers
	closers []func()
}

func startJob(store string, layout oci.Layout) (*job, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket pair: %w", err)
	}
	theirs := os.NewFile(uintptr(pair[1]), "job")
	defer theirs.Close()
	client, err := wire.NewClient(os.NewFile(uintptr(pair[0]), "writer"))
	if err != nil {
		return nil, err
	}
	process := exec.Command("/proc/self/exe", writerCommand, store)
	process.Args[0], process.Stderr, process.ExtraFiles = os.Args[0], os.Stderr, []*os.File{theirs}
	process.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS} // layers are written through overlays
	if err := ids.Start(process); err != nil {
		return nil, fault.New(fault.HostUnsupported, "cannot make a user namespace (%w); run `deltabox doctor` for the remedy", err)
	}
	return &job{store: store, layout: layout, process: process, writer: client, show: sayProgress}, nil
}

// atClose is for what must be cleared up even if the command is stopped halfway.
func (s *job) atClose(closer func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closers = append(s.closers, closer)
}

// close returns once the writer has cleared up.
func (s *job) close() {
	s.writer.Close()
	s.mu.Lock() // for good, since the program is about to end
	for _, closer := range s.closers {
		closer()
	}
	_ = s.process.Wait() // its death fails the calls, and a later sweep clears up
}

// resolve gives the id, and reads the source only if the store cannot tell what it holds.
func (s *job) resolve(name source.Name) (string, error) {
	if name.Kind == source.ID {
		entry, err := s.byID(name.Text)
		return entry.ID, err
	}
	present, err := presentState(name)
	if err != nil {
		return "", err
	}
	known, err := recallCall.Call(s.writer, name.Key)
	unchanged := name.Kind == source.Reference || present.Fingerprint != "" && present.Fingerprint == known.Fingerprint
	if err == nil && known.ID != "" && unchanged {
		if has, err := hasCall.Call(s.writer, known.ID); has || err != nil {
			return known.ID, err
		}
	}
	return s.fetch(name, present)
}

// pull reads the source anew.
func (s *job) pull(name source.Name) (entry catalog.Entry, _ error) {
	if name.Kind == source.ID {
		return s.byID(name.Text)
	}
	present, err := presentState(name)
	if err != nil {
		return entry, err
	}
	id, err := s.fetch(name, present)
	if err != nil {
		return entry, err
	}
	return findCall.Call(s.writer, id)
}

// known reads no source.
func (s *job) known(name source.Name) (catalog.Entry, error) {
	digits := name.Text
	if name.Kind != source.ID {
		known, err := recallCall.Call(s.writer, name.Key)
		if err != nil {
			return catalog.Entry{}, err
		} else if known.ID == "" {
			return catalog.Entry{}, catalog.ErrNotFound
		}
		digits = known.ID
	}
	return findCall.Call(s.writer, digits)
}

func (s *job) remove(name source.Name) (catalog.Entry, error) {
	entry, err := s.known(name)
	if err == nil {
		_, err = removeCall.Call(s.writer, entry.ID)
	}
	return entry, err
}

// parse prefers a build's tag to a file of that name, since an image is often named after its context.
func (s *job) parse(text string) (source.Name, error) {
	name, err := source.Parse(text)
	if tag, notTag := source.ParseTag(text); name.Kind == source.Path && notTag == nil {
		if known, err := recallCall.Call(s.writer, tag.Key); known.IsTag || err != nil {
			return tag, err
		}
	}
	return name, err
}

func (s *job) byID(digits string) (catalog.Entry, error) {
	entry, err := findCall.Call(s.writer, digits)
	if err != nil {
		return entry, err
	}
	has, err := hasCall.Call(s.writer, entry.ID)
	if err == nil && !has {
		err = fmt.Errorf("%w that is whole and unpacked for your present user ids: pull it again from its source", catalog.ErrNotFound)
	}
	return entry, err
}

// presentState is taken before the source is read, so that a change meanwhile is seen the next time.
func presentState(name source.Name) (state catalog.Name, err error) {
	state = catalog.Name{Key: name.Key, Source: name.Text}
	if name.Kind == source.Path {
		state.Fingerprint, err = source.Fingerprint(name.Text)
	}
	return state, err
}

func (s *job) fetch(name source.Name, state catalog.Name) (id string, err error) {
	image, err := source.Open(name, s.layout.Path())
	if err != nil {
		return "", err
	}
	defer image.Close()
	needed, err := stageCall.Call(s.writer, image.ID)
	if needed {
		err = s.unpack(image)
	} else if err == nil {
		_, err = completeCall.Call(s.writer, image.Description)
	}
	if state.ID = image.ID; err == nil {
		_, err = rememberCall.Call(s.writer, state)
	}
	return image.ID, err
}

func (s *job) unpack(image *source.Image) error {
	meter := startProgress(image.Size(), s.show)
	for i, layer := range image.Layers {
		if err := s.add(layer, image.Kind, meter); err != nil && image.Kind == unpack.Layer {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(image.Layers), err)
		} else if err != nil {
			return err
		}
	}
	meter.finish()
	_, err := publishCall.Call(s.writer, image.Description)
	return err
}

// add reads no layer that the store has.
func (s *job) add(layer source.Layer, kind unpack.Kind, meter *progress) error {
	if layer.ID == "" {
		return s.send(layer, kind, meter)
	}
	needed, err := beginLayerCall.Call(s.writer, layer.ID)
	if err != nil || !needed {
		meter.advance(int(layer.Size()))
		return err
	}
	if err = s.send(layer, kind, meter); err == nil {
		_, err = endLayerCall.Call(s.writer, false)
	}
	return err
}

func (s *job) send(layer source.Layer, kind unpack.Kind, meter *progress) error {
	_, files, err := pipeCall.CallForFiles(s.writer, false)
	if err != nil {
		return err
	}
	applied := applyCall.Start(s.writer, kind)
	copyErr := layer.Copy(files[0], meter.advance)
	wire.CloseFiles(files)
	// A broken pipe only means that the writer has something to say.
	if _, _, err := applied(); err != nil && (copyErr == nil || errors.Is(copyErr, unix.EPIPE)) {
		return err
	}
	return copyErr
}
