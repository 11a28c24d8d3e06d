package fsops

// CopyRange copies some bytes of a file to the same place in another.
func CopyRange(from, to int, start, end int64) error {
	return PathError("copy", ".", copyRange(from, to, start, end))
}
