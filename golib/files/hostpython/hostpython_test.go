package hostpython

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const system = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// host makes directories ("name/"), links ("name -> target") and files, and works in the directory "project".
func host(t *testing.T, entries ...string) string {
	root := resolve(t.TempDir())
	for _, entry := range append(entries, "home/", "project/") {
		name, target, isLink := strings.Cut(root+"/"+entry, " -> ")
		err := os.MkdirAll(filepath.Dir(name), 0o755)
		if err == nil && isLink {
			err = os.Symlink(strings.ReplaceAll(target, "@", root), name)
		} else if err == nil && !strings.HasSuffix(name, "/") {
			err = os.WriteFile(name, nil, 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("HOME", root+"/home")
	t.Chdir(root + "/project")
	return root
}

func TestWhatIsShown(t *testing.T) {
	type list = []string
	for name, test := range map[string]struct { // "@" stands for the host's root
		entries list
		python  Python
		want    Shown
	}{
		"a virtual environment, with each link to its program": {
			list{"venv/bin/python -> ../../links/python", "venv/bin/pip", "venv/lib/site/", "links/python -> @/base/bin/python", "base/bin/python"},
			Python{Executable: "@/venv/bin/python", Prefixes: list{"@/venv", "@/base", "@/venv"}, SitePackages: list{"@/venv/lib/site", "@/missing"}, InstallPrefix: "@/venv/"},
			Shown{"@/venv/bin/python", "@/venv", list{"@/base", "@/links/python", "@/venv"}, list{"PATH=@/venv/bin:" + system}},
		},
		"paths are sorted by their parts, under both names": {
			list{"a/b/c/", "a-b/", "a.b/", "link -> a-b"},
			Python{SitePackages: list{"@/link", "@/a.b", "@/a/b/c", "@/a/b/"}},
			Shown{"", "", list{"@/a/b", "@/a-b", "@/a.b", "@/link"}, list{"PATH=" + pipStandIn + ":" + system}},
		},
		"prefixes that hold the user's files": {
			list{"project/bin/", "project/pyvenv.cfg", "project/secret", "home/lib/", "home/.local -> ../local", "local/include/", "local/share/"},
			Python{Prefixes: list{"@/project", "@/home", "@/local"}},
			Shown{"", "", list{"@/home/lib", "@/local/include", "@/project/bin", "@/project/pyvenv.cfg"}, list{"PATH=" + pipStandIn + ":" + system}},
		},
		"the user site": {
			list{"home/.local/lib/site/", "home/.local/bin/pip"},
			Python{UserBase: "@/home/.local", UserPackages: "@/home/.local/lib/site"},
			Shown{"", "", list{"@/home/.local/bin", "@/home/.local/lib/site"}, list{"PYTHONUSERBASE=@/home/.local", "PATH=@/home/.local/bin:" + system}},
		},
		"a user site that is not there": {
			list{"home/.local/bin/pip"},
			Python{UserBase: "@/home/.local", UserPackages: "@/home/.local/lib/site"},
			Shown{"", "", nil, list{"PATH=" + pipStandIn + ":" + system}},
		},
		"a start through ..": {
			list{"venv/bin/python"},
			Python{Executable: "@/project/../venv/bin/python", Prefixes: list{"@/project/../venv"}, InstallPrefix: "../venv"},
			Shown{"@/venv/bin/python", "@/venv", list{"@/venv"}, list{"PATH=@/venv/bin:" + pipStandIn + ":" + system}},
		},
		"a start through .. after a link": {
			list{"deep/python", "deep/pip", "deep/er/", "link -> deep/er"},
			Python{Executable: "@/link/../python"},
			Shown{"@/link/../python", "", list{"@/deep/python", "@/python"}, list{"PATH=@/link/..:" + system}},
		},
		"a loop of links": {
			list{"bin/python -> python"},
			Python{Executable: "@/bin/python"},
			Shown{"@/bin/python", "", nil, list{"PATH=@/bin:" + pipStandIn + ":" + system}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := host(t, test.entries...)
			one := func(text string) string { return strings.ReplaceAll(text, "@", root) }
			all := func(texts list) (placed list) {
				for _, text := range texts {
					placed = append(placed, one(text))
				}
				return placed
			}
			p, w := test.python, test.want
			got := Show(Python{one(p.Executable), all(p.Prefixes), all(p.SitePackages), one(p.UserBase), one(p.UserPackages), one(p.InstallPrefix)})
			if want := (Shown{one(w.Executable), one(w.InstallPrefix), all(w.Paths), all(w.Env)}); !reflect.DeepEqual(got, want) {
				t.Errorf("got  %q\nwant %q", got, want)
			}
		})
	}
}

func TestADirectoryIsSearchedOnce(t *testing.T) {
	if got := searchPath([]string{"/usr/bin"}); got != "/usr/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/bin" {
		t.Error(got)
	}
}

func TestTheAnswerStaysForTheSameFacts(t *testing.T) {
	root := host(t, "venv/bin/")
	python := Python{Prefixes: []string{root + "/venv"}}
	Show(python).Paths[0] = "the caller's own"
	t.Chdir(root + "/venv")
	if got := Show(python).Paths; !slices.Equal(got, []string{root + "/venv"}) {
		t.Errorf("the same facts gave %q", got)
	}
	python.InstallPrefix = root
	if got := Show(python).Paths; !slices.Equal(got, []string{root + "/venv/bin"}) {
		t.Errorf("other facts gave %q", got)
	}
}
