package git

import (
	"bytes"
	"cmp"
	"slices"

	"deltabox/golib/api"
)

// LeftOffDisk says whether a file is missing from the new state only because a sparse checkout leaves it out.
func (d *Directory) LeftOffDisk(name string) bool {
	entry := d.repository[New].index().find(d.inRepository + name)
	return entry != nil && entry.Skipped
}

// Judge says how git holds a file that differs on disk, and whether git then sees a change.
func (d *Directory) Judge(name string, old, new api.Blob) (form api.Form, isChange bool) {
	form = api.Form{Path: d.outer.Prefix + d.inWorkspace + name, OldFlags: d.formOf(Old, name, old, old), NewFlags: d.formOf(New, name, new, old)}
	after := Held(new, form.NewFlags)
	if old.Mode == 0 { // a sparse checkout may have grown
		entry := d.repository[Old].index().find(d.inRepository + name)
		return form, entry == nil || !entry.Skipped || !bytes.Equal(entry.ID, ObjectID(after.Data, d.repository[Old].objectForm()))
	}
	return form, old.Mode != new.Mode || !bytes.Equal(Held(old, form.OldFlags).Data, after.Data)
}

func (d *Directory) formOf(side int, name string, file, old api.Blob) api.FormFlags {
	form, repo, path := d.outer.objectForm(), d.repository[side], d.inRepository+name
	if file.Mode == 0 || file.Mode == api.LinkMode {
		return form
	}
	overrides := parseAttributes(repo.Settings.IgnoreCase, File{Text: repo.Overrides})
	attributes := attributesOf(path, slices.Concat(d.attributes[side](), overrides))
	if attributes["diff"] == unset {
		form |= api.FormBinary
	}
	if attributes["filter"] == "lfs" && repo.Settings.LFS {
		return form | api.FormLFS
	}
	if attributes["ident"] == set {
		form |= api.FormIdent
	}
	if !bytes.Contains(file.Data, crlf) {
		return form
	}
	switch text := textMode(attributes, repo.Settings); {
	case text == set, text == "auto" && looksLikeText(file.Data) && !d.mayHoldCRLF(path, old, form):
		form |= api.FormLF
	}
	return form
}

var crlf = []byte("\r\n")

// textMode gives set, unset or "auto".
func textMode(attributes map[string]string, settings Settings) string {
	known := func(state string) string {
		return map[string]string{set: set, "input": set, unset: unset, "auto": "auto"}[state]
	}
	switch mode := cmp.Or(known(attributes["text"]), known(attributes["crlf"])); {
	case mode != "":
		return mode
	case attributes["eol"] == "lf" || attributes["eol"] == "crlf":
		return set
	case isTrue(settings.AutoCRLF):
		return "auto"
	default:
		return unset
	}
}

// mayHoldCRLF is about the file in the index: if that has CRLF, git converts nothing by itself. The index has only its
// name, so the old file on disk is the evidence.
func (d *Directory) mayHoldCRLF(path string, old api.Blob, form api.FormFlags) bool {
	repo := d.repository[Old]
	entry := repo.index().find(path)
	return entry != nil && bytes.Contains(old.Data, crlf) && !bytes.Equal(entry.ID, ObjectID(Held(old, form|api.FormLF).Data, repo.objectForm()))
}

// looksLikeText is git's test: no NUL, no CR by itself, and few control characters.
func looksLikeText(data []byte) bool {
	var printable, control int
	for i, c := range data {
		switch {
		case c == 0, c == '\r' && !bytes.HasPrefix(data[i:], crlf):
			return false
		case c == '\r', c == '\n', c == 0x1a && i == len(data)-1:
		case c == 0x7f, c < ' ' && c != '\b' && c != '\t' && c != 0x1b && c != '\f':
			control++
		default:
			printable++
		}
	}
	return printable>>7 >= control
}
