package object

import (
	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
)

// netlinkSocket has no queue: only the kernel can send a message that seems to come from the kernel.
type netlinkSocket struct {
	*socket `stored:"socket"`
	local   sock.Address `stored:"local"`
	remote  sock.Address `stored:"remote"`
	groups  []int        `stored:"groups"`
	filter  sock.Filter  `stored:"filter"`
}

func (v *socketSurvey) recordNetlink() (all []*netlinkSocket, err error) {
	for _, s := range v.netlink {
		_ = v.trim()
		// A dump that is under way always has its next part waiting.
		if s.handle().Shows(unix.POLLIN | unix.POLLERR) {
			return nil, s.passing("unread messages")
		}
		s.saved.options = s.handle().Options(s.saved.Type, false)
		n := &netlinkSocket{socket: s.saved, local: s.handle().Name(), remote: s.handle().PeerName()}
		if n.groups, err = s.handle().Groups(); err == nil {
			n.filter, err = s.handle().Filter()
		}
		if err != nil {
			return nil, s.explain(err)
		}
		all = append(all, n)
	}
	return all, nil
}

func (b *socketBuilder) buildNetlink(n *netlinkSocket) error {
	s, err := b.create(n.socket)
	if err == nil && n.local.IsSet() {
		err = s.Bind(n.local)
	}
	if err == nil && n.remote.IsSet() {
		err = s.Connect(n.remote)
	}
	for i := 0; err == nil && i < len(n.groups); i++ {
		err = s.SetInt(unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, n.groups[i])
	}
	if err == nil {
		err = n.filter.Attach(s)
	}
	if err != nil {
		return err
	}
	return n.options.Apply(s)
}
