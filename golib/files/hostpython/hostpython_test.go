package hostpython

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"deltabox/golib/api"
	"deltabox/golib/driver"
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
	type shown = driver.Python
	for name, test := range map[string]struct { // "@" stands for the host's root
		entries list
		python  api.Python
		want    shown
	}{
		"a virtual environment": {
			list{"venv/bin/python -> @/base/bin/python", "venv/bin/pip", "venv/lib/site/", "base/bin/python"},
			api.Python{Executable: "@/venv/bin/python", Prefixes: list{"@/venv", "@/base", "/usr"}, SitePackages: list{"@/venv/lib/site", "@/missing"}, InstallPrefix: "@/venv/"},
			shown{Executable: "@/venv/bin/python", InstallPrefix: "@/venv", Frozen: list{"@/base", "@/venv", "@/venv/bin/python", "@/venv/lib/site"}, Env: list{"PATH=@/venv/bin:" + system}},
		},
		"the user site": {
			list{"home/.local/lib/site/", "home/.local/bin/pip"},
			api.Python{UserBase: "@/home/.local", UserPackages: "@/home/.local/lib/site"},
			shown{Frozen: list{"@/home/.local/bin", "@/home/.local/lib/site"}, Env: list{"PYTHONUSERBASE=@/home/.local", "PATH=@/home/.local/bin:" + system}},
		},
		"a user site that is not there": {
			list{"home/.local/bin/pip"},
			api.Python{UserBase: "@/home/.local", UserPackages: "@/home/.local/lib/site"},
			shown{Env: list{"PATH=" + pipStandIn + ":" + system}},
		},
		"a start through ..": {
			list{"venv/bin/python"},
			api.Python{Executable: "@/project/../venv/bin/python", Prefixes: list{"@/project/../venv"}, InstallPrefix: "../venv"},
			shown{Executable: "@/venv/bin/python", InstallPrefix: "@/venv", Frozen: list{"@/venv", "@/venv/bin/python"}, Env: list{"PATH=@/venv/bin:" + pipStandIn + ":" + system}},
		},
		"a start through .. after a link": {
			list{"deep/python", "deep/pip", "deep/er/", "link -> deep/er"},
			api.Python{Executable: "@/link/../python"},
			shown{Executable: "@/link/../python", Frozen: list{"@/link/../python"}, Env: list{"PATH=@/link/..:" + system}},
		},
		"a loop of links": {
			list{"bin/python -> python"},
			api.Python{Executable: "@/bin/python"},
			shown{Executable: "@/bin/python", Env: list{"PATH=@/bin:" + pipStandIn + ":" + system}},
		},
		"of sys.path, what has been installed": {
			list{"target/a-1.dist-info/", "scripts/a.py", "project/pyproject.toml", "project/a-1.dist-info/", "x/lib/python3.9/os.py", "x/lib/libpython3.9.so.1.0"},
			api.Python{ImportPath: list{"", "target", "@/scripts", "@/project", "@/target", "@/x/lib/python3.9", "@/missing"}},
			shown{Frozen: list{"@/target", "@/x/lib/libpython3.9.so.1.0", "@/x/lib/python3.9"}, Added: list{"@/target"}, Env: list{"PYTHONPATH=@/target", "PATH=" + pipStandIn + ":" + system}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := host(t, test.entries...)
			p := &test.python
			for _, texts := range []list{p.Prefixes, p.SitePackages, p.ImportPath} {
				for i := range texts {
					texts[i] = strings.ReplaceAll(texts[i], "@", root)
				}
			}
			for _, text := range []*string{&p.Executable, &p.UserBase, &p.UserPackages, &p.InstallPrefix} {
				*text = strings.ReplaceAll(*text, "@", root)
			}
			if got, want := fmt.Sprintf("%q", Show(*p, "", "")), strings.ReplaceAll(fmt.Sprintf("%q", test.want), "@", root); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		})
	}
}

func TestADirectoryIsSearchedOnce(t *testing.T) {
	if got := searchPath([]string{"/usr/bin"}); got != "/usr/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/bin" {
		t.Error(got)
	}
}
