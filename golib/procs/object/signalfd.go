package object

import (
	"fmt"

	"golang.org/x/sys/unix"
)

func init() { kinds = append(kinds, kind{claims: isSignalReader, capture: captureSignalReader}) }

// signalReader is a signalfd. What it has to read is the pending signals of whoever reads it.
type signalReader struct {
	mask uint64 `stored:"mask"`
}

func isSignalReader(d *descriptor) bool { return d.isAnonymous("[signalfd]") }

func captureSignalReader(_ *capturer, d *descriptor) (object, error) {
	return &signalReader{mask: d.info.Number("sigmask", 16)}, nil
}

func (s *signalReader) rebuild(*rebuilder) (int, error) {
	var set unix.Sigset_t
	set.Val[0] = s.mask
	fd, err := unix.Signalfd(-1, &set, unix.SFD_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("make a signalfd: %w", err)
	}
	return fd, nil
}
