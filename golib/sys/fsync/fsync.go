// Package fsync flushes the store's own files. It follows links, so it is not for a sandbox's.
package fsync

import "os"

// Path returns once a file, or a directory's list of names, is on disk.
func Path(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
