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

pub use self::numbers::{errno_name, signal_name};
use super::Secrets;
use crate::table::{Flow, Kind, Row};

/// Read access to the caller's address space.
pub trait Peek {
    /// Fills all of `buffer`, or gives `None`.
    fn peek(&self, address: u64, buffer: &mut [u8]) -> Option<()>;
}

pub struct Decoder<'a> {
    pub memory: &'a dyn Peek,
    pub secrets: &'a Secrets,
}

/// A call whose inputs have been decoded, before it could change or unmap them.
pub struct Entered {
    row: &'static Row,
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
    pub fn enter(&self, row: &'static Row, args: [u64; 6]) -> Entered {
        let input = |index: usize| match row.args[index].kind {
            Kind::Pointer(Flow::Out, _) => None,
            _ => Some(self.argument(row, &args, index, None)),
        };
        Entered { row, args, inputs: (0..numbers::arguments_used(row, &args)).map(input).collect() }
    }

    /// The whole line. `result` is the raw return register, or `None` if the call never returned.
    pub fn finish(&self, call: Entered, result: Option<i64>) -> String {
        let Entered { row, args, inputs } = call;
        let output = |index: usize| match result {
            Some(filled @ 0..) => self.argument(row, &args, index, Some(filled as u64)),
            _ => numbers::address(args[index]),
        };
        let shown: Vec<_> = inputs
            .into_iter()
            .enumerate()
            .map(|(index, input)| input.unwrap_or_else(|| output(index)))
            .collect();
        format!(
            "{:<39} = {}",
            format!("{}({})", row.name, shown.join(", ")),
            numbers::result(row.returns, result)
        )
    }

    fn argument(&self, row: &Row, args: &[u64; 6], index: usize, filled: Option<u64>) -> String {
        let value = args[index];
        let next = row.args.get(index + 1).map_or(0, |next| args[index + 1] & next.kind.significant_bits());
        let decoded = match row.args[index].kind {
            Kind::Path | Kind::String | Kind::Pointer(..) if value == 0 => None,
            Kind::Path | Kind::String => self.c_string(value, strings::PATH_SHOWN),
            Kind::Pointer(..) if row.args[index].name == "envp" => self.environment(value),
            Kind::Pointer(_, shape) => {
                self.pointee(row, args, shape, Pointee { address: value, next, filled })
            }
            _ => return numbers::register(row, args, index),
        };
        decoded.unwrap_or_else(|| numbers::address(value))
    }

    fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.memory.peek(address, value.as_mut_bytes())?;
        Some(value)
    }
}

/// The line for a number that the table does not have.
pub fn unknown_call(number: u64, args: &[u64; 6], result: Option<i64>) -> String {
    let args = args.map(numbers::hex).join(", ");
    format!("syscall_{number:#x}({args}) = {}", numbers::result(crate::table::Returns::Int, result))
}
