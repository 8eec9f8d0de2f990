//! Compiles the syscall table into the guest's seccomp filter.
//!
//! The program is a binary search over ranges of syscall numbers. It loads an argument only for the rows
//! that have conditions, so the kernel caches the verdict of every other direct call and skips the filter.

mod assembler;
#[cfg(any(test, feature = "fuzzing"))]
mod interpreter;
#[cfg(test)]
mod tests;

#[cfg(any(test, feature = "fuzzing"))]
pub use interpreter::interpret;

use std::collections::BTreeMap;

use libc::{
    BPF_JEQ, BPF_JGE, BPF_JGT, SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF, sock_filter,
};

use self::assembler::{Assembler, Target};
use crate::kernel::arch::{AUDIT_ARCH, FOREIGN_NUMBERS};
use crate::kernel::table::{self, Route, Row, Test};

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;

/// The code that follows.
const GO_ON: Target = Target::Before(0);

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

/// The direct calls of the rows that `watches` picks go to the tracer.
pub fn compile(watches: &dyn Fn(&Row) -> bool) -> Vec<sock_filter> {
    assemble(&ranges(watches), Target::Give(SECCOMP_RET_TRACE))
}

/// The start of another filter: gives these native calls their actions, and goes on for all others.
pub fn by_number(actions: &BTreeMap<u32, u32>) -> Vec<sock_filter> {
    let past_last = actions.last_key_value().map_or(0, |(number, _)| number + 1);
    let mut ranges: Vec<_> = (0..=past_last).map(|number| (number, actions.get(&number).copied())).collect();
    ranges.dedup_by_key(|(_, action)| *action);
    let leaves: Vec<_> =
        ranges.into_iter().map(|(first, action)| (first, action.map_or(Leaf::GoOn, Leaf::Always))).collect();
    assemble(&leaves, GO_ON)
}

fn assemble(ranges: &[(u32, Leaf)], foreign: Target) -> Vec<sock_filter> {
    let mut code = Assembler::default();
    let search = search(&mut code, ranges);
    let native = code.load(NUMBER, search);
    let by_arch = code.branch(BPF_JEQ, AUDIT_ARCH, native, foreign);
    code.load(ARCH, by_arch);
    code.finish()
}

/// Each range's first number and leaf, from 0 upwards.
fn ranges(watches: &dyn Fn(&Row) -> bool) -> Vec<(u32, Leaf)> {
    let unknown = Leaf::Always(SECCOMP_RET_USER_NOTIF);
    let past_table = table::ROWS.last().map_or(0, |row| row.number + 1);
    let leaf_at = |number| table::row(number).map_or(unknown, |row| leaf(row, watches));
    let mut ranges: Vec<_> = (0..=past_table).map(|number| (number as u32, leaf_at(number))).collect();
    if !FOREIGN_NUMBERS.is_empty() {
        ranges.extend([
            (FOREIGN_NUMBERS.start, Leaf::Always(SECCOMP_RET_TRACE)),
            (FOREIGN_NUMBERS.end, unknown),
        ]);
    }
    ranges.dedup_by(|next, first| matches!((first.1, next.1), (Leaf::Always(a), Leaf::Always(b)) if a == b));
    ranges
}

fn leaf(row: &'static Row, watches: &dyn Fn(&Row) -> bool) -> Leaf {
    let direct = || if watches(row) { SECCOMP_RET_TRACE } else { SECCOMP_RET_ALLOW };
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
fn search(code: &mut Assembler, ranges: &[(u32, Leaf)]) -> Target {
    match ranges {
        [(_, Leaf::Always(action))] => Target::Give(*action),
        [(_, Leaf::GoOn)] => GO_ON,
        [(_, Leaf::Conditional { row, direct })] => {
            let (direct, routed) = (Target::Give(*direct), Target::Give(action(row.route)));
            let mut all = |tests: &[Test], passed, failed| {
                tests.iter().rev().fold(passed, |passed, test| check(code, row, test, passed, failed))
            };
            let passed = if row.except_if.is_empty() { direct } else { all(row.except_if, routed, direct) };
            all(row.direct_if, passed, routed)
        }
        _ => {
            let (low, high) = ranges.split_at(ranges.len() / 2);
            let (above, below) = (search(code, high), search(code, low));
            code.branch(BPF_JGE, high[0].0, above, below)
        }
    }
}

fn check(code: &mut Assembler, row: &Row, test: &Test, passed: Target, failed: Target) -> Target {
    let (found, missing) = if test.negated { (failed, passed) } else { (passed, failed) };
    let runs = test.values.chunk_by(|value, next| value + 1 == *next);
    let mut start = runs.rev().fold(missing, |next, run| match *run {
        // The values ascend, so one below this run is in no later one.
        [first, _, .., last] => {
            let up_to_last = code.branch(BPF_JGT, last, next, found);
            code.branch(BPF_JGE, first, up_to_last, missing)
        }
        _ => run.iter().fold(next, |next, &value| code.branch(BPF_JEQ, value, found, next)),
    });
    if test.mask != u32::MAX {
        start = code.and(test.mask, start);
    }
    let low_half = ARGS + 8 * test.arg as u32;
    start = code.load(low_half, start);
    if row.args[test.arg].kind.significant_bits() > u32::MAX.into() {
        let is_narrow = code.branch(BPF_JEQ, 0, start, if test.holds_if_wide { passed } else { failed });
        start = code.load(low_half + 4, is_narrow);
    }
    start
}
