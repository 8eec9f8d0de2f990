//! Compiles the table and a policy into the guest's seccomp filter.
//!
//! The program is a binary search over ranges of syscall numbers. It loads an argument only for the rows
//! that have conditions, so the kernel caches the verdict of every other direct call and skips the filter.

#[cfg(any(test, feature = "fuzzing"))]
mod interpreter;
#[cfg(test)]
mod tests;

#[cfg(any(test, feature = "fuzzing"))]
pub use interpreter::interpret;

use std::collections::BTreeMap;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF, sock_filter,
};

use crate::policy::Policy;
use crate::table::{self, Route, Row, Test};

pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// The numbers of the x32 ABI. Those above are negative, and simply unknown.
pub const X32_NUMBERS: std::ops::Range<u32> = 0x4000_0000..0x8000_0000;

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;

/// A jump to the end, whose distance is filled in last.
const GO_ON: sock_filter = sock_filter { code: (BPF_JMP | BPF_JA) as u16, jt: 0, jf: 0, k: u32::MAX };

type Code = Vec<sock_filter>;

/// What the filter does with a range of numbers.
#[derive(Clone, Copy)]
enum Leaf {
    Always(u32),
    /// Leaves it to the code that follows.
    GoOn,
    /// `direct` if the row's conditions hold, else the action of its route.
    Conditional {
        row: &'static Row,
        direct: u32,
    },
}

pub fn compile(policy: &Policy) -> Vec<sock_filter> {
    let mut code =
        vec![load(ARCH), jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), give(SECCOMP_RET_TRACE), load(NUMBER)];
    code.extend(search(&ranges(policy)));
    code
}

/// The start of another filter: gives these native calls their actions, and goes on for all others.
pub fn by_number(actions: &BTreeMap<u32, u32>) -> Vec<sock_filter> {
    let past_last = actions.last_key_value().map_or(0, |(number, _)| number + 1);
    let mut ranges: Vec<_> = (0..=past_last).map(|number| (number, actions.get(&number).copied())).collect();
    ranges.dedup_by_key(|(_, action)| *action);
    let leaves: Vec<_> =
        ranges.into_iter().map(|(first, action)| (first, action.map_or(Leaf::GoOn, Leaf::Always))).collect();
    let mut code = vec![load(ARCH), jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), GO_ON, load(NUMBER)];
    code.extend(search(&leaves));
    for (to_end, step) in
        (0..).zip(code.iter_mut().rev()).filter(|(_, step)| (step.code, step.k) == (GO_ON.code, GO_ON.k))
    {
        step.k = to_end;
    }
    code
}

/// Each range's first number and leaf, from 0 upwards.
fn ranges(policy: &Policy) -> Vec<(u32, Leaf)> {
    let unknown = Leaf::Always(SECCOMP_RET_USER_NOTIF);
    let past_table = table::ROWS.last().map_or(0, |row| row.number + 1);
    let leaf_at = |number| table::row(number).map_or(unknown, |row| leaf(row, policy));
    let mut ranges: Vec<_> = (0..=past_table).map(|number| (number as u32, leaf_at(number))).collect();
    ranges.extend([(X32_NUMBERS.start, Leaf::Always(SECCOMP_RET_TRACE)), (X32_NUMBERS.end, unknown)]);
    ranges.dedup_by(|next, first| matches!((first.1, next.1), (Leaf::Always(a), Leaf::Always(b)) if a == b));
    ranges
}

fn leaf(row: &'static Row, policy: &Policy) -> Leaf {
    let direct = || if policy.watches(row) { SECCOMP_RET_TRACE } else { SECCOMP_RET_ALLOW };
    match row.route {
        Route::Direct => Leaf::Always(direct()),
        _ if row.may_be_direct() => Leaf::Conditional { row, direct: direct() },
        route => Leaf::Always(action(route)),
    }
}

fn action(route: Route) -> u32 {
    match route {
        Route::Direct => SECCOMP_RET_ALLOW,
        Route::Trace => SECCOMP_RET_TRACE,
        Route::Emulate | Route::Deny => SECCOMP_RET_USER_NOTIF,
    }
}

/// Finds the range that holds the number in the accumulator.
fn search(ranges: &[(u32, Leaf)]) -> Code {
    match ranges {
        [(_, Leaf::Always(action))] => vec![give(*action)],
        [(_, Leaf::GoOn)] => vec![GO_ON],
        [(_, Leaf::Conditional { row, direct })] => conditional(row, *direct),
        _ => {
            let (low, high) = ranges.split_at(ranges.len() / 2);
            let below = search(low);
            let branch = match u8::try_from(below.len()) {
                Ok(length) => vec![jump(BPF_JGE, high[0].0, length, 0)],
                Err(_) => vec![jump(BPF_JGE, high[0].0, 0, 1), jump(BPF_JA, below.len() as u32, 0, 0)],
            };
            [branch, below, search(high)].concat()
        }
    }
}

/// Built from the end, so that each test knows how far away the refusal is.
fn conditional(row: &Row, direct: u32) -> Code {
    row.direct_if.iter().rev().fold(vec![give(direct), give(action(row.route))], |rest, test| {
        let wide = row.args[test.arg].kind.significant_bits() > u32::MAX.into();
        [check(test, wide, rest.len() - 1), rest].concat()
    })
}

/// Falls through if the test holds, and else skips a further `to_refusal` instructions.
fn check(test: &Test, wide: bool, to_refusal: usize) -> Code {
    let offset = |skipped: usize| u8::try_from(skipped).expect("no row of the table has so many values");
    let low_half = ARGS + 8 * test.arg as u32;
    let mut code = vec![load(low_half)];
    if test.mask != u32::MAX {
        code.push(statement(BPF_ALU | BPF_AND, test.mask));
    }
    let (if_found, if_not) = if test.negated { (to_refusal, 0) } else { (0, to_refusal) };
    for (later, value) in (0..test.values.len()).rev().zip(test.values) {
        code.push(jump(
            BPF_JEQ,
            *value,
            offset(later + if_found),
            if later == 0 { offset(if_not) } else { 0 },
        ));
    }
    if wide {
        code.splice(0..0, [load(low_half + 4), jump(BPF_JEQ, 0, 0, offset(code.len() + to_refusal))]);
    }
    code
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn give(action: u32) -> sock_filter {
    statement(BPF_RET, action)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(comparison: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison) as u16, jt, jf, k }
}
