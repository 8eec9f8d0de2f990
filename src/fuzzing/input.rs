//! Turns a fuzzer's bytes into syscalls.

use crate::kernel::table::{self, Kind, Row};

/// Where the guest memory of a fuzzed call starts.
pub const BASE: u64 = 0x10000;

/// Gives zeros once it has run out.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count.min(self.0.len())).unwrap_or_default()
    }

    /// The bytes up to the next zero.
    pub fn string(&mut self) -> &'a [u8] {
        let string = self.bytes(self.0.iter().position(|&byte| byte == 0).unwrap_or(usize::MAX));
        self.byte();
        string
    }

    pub fn number(&mut self, width: usize) -> u64 {
        (0..width).fold(0, |number, _| number << 8 | u64::from(self.byte()))
    }

    pub fn pick<'t, T>(&mut self, choices: &'t [T]) -> &'t T {
        &choices[self.number(if choices.len() > 256 { 2 } else { 1 }) as usize % choices.len()]
    }

    pub fn call(&mut self) -> (&'static Row, [u64; 6]) {
        let row = self.pick(table::ROWS);
        (row, self.arguments(row))
    }

    pub fn arguments(&mut self, row: &Row) -> [u64; 6] {
        std::array::from_fn(|index| row.args.get(index).map_or(0, |arg| self.register(arg.kind)))
    }

    /// Mostly a plausible value of its kind, so that calls get past their first check.
    fn register(&mut self, kind: Kind) -> u64 {
        match (self.byte(), kind) {
            (0xff, _) => self.number(8),
            (0xf8.., _) => self.number(4),
            (0xf0.., _) => (-i64::from(self.byte())).cast_unsigned(),
            (0xe8.., _) => 0,
            (small, Kind::Path | Kind::String | Kind::Pointer(..)) => BASE + u64::from(small),
            (index, Kind::Enum(names)) => names.values[usize::from(index) % names.values.len()].1.into(),
            (count, Kind::Flags(names)) => {
                (0..count % 4).fold(0, |flags, _| flags | u64::from(self.pick(names.values).1))
            }
            (small, _) => small.into(),
        }
    }
}
