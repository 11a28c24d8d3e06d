package codec

import (
	"reflect"
	"strings"

	"golang.org/x/sys/unix"
)

// kernelNames has the stored names of the kernel's structs, which cannot take tags, in the order of their fields.
// Padding is stored too, under a number, since a newer kernel may put data there.
var kernelNames = map[reflect.Type][]string{
	reflect.TypeFor[unix.Flock_t]():    strings.Fields("Type Whence Start Len Pid 5"),
	reflect.TypeFor[unix.ItimerSpec](): strings.Fields("Interval Value"),
	reflect.TypeFor[unix.PtraceRegs](): strings.Fields("R15 R14 R13 R12 Rbp Rbx R11 R10 R9 R8 Rax Rcx Rdx Rsi Rdi Orig_rax Rip Cs " +
		"Eflags Rsp Ss Fs_base Gs_base Ds Es Fs Gs"),
	reflect.TypeFor[unix.Rlimit]():      strings.Fields("Cur Max"),
	reflect.TypeFor[unix.SchedAttr]():   strings.Fields("Size Policy Flags Nice Priority Runtime Deadline Period Util_min Util_max"),
	reflect.TypeFor[unix.SockFilter]():  strings.Fields("Code Jt Jf K"),
	reflect.TypeFor[unix.Stat_t]():      strings.Fields("Dev Ino Nlink Mode Uid Gid 6 Rdev Size Blksize Blocks Atim Mtim Ctim 14"),
	reflect.TypeFor[unix.SysvIpcPerm](): strings.Fields("Key Uid Gid Cuid Cgid Mode 6 Seq 8 9 10"),
	reflect.TypeFor[unix.SysvShmDesc](): strings.Fields("Perm Segsz Atime Dtime Ctime Cpid Lpid Nattch 8 9"),
	reflect.TypeFor[unix.Termios]():     strings.Fields("Iflag Oflag Cflag Lflag Line Cc Ispeed Ospeed"),
	reflect.TypeFor[unix.Timespec]():    strings.Fields("Sec Nsec"),
	reflect.TypeFor[unix.Ucred]():       strings.Fields("Pid Uid Gid"),
	reflect.TypeFor[unix.Winsize]():     strings.Fields("Row Col Xpixel Ypixel"),
}
