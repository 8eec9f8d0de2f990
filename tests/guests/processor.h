// What differs between processors. Each of the two headers defines the same names.
#pragma once
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#define PAGE sysconf(_SC_PAGESIZE)
#define SYS(name, ...) syscall(SYS_##name, ##__VA_ARGS__)
// The raw call, whose peeks write through `data`.
#define PT(request, tid, address, data) SYS(ptrace, (long)PTRACE_##request, (long)(tid), (long)(address), (long)(data))

#ifdef __x86_64__
#include "x86_64.h"
#else
#include "aarch64.h"
#endif
