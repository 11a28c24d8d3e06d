package seccomp

import (
	"bytes"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"deltabox/golib/sys/ptrace"
)

// Own is a filter that the workload added, on top of those it had added before.
//
// Only real root can read a filter back or suspend it. So the helper installs each one itself, behind a
// prefix that lets the stub's calls through and that answers a query with the filter's number.
// The newest filter's answer wins, which tells what any thread has inherited.
type Own struct {
	Parent *Own
	number uint32
	flags  int
	body   program
}

const (
	// queryCall is no system call.
	queryCall = ptrace.TrapCall + 1
	// An answer is an errno: above those that the kernel uses, and below its limit of 4095.
	firstNumber, lastNumber = 1024, 4094
)

// owned is every distinct filter seen. Filters are small, and programs install the same ones again and again.
var owned struct {
	sync.Mutex
	all []*Own
}

// Query adds the call whose result Identify takes.
func Query(b *ptrace.Batch) ptrace.Call { return b.Try(queryCall) }

// Identify gives the thread's newest own filter, or nil.
func Identify(result int) *Own {
	owned.Lock()
	defer owned.Unlock()
	if index := -result - firstNumber; index >= 0 && index < len(owned.all) {
		return owned.all[index]
	}
	return nil
}

// Depth counts the filter and those under it.
func (o *Own) Depth() (depth int) {
	for ; o != nil; o = o.Parent {
		depth++
	}
	return depth
}

// Install adds the calls that give a thread the filter, and those under it down to what it has.
func (o *Own) Install(b *ptrace.Batch, has *Own) {
	if o != has {
		o.Parent.Install(b, has)
		b.Call("install a seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, o.flags, o.program().put(b))
	}
}

// InstallInAll adds the calls that give the filter, and those under it, to every thread of a process that has none.
func (o *Own) InstallInAll(b *ptrace.Batch) {
	if o != nil {
		o.Parent.InstallInAll(b)
		const all = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
		b.Call("install a seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, o.flags|all, o.program().put(b))
	}
}

func (o *Own) program() program {
	var prefix, planting program
	prefix.load(fieldNumber)
	prefix.when(queryCall, fail(unix.Errno(o.number)))
	prefix.when(unix.SYS_RESTART_SYSCALL, allow) // the kernel's way back into a timed wait that a pause has interrupted
	// After an exec the stub is mapped again, from the vDSO.
	planting.load(argument(0))
	planting.when(ptrace.CodeAddress, allow)
	planting.when(ptrace.DataAddress, allow)
	var low program
	low.load(argument(0) + 4)
	low.branch(unix.BPF_JEQ, 0, planting)
	prefix.branch(unix.BPF_JEQ, unix.SYS_MMAP, low)
	prefix.allowStub()
	prefix.allowShimsOwn()
	prefix = append(prefix, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_IMM}) // a filter starts with zero loaded
	return append(prefix, o.body...)
}

// Emulate makes, in a stopped thread that has the stub, the call of a request that adds a filter.
// It gives what the call returns.
func Emulate(task *ptrace.Task, request *Request) (int, error) {
	flags := int(request.Args[1])
	if request.Number == unix.SYS_PRCTL {
		if flags != unix.SECCOMP_MODE_FILTER { // strict mode cannot follow a filter
			return -int(unix.EINVAL), nil
		}
		flags = 0
	}
	if flags&unix.SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 { // a process can have only one
		return -int(unix.EBUSY), nil
	}
	body, failure := readProgram(task, int(request.Args[2]))
	if failure != 0 {
		return failure, nil
	}
	var asking ptrace.Batch
	query := Query(&asking)
	if err := task.Run(&asking); err != nil {
		return 0, err
	}
	const perCall = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	own := intern(&Own{Parent: Identify(asking.Result(query)), flags: flags &^ perCall, body: body})
	if own == nil {
		return -int(unix.ENOMEM), nil
	}
	var b ptrace.Batch
	b.Try(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // which the kernel demands, and emulated users always have
	install := b.Try(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, own.program().put(&b))
	err := task.Run(&b)
	return b.Result(install), err
}

func readProgram(task *ptrace.Task, address int) (_ program, failure int) {
	var h header
	if task.ReadMemory(address, ptrace.Bytes(&h)) != nil {
		return nil, -int(unix.EFAULT)
	}
	body := make(program, uint16(h.length))
	if len(body) == 0 {
		return nil, -int(unix.EINVAL)
	}
	if task.ReadMemory(h.instructions, body.bytes()) != nil {
		return nil, -int(unix.EFAULT)
	}
	return body, 0
}

func (p program) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&p[0])), len(p)*int(unsafe.Sizeof(p[0])))
}

func intern(own *Own) *Own {
	owned.Lock()
	defer owned.Unlock()
	if i := slices.IndexFunc(owned.all, func(known *Own) bool {
		return known.Parent == own.Parent && known.flags == own.flags && bytes.Equal(known.body.bytes(), own.body.bytes())
	}); i >= 0 {
		return owned.all[i]
	}
	if own.number = uint32(firstNumber + len(owned.all)); own.number > lastNumber {
		return nil
	}
	owned.all = append(owned.all, own)
	return own
}
