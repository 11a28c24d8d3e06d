package catalog

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"

	"deltabox/golib/oci"
)

// Name records the image that a reference or a path last gave. Losing one costs only a pull.
type Name struct {
	// Key is the same for every spelling of Source.
	Key    string `json:"-"`
	Source string `json:"source"`
	ID     string `json:"id"`
	// Fingerprint is the state that a path was in.
	Fingerprint string `json:"fingerprint,omitempty"`
	// IsTag says that a build gave the name.
	IsTag bool `json:"tag,omitempty"`
}

func (c *Catalog) fileOf(key string) string {
	return c.layout.Path(oci.NamesDir, fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
}

func readName(file string) (name Name) {
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &name) != nil || !oci.IsID(name.ID) {
		return Name{}
	}
	return name
}

// Recall gives a name with no ID if the key is unknown.
func (c *Catalog) Recall(key string) Name { return readName(c.fileOf(key)) }

// Remember replaces what the key led to.
func (c *Catalog) Remember(name Name) error {
	if known := c.Recall(name.Key); known.ID == name.ID && known.Fingerprint == name.Fingerprint && known.IsTag == name.IsTag {
		return nil
	}
	data, err := json.Marshal(name)
	if err != nil {
		return err
	}
	return replaceFile(c.layout, c.fileOf(name.Key), data)
}

// names gives them all, by file.
func (c *Catalog) names() map[string]Name {
	entries, _ := os.ReadDir(c.layout.Path(oci.NamesDir))
	names := map[string]Name{}
	for _, entry := range entries {
		file := c.layout.Path(oci.NamesDir, entry.Name())
		names[file] = readName(file)
	}
	return names
}
