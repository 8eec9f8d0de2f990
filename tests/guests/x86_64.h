// See processor.h.
#pragma once
#include <stddef.h>

// A call that newer processors have only in another form, such as `open` for `openat`.
#define LEGACY(name, ...) syscall(SYS_##name, ##__VA_ARGS__)
// What the C library's `access` makes.
#define ACCESS_CALL SYS_access

// Fields of `struct user_regs_struct`.
#define reg_pc rip
#define reg_sp rsp
#define reg_number orig_rax
#define reg_result rax
#define reg_arg0 rdi
#define reg_arg1 rsi
#define reg_arg2 rdx
#define reg_scratch r11
#define reg_kept rbx

#define USER(field) offsetof(struct user, field)
#define SET_REGISTER(tid, field, value) PT(POKEUSER, tid, USER(regs.field), value)

static long get_registers(pid_t tid, struct user_regs_struct *registers) { return PT(GETREGS, tid, 0, registers); }
static long set_registers(pid_t tid, struct user_regs_struct *registers) { return PT(SETREGS, tid, 0, registers); }

// The call that a tracee is stopped in, or -1.
static long call_of(pid_t tid) {
    long number;
    return PT(PEEKUSER, tid, USER(regs.orig_rax), &number) ? -2 : number;
}

static long set_call(pid_t tid, long number) { return SET_REGISTER(tid, orig_rax, number); }
static int is_at_entry(struct user_regs_struct registers) { return registers.rax == -ENOSYS; }

// Has the hardware stop a tracee that writes to the four bytes at `address`.
static long watch_writes(pid_t tid, long address) {
    return PT(POKEUSER, tid, USER(u_debugreg[0]), address) ?: PT(POKEUSER, tid, USER(u_debugreg[7]), 0xd0001);
}

// Lets it go on from that stop, which comes after the write.
static long pass_watchpoint(pid_t tid) { return 0; }

#define BREAK() __asm__("int3")
#define BREAK_INSTRUCTION 0xcc
#define BREAK_MASK 0xffl

typedef unsigned short call_instruction;
#define CALL_INSTRUCTION 0x050f
// In the place of a call instruction, skips the `ret` that follows it.
#define JUMP_OVER_RET 0x01eb

// A call without arguments, made by the program's own code.
#define INLINE_CALL(number) ({ \
    long result_; \
    __asm__ volatile("mov %1, %%eax; syscall" : "=a"(result_) : "i"(number) : "rcx", "r11"); \
    result_; })

// A whole program that follows its ELF header. It exits with the errno of an msync of the page after its first.
static void write_msync_program(char code[64]) {
    static const char program[] = "\x48\x8d\x3d\xb9\x0f\0\0"               // lea 0x1000(%base), %rdi
                                  "\xbe\1\0\0\0\x31\xd2\xb8\x1a\0\0\0\x0f\x05" // msync(%rdi, 1, 0)
                                  "\xf7\xd8\x89\xc7\xb8\x3c\0\0\0\x0f\x05";    // exit(-%eax)
    memcpy(code, program, sizeof program);
}

// A function that calls accept. Past its first `ret`, it would execute its fifth argument.
#define ACCEPT_INSTRUCTION_AT 6
#define ACCEPT_OR_EXEC (unsigned char[]){ \
    0xb8, SYS_accept, 0, 0, 0, 0x90, /* mov $SYS_accept, %eax; nop */ \
    0x0f, 0x05, 0xc3,                /* syscall; ret */ \
    0x4c, 0x89, 0xc7,                /* mov %r8, %rdi */ \
    0xb8, SYS_execve, 0, 0, 0,       /* mov $SYS_execve, %eax */ \
    0x0f, 0x05, 0xc3}                /* syscall; ret */
