// See processor.h, and x86_64.h for what each name means.
#pragma once
#include <sys/time.h>
#include <utime.h>

#define LEGACY(name, ...) LEGACY_##name(__VA_ARGS__)
#define LEGACY_access(...) SYS(faccessat, AT_FDCWD, __VA_ARGS__)
#define LEGACY_chmod(...) SYS(fchmodat, AT_FDCWD, __VA_ARGS__)
#define LEGACY_chown(...) SYS(fchownat, AT_FDCWD, __VA_ARGS__, 0)
#define LEGACY_creat(path, mode) LEGACY_open(path, O_WRONLY | O_CREAT | O_TRUNC, mode)
#define LEGACY_futimesat futimesat
#define LEGACY_getdents(...) SYS(getdents64, __VA_ARGS__)
#define LEGACY_inotify_init() SYS(inotify_init1, 0)
#define LEGACY_lchown(...) SYS(fchownat, AT_FDCWD, __VA_ARGS__, AT_SYMLINK_NOFOLLOW)
#define LEGACY_link(from, to) SYS(linkat, AT_FDCWD, from, AT_FDCWD, to, 0)
#define LEGACY_lstat(...) SYS(newfstatat, AT_FDCWD, __VA_ARGS__, AT_SYMLINK_NOFOLLOW)
#define LEGACY_mkdir(...) SYS(mkdirat, AT_FDCWD, __VA_ARGS__)
#define LEGACY_mknod(...) SYS(mknodat, AT_FDCWD, __VA_ARGS__)
#define LEGACY_open(...) SYS(openat, AT_FDCWD, __VA_ARGS__)
#define LEGACY_readlink(...) SYS(readlinkat, AT_FDCWD, __VA_ARGS__)
#define LEGACY_rename(from, to) SYS(renameat, AT_FDCWD, from, AT_FDCWD, to)
#define LEGACY_rmdir(path) SYS(unlinkat, AT_FDCWD, path, AT_REMOVEDIR)
#define LEGACY_stat(...) SYS(newfstatat, AT_FDCWD, __VA_ARGS__, 0)
#define LEGACY_symlink(text, path) SYS(symlinkat, text, AT_FDCWD, path)
#define LEGACY_unlink(path) SYS(unlinkat, AT_FDCWD, path, 0)
#define LEGACY_utime utime
#define LEGACY_utimes utimes
#define ACCESS_CALL SYS_faccessat

#define reg_pc pc
#define reg_sp sp
#define reg_number regs[8]
#define reg_result regs[0]
#define reg_arg0 regs[0]
#define reg_arg1 regs[1]
#define reg_arg2 regs[2]
#define reg_scratch regs[11]
#define reg_kept regs[19]

#define REGSET(request, tid, set, pointer) PT(request, tid, set, (&(struct iovec){pointer, sizeof *(pointer)}))
#define SET_REGISTER(tid, field, value) ({ \
    struct user_regs_struct changed_; \
    get_registers(tid, &changed_) ?: (changed_.field = (long)(value), set_registers(tid, &changed_)); })

static long get_registers(pid_t tid, struct user_regs_struct *all) { return REGSET(GETREGSET, tid, NT_PRSTATUS, all); }
static long set_registers(pid_t tid, struct user_regs_struct *all) { return REGSET(SETREGSET, tid, NT_PRSTATUS, all); }

static long call_of(pid_t tid) {
    int number;
    return REGSET(GETREGSET, tid, NT_ARM_SYSTEM_CALL, &number) ? -2 : number;
}

static long set_call(pid_t tid, int number) { return REGSET(SETREGSET, tid, NT_ARM_SYSTEM_CALL, &number); }
// For as long as a call's stop lasts, x7 says which end it is.
static int is_at_entry(struct user_regs_struct registers) { return registers.regs[7] == 0; }

static long set_watchpoint(pid_t tid, long address, unsigned control) {
    struct { long info, address; unsigned control, padding; } first = {0, address, control};
    return REGSET(SETREGSET, tid, NT_ARM_HW_WATCH, &first);
}

// Four bytes, stores, user mode, enabled.
static long watch_writes(pid_t tid, long address) { return set_watchpoint(tid, address, 0xf << 5 | 2 << 3 | 2 << 1 | 1); }
// The stop comes before the write, and so would come again.
static long pass_watchpoint(pid_t tid) { return set_watchpoint(tid, 0, 0); }

#define BREAK() __asm__("brk #0")
#define BREAK_INSTRUCTION 0xd4200000
#define BREAK_MASK 0xffffffffl

typedef unsigned call_instruction;
#define CALL_INSTRUCTION 0xd4000001
#define JUMP_OVER_RET 0x14000002
#define MOV(to, value) (0xd2800000 | (value) << 5 | (to))
#define RET 0xd65f03c0

#define INLINE_CALL(number) ({ \
    register long result_ __asm__("x0"); \
    __asm__ volatile("mov x8, %1; svc #0" : "=r"(result_) : "i"(number) : "x8"); \
    result_; })

static void write_msync_program(char code[64]) {
    unsigned program[] = {
        0x10fffe00, 0x91400000 | PAGE >> 12 << 10,                 // adr x0, base; add x0, x0, #PAGE
        MOV(1, 1), MOV(2, 0), MOV(8, SYS_msync), CALL_INSTRUCTION, // msync(x0, 1, 0)
        0xcb0003e0, MOV(8, SYS_exit), CALL_INSTRUCTION,            // exit(-x0)
    };
    memcpy(code, program, sizeof program);
}

#define ACCEPT_INSTRUCTION_AT 4
#define ACCEPT_OR_EXEC (unsigned[]){ \
    MOV(8, SYS_accept), CALL_INSTRUCTION, RET, \
    0xaa0403e0, /* mov x0, x4 */ \
    MOV(8, SYS_execve), CALL_INSTRUCTION, RET}
