package vaultd

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/files/frozen"
	"deltabox/golib/log"
	"deltabox/golib/sys/ids"
	"deltabox/golib/vault/vaultrpc"
)

// fileFault blames the user's file for what nothing else explains.
func fileFault(action, path string, err error) error {
	if errors.As(err, new(unix.Errno)) && fault.Is(err, fault.Internal) {
		return fault.New(fault.OS, "%s %s: %w", action, path, err)
	}
	return err
}

// save writes beside the target and renames, so that the target is always whole. An archive holds
// whatever the sandbox's memory did, so it is private.
func (s *service[F, P]) save(request vaultrpc.ArchiveRequest) (err error) {
	defer func() { err = fileFault("write", request.HostPath, err) }()
	pin, err := s.pinOf(request.Stored)
	if err != nil {
		return err
	}
	if target, err := os.Stat(request.HostPath); err == nil && target.IsDir() {
		return unix.EISDIR
	} else if err == nil && !target.Mode().IsRegular() {
		return fault.New(fault.InvalidArgument, "%s is not a regular file", request.HostPath)
	}
	draft, err := os.CreateTemp(filepath.Dir(request.HostPath), ".deltabox-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	j := s.job(request.Job)
	if err := s.vault.Save(j, pin.Ref, draft, j.progress); err != nil {
		return err
	}
	ids.CallerOwner().Offer(int(draft.Fd()), "")
	if err := draft.Sync(); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), request.HostPath); err != nil {
		return err
	}
	log.Failure(j, "keep an archive's Python", s.holdHost(pin, frozen.Holder{File: request.HostPath, Kind: frozen.Archive}))
	return nil
}

func (s *service[F, P]) load(request vaultrpc.ArchiveRequest) (none vaultrpc.Loaded, err error) {
	defer func() { err = fileFault("read", request.HostPath, err) }()
	file, err := os.OpenFile(request.HostPath, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return none, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return none, err
	case info.IsDir():
		return none, unix.EISDIR
	case !info.Mode().IsRegular():
		return none, fault.New(fault.InvalidArgument, "%s is not a regular file", request.HostPath)
	}
	j := s.job(request.Job)
	pin, err := s.vault.Load(j, file, info.Size(), j.progress)
	if err != nil {
		return none, err
	}
	m, err := s.read(pin)
	if err == nil && !driver.IsCheckpointID(m.metadata.ID) {
		err = fault.New(fault.CorruptCheckpoint, "the archive is damaged: %q is not a checkpoint's id", m.metadata.ID)
	}
	if err == nil {
		err = s.processes.CheckTrust(&m.processes)
	}
	if err != nil {
		pin.Release()
		return none, err
	}
	keep(s, s.stored, request.Stored, pin)
	return vaultrpc.Loaded{Root: pin.Ref, Metadata: m.metadata}, nil
}
