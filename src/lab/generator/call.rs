//! Syscalls written out with their arguments: `mkdirat(-100, "d", 0755); close(3)`.
//!
//! An argument is a number or names as in a policy's conditions, a `"string"`, a buffer that starts with
//! some `[hex]` bytes and is zero after them, or `last`, the result of the call before.

use std::fmt;

use crate::kernel::arch;
use crate::kernel::table::{self, Arg, Kind, Row};
use crate::policy::{parse_value, select};
use crate::{Error, Result};

/// A call's place in its program must fit an exit status.
pub const MOST_CALLS: usize = 200;
/// The room behind every pointer.
pub const BUFFER: usize = 4096;

#[derive(Clone)]
pub struct Call {
    pub row: &'static Row,
    pub args: Vec<Value>,
    text: String,
}

#[derive(Clone)]
pub enum Value {
    Number(u64),
    Buffer(Vec<u8>),
    Last,
}

pub fn parse(text: &str) -> Result<Vec<Call>> {
    let calls = split_outside_quotes(text, ';').map(Call::parse).collect::<Result<Vec<_>>>()?;
    if calls.len() > MOST_CALLS {
        return Err(Error::new(format_args!("a sequence may have {MOST_CALLS} calls at most")));
    }
    Ok(calls)
}

/// The name of the text's last call, if only the other processor has that.
pub fn foreign_name(text: &str) -> Option<&str> {
    split_outside_quotes(text, ';').last()?.split('(').next().filter(|name| table::is_foreign_name(name))
}

pub fn join(calls: &[Call]) -> String {
    calls.iter().map(Call::to_string).collect::<Vec<_>>().join("; ")
}

fn split_outside_quotes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let parts = text.split(move |c| {
        quoted ^= c == '"';
        c == separator && !quoted
    });
    parts.map(str::trim).filter(|part| !part.is_empty())
}

impl Call {
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || Error::new(format_args!("`{text}` is not a call")).mend("write it like close(3)");
        let (name, args) =
            text.strip_suffix(')').and_then(|call| call.split_once('(')).ok_or_else(malformed)?;
        if table::is_foreign_name(name) {
            return Err(Error::new(format_args!("{name} is not a syscall on {}", arch::NAME)));
        }
        let [row] = select(name)?[..] else { return Err(malformed()) };
        let words: Vec<_> = split_outside_quotes(args, ',').collect();
        if words.len() != row.args.len() {
            return Err(Error::new(format_args!("{} takes {} arguments", row.name, row.args.len())));
        }
        let args =
            words.iter().zip(row.args).map(|(word, arg)| Value::parse(word, arg)).collect::<Result<_>>()?;
        Ok(Self { row, args, text: text.into() })
    }
}

impl Value {
    fn parse(word: &str, arg: &Arg) -> Result<Self> {
        let between = |open, close| word.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes = match (between('"', '"'), between('[', ']')) {
            (Some(string), _) => Some(string.as_bytes().to_vec()),
            (_, Some(hex)) => hex.as_bytes().chunks(2).map(byte).collect(),
            _ if word == "last" => return Ok(Self::Last),
            // A number may fill the whole register, whatever the argument's width.
            _ => {
                return parse_value(word, Kind::Long)
                    .or_else(|_| parse_value(word, arg.kind))
                    .map(Self::Number);
            }
        };
        let fitting = bytes.filter(|bytes| bytes.len() < BUFFER / 2);
        fitting.map(Self::Buffer).ok_or_else(|| Error::new(format_args!("`{word}` is malformed or too long")))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
