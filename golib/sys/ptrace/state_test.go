package ptrace_test

import (
	"bytes"
	"os"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"deltabox/golib/procs/seccomp"
	"deltabox/golib/sys/procfs"
	"deltabox/golib/sys/ptrace"
	"deltabox/golib/sys/testneeds"
)

// inBlank runs work on a stopped blank program that can make batches.
func inBlank(t *testing.T, work func(*ptrace.Task) error) {
	t.Helper()
	runtime.LockOSThread() // the parent's thread must not be the tracer's
	defer runtime.UnlockOSThread()
	program, err := ptrace.NewBlankProgram()
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(program)
	pid, err := ptrace.StartBlank(program, 0)
	if err != nil {
		t.Fatal(err)
	}
	outcome := make(chan error)
	go func() {
		outcome <- ptrace.With(func(tracer *ptrace.Tracer) error {
			task, err := tracer.Grab(pid)
			if err != nil {
				return err
			}
			defer task.Kill()
			// Outside a user namespace, a filter needs this.
			if _, err := task.Interrupted(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
				return err
			}
			listener, err := seccomp.Confine(task)
			if err != nil {
				return err
			}
			defer os.NewFile(uintptr(listener), "listener").Close()
			return work(task)
		})
	}()
	if err := <-outcome; err != nil {
		t.Fatal(err)
	}
}

// The upper halves of the AVX registers stand in for AMX's tiles, which few machines have.
func TestATaskLoadsOneComponentItself(t *testing.T) {
	const avx, start, end, header, xmm0 = 2, 576, 832, 512, 160
	if !cpu.X86.HasAVX {
		testneeds.ByDesign(t, "the processor lacks AVX")
	}
	inBlank(t, func(task *ptrace.Task) error {
		fresh, err := task.ExtendedState()
		if err != nil {
			return err
		}
		area := slices.Clone(fresh)
		area[header] |= 1<<avx | 1<<1
		area[xmm0] = 1
		copy(area[start:end], bytes.Repeat([]byte{0xa5}, end-start))
		if ptrace.HasComponent(fresh, avx) || !ptrace.HasComponent(area, avx) || ptrace.HasComponent(area[:header], avx) {
			t.Error("the header is misread")
		}
		before, _ := procfs.Read(task.ID, "maps")
		if err := task.LoadComponent(area, avx); err != nil {
			return err
		}
		loaded, err := task.ExtendedState()
		if err != nil {
			return err
		}
		if !bytes.Equal(loaded[start:end], area[start:end]) || loaded[xmm0] != 0 {
			t.Errorf("the component is %x, and another begins with %x", loaded[start:end], loaded[xmm0])
		}
		if after, _ := procfs.Read(task.ID, "maps"); after != before {
			t.Errorf("the mappings went from\n%s\nto\n%s", before, after)
		}
		return nil
	})
}
