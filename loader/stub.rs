//! Makes a call through the process's buffer, if the supervisor is polling that. Otherwise the call traps as usual.
//!
//! A thread comes here with the registers of its call, and with the address of its `syscall` instruction in rcx. It
//! goes back to that instruction, or past it with a result. No stack is used, and no signal handler ever runs on top
//! of this code: the tracer first takes the thread out, as it does after a fault on one of the call's pointers.

use crate::{buffer, plan, sys};

/// How many pauses a thread waits for its request to be taken: some microseconds.
const PAUSES_UNTIL_WITHDRAWAL: u32 = 256;
/// How many it waits for the answer before it sleeps, which also gives way to a poller on its own processor.
const PAUSES_UNTIL_SLEEP: u32 = 4096;
const SLEEP_NANOSECONDS: u32 = 50_000;

core::arch::global_asm!(
    ".section .stub, \"ax\"",
    // For the tracer: where each phase begins.
    ".short stub_locking - stub, stub_saved - stub, stub_released - stub",
    ".org {entry}",
    ".global stub",
    ".hidden stub",
    "stub:",
    "mov r11, [rip + buffer_address]",
    "test r11, r11; jz stub_released",
    "cmp rax, {CALL_COUNT}; jae stub_released",
    "cmp byte ptr [r11 + rax + {CALLS}], 0; je stub_released",
    "cmp qword ptr [r11 + {IS_POLLED}], 0; jne 2f",
    "mov qword ptr [r11 + {IS_MISSED}], 1; jmp stub_released",
    "2: lock bts qword ptr [r11 + {LOCK}], 0",
    "stub_locking:",
    "jc stub_released",
    "mov qword ptr [r11 + {STATE}], {UNPOSTED}; mov qword ptr [r11 + {ANSWER}], 0",
    "mov [r11 + {SITE}], rcx; mov [r11 + {NUMBER}], rax",
    "mov [r11 + {ARGS}], rdi; mov [r11 + {ARGS} + 8], rsi; mov [r11 + {ARGS} + 16], rdx",
    "mov [r11 + {ARGS} + 24], r10; mov [r11 + {ARGS} + 32], r8; mov [r11 + {ARGS} + 40], r9",
    // From here on the buffer has the thread's own registers, and r8 has the buffer.
    "stub_saved:",
    "mov r8, r11; xor edx, edx",
    "movzx r11d, byte ptr [r8 + rax + {CALLS}]",
    "mov ecx, r11d; and ecx, {PATH_INDEX}; cmp ecx, {PATH_INDEX}; je 3f",
    "mov rsi, [r8 + 8 * rcx + {ARGS}]; test rsi, rsi; jz 3f",
    "2: movzx eax, byte ptr [rsi + rdx]; mov [r8 + rdx + {PATH}], al; inc edx; test eax, eax; jz 3f",
    "cmp edx, {PATH_ROOM}; jb 2b",
    "xor edx, edx",
    "3: mov [r8 + {PATH_LENGTH}], rdx",
    "xor eax, eax; test r11d, {TAKES_DESCRIPTOR}; jz 2f; test edi, edi; js 2f",
    "mov eax, {LSEEK}; xor esi, esi; mov edx, {SEEK_CUR}; syscall",
    "2: mov [r8 + {OFFSET}], rax",
    "mov eax, {GETTID}; syscall; mov [r8 + {TID}], eax",
    "mov dword ptr [r8 + {STATE}], {POSTED}",
    // Wait. A request that has been taken cannot be withdrawn, so each call is made exactly once.
    "mov edx, {PAUSES_UNTIL_SLEEP}",
    "2: mov rax, [r8 + {ANSWER}]; test eax, eax; jnz 4f",
    "pause; dec edx; jz 3f",
    "cmp edx, {PAUSES_UNTIL_SLEEP} - {PAUSES_UNTIL_WITHDRAWAL}; jne 2b",
    "mov eax, {POSTED}; mov ecx, {UNPOSTED}; lock cmpxchg [r8 + {STATE}], ecx; jne 2b",
    "mov qword ptr [r8 + {IS_POLLED}], 0; jmp 5f",
    "3: mov eax, {NANOSLEEP}; lea rdi, [rip + 7f]; xor esi, esi; syscall; inc edx; jmp 2b",
    "4: cmp eax, {VALUE}; jne 3f",
    "mov rdi, [r8 + {OUTPUT_ADDRESS}]; lea rsi, [r8 + {OUTPUT}]; mov rcx, [r8 + {OUTPUT_LENGTH}]; rep movsb",
    "mov rax, [r8 + {RESULT}]; jmp 4f",
    // The quick way to hand in a descriptor can fail with a result of 0. The second answer is always right.
    "3: cmp eax, {DESCRIPTOR}; jne 5f",
    "movabs rdi, {GET_DESCRIPTOR}; mov eax, {LOADER_CALL}; syscall",
    "test rax, rax; jnz 3f; mov eax, {LOADER_CALL}; syscall",
    "3: cmp rax, {NOT_OPENED}; je 5f",
    // The call has been made.
    "4: mov ecx, 2; jmp 6f",
    // It has not.
    "5: mov rax, [r8 + {NUMBER}]; xor ecx, ecx",
    "6: mov r11, r8; add rcx, [r11 + {SITE}]",
    "mov rdi, [r11 + {ARGS}]; mov rsi, [r11 + {ARGS} + 8]; mov rdx, [r11 + {ARGS} + 16]; mov r8, [r11 + {ARGS} + 32]",
    "mov qword ptr [r11 + {LOCK}], 0",
    "stub_released:",
    "jmp rcx",
    "7: .quad 0, {SLEEP_NANOSECONDS}",
    entry = const plan::STUB_ENTRY - plan::STUB_PHASES,
    LOCK = const buffer::LOCK,
    SITE = const buffer::SITE,
    IS_MISSED = const buffer::IS_MISSED,
    IS_POLLED = const buffer::IS_POLLED,
    NUMBER = const buffer::NUMBER,
    TID = const buffer::TID,
    ARGS = const buffer::ARGS,
    PATH_LENGTH = const buffer::PATH_LENGTH,
    PATH = const buffer::PATH,
    PATH_ROOM = const buffer::PATH_ROOM,
    STATE = const buffer::STATE,
    RESULT = const buffer::RESULT,
    OUTPUT_ADDRESS = const buffer::OUTPUT_ADDRESS,
    OUTPUT_LENGTH = const buffer::OUTPUT_LENGTH,
    OUTPUT = const buffer::OUTPUT,
    CALLS = const buffer::CALLS,
    CALL_COUNT = const buffer::CALL_COUNT,
    PATH_INDEX = const buffer::PATH_INDEX,
    TAKES_DESCRIPTOR = const buffer::TAKES_DESCRIPTOR,
    OFFSET = const buffer::OFFSET,
    UNPOSTED = const buffer::UNPOSTED,
    POSTED = const buffer::POSTED,
    ANSWER = const buffer::ANSWER,
    VALUE = const buffer::VALUE,
    DESCRIPTOR = const buffer::DESCRIPTOR,
    LOADER_CALL = const plan::LOADER_CALL,
    GET_DESCRIPTOR = const plan::GET_DESCRIPTOR,
    NOT_OPENED = const plan::NOT_OPENED,
    LSEEK = const sys::LSEEK,
    SEEK_CUR = const sys::SEEK_CUR,
    GETTID = const sys::GETTID,
    NANOSLEEP = const sys::NANOSLEEP,
    PAUSES_UNTIL_WITHDRAWAL = const PAUSES_UNTIL_WITHDRAWAL,
    PAUSES_UNTIL_SLEEP = const PAUSES_UNTIL_SLEEP,
    SLEEP_NANOSECONDS = const SLEEP_NANOSECONDS,
);
