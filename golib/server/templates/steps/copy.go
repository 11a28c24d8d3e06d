package steps

import (
	"archive/tar"
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// copy never unpacks on the host. It gives each entry of the client's archive its place, owner and mode, and passes it to
// the sandbox's own tar.
func (r *Runner) copy(ctx context.Context, s Step) error {
	archive, err := r.Archive(s.FilesHash)
	if err != nil {
		return err
	}
	defer archive.Close()
	p, err := r.plan(ctx, s, archive)
	if err != nil {
		return err
	} else if err := r.makeDirs(ctx, p.dir, p.owner); err != nil {
		return err
	}
	return extract(ctx, r.Box, p.dir, func(to *tar.Writer) error {
		return each(ctx, archive, func(header *tar.Header, data io.Reader) error { return p.put(ctx, to, header, data) })
	})
}

// placer puts a step's sources where Docker would.
type placer struct {
	*Runner
	// depth is the number of parts in the name of a source, since the archive has only the sources and what is in them.
	depth int
	// dir takes the sources that are files, and the contents of those that are directories.
	dir string
	// rename is the new name of the only source, if that is a file.
	rename   string
	owner    string
	uid, gid int
	mode     int64 // negative keeps each one's own
	made     map[string]bool
}

func (r *Runner) plan(ctx context.Context, s Step, archive io.ReaderAt) (p *placer, err error) {
	p = &placer{Runner: r, mode: -1, made: map[string]bool{}}
	parts := partsOf(s.Args[0])
	p.depth = len(parts)
	if strings.Contains(s.Args[0], "**") { // Docker has no such pattern. What it matches keeps its directories.
		p.depth = slices.IndexFunc(parts, func(part string) bool { return strings.ContainsAny(part, "*?[{") })
	}
	if mode := s.argument(3); mode != "" {
		if p.mode, err = strconv.ParseInt(mode, 8, 64); err != nil || p.mode < 0 || p.mode > 0o7777 {
			return nil, fmt.Errorf("a mode is in octal, up to 7777, unlike %.40q", mode)
		}
	}
	if p.owner, err = r.expand(ctx, cmp.Or(s.argument(2), r.User)); err != nil {
		return nil, err
	}
	options := ownOptions("id -u && id -g")
	options.User = p.owner
	ids, err := output(ctx, r.Box, "", options)
	if err == nil {
		_, err = fmt.Sscan(ids, &p.uid, &p.gid)
	}
	if err != nil {
		return nil, err
	}
	return p, p.findPlace(ctx, s.Args[1], archive)
}

func partsOf(name string) []string {
	if name = path.Clean(name); name == "." {
		return nil
	}
	return strings.Split(name, "/")
}

func (p *placer) findPlace(ctx context.Context, destination string, archive io.ReaderAt) (err error) {
	if destination, err = p.expand(ctx, destination); err != nil {
		return err
	}
	from := p.Dir
	if path.IsAbs(destination) {
		from = "/"
	} else if from == "" {
		if from, err = p.homeOf(ctx, p.User); err != nil {
			return err
		}
	}
	p.dir = path.Join(from, destination)
	isDir, _, err := p.lookUp(ctx, p.dir)
	if _, last := path.Split(destination); err != nil || isDir || last == "" || last == "." {
		return err
	}
	entries, errSeveral := 0, errors.New("there is more than one file")
	err = each(ctx, archive, func(header *tar.Header, _ io.Reader) error {
		depth := len(partsOf(header.Name))
		if depth >= p.depth {
			entries++
		}
		if entries > 1 || depth > p.depth || depth == p.depth && header.Typeflag == tar.TypeDir {
			return errSeveral
		}
		return nil
	})
	if errors.Is(err, errSeveral) {
		return nil
	}
	p.dir, p.rename = path.Dir(p.dir), path.Base(p.dir)
	return err
}

// lookUp takes a link to a directory for that directory.
func (p *placer) lookUp(ctx context.Context, name string) (isDir, exists bool, _ error) {
	found, err := p.Box.StatFile(name, true).Within(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return false, false, nil
	}
	return found.Status.Mode&syscall.S_IFMT == syscall.S_IFDIR, true, err
}

// placeOf gives an entry's path from dir, or nothing if it has none of its own.
func (p *placer) placeOf(name string, isDir bool) (string, error) {
	switch parts := partsOf(name); {
	case !fs.ValidPath(strings.ToValidUTF8(path.Clean(name), "?")):
		return "", fmt.Errorf("%.200q leads out of the archive", name)
	case len(parts) > p.depth:
		return path.Join(parts[p.depth:]...), nil
	case isDir:
		return "", nil
	case len(parts) < p.depth:
		return "", fmt.Errorf("the archive has %.200q, which is not one of the sources", name)
	default:
		return cmp.Or(p.rename, path.Base(name)), nil
	}
}

func (p *placer) put(ctx context.Context, to *tar.Writer, given *tar.Header, data io.Reader) (err error) {
	header := tar.Header{
		Typeflag: given.Typeflag, Linkname: given.Linkname, Size: given.Size, Mode: given.Mode & 0o7777, ModTime: given.ModTime,
		Uid: p.uid, Gid: p.gid, Format: tar.FormatGNU,
	}
	if p.mode >= 0 {
		header.Mode = p.mode
	}
	if header.Name, err = p.placeOf(given.Name, given.Typeflag == tar.TypeDir); err != nil || header.Name == "" {
		return err
	}
	switch given.Typeflag {
	case tar.TypeReg, tar.TypeSymlink, tar.TypeFifo:
	case tar.TypeLink:
		header.Linkname, err = p.placeOf(given.Linkname, false)
	case tar.TypeDir:
		var isDir, exists bool
		if !p.made[path.Dir(header.Name)] {
			isDir, exists, err = p.lookUp(ctx, path.Join(p.dir, header.Name))
		}
		if isDir { // it keeps its owner and mode, and a link such as /lib stays one
			return nil
		} else if exists && err == nil {
			err = fmt.Errorf("a directory cannot be copied onto the file %s", path.Join(p.dir, header.Name))
		}
		p.made[header.Name] = true
	default:
		err = fmt.Errorf("%.200q is not a file, a directory, a link or a FIFO", given.Name)
	}
	if err == nil {
		err = to.WriteHeader(&header)
	}
	if err == nil {
		_, err = io.Copy(to, data)
	}
	return err
}

// each reads an archive, which may be compressed.
func each(ctx context.Context, archive io.ReaderAt, visit func(*tar.Header, io.Reader) error) error {
	fromStart := func() io.Reader { return bufio.NewReaderSize(io.NewSectionReader(archive, 0, math.MaxInt64), 1<<16) }
	plain := fromStart()
	if expanded, err := gzip.NewReader(fromStart()); err == nil {
		plain = expanded
	}
	for entries := tar.NewReader(plain); ctx.Err() == nil; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.CopyN(io.Discard, plain, maxOutput) // the checksum comes last
			if err == nil || errors.Is(err, io.EOF) {
				return nil
			}
		}
		if err != nil {
			return fmt.Errorf("the upload is not a whole tar archive: %w", err)
		} else if err := visit(header, entries); err != nil {
			return err
		}
	}
	return ctx.Err()
}
