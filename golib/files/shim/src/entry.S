/* The shim's fixed addresses, which shim.go names. They are part of the stored format. */
	.section .entry, "ax"

/* These make a struct call, with rcx above it. */
.macro save red_zone
	lea	-\red_zone(%rsp), %rsp
	.irp register, rcx, r9, r8, r10, rdx, rsi, rdi, rax
	push	%\register
	.endr
.endm
.macro restore red_zone
	.irp register, rax, rdi, rsi, rdx, r10, r8, r9, rcx
	pop	%\register
	.endr
	lea	\red_zone(%rsp), %rsp
.endm

/*
 * A patched site comes here with the registers of a system call, and in rcx the address of a syscall instruction.
 * It goes back to that instruction if the call is none of the shim's business, and past it otherwise.
 */
.macro enter red_zone
	save \red_zone
	mov	%rsp, %rdi
	call	dispatch
	movzbl	%al, %r11d
	restore \red_zone
	lea	(%rcx,%r11,2), %rcx
	jmp	*%rcx
.endm
	enter 128

/* For Go, which has no red zone and little stack. */
	.org 0x40
	enter 0

/* The shim's own calls, which the workload's seccomp filters let through. */
	.org 0x80
	.globl own_call
own_call:
	mov	%r8, %rax
1:	mov	%rcx, %r10
	syscall
	ret

	.globl wide_call
wide_call:
	mov	8(%rsp), %rax
	jmp	1b

/* The program's call, unless the table has changed. A thread that is stopped after the comparison goes back to it. */
	.org 0xa0
guard:
	cmp	%r11, 0x14000
	jne	1f
	syscall
	ret
1:	mov	$-0x10000, %rax
	ret

	.globl guarded_call
guarded_call:
	mov	%rsi, %r11
	mov	(%rdi), %rax
	mov	16(%rdi), %rsi
	mov	24(%rdi), %rdx
	mov	32(%rdi), %r10
	mov	40(%rdi), %r8
	mov	48(%rdi), %r9
	mov	8(%rdi), %rdi
	jmp	guard

/* It is shorter than a mov. */
.macro call_number number
	push	$\number
	pop	%rax
.endm

/*
 * This never runs here. It is copied into a process that lacks the shim, maps it, and goes on to its entry.
 * Its last 8 bytes say where the page for trampolines should lie.
 */
	.org 0x100
	save 128
	call_number 28		/* madvise(code, 4096, MADV_NORMAL) fails unless it is mapped */
	mov	$0x10000, %edi
	mov	$0x1000, %esi
	xor	%edx, %edx
	syscall
	test	%eax, %eax
	jz	1f
	mov	$0x20000, %edi		/* the stub's place, which may be taken: no access; private, anonymous, fixed without replacing */
	mov	$0x1a0000, %esi
	mov	$0x100022, %r10d
	xor	%r9d, %r9d
	call_number 9
	syscall
	mov	$0x1000, %esi		/* the state, just under it: read and write */
	sub	%esi, %edi
	mov	$3, %dl
	call_number 9
	syscall
	cmp	%rax, %rdi
	jne	2f
	mov	hint(%rip), %rdi	/* the trampolines: read and execute; private, anonymous */
	mov	$5, %dl
	mov	$0x22, %r10d
	call_number 9
	syscall
	mov	%rax, 0x1f008
	lea	path(%rip), %rdi	/* open(path, O_CLOEXEC) */
	mov	$0x80000, %esi
	call_number 2
	syscall
	mov	%eax, %r8d		/* the code and the table: read and execute; shared, fixed without replacing */
	mov	$0x10000, %edi
	mov	$0xf000, %esi
	mov	$0x100001, %r10d
	call_number 9
	syscall
	push	%rax
	mov	%r8d, %edi
	call_number 3		/* close */
	syscall
	pop	%rax
	cmp	$0x10000, %rax
	je	1f
2:	mov	56(%rsp), %r11		/* the call then goes to the helper again */
	jmp	3f
1:	mov	$0x10000, %r11d
3:	restore 128
	jmp	*%r11
path:	.asciz "/dev/.deltabox"
	.org 0x1e8
hint:	.quad 0

	.section .note.GNU-stack, "", @progbits
