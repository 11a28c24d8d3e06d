#include "textflag.h"

// func Prefetch(block *[BlockSize]byte)
TEXT ·Prefetch(SB), NOSPLIT, $0-8
	MOVQ block+0(FP), AX
	LEAQ 4096(AX), BX

line:
	PREFETCHT1 (AX)
	ADDQ $64, AX
	CMPQ AX, BX
	JB   line
	RET
