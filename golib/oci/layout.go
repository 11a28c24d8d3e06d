package oci

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"deltabox/golib/fault"
)

const (
	// DirName is the images' directory in a store.
	DirName = "deltabox-images"
	// Version is that of its format. The first had no LayersDir, and differs in nothing else.
	Version = 2

	// FormatFile holds FormatLine.
	FormatFile = "format"
	// UnpackedDir has a directory for each image, named by Key, which holds DescriptionFile and RootDir.
	UnpackedDir, DescriptionFile, RootDir = "unpacked", "image.json", "root"
	// LayersDir has a directory for each SharedLayer, named by Key.
	LayersDir = "layers"
	// NamesDir has a file for each reference or path, which tells the image that it last gave.
	NamesDir = "names"
	// StepsDir has a file for each cached step of a build, named by Key, which lists the layers after that step.
	StepsDir = "steps"
	// StagingDir has the images that are being unpacked or removed.
	StagingDir = "staging"

	formatPrefix = "deltabox images "
)

// FormatLine names this format.
func FormatLine() string { return formatPrefix + strconv.Itoa(Version) + "\n" }

// Layout is the absolute path of a store's DirName, which need not exist.
type Layout string

// LayoutOf refuses a format that this program does not know.
func LayoutOf(store string) (Layout, error) {
	dir, err := filepath.Abs(filepath.Join(store, DirName))
	if err != nil {
		return "", err
	}
	line, err := os.ReadFile(filepath.Join(dir, FormatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return Layout(dir), nil
	} else if err != nil {
		return "", fault.New(fault.OS, "open the store's images: %w", err)
	}
	number, named := strings.CutPrefix(strings.TrimSpace(string(line)), formatPrefix)
	switch version, err := strconv.Atoi(number); {
	case !named || err != nil || version < 1:
	case version <= Version:
		return Layout(dir), nil
	default:
		return "", fault.New(fault.HostUnsupported,
			"%s has format %d, which is newer than this DeltaBox's %d: upgrade", dir, version, Version)
	}
	return "", fault.New(fault.CorruptCheckpoint, "%s is damaged or not DeltaBox's: it does not name its format", dir)
}

// Path gives the path of something in it.
func (l Layout) Path(names ...string) string {
	return filepath.Join(string(l), filepath.Join(names...))
}
