package object

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"deltabox/golib/procs/object/sock"
	"deltabox/golib/sys/ptrace"
)

// pairKind is what socketpair(2) settles.
type pairKind struct {
	maker socketCaller
	sock.Type
}

// pairStock is pairs that were made ahead, since a trip to their maker costs as much as several of them.
type pairStock struct {
	ends []sock.Socket
	made int
	// options are what each end starts with.
	options sock.Options
}

func (b *unixBuilder) buildPair(u *unixSocket) error {
	kind := pairKind{*u.met, u.Type}
	stock, _ := once(b.shared, kind, func() (*pairStock, error) { return &pairStock{}, nil })
	if len(stock.ends) == 0 {
		if err := b.restock(stock, kind); err != nil {
			return err
		}
	}
	ends := stock.ends[:2]
	stock.ends = stock.ends[2:]
	for _, end := range []*unixSocket{u, u.peer} {
		// To refill its peer's queue changes a socket's buffer.
		b.hasOptions[end] = end.name == "" && len(end.peer.queue) == 0 && slices.Equal(end.options, stock.options)
	}
	return errors.Join(b.adopt(u.socket, ends[0]), b.adopt(u.peer.socket, ends[1]))
}

func (b *unixBuilder) restock(stock *pairStock, kind pairKind) error {
	count := min(1+stock.made, atOnce()/16)
	var at int
	batch, err := kind.maker.run(b.scope, nil, func(batch *ptrace.Batch, _ []int) {
		at = batch.Reserve(8 * count)
		for i := range count {
			batch.Call("make a socket pair", unix.SYS_SOCKETPAIR, unix.AF_UNIX, kind.Kind|unix.SOCK_NONBLOCK, 0, at+8*i)
		}
	})
	if err != nil {
		return err
	}
	fds := make([]int, 2*count)
	for i := range fds {
		fds[i] = int(ptrace.Get[int32](batch, at+4*i))
	}
	if stock.ends, err = b.Take(kind.maker.task(b.scope), fds...); err != nil {
		return err
	}
	if stock.made == 0 {
		stock.options = stock.ends[0].Options(kind.Type, false)
	}
	stock.made += count
	return nil
}
