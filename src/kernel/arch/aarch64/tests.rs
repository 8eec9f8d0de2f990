use super::*;
use crate::kernel::arch::{ERESTARTNOINTR, ERESTARTSYS};

const ACCEPT: KeptCall = KeptCall { number: libc::SYS_accept4 as i32, first_arg: 3 };

fn raw(x0: i64, pc: u64) -> RawRegisters {
    let mut x: [u64; 31] = std::array::from_fn(|index| 100 + index as u64);
    (x[0], x[8]) = (x0 as u64, ACCEPT.number as u64);
    RawRegisters { x, sp: 0x8008, pc, pstate: 1 << 29 }
}

fn stored(registers: Registers, position: Position) -> (RawRegisters, i32) {
    let mut raw = raw(0, 0);
    let number = registers.store(&mut raw, position);
    (raw, number)
}

#[test]
fn registers_that_are_written_back_stay_as_they_were() {
    for (x0, position, number) in [
        (3, Position::Entering(ACCEPT), ACCEPT.number),
        (ERESTARTSYS, Position::Leaving(ACCEPT), ACCEPT.number),
        (3, Position::Before, -1),
        (7, Position::After(3), -1),
        (ERESTARTSYS, Position::Elsewhere, -1),
    ] {
        assert_eq!(stored(Registers::load(&raw(x0, 64), position), position), (raw(x0, 64), number));
    }
}

#[test]
fn an_interrupted_call_looks_the_same_once_the_kernel_has_rewound_it() {
    let at_exit = Registers::load(&raw(ERESTARTSYS, 64), Position::Leaving(ACCEPT));
    assert_eq!(Registers::load(&raw(3, 60), Position::Before).leaving_with(ERESTARTSYS), Some(at_exit));
    assert_eq!(at_exit.leaving_with(ERESTARTNOINTR), None);
}

#[test]
fn a_call_is_never_restarted_with_the_first_argument_of_another() {
    let own = Registers::load(&raw(ERESTARTSYS, 64), Position::Leaving(ACCEPT));
    let injected = Position::Leaving(KeptCall { first_arg: 9, ..ACCEPT });
    assert_eq!(stored(own, injected), (raw(3, 60), -1));
}

#[test]
fn a_first_argument_that_the_filter_would_not_see_is_noticed() {
    let entering = |x0| Registers::load(&raw(x0, 64), Position::Entering(ACCEPT));
    assert_eq!([3, 4].map(|x0| entering(x0).would_mislead_filter()), [false, true]);
    assert_eq!(stored(entering(4).rewound(), Position::Entering(ACCEPT)), (raw(4, 60), -1));
}

#[test]
fn a_thread_comes_back_from_the_loader_with_its_own_registers() {
    let inside = Registers::load(&raw(3, 60), Position::Before).jumping_to(4096, [1, 2]);
    let peek = |address: u64| inside.pushed?.get((address - inside.stack_pointer()) as usize / 8).copied();
    assert_eq!(inside.stack_pointer() % 16, 0);
    assert_eq!(stored(inside.returning_from_loader(peek).unwrap(), Position::Elsewhere), (raw(3, 64), -1));
}
