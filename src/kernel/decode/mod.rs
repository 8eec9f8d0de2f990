//! Spells a call as strace does, from the argument types in the table.
//!
//! The text is for people. Another thread can change the guest's memory between the call and its decoding,
//! so nothing is ever decided by it. Every read is bounded, and what cannot be read shows as an address.

mod numbers;
mod strings;
mod structs;
#[cfg(test)]
mod tests;

use zerocopy::{FromBytes, IntoBytes};

pub use self::numbers::{errno_name, feature_name, signal_name};
pub use self::strings::SHOWN;
use self::strings::{PATH_SHOWN, quoted};
use crate::kernel::abi::{GuestMemory, Ptr};
use crate::kernel::table::{self, Flow, Kind, Returns, Row};
use crate::protocol::Secrets;

pub struct Decoder<'a> {
    pub memory: &'a dyn GuestMemory,
    pub secrets: &'a Secrets,
    /// How many bytes of a string or a buffer it shows.
    pub shown: usize,
}

/// A call whose inputs have been decoded, before it could change or unmap them.
pub struct Entered {
    number: u64,
    args: [u64; 6],
    inputs: Vec<Option<String>>,
}

/// One pointer argument, with what is needed to tell how much it points to.
#[derive(Clone, Copy)]
struct Pointee {
    address: u64,
    /// The next argument, which is by convention a length or points to one.
    next: u64,
    /// The call's result, if the kernel has filled the memory.
    filled: Option<u64>,
}

impl Decoder<'_> {
    pub fn enter(&self, number: u64, args: [u64; 6]) -> Entered {
        let input = |row: &Row, index: usize| match row.args[index].kind {
            Kind::Pointer(Flow::Out, _) => None,
            _ => Some(self.argument(row, &args, index, None)),
        };
        let inputs = match table::row(number) {
            Some(row) => (0..numbers::arguments_used(row, &args)).map(|index| input(row, index)).collect(),
            None => args.map(|value| Some(numbers::hex(value))).into(),
        };
        Entered { number, args, inputs }
    }

    /// The whole line. `result` is the raw return register, or `None` if that was never seen.
    pub fn finish(&self, call: Entered, result: Option<i64>) -> String {
        let Entered { number, args, inputs } = call;
        let row = table::row(number);
        let output = |index: usize| match (row, result) {
            (Some(row), Some(filled @ 0..)) => self.argument(row, &args, index, Some(filled as u64)),
            _ => numbers::address(args[index]),
        };
        let shown =
            inputs.into_iter().enumerate().map(|(index, input)| input.unwrap_or_else(|| output(index)));
        let name = row.map_or_else(|| format!("syscall_{number:#x}"), |row| row.name.into());
        let call = format!("{name}({})", shown.collect::<Vec<_>>().join(", "));
        format!("{call:<39} = {}", numbers::result(row.map_or(Returns::Int, |row| row.returns), result))
    }

    fn argument(&self, row: &Row, args: &[u64; 6], index: usize, filled: Option<u64>) -> String {
        let value = args[index];
        let next = row.args.get(index + 1).map_or(0, |next| args[index + 1] & next.kind.significant_bits());
        let decoded = match row.args[index].kind {
            Kind::Path | Kind::String | Kind::Pointer(..) if value == 0 => None,
            Kind::Path | Kind::String => self.c_string(value, PATH_SHOWN),
            Kind::Pointer(..) if row.args[index].name == "envp" => self.environment(value),
            Kind::Pointer(_, shape) => {
                self.pointee(row, args, shape, Pointee { address: value, next, filled })
            }
            _ => return numbers::register(row, args, index),
        };
        decoded.unwrap_or_else(|| numbers::address(value))
    }

    fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        Ptr::new(address).read(self.memory).ok()
    }
}

/// The line for an exec that the supervisor made on the guest's behalf.
pub fn exec_line(path: &[u8], argv: &[Vec<u8>], shown: usize, secrets: &Secrets) -> String {
    let words: Vec<_> = argv.iter().take(SHOWN).map(|word| quoted(word, shown, secrets)).collect();
    let more = if argv.len() > SHOWN { ", ..." } else { "" };
    format!("execve({}, [{}{more}], ...) = 0", quoted(path, PATH_SHOWN, secrets), words.join(", "))
}
