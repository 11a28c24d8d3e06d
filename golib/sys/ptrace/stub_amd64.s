#include "textflag.h"

// This code never runs in the helper. It is copied to CodeAddress in other processes,
// so it may use only relative jumps and no stack. The numbers are those of stub.go.

// batchCode makes the calls of the table at BX. An entry is the call's number, six arguments,
// the result, and whether it may fail.
TEXT batchCode<>(SB), NOSPLIT|NOFRAME, $0
next:
	MOVQ  0(BX), AX
	TESTQ AX, AX
	JS    done
	MOVQ  8(BX), DI
	MOVQ  16(BX), SI
	MOVQ  24(BX), DX
	MOVQ  32(BX), R10
	MOVQ  40(BX), R8
	MOVQ  48(BX), R9
	SYSCALL
	MOVQ  AX, 56(BX)
	CMPQ  AX, $-4095
	JCS   advance
	CMPQ  64(BX), $0
	JEQ   done

advance:
	ADDQ $72, BX
	JMP  next

done:
	MOVL $0xdb00, AX // TrapCall
	SYSCALL

	// Only a task that has lost its tracer gets here. A dying helper lets its tracees go before the kernel
	// kills its PID namespace, and init would report a crash in between as the workload's own.
	MOVL $7, AX // poll(NULL, 0, 5000)
	XORL DI, DI
	XORL SI, SI
	MOVL $5000, DX
	SYSCALL
	UD2

// reaperCode is a sandbox's init. BX points at a signal set holding SIGCHLD, then room for a siginfo_t.
// It reports a child before reaping it, so that at every instant either the zombie or the report exists.
TEXT reaperCode<>(SB), NOSPLIT|NOFRAME, $0
look:
	MOVL $0, 24(BX)
	MOVL $247, AX         // waitid(P_ALL, 0, info, WEXITED|WNOHANG|WNOWAIT|__WALL, NULL)
	XORL DI, DI
	XORL SI, SI
	LEAQ 8(BX), DX
	MOVL $0x41000005, R10
	XORL R8, R8
	SYSCALL
	CMPL 24(BX), $0
	JEQ  sleep
	MOVL $1, AX           // write(ReportFD, info, 32)
	MOVL $3, DI
	LEAQ 8(BX), SI
	MOVL $32, DX
	SYSCALL
	MOVL $61, AX          // wait4(pid, NULL, __WALL, NULL)
	MOVL 24(BX), DI
	XORL SI, SI
	MOVL $0x40000000, DX
	XORL R10, R10
	SYSCALL
	JMP  look

sleep:
	MOVL $128, AX // rt_sigtimedwait(set, NULL, NULL, 8)
	MOVQ BX, DI
	XORL SI, SI
	XORL DX, DX
	MOVL $8, R10
	SYSCALL
	JMP  look
	UD2

// restCode moves the rest of a transfer that a stop cut short, and returns the whole count to the
// program. Its frame, below the red zone, has the bytes moved before and where to return.
TEXT restCode<>(SB), NOSPLIT|NOFRAME, $0
	SYSCALL
	TESTQ AX, AX
	JNS   total
	XORL  AX, AX // once bytes have moved, the kernel reports no error either

total:
	MOVQ 0(SP), CX
	ADDQ CX, AX
	SUBQ CX, SI
	ADDQ CX, DX
	MOVQ 8(SP), CX
	LEAQ 144(SP), SP
	JMP  CX

// func stubSources() (batch, reaper, rest *[stubPartSize]byte)
TEXT ·stubSources(SB), NOSPLIT, $0-24
	LEAQ batchCode<>(SB), AX
	MOVQ AX, batch+0(FP)
	LEAQ reaperCode<>(SB), AX
	MOVQ AX, reaper+8(FP)
	LEAQ restCode<>(SB), AX
	MOVQ AX, rest+16(FP)
	RET
