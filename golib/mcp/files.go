package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
)

const (
	maxFile    = 64 << 20
	maxEntries = 500
)

var errTooLarge = fmt.Errorf("the file tools take files of up to %d MiB: use `run`, with head, tail, grep or sed", maxFile>>20)

func read(ctx context.Context, box *sandbox, path string) ([]byte, error) {
	found, err := box.StatFile(path, true).Within(ctx)
	switch kind := found.Status.Mode & syscall.S_IFMT; {
	case errors.Is(err, syscall.ENOENT):
		return nil, fmt.Errorf("%w\nPaths are the sandbox's, and start from its workspace: `list_files` shows what is there", err)
	case err != nil:
		return nil, err
	case kind == syscall.S_IFDIR:
		return nil, fmt.Errorf("%s is a directory: use `list_files`", path)
	case kind != syscall.S_IFREG:
		return nil, fmt.Errorf("%s is a device, a pipe or a socket: use `run`", path)
	case found.Status.Size > maxFile:
		return nil, errTooLarge
	}
	file, err := box.ReadFile(path).Within(ctx)
	return file.Data, err
}

func checkText(path string, data []byte) error {
	if bytes.IndexByte(data[:min(len(data), 8000)], 0) < 0 { // git's test
		return nil
	}
	return fmt.Errorf("%s is not UTF-8 text, but %d bytes of %s: use `run` or `run_code` on it", path, len(data), http.DetectContentType(data))
}

type readArguments struct {
	Path string `json:"path"`
	lines
	target
}

func readFile(ctx context.Context, box *sandbox, asked readArguments) (*reply, error) {
	data, err := read(ctx, box, asked.Path)
	switch {
	case err != nil:
		return nil, err
	case len(data) == 0:
		return new(reply).note("The file is empty"), nil
	case strings.HasPrefix(http.DetectContentType(data), "image/") && !isText(data): // "BM" starts a bitmap, and some sentences
		r := new(reply)
		if err := r.image(data); err != nil {
			return nil, fmt.Errorf("the image cannot be shown, since %w", err)
		}
		return r, nil
	}
	if err := checkText(asked.Path, data); err != nil {
		return nil, err
	}
	return asked.page(data)
}

type writeArguments struct {
	Path    string `json:"path"`
	Content string `json:"content"`
	target
}

func writeFile(ctx context.Context, box *sandbox, asked writeArguments) (*reply, error) {
	if len(asked.Content) > maxFile {
		return nil, errTooLarge
	}
	_, err := box.WriteFile(asked.Path, []byte(asked.Content)).Within(ctx)
	return say("Wrote %d bytes to %s.", len(asked.Content), asked.Path), err
}

type editArguments struct {
	Path string `json:"path"`
	Old  string `json:"old_text" jsonschema:"exactly as in the file, with its indentation"`
	New  string `json:"new_text"`
	All  bool   `json:"replace_all,omitempty"`
	target
}

var toCRLF = strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")

func editFile(ctx context.Context, box *sandbox, asked editArguments) (*reply, error) {
	if asked.Old == "" {
		return nil, errors.New("old_text is empty: to make a file, use `write_file`")
	}
	data, err := read(ctx, box, asked.Path)
	if err = cmp.Or(err, checkText(asked.Path, data)); err != nil {
		return nil, err
	}
	text, before, after := string(data), asked.Old, asked.New
	// Models write LF, whatever the file has.
	crlfs := strings.Count(text, "\r\n")
	if crlfs > 0 && (crlfs == strings.Count(text, "\n") || !strings.Contains(text, before)) {
		before, after = toCRLF.Replace(before), toCRLF.Replace(after)
	}
	first, count := strings.Index(text, before), strings.Count(text, before)
	switch {
	case count == 0:
		return nil, fmt.Errorf("old_text is not in %s: read the file, and copy the text with its exact spaces and line ends", asked.Path)
	case !asked.All && first != strings.LastIndex(text, before):
		return nil, fmt.Errorf("old_text is in %s more than once: add the lines around it, or set `replace_all`", asked.Path)
	case len(text)+count*(len(after)-len(before)) > maxFile:
		return nil, errTooLarge
	}
	_, err = box.WriteFile(asked.Path, []byte(strings.ReplaceAll(text, before, after))).Within(ctx)
	return say("Replacements in %s: %d, from line %d.", asked.Path, count, 1+strings.Count(text[:first], "\n")), err
}

type listArguments struct {
	Path string `json:"path,omitempty" jsonschema:"default: the workspace"`
	target
}

func listFiles(ctx context.Context, box *sandbox, asked listArguments) (*reply, error) {
	directory := cmp.Or(asked.Path, ".")
	found, err := box.ListFiles(directory).Within(ctx)
	if err != nil {
		return nil, err
	} else if len(found.Names) == 0 {
		return new(reply).note("The directory is empty"), nil
	}
	var listing strings.Builder
	for i, name := range found.Names {
		if i == maxEntries || listing.Len() > maxText {
			return say("%s", &listing).note("%d more are left out. Use `run` with ls or find.", len(found.Names)-i), nil
		}
		entry, err := box.StatFile(directory+"/"+name, false).Within(ctx)
		if errors.Is(err, syscall.ENOENT) { // a running program has just removed it
			continue
		} else if err != nil {
			return nil, err
		}
		detail := " (special)"
		switch entry.Status.Mode & syscall.S_IFMT {
		case syscall.S_IFDIR:
			detail = "/"
		case syscall.S_IFLNK:
			detail = " (link)"
		case syscall.S_IFREG:
			detail = fmt.Sprintf(" (%d bytes)", entry.Status.Size)
		}
		fmt.Fprintln(&listing, readable([]byte(name))+detail)
	}
	return say("%s", &listing), nil
}
