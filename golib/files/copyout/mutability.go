package copyout

// Mutability is how a regular file of a tree that is in use can change under a private mapping.
type Mutability struct {
	// Overlaid is false in a read-only host directory.
	Overlaid bool
	// Mutable says that a write to the file would reach its mappings. Otherwise it would go to a copy.
	Mutable bool
	// Untimed says that such a write may leave its times alone.
	Untimed bool
	// CopiedUp says that a mapping may be older than the copy, and still show the lower file.
	CopiedUp bool
}
