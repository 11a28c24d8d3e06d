package installed

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"deltabox/golib/sys/fsops"
)

func TestOfACondaPrefixWhatItsPackagesList(t *testing.T) {
	top, _ := filepath.EvalSymlinks(t.TempDir())
	prefix := top + "/conda[1]"
	for name, text := range map[string]string{
		"conda-meta/a.json": `{"files": ["ssl/cert.pem", "share/linked"]}`, "conda-meta/state": "", ".condarc": "",
		"ssl/cert.pem": "", "lib/libz.so": "", "lib/python3.9/os.py": "", "lib/python3.9/site-packages/a.py": "",
		"etc/conda/activate.d/env_vars.sh": "", "envs/other/bin/python": "", "pkgs/a/linked": "", "share/mine": "",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(prefix+"/"+name), 0o700), os.WriteFile(prefix+"/"+name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(os.Symlink("../pkgs/a/linked", prefix+"/share/linked"), os.Symlink(".", prefix+"/lib/python3.9/site-packages/loop")); err != nil {
		t.Fatal(err)
	}
	files, err := Scan(t.Context(), Selection{Root: prefix, Paths: []string{prefix}}, Observer{})
	var got []string
	for _, f := range files {
		if fsops.IsRegular(&f.Stat) {
			got = append(got, f.Path[len(prefix)+1:])
		}
	}
	want := "conda-meta/a.json lib/libz.so lib/python3.9/os.py lib/python3.9/site-packages/a.py share/linked ssl/cert.pem"
	if strings.Join(got, " ") != want || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
