//! The instructions of a generated program on arm64.

use super::program::Test;

/// The largest that a kernel may use.
pub const PAGE: usize = 64 << 10;
/// `udf #0`
pub const INVALID: [u8; 4] = [0; 4];

const MOVZ: u32 = 0xd280_0000;
const MOVK: u32 = 0xf280_0000;
const MOV_FROM_X0: u32 = 0xaa00_03e0;
const SVC: u32 = 0xd400_0001;
/// `cmn x0, #0`, which compares x0 with the negative of its constant.
const COMPARE_X0: u32 = 0xb100_001f;
const BRANCH_IF_EQUAL: u32 = 0x5400_0000;
const BRANCH_IF_NOT_EQUAL: u32 = 0x5400_0001;
const BRANCH_IF_NEGATIVE: u32 = 0x5400_0004;
const BRANCH_IF_NOT_NEGATIVE: u32 = 0x5400_0005;
const NUMBER_REGISTER: usize = 8;

/// Fills a register, 16 bits at a time. The arguments are x0 to x5.
pub fn load(index: usize, value: u64) -> Vec<u8> {
    let part = |operation: u32, place: u32| {
        operation | place << 21 | u32::from((value >> (16 * place)) as u16) << 5 | index as u32
    };
    encode(&[part(MOVZ, 0), part(MOVK, 1), part(MOVK, 2), part(MOVK, 3)])
}

/// `mov` from x0 into an argument's register.
pub fn load_result(index: usize) -> Vec<u8> {
    encode(&[MOV_FROM_X0 | index as u32])
}

pub fn syscall(number: u32) -> Vec<u8> {
    [load(NUMBER_REGISTER, number.into()), encode(&[SVC])].concat()
}

/// Jumps over the next `bytes` if the result passes the test.
pub fn skip_if(test: Test, bytes: usize) -> Vec<u8> {
    let (constant, branch) = match test {
        Test::NotZero => (0, BRANCH_IF_NOT_EQUAL),
        Test::NotNegative => (0, BRANCH_IF_NOT_NEGATIVE),
        Test::Negative => (0, BRANCH_IF_NEGATIVE),
        Test::Is(errno) => (errno as u32, BRANCH_IF_EQUAL),
    };
    // A branch counts instructions, from itself.
    encode(&[COMPARE_X0 | constant << 10, branch | (bytes as u32 / 4 + 1) << 5])
}

fn encode(instructions: &[u32]) -> Vec<u8> {
    instructions.iter().flat_map(|instruction| instruction.to_le_bytes()).collect()
}
