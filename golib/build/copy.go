package build

import (
	"archive/tar"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"io"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"deltabox/golib/build/dockerfile"
	"deltabox/golib/oci/catalog"
)

// copying is a COPY or an ADD.
type copying struct {
	reading
	*dockerfile.Copy
	downloads map[string]*os.File
}

func (c *copying) close() {
	c.reading.close()
	for _, file := range c.downloads {
		file.Close()
	}
}

func (c *copying) inputs() (string, error) {
	sum := newTally()
	for _, source := range c.Sources {
		if source.Checksum != "" { // that stands for it, so it is downloaded only if the step must run
			continue
		}
		if err := c.read(source, sum.through(nil)); err != nil {
			return "", err
		}
	}
	c.first = sum.String()
	return c.first, nil
}

func (c *copying) perform(on catalog.Stack) (catalog.Stack, error) {
	return c.addLayer(on, func(to target) error {
		p, err := newPlacer(to, c.Copy)
		if err != nil {
			return err
		}
		sum := newTally()
		for _, source := range c.Sources {
			visit := p.place
			if p.unpacks = source.Unpack; source.Checksum == "" {
				visit = sum.through(visit)
			}
			if err := c.read(source, visit); err != nil {
				return err
			}
		}
		return c.confirm(sum)
	})
}

func (c *copying) read(source dockerfile.Source, visit visitor) error {
	if source.URL != "" {
		return c.readURL(source, visit)
	} else if source.Path == "" {
		return visit(textEntry(source.Document.Name, source.Document.Text, 0o644))
	}
	from, err := c.treeOf(c.From)
	if err != nil {
		return err
	}
	selections, err := from.selections(source.Path, c.Copy)
	for _, each := range selections {
		if err == nil {
			err = from.read(each, visit)
		}
	}
	return err
}

func textEntry(name, text string, mode int64) entry {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: int64(len(text)), ModTime: time.Now()}
	return entry{Header: header, data: strings.NewReader(text), isTop: true}
}

func (c *copying) readURL(source dockerfile.Source, visit visitor) error {
	file := c.downloads[source.URL]
	if file == nil {
		var err error
		if file, err = c.host.Download(source.URL); err != nil {
			return err
		}
		if c.downloads == nil {
			c.downloads = map[string]*os.File{}
		}
		c.downloads[source.URL] = file
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	data := func() io.Reader {
		return &exactly{ctx: c.ctx, from: io.NewSectionReader(file, 0, info.Size()), left: info.Size()}
	}
	if err := verify(data(), source.Checksum); err != nil {
		return err
	}
	name := "__unnamed__"
	if address, err := url.Parse(source.URL); err == nil && path.Join("/", address.Path) != "/" {
		name = path.Base(path.Join("/", address.Path))
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o600, Size: info.Size(), ModTime: info.ModTime()}
	return visit(entry{Header: header, data: data(), isTop: true})
}

var checksums = map[string]func() hash.Hash{"sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

func verify(data io.Reader, checksum string) error {
	algorithm, _, given := strings.Cut(checksum, ":")
	if !given {
		return nil
	}
	sum := checksums[algorithm]()
	if _, err := io.Copy(sum, data); err != nil {
		return err
	}
	if found := fmt.Sprintf("%s:%x", algorithm, sum.Sum(nil)); found != checksum {
		return invalid("the download's checksum is %s, and not %s", found, checksum)
	}
	return nil
}
