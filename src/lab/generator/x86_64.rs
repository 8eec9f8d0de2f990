//! The instructions of a generated program on x86-64.

use super::program::Test;

pub const PAGE: usize = 4096;
/// `ud2`
pub const INVALID: [u8; 2] = [0x0f, 0x0b];

/// The prefix and the low bits that select rdi, rsi, rdx, r10, r8 and r9.
const ARGUMENTS: [(u8, u8); 6] = [(0x48, 7), (0x48, 6), (0x48, 2), (0x49, 2), (0x49, 0), (0x49, 1)];
const TEST_RAX: [u8; 3] = [0x48, 0x85, 0xc0];
const COMPARE_RAX: [u8; 2] = [0x48, 0x3d];
const JUMP_IF_EQUAL: u8 = 0x74;
const JUMP_IF_NOT_EQUAL: u8 = 0x75;
const JUMP_IF_NEGATIVE: u8 = 0x78;
const JUMP_IF_NOT_NEGATIVE: u8 = 0x79;

/// `movabs` into an argument's register.
pub fn load(index: usize, value: u64) -> Vec<u8> {
    let (prefix, register) = ARGUMENTS[index];
    [&[prefix, 0xb8 | register][..], &value.to_le_bytes()].concat()
}

/// `mov` from rax into an argument's register.
pub fn load_result(index: usize) -> Vec<u8> {
    let (prefix, register) = ARGUMENTS[index];
    vec![prefix, 0x89, 0xc0 | register]
}

/// `mov eax, number; syscall`
pub fn syscall(number: u32) -> Vec<u8> {
    [&[0xb8], &number.to_le_bytes()[..], &[0x0f, 0x05]].concat()
}

/// Jumps over the next `bytes` if the result passes the test.
pub fn skip_if(test: Test, bytes: usize) -> Vec<u8> {
    let (comparison, jump) = match test {
        Test::NotZero => (TEST_RAX.to_vec(), JUMP_IF_NOT_EQUAL),
        Test::NotNegative => (TEST_RAX.to_vec(), JUMP_IF_NOT_NEGATIVE),
        Test::Negative => (TEST_RAX.to_vec(), JUMP_IF_NEGATIVE),
        Test::Is(errno) => ([&COMPARE_RAX[..], &(-(errno as i32)).to_le_bytes()].concat(), JUMP_IF_EQUAL),
    };
    [comparison, vec![jump, bytes as u8]].concat()
}
