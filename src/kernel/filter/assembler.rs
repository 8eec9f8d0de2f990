//! Writes classic BPF from the end backwards, so that the target of every jump is known.
//!
//! Jumps share return instructions. The kernel compiles a filter at each start, in time that grows with its length.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// How far a conditional jump goes, less one step for an instruction that its other target may need.
const REACH: usize = u8::MAX as usize - 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// Ends the filter with this action.
    Give(u32),
    /// The place from which this many instructions are left. With none left, it is whatever code is appended.
    Before(usize),
}

#[derive(Default)]
pub struct Assembler {
    reversed: Vec<sock_filter>,
    /// The nearest instruction that stands in for each target that has needed one.
    stand_ins: BTreeMap<Target, usize>,
}

impl Assembler {
    /// Loads a word of `struct seccomp_data`.
    pub fn load(&mut self, offset: u32, then: Target) -> Target {
        self.statement(BPF_LD | BPF_W | BPF_ABS, offset, then)
    }

    pub fn and(&mut self, mask: u32, then: Target) -> Target {
        self.statement(BPF_ALU | BPF_AND, mask, then)
    }

    pub fn branch(&mut self, comparison: u32, value: u32, if_so: Target, if_not: Target) -> Target {
        let places = [if_so, if_not].map(|target| self.within(REACH, target));
        let [jt, jf] = places.map(|place| (self.reversed.len() - place) as u8);
        Target::Before(self.prepend(sock_filter { code: (BPF_JMP | comparison) as u16, jt, jf, k: value }))
    }

    /// The program starts at what was written last.
    pub fn finish(mut self) -> Vec<sock_filter> {
        self.reversed.reverse();
        self.reversed
    }

    fn statement(&mut self, code: u32, k: u32, then: Target) -> Target {
        self.within(0, then);
        Target::Before(self.prepend(sock_filter { code: code as u16, jt: 0, jf: 0, k }))
    }

    /// A place that leads to `target`, and lies at most `reach` instructions on.
    fn within(&mut self, reach: usize, target: Target) -> usize {
        let here = self.reversed.len();
        let own = if let Target::Before(place) = target { Some(place) } else { None };
        let mut known = own.into_iter().chain(self.stand_ins.get(&target).copied());
        known.find(|place| here - place <= reach).unwrap_or_else(|| {
            let (code, k) = match target {
                Target::Give(action) => (BPF_RET, action),
                Target::Before(place) => (BPF_JMP | BPF_JA, (here - place) as u32),
            };
            self.stand_ins.insert(target, here + 1);
            self.prepend(sock_filter { code: code as u16, jt: 0, jf: 0, k })
        })
    }

    fn prepend(&mut self, instruction: sock_filter) -> usize {
        self.reversed.push(instruction);
        self.reversed.len()
    }
}
