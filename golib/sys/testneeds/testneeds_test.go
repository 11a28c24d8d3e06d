package testneeds_test

import (
	"fmt"
	"runtime"
	"testing"

	"deltabox/golib/sys/testneeds"
)

// recorder ends its goroutine as a test does, and tells how.
type recorder struct {
	testing.TB
	outcome chan string
}

func (r recorder) Fatalf(format string, args ...any) { r.end("failed, "+format, args...) }
func (r recorder) Skipf(format string, args ...any)  { r.end("skipped, "+format, args...) }

func (r recorder) end(format string, args ...any) {
	r.outcome <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestOnlyASkipByDesignPassesInCI(t *testing.T) {
	for _, c := range []struct {
		ci   string
		end  func(testing.TB, string, ...any)
		want string
	}{
		{"", testneeds.Missing, "skipped, no perl"},
		{"true", testneeds.Missing, "failed, CI may not skip this test: no perl"},
		{"", testneeds.ByDesign, "skipped, by design: no perl"},
		{"true", testneeds.ByDesign, "skipped, by design: no perl"},
	} {
		t.Setenv("CI", c.ci)
		r := recorder{t, make(chan string, 1)}
		go func() {
			c.end(r, "no %s", "perl")
			r.outcome <- "went on"
		}()
		if got := <-r.outcome; got != c.want {
			t.Errorf("with CI=%q: got %q, want %q", c.ci, got, c.want)
		}
	}
}
