package transfer

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/microvm/protocol"
)

var generous = Options{Limit: 1 << 30, ModeMask: unix.S_ISUID}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

type facts struct {
	mode     fs.FileMode
	modified int64
	links    uint64
	content  string
}

func survey(t *testing.T, root string) map[string]facts {
	t.Helper()
	found := map[string]facts{}
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		var stat unix.Stat_t
		if err = errors.Join(err, unix.Lstat(path, &stat)); err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		found[strings.TrimPrefix(path, root)] = facts{info.Mode(), info.ModTime().UnixNano(), stat.Nlink, content}
		return nil
	}))
	return found
}

func TestATreeArrivesAsItWas(t *testing.T) {
	source, target := t.TempDir(), filepath.Join(t.TempDir(), "new", "copy")
	at := func(name string) string { return filepath.Join(source, name) }
	check(t, os.MkdirAll(at("a/empty"), 0o750), os.WriteFile(at("a/\xff odd\nname"), []byte("caf\xe9\r\n"), 0o751),
		os.WriteFile(at("large"), bytes.Repeat([]byte("1234567"), chunkSize), 0o400), os.Link(at("large"), at("a/same")),
		os.WriteFile(at("sparse"), []byte("x"), 0o600), os.Truncate(at("sparse"), 8<<20),
		os.Symlink("../nowhere", at("link")), unix.Mkfifo(at("fifo"), 0o640), os.Chtimes(at("a"), time.Unix(1, 2), time.Unix(3, 4)))
	var stream bytes.Buffer
	check(t, Send(&stream, source, nil))
	if stream.Len() > 9*chunkSize {
		t.Errorf("%d bytes were sent: a hole or a second name was", stream.Len())
	}
	sent := stream.Bytes()
	for range 2 { // the second joins the first
		check(t, Receive(bytes.NewReader(sent), target, generous))
		if got, wanted := survey(t, target), survey(t, source); !maps.Equal(got, wanted) {
			t.Fatalf("got %.20v, not %.20v", got, wanted)
		}
	}
}

func forge(t *testing.T, messages ...any) *bytes.Buffer {
	t.Helper()
	var stream bytes.Buffer
	for _, message := range messages {
		check(t, protocol.Write(&stream, message))
	}
	return &stream
}

func dir(name string) entry  { return entry{Name: name, Mode: unix.S_IFDIR | 0o755} }
func file(name string) entry { return entry{Name: name, Mode: unix.S_IFREG | 0o644, Size: 4} }

var data, end = chunk{Data: []byte("evil")}, entry{}

func TestAForgedTransferWritesNothingOutsideItsTarget(t *testing.T) {
	outside := t.TempDir()
	check(t, os.WriteFile(outside+"/victim", []byte("safe"), 0o600))
	before := survey(t, outside)
	link := func(target string) entry { return entry{Name: "x", Mode: unix.S_IFLNK | 0o777, Target: target} }
	shared := file("x")
	shared.Shared = true
	for name, messages := range map[string][]any{
		"a name that climbs":       {dir(""), dir(".."), file("victim"), data, chunk{}, end, end},
		"a path for a name":        {dir(""), file(outside + "/victim"), data, chunk{}, end},
		"a directory over a link":  {dir(""), link(outside), dir("x"), file("victim"), data, chunk{}, end, end},
		"a file over a link":       {dir(""), link(outside + "/victim"), file("x"), data, chunk{}, end},
		"a second name for a link": {dir(""), shared, chunk{}, link(outside + "/victim"), entry{Name: "y", Mode: unix.S_IFREG, SameAs: 1}, end},
		"an unsent first name":     {dir(""), entry{Name: "y", Mode: unix.S_IFREG, SameAs: 7}, end},
		"a link at the top":        {link(outside)},
	} {
		_ = Receive(forge(t, messages...), filepath.Join(t.TempDir(), "target"), generous)
		if !maps.Equal(survey(t, outside), before) {
			t.Fatalf("%s reached outside", name)
		}
	}
}

func TestAForgedTransferGivesNoPrivilege(t *testing.T) {
	target := filepath.Join(t.TempDir(), "target")
	if err := Receive(forge(t, dir(""), entry{Name: "disk", Mode: unix.S_IFBLK | 0o666}, end), target, generous); err == nil {
		t.Error("a device was taken")
	}
	check(t, Receive(forge(t, dir(""), entry{Name: "su", Mode: unix.S_IFREG | unix.S_ISUID | 0o755}, chunk{}, end), target, generous))
	if found := survey(t, target); len(found) != 2 || found["/su"].mode != 0o755 {
		t.Errorf("got %v", found)
	}
}

func TestAnEndlessTransferIsCutOff(t *testing.T) {
	for _, endless := range [][]any{{data}, {chunk{}, file("again")}} {
		stream := forge(t, append([]any{dir(""), file("x")}, slices.Repeat(endless, 100)...)...)
		if err := Receive(stream, t.TempDir(), Options{Limit: 50 * entryCost}); !fault.Is(err, fault.LimitExceeded) {
			t.Errorf("got %v", err)
		}
	}
	deep := forge(t, slices.Repeat([]any{dir("d")}, 2*maxDepth)...)
	if err := Receive(deep, t.TempDir(), generous); err == nil || !strings.Contains(err.Error(), "directories deep") {
		t.Errorf("got %.100v", err)
	}
}

func TestAFileThatBreaksOffLeavesTheOldOne(t *testing.T) {
	parent := t.TempDir()
	check(t, os.WriteFile(parent+"/kept", []byte("safe"), 0o600))
	if Receive(forge(t, file(""), data), parent+"/kept", generous) == nil {
		t.Error("half a file was taken for a whole one")
	}
	if found := survey(t, parent); len(found) != 2 || found["/kept"].content != "safe" {
		t.Errorf("got %v", found)
	}
}
