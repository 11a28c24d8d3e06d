package microvm

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"deltabox/golib/microvm/control"
)

const (
	base = "image-0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	// Users have stored this. It must stay readable.
	format1 = "deltabox microvm checkpoint 1\n" +
		`{"id":"00000000000000aa","name":"Y2Fm6Q==","ancestors":["00000000000000bb"],"created_ns":1798347600000000000,` +
		`"base":"` + base + `","memory_mib":2048,"cpus":2,"limits":{"memory":1,"pids":2,"disk":3}}` + "\n" +
		"73d06e20d52fc77915e0870681a5912c4e4bc423e5c78b5652a377b01f3a2218\n"
)

func TestTheFirstFormatIsReadAndWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "saved")
	if err := os.WriteFile(path, []byte(format1+"the guest's part"), 0o600); err != nil {
		t.Fatal(err)
	}
	a, err := openArchive(path)
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	wanted := record{
		ID: "00000000000000aa", Name: []byte("caf\xe9"), Ancestors: []string{"00000000000000bb"}, Created: 1798347600000000000,
		Shape: control.Shape{Base: base, MemoryMiB: 2048, CPUs: 2}, Limits: recordedLimits{Memory: 1, PIDs: 2, Disk: 3},
	}
	if rest, _ := io.ReadAll(a); !reflect.DeepEqual(a.record, wanted) || string(rest) != "the guest's part" {
		t.Errorf("got %+v and %q", a.record, rest)
	}
	var written bytes.Buffer
	if err := wanted.write(&written); err != nil || written.String() != format1 {
		t.Errorf("wrote %q (%v)", &written, err)
	}
}
