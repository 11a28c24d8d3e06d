package seccomp

import (
	"deltabox/golib/fault"
	"deltabox/golib/vault/codec"
)

// storedFilter leaves out the filter's number, which each helper gives anew.
type storedFilter struct {
	flags int     `stored:"flags"`
	body  program `stored:"body"`
}

// Storing lets a schema store the workload's filters.
func Storing(schema *codec.Schema) {
	codec.Convert(schema, func(own *Own) (newestFirst []storedFilter, _ error) {
		for ; own != nil; own = own.Parent {
			newestFirst = append(newestFirst, storedFilter{own.flags, own.body})
		}
		return newestFirst, nil
	}, func(newestFirst []storedFilter) (own *Own, _ error) {
		for i := len(newestFirst) - 1; i >= 0; i-- {
			if len(newestFirst[i].body) == 0 {
				return nil, fault.New(fault.CorruptCheckpoint, "the checkpoint is damaged: it has an empty seccomp filter")
			}
			if own = intern(&Own{Parent: own, flags: newestFirst[i].flags, body: newestFirst[i].body}); own == nil {
				return nil, fault.New(fault.LimitExceeded, "this store's sandboxes have used too many different seccomp filters")
			}
		}
		return own, nil
	})
}
