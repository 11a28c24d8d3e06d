package frozen

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"deltabox/golib/files/installed"
	"deltabox/golib/sys/fsops"
)

// Parts has a digest of the contents of each package, program and standard library in a copy, by its path.
// They are the same on any machine where the same has been installed.
type Parts map[string]string

// FirstMissingIn gives a part that the others lack, or have with other contents. It gives "" if there is none.
func (p Parts) FirstMissingIn(others Parts) string {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if others[name] != p[name] {
			return name
		}
	}
	return ""
}

var partPatterns = []*regexp.Regexp{
	regexp.MustCompile(`^.*?/(site|dist)-packages/[^/]+`),
	regexp.MustCompile(`^.*?/lib[^/]*/(python|pypy)\d\.\d+t?/`),
}

func partOf(name string, selection *installed.Selection) string {
	for _, pattern := range partPatterns {
		if part := pattern.FindString(name); part != "" {
			return strings.TrimSuffix(part, "/")
		}
	}
	top := selection.Root
	for _, dir := range selection.Paths {
		if installed.Within(name, dir) && len(dir) > len(top) {
			top = dir
		}
	}
	steps := strings.SplitN(name[len(top):], "/", 4)
	return top + strings.Join(steps[:min(len(steps), 3)], "/")
}

// LivePart gives the digest of a part that is a single file or link, as the host has it now.
func LivePart(ctx context.Context, name string) string {
	selection := installed.Selection{Root: path.Dir(name), Paths: []string{name}}
	if info, err := os.Lstat(name); err != nil || info.IsDir() {
		return ""
	}
	files, _ := installed.Scan(ctx, selection, installed.Observer{})
	sums := make([]sum, len(files))
	for i := range files {
		if !fsops.IsRegular(&files[i].Stat) {
			continue
		}
		if source, err := openSource(&files[i]); err == nil {
			sums[i], _ = sumOf(source) // what cannot be read differs
			source.Close()
		}
	}
	return partsOf(&selection, files, sums)[name]
}

// partsOf takes the digest of each regular file.
func partsOf(selection *installed.Selection, files []installed.File, sums []sum) Parts {
	hashes := map[string]hash.Hash{}
	for i := range files {
		f := &files[i]
		if f.Bytecode || fsops.IsDir(&f.Stat) || strings.HasSuffix(f.Path, "/pyvenv.cfg") {
			continue
		}
		part := partOf(f.Path, selection)
		if hashes[part] == nil {
			hashes[part] = sha256.New()
		}
		// An installer's records say when and how it ran. Their names have the version.
		if !strings.HasSuffix(part, ".dist-info") && !strings.Contains(part, "/conda-meta/") {
			fmt.Fprintf(hashes[part], "%q %q %x\n", f.Path, f.Text, sums[i])
		}
	}
	parts := Parts{}
	for part, hash := range hashes {
		parts[part] = string(hash.Sum(nil)[:16])
	}
	return parts
}
