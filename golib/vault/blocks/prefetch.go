package blocks

// PrefetchDistance is how many blocks ahead to call Prefetch.
const PrefetchDistance = 2

// Prefetch starts to bring a whole block into the cache, and never faults. A checksum reads three parts of a block
// at once, which the processor does not foresee, and so takes twice as long without this.
//
//go:noescape
func Prefetch(block *[BlockSize]byte)
