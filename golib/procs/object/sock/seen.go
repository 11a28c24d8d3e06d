package sock

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// Seen is a queue as an earlier peek found it. The kernel shows an empty datagram to a peek at an offset
// only once, so those must be remembered. Its timestamp, which a datagram gets at the first peek if it has
// none, tells how far the program has read since.
type Seen struct{ messages []Message }

// IsNeeded reports that the next peek would miss something.
func (s *Seen) IsNeeded() bool {
	return len(s.messages) > 1 && slices.ContainsFunc(s.messages[1:], func(m Message) bool { return m.size == 0 })
}

// complete adds to what a peek has shown the datagrams that it passed over, and remembers them all.
func (s *Seen) complete(shown []Message) (all []Message, err error) {
	rest := shown
	if first := slices.IndexFunc(s.messages, func(m Message) bool { return len(shown) > 0 && m.stamp == shown[0].stamp }); first >= 0 {
		for _, m := range s.messages[first:] {
			if len(rest) > 0 && rest[0].stamp == m.stamp {
				m, rest = rest[0], rest[1:]
			} else if m.hadRights { // to hold on to them would keep their files open
				err = Unreadable("descriptors in an empty datagram that an earlier checkpoint has looked at")
			}
			all = append(all, m)
		}
	}
	all = append(all, rest...)
	s.messages = slices.Clone(all)
	for i := range s.messages {
		m := &s.messages[i]
		m.hadRights, m.Rights, m.Data = m.hadRights || len(m.Rights) > 0, nil, nil
	}
	return all, err
}

// stamping does work while each datagram comes with its time in nanoseconds. These options displace one another.
func (s Socket) stamping(work func() error) error {
	before, on := unix.SO_TIMESTAMPNS_OLD, 0
	for _, name := range []int{unix.SO_TIMESTAMP_OLD, unix.SO_TIMESTAMPNS_OLD, unix.SO_TIMESTAMP_NEW, unix.SO_TIMESTAMPNS_NEW} {
		if value, _ := unix.GetsockoptInt(int(s), unix.SOL_SOCKET, name); value != 0 {
			before, on = name, 1
		}
	}
	if err := s.SetInt(unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_OLD, 1); err != nil {
		return err
	}
	return errors.Join(work(), s.SetInt(unix.SOL_SOCKET, before, on))
}
