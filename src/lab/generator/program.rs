//! Assembles calls into a static executable.
//!
//! The program has no runtime and makes no call but those given and its exit, so it runs under any policy.
//! It checks the results itself, so the check does not rely on the supervisor.

use super::call::{BUFFER, Call, Value};
use super::machine::{self, PAGE};
use crate::kernel::abi::Errno;
use crate::kernel::arch::ELF_MACHINE;
use crate::kernel::table::{Kind, Shape};

const CODE: u64 = 0x40_0000;
const DATA: u64 = 0x100_0000;
/// Pages that calls may unmap or protect without harm to the program.
pub const SPARE: u64 = 0x200_0000;
const SPARE_BYTES: u64 = 16 * PAGE as u64;

/// What a call must return. If it does not, the program exits with the call's place, counting from 1.
#[derive(Clone, Copy)]
pub enum Expect {
    Anything,
    Success,
    Failure(Errno),
    AnyFailure,
}

/// What the program can ask about a call's result.
#[derive(Clone, Copy)]
pub enum Test {
    NotZero,
    NotNegative,
    Negative,
    Is(Errno),
}

#[derive(Default)]
pub struct Program {
    code: Vec<u8>,
    data: Vec<u8>,
    calls: u32,
}

impl Program {
    /// Adds a call. `expect` is given its registers, with 0 for `last`.
    pub fn push(&mut self, call: &Call, expect: impl FnOnce(&[u64; 6]) -> Expect) {
        let mut registers = [0; 6];
        for (index, (value, arg)) in call.args.iter().zip(call.row.args).enumerate() {
            registers[index] = match value {
                Value::Number(number) => *number,
                Value::Buffer(bytes) => self.buffer(bytes, arg.kind),
                Value::Last => 0,
            };
        }
        // Backwards, since on arm64 the first argument overwrites the last result.
        for (index, &register) in registers.iter().enumerate().rev() {
            self.code.extend(match call.args.get(index) {
                Some(Value::Last) => machine::load_result(index),
                _ => machine::load(index, register),
            });
        }
        self.code.extend(machine::syscall(call.row.number as u32));
        self.calls += 1;
        if matches!(call.row.name, "clone" | "fork" | "vfork") {
            self.unless(Test::NotZero, exit(0, [libc::SYS_exit, libc::SYS_exit_group]));
        }
        let test = match expect(&registers) {
            Expect::Anything => return,
            Expect::Success => Test::NotNegative,
            Expect::AnyFailure => Test::Negative,
            Expect::Failure(errno) => Test::Is(errno),
        };
        self.unless(test, exit(self.calls, [libc::SYS_exit_group, libc::SYS_exit]));
    }

    fn unless(&mut self, test: Test, body: Vec<u8>) {
        self.code.extend(machine::skip_if(test, body.len()));
        self.code.extend(body);
    }

    /// Every pointer gets a buffer of its own. Where a vector is wanted, the bytes become its one element.
    fn buffer(&mut self, bytes: &[u8], kind: Kind) -> u64 {
        let start = self.data.len();
        let address = DATA + start as u64;
        if matches!(kind, Kind::Pointer(_, Shape::Iovecs)) {
            let half = BUFFER / 2;
            self.data.extend([address + half as u64, bytes.len() as u64].map(u64::to_le_bytes).concat());
            self.data.resize(start + half, 0);
        }
        self.data.extend(bytes);
        self.data.resize(start + BUFFER, 0);
        address
    }

    /// The ELF file: a page of headers, the code, and the data.
    pub fn link(mut self) -> Vec<u8> {
        self.code.extend(exit(0, [libc::SYS_exit_group, libc::SYS_exit]));
        self.code.resize(self.code.len().next_multiple_of(PAGE), 0);
        let (text_bytes, data_bytes) = ((PAGE + self.code.len()) as u64, self.data.len() as u64);
        let (executable, writable) = (libc::PF_R | libc::PF_X, libc::PF_R | libc::PF_W);
        let segments = [
            segment(executable, 0, CODE, text_bytes, text_bytes),
            segment(writable, text_bytes, DATA, data_bytes, data_bytes + PAGE as u64),
            segment(writable, 0, SPARE, 0, SPARE_BYTES),
        ];
        let mut file = [
            &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0"[..],
            &[libc::ET_EXEC, ELF_MACHINE, 1, 0].map(u16::to_le_bytes).concat(),
            // The entry point, and where the segments and the sections are described.
            &[CODE + PAGE as u64, 64, 0].map(u64::to_le_bytes).concat(),
            // No flags; the sizes of this header and of a segment's; how many segments; no sections.
            &[0, 0, 64, 56, segments.len() as u16, 0, 0, 0].map(u16::to_le_bytes).concat(),
            &segments.concat(),
        ]
        .concat();
        file.resize(PAGE, 0);
        [file, self.code, self.data].concat()
    }
}

fn segment(flags: u32, offset: u64, address: u64, file_bytes: u64, memory_bytes: u64) -> Vec<u8> {
    let place = [offset, address, address, file_bytes, memory_bytes, PAGE as u64];
    [[libc::PT_LOAD, flags].map(u32::to_le_bytes).concat(), place.map(u64::to_le_bytes).concat()].concat()
}

/// Each way out in turn, since the policy may deny one.
fn exit(status: u32, ways: [i64; 2]) -> Vec<u8> {
    let way = |number| [machine::load(0, status.into()), machine::syscall(number as u32)].concat();
    [&ways.map(way).concat()[..], &machine::INVALID].concat()
}
