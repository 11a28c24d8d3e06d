package procsd

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"deltabox/golib/driver"
	"deltabox/golib/fault"
	"deltabox/golib/sys/ptrace"
)

const (
	// longestString is the most that exec takes in one argument or variable: MAX_ARG_STRLEN, less the NUL.
	longestString = 128<<10 - 1
	// shownLength is how much of a longer argument the kernel gets, and so shows in /proc.
	shownLength = 4 << 10
	// roomInStub is how much of a command goes into the stub's data. A larger one gets a mapping of its own.
	roomInStub = 256 << 10

	pointerSize = 8
)

// execute runs a batch that ends with the command's exec, and leaves the task before the program's first instruction.
func execute(t *ptrace.Task, b *ptrace.Batch, command *driver.Command) error {
	if i := slices.IndexFunc(command.Env, isTooLong); i >= 0 {
		name, _, _ := strings.Cut(command.Env[i], "=")
		return fault.New(fault.InvalidArgument, "the variable %.40q is too long for the kernel, whose limit is 128 KiB: "+
			"put the value in a file, or in the command's standard input", name)
	}
	shown := slices.Clone(command.Args)
	for i := 1; i < len(shown); i++ {
		if isTooLong(shown[i]) {
			shown[i] = shown[i][:shownLength] + "..."
		}
	}
	paths := append([]string{command.Path}, command.Fallbacks...)
	arrays, err := putArrays(t, b, shown, command.Env)
	if err != nil {
		return err
	}
	attempts := make([]ptrace.Call, len(paths))
	for i, path := range paths {
		attempts[i] = b.Try(unix.SYS_EXECVE, b.String(path), arrays[0], arrays[1])
	}
	if err := t.Run(b); err != nil {
		return blame(err)
	}
	if b.Failure(attempts[len(attempts)-1]) == nil {
		return completeArguments(t, command.Args)
	}
	refused := &driver.NotExecuted{Path: command.Path, Errno: unix.ENOENT}
	for i := 0; i < len(paths) && refused.Errno == unix.ENOENT; i++ {
		if errno := unix.Errno(-b.Result(attempts[i])); errno != unix.ENOENT && (errno != unix.ENOTDIR || len(paths) == 1) {
			refused = &driver.NotExecuted{Path: paths[i], Errno: errno}
		}
	}
	if errors.Is(refused, unix.E2BIG) {
		return fault.New(fault.InvalidArgument, "the command's arguments and environment, %d KiB together, are too long for the kernel "+
			"(see getconf ARG_MAX): put them in a file, or in its standard input", (arraySize(shown)+arraySize(command.Env))>>10)
	}
	return refused
}

func isTooLong(text string) bool { return len(text) > longestString }

// arraySize is that of a NULL-terminated array of C strings, with the strings.
func arraySize(texts []string) int {
	size := pointerSize
	for _, text := range texts {
		size += pointerSize + len(text) + 1
	}
	return size
}

// putArrays gives the addresses, in a task that is about to exec, of its arguments and its environment.
func putArrays(t *ptrace.Task, b *ptrace.Batch, args, env []string) (addresses [2]int, err error) {
	if arraySize(args)+arraySize(env) <= roomInStub {
		return [2]int{b.Strings(args), b.Strings(env)}, nil
	}
	for i, texts := range [][]string{args, env} {
		if addresses[i], err = mapRoom(t, arraySize(texts)); err != nil {
			return addresses, err
		}
		array := make([]byte, pointerSize*(len(texts)+1), arraySize(texts))
		for j, text := range texts {
			binary.LittleEndian.PutUint64(array[pointerSize*j:], uint64(addresses[i]+len(array)))
			array = append(append(array, text...), 0)
		}
		if err := t.WriteMemory(addresses[i], array); err != nil {
			return addresses, err
		}
	}
	return addresses, nil
}

func mapRoom(t *ptrace.Task, size int) (int, error) {
	return t.Do("make room for the command", unix.SYS_MMAP, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, -1, 0)
}

// completeArguments gives a new program the arguments that were too long for exec, by changing the pointers on its stack.
// A shell thus takes a long command exactly as it takes a short one, which it would not from a file or through eval.
func completeArguments(t *ptrace.Task, args []string) error {
	if !slices.ContainsFunc(args, isTooLong) {
		return nil
	}
	var count int
	stack := int(t.Registers.Rsp)
	if err := errors.Join(t.ReadMemory(stack, ptrace.Bytes(&count)), t.NeedStub()); err != nil {
		return err
	}
	first := stack + pointerSize*(1+count-len(args)) // for a script, the kernel has put its interpreter in front
	for i, arg := range args {
		if !isTooLong(arg) {
			continue
		}
		address, err := mapRoom(t, len(arg)+1)
		if err == nil {
			err = errors.Join(t.WriteMemory(address, []byte(arg)), t.WriteMemory(first+pointerSize*i, ptrace.Bytes(&address)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
