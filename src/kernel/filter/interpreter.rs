//! Checks filters without installing them.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JMP, BPF_LD, BPF_RET, BPF_W};

use super::*;

/// Runs a filter as the kernel would. Also tells whether it looked at an argument.
pub fn interpret(code: &[sock_filter], arch: u32, number: u32, args: &[u64; 6]) -> (u32, bool) {
    let mut words = vec![number, arch, 0, 0];
    words.extend(args.iter().flat_map(|arg| [*arg as u32, (arg >> 32) as u32]));
    let (mut next, mut accumulator, mut read_args) = (0, 0, false);
    loop {
        let sock_filter { code, jt, jf, k } = code[next];
        let branch = |taken| usize::from(if taken { jt } else { jf });
        next += 1;
        match u32::from(code) {
            BPF_RET => return (k, read_args),
            code if code == BPF_LD | BPF_W | BPF_ABS => {
                accumulator = words[k as usize / 4];
                read_args |= k > ARCH;
            }
            code if code == BPF_ALU | BPF_AND => accumulator &= k,
            code if code == BPF_JMP | BPF_JA => next += k as usize,
            code if code == BPF_JMP | BPF_JEQ => next += branch(accumulator == k),
            code if code == BPF_JMP | BPF_JGE => next += branch(accumulator >= k),
            code if code == BPF_JMP | BPF_JGT => next += branch(accumulator > k),
            code => panic!("unknown instruction {code:#x}"),
        }
    }
}
