package unpack_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"deltabox/golib/fault"
	"deltabox/golib/oci/imagetest"
	"deltabox/golib/oci/unpack"
	"deltabox/golib/sys/fsops"
	"deltabox/golib/sys/ids"
)

func TestMain(m *testing.M) { imagetest.Main(m) }

var must = imagetest.Must

func flatten(root string, kind unpack.Kind, layers ...[]byte) error {
	tree, err := unpack.New(root)
	if err != nil {
		return err
	}
	defer tree.Close()
	for _, layer := range layers {
		if err := tree.Apply(bytes.NewReader(layer), kind); err != nil {
			return err
		}
	}
	_, err = tree.Finish()
	return err
}

func unpacked(t *testing.T, layers ...[]byte) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "root")
	must(t, flatten(root, unpack.Layer, layers...))
	return root
}

// layersOf splits layers at " | ", and their entries at ", ".
func layersOf(t *testing.T, text string) (layers [][]byte) {
	for layer := range strings.SplitSeq(text, " | ") {
		layers = append(layers, imagetest.Tar(t, strings.Split(layer, ", ")...))
	}
	return layers
}

// listing is in the form that layersOf takes.
func listing(t *testing.T, root string) string {
	var lines []string
	must(t, fsops.InDir(unix.AT_FDCWD, root, func(dir int) error {
		return fsops.Walk(dir, func(name string, stat *unix.Stat_t) (err error) {
			var data []byte
			var target string
			switch {
			case fsops.IsDir(stat):
				name += "/"
			case fsops.IsSymlink(stat):
				target, err = fsops.Readlink(dir, name)
				name += " -> " + target
			case fsops.IsRegular(stat):
				data, err = os.ReadFile(filepath.Join(root, name))
				name += "=" + string(data)
			}
			lines = append(lines, name)
			return err
		})
	}))
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

func statOf(t *testing.T, root, name string) unix.Stat_t {
	t.Helper()
	stat, err := fsops.Stat(unix.AT_FDCWD, filepath.Join(root, name))
	must(t, err)
	return stat
}

func TestLayers(t *testing.T) {
	long := strings.Repeat("n", 255)
	for name, c := range map[string]struct{ layers, want string }{
		"directories merge":             {"d/, d/a=1, d/b=1 | d/, d/b=2", "d/, d/a=1, d/b=2"},
		"whiteouts":                     {"a=1, d/e/f=1, k=1 | .wh.a=, .wh.d=, .wh.absent=, no/.wh.x=, k/.wh.x=", "k=1"},
		"a whiteout spares its layer":   {"a=1, b=1 | a=2, .wh.a=, .wh.b=, b=2", "a=2, b=2"},
		"a remade directory":            {"d/old=1 | d/, d/new=2, .wh.d=", "d/, d/new=2"},
		"a whiteout of a link":          {"d/a=1, l -> d | .wh.l=", "d/, d/a=1"},
		"opaque first":                  {"d/a=1, d/e/a=1, k=1 | d/, d/.wh..wh..opq=, d/e/b=2", "d/, d/e/, d/e/b=2, k=1"},
		"opaque last":                   {"d/a=1, d/e/a=1, k=1 | d/e/b=2, d/.wh..wh..opq=", "d/, d/e/, d/e/b=2, k=1"},
		"an opaque root":                {"a=1 | b=2, .wh..wh..opq= | c=3", "b=2, c=3"},
		"types change":                  {"d/x=1, f=1, l -> d | l/, f/, d=2", "d=2, f/, l/"},
		"a file replaces a link":        {"t=1, l -> t | l=2", "l=2, t=1"},
		"through a link":                {"usr/lib/a=1, lib -> usr/lib | lib/b=2, lib/.wh.a=", "lib -> usr/lib, usr/, usr/lib/, usr/lib/b=2"},
		"through absolute links":        {"run/, var/run -> /run | var/run/a=1", "run/, run/a=1, var/, var/run -> /run"},
		"through a dangling link":       {"lib -> usr/lib, lib/a=1", "lib -> usr/lib, usr/, usr/lib/, usr/lib/a=1"},
		"dots after a link":             {"a/b/, l -> a/b, m -> l/.. | m/x=1", "a/, a/b/, a/x=1, l -> a/b, m -> l/.."},
		"opaque spares a linked write":  {"d/a=1, l -> d | l/b=2, d/.wh..wh..opq=", "d/, d/b=2, l -> d"},
		"whiteouts below a new link":    {"lib/a=1, usr/a=1 | lib -> usr, lib/.wh.a=", "lib -> usr, usr/, usr/a=1"},
		"a hard link keeps what it had": {"a=1, b => a, c => ./b | a=2, .wh.b=, d => /c, d => d", "a=2, c=1, d=1"},
		"the records of aufs":           {".wh..wh.plnk/, .wh..wh.plnk/1=x, .wh..wh.aufs=, a=1", "a=1"},
		"odd names":                     {"./, /a=1, ./b//c/../d=2, \xff\n*=3, ..e=4, " + long + "=5", "..e=4, a=1, b/, b/d=2, " + long + "=5, \xff\n*=3"},
	} {
		if got := listing(t, unpacked(t, layersOf(t, c.layers)...)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAWholeRootHasNoWhiteouts(t *testing.T) {
	root := filepath.Join(t.TempDir(), "root")
	must(t, flatten(root, unpack.WholeRoot, imagetest.Tar(t, "a=1", ".wh.a=2")))
	if got := listing(t, root); got != ".wh.a=2, a=1" {
		t.Errorf("got %q", got)
	}
}

// beside makes a place for a root, next to a file that nothing may touch.
func beside(t *testing.T) (dir string, check func(what string)) {
	dir = t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "out"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "out/secret"), []byte("s"), 0o600))
	state := func() string {
		out, secret := statOf(t, dir, "out"), statOf(t, dir, "out/secret")
		return fmt.Sprint(listing(t, dir), out.Mode, out.Mtim, secret.Mode, secret.Mtim, secret.Ctim, secret.Nlink)
	}
	before := state()
	return dir, func(what string) {
		t.Helper()
		must(t, os.RemoveAll(filepath.Join(dir, "root")))
		if after := state(); after != before {
			t.Fatalf("%s changed %s to %s", what, before, after)
		}
	}
}

func TestNothingLeadsOutOfTheRoot(t *testing.T) {
	dir, check := beside(t)
	for text, refusal := range map[string]string{
		"../out/new=1":                         "out of the root",
		"a/../../out/new=1":                    "out of the root",
		"h => ../out/secret":                   "out of the root",
		"h => DIR/out/secret":                  "not in the image",
		"l -> DIR/out, h => l/secret":          "not in the image",
		"l -> ../out | h => l/secret":          "not in the image",
		"d/, h => d":                           "is a directory",
		"d/f=1, d => d/f":                      "not in the image",
		".wh...=":                              "names no file",
		"d/, d/.wh..=":                         "names no file",
		". -> DIR/out":                         "must be a directory",
		"a -> b, b -> a, a/x=1":                "too many levels",
		"f=1, f/x=1":                           "not a directory",
		strings.Repeat("n", 256) + "=1":        "too long",
		"DIR/out/secret=1":                     "",
		"l -> DIR/out, l/secret=1, l/":         "",
		"l -> ../out, l/secret=1":              "",
		"l -> ../out/secret, h => l, h=1, l=1": "",
		"l -> .., m -> l/../out | m/new=1":     "",
		"l -> ../out | l/.wh.secret=":          "",
		"l -> DIR/out | l/.wh..wh..opq=":       "",
		"d/l -> ../../out | .wh.d=":            "",
		"d/secret/ | d -> ../out":              "",
		"d/x=1, d -> ../out, d/secret=1":       "",
	} {
		text = strings.ReplaceAll(text, "DIR", dir)
		err := flatten(filepath.Join(dir, "root"), unpack.Layer, layersOf(t, text)...)
		if refusal != "" {
			imagetest.Refused(t, err, fault.InvalidArgument, refusal)
		} else if err != nil {
			t.Errorf("%s: %v", text, err)
		}
		check(text)
	}
}

func TestRandomArchivesStayInsideAndFailOnlyByTheirOwnFault(t *testing.T) {
	dir, check := beside(t)
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name := func() string { return pick("", "", "a/", "b/", "a/b/") + pick("a", "b", "secret") }
	for range 500 {
		text := "a/"
		for range 6 {
			text += pick(", ", ", ", " | ") + pick(name()+"/", name()+"=1", name()+" => "+name(),
				name()+" -> "+pick("..", "../out", "../../out", dir+"/out", name()),
				pick("", "a/", "b/")+pick(".wh.a=", ".wh.secret=", ".wh..wh..opq="))
		}
		tree, err := unpack.New(filepath.Join(dir, "root"))
		must(t, err)
		for _, layer := range layersOf(t, text) {
			if err := tree.Apply(bytes.NewReader(layer), unpack.Layer); err != nil && !fault.Is(err, fault.InvalidArgument) {
				t.Errorf("%s: %v", text, err)
			}
		}
		tree.Close()
		check(text)
	}
}

func TestCutAndDamagedArchives(t *testing.T) {
	whole := imagetest.Tar(t, "a="+strings.Repeat("x", 2000))
	for text, layer := range map[string][]byte{"cut short": whole[:1000], "damaged": whole[512:]} {
		imagetest.Refused(t, flatten(filepath.Join(t.TempDir(), "root"), unpack.Layer, layer), fault.InvalidArgument, text)
	}
}

func entry(text string, change func(*tar.Header)) imagetest.Entry {
	made := imagetest.Parse(text)
	change(&made.Header)
	return made
}

func TestModesTimesAndLinks(t *testing.T) {
	exact := time.Unix(1_600_000_000, 123)
	mode := func(mode int64) func(*tar.Header) {
		return func(h *tar.Header) { h.Mode, h.ModTime = mode, exact }
	}
	root := unpacked(t,
		imagetest.Pack(t, entry("./", mode(0o700)), entry("closed/", mode(0)), entry("tmp/", mode(0o1777)),
			entry("su=1", mode(0o4755)), entry("link -> su", mode(0o777)),
			entry("fifo=", func(h *tar.Header) { mode(0o662)(h); h.Typeflag = tar.TypeFifo })),
		imagetest.Tar(t, "closed/a=1", "hard => su", "implied/a=1"))
	for name, want := range map[string]uint32{
		"closed": unix.S_IFDIR, "tmp": unix.S_IFDIR | 0o1777, "su": unix.S_IFREG | 0o4755,
		"link": unix.S_IFLNK | 0o777, "fifo": unix.S_IFIFO | 0o662,
	} {
		if stat := statOf(t, root, name); stat.Mode != want || stat.Mtim.Nano() != exact.UnixNano() {
			t.Errorf("%s has mode %o and time %v", name, stat.Mode, stat.Mtim)
		}
	}
	for _, name := range []string{".", "implied"} {
		if stat := statOf(t, root, name); stat.Mode != unix.S_IFDIR|0o755 || stat.Mtim.Sec != 0 {
			t.Errorf("%s has mode %o and time %v", name, stat.Mode, stat.Mtim)
		}
	}
	if statOf(t, root, "hard").Ino != statOf(t, root, "su").Ino {
		t.Error("the hard link is a copy")
	}
}

func TestOwners(t *testing.T) {
	owned := func(id int) func(*tar.Header) {
		return func(h *tar.Header) { h.Uid, h.Gid, h.Mode = id, id, 0o6755 }
	}
	beyond := 1 << 33
	if uid, _ := ids.Caller(); uid != 0 {
		beyond = uid // the host's root
	}
	root := unpacked(t, imagetest.Pack(t, entry("dir/", owned(7)), entry("file=1", owned(7)), entry("link -> file", owned(7)),
		entry("beyond=1", owned(beyond)), entry("negative=1", owned(-1)), imagetest.Parse("dir/implied/a=1")))
	shown := func(name string) unix.Stat_t {
		stat, err := ids.Stat(unix.AT_FDCWD, filepath.Join(root, name))
		if err != nil {
			t.Fatal(err)
		}
		return stat
	}
	for name, want := range map[string]uint32{"dir": 7, "file": 7, "link": 7, "beyond": 0, "negative": 0, "dir/implied": 0} {
		stat := shown(name)
		if stat.Uid != want || stat.Gid != want || want == 0 && stat.Mode&unix.S_ISUID != 0 {
			t.Errorf("%s has owner %d:%d and mode %o", name, stat.Uid, stat.Gid, stat.Mode)
		}
	}
	if mode := shown("file").Mode & 0o7777; mode != 0o6755 {
		t.Errorf("the mode is %o", mode)
	}
}

func TestNothingIsLeftThatOverlayfsWouldObey(t *testing.T) {
	marked := func(h *tar.Header) {
		h.PAXRecords = map[string]string{}
		for _, name := range []string{"user.note", "user.overlay.opaque", "trusted.overlay.opaque", "security.capability"} {
			h.PAXRecords[unpack.AttributeRecord+name] = "y"
		}
	}
	root := unpacked(t, imagetest.Tar(t, "device=old"), imagetest.Pack(t, entry("d/", marked), entry("f=1", marked),
		entry("device=", func(h *tar.Header) { h.Typeflag = tar.TypeChar }), imagetest.Parse("hard => device")))
	if got := listing(t, root); got != "d/, f=1" {
		t.Errorf("got %q", got)
	}
	for _, name := range []string{"d", "f"} {
		fd, err := fsops.OpenRead(unix.AT_FDCWD, filepath.Join(root, name), 0)
		must(t, err)
		extended, err := fsops.ReadExtended(fd, func(name string) bool { return name != "security.selinux" })
		fsops.Close(fd)
		if err != nil || len(extended) != 1 || extended["user.note"] != "y" {
			t.Errorf("%s has %v (%v)", name, extended, err)
		}
	}
}

func TestZerosBecomeHoles(t *testing.T) {
	hole := string(make([]byte, 1<<20))
	root := unpacked(t, imagetest.Tar(t, "f="+hole+"x"+hole))
	if stat := statOf(t, root, "f"); listing(t, root) != "f="+hole+"x"+hole || stat.Blocks*512 > 1<<19 {
		t.Errorf("the file has %d bytes in %d blocks", stat.Size, stat.Blocks)
	}
}
