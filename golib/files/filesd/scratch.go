package filesd

import (
	"fmt"
	"os"
)

// NewScratch makes a private directory in the store. If nobody removes it, it goes with the run directory.
func (s *Service) NewScratch() (string, error) {
	path, err := os.MkdirTemp(s.run.Path, "scratch-")
	if err != nil {
		return "", fmt.Errorf("make a directory in the store: %w", err)
	}
	return path, nil
}
