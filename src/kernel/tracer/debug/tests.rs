use super::link::{Debugger, Due, Link, Mode, Next, Place, Report};
use crate::kernel::arch::{ERESTARTNOINTR, ERESTARTSYS, Registers};
use crate::kernel::task::tests::{add_process, table};

const SIGNAL: i32 = libc::SIGUSR1;

fn in_accept(result: i64) -> Registers {
    let mut registers = Registers::default();
    registers.set_call_number(libc::SYS_accept4);
    registers.set_result(result);
    registers
}

/// A link whose thread has entered a call.
fn entered(mode: Mode) -> Link {
    let mut link = Link { mode, ..Link::new(Debugger::of(&add_process(&table(1), 7)), true, 0) };
    let first = all_due(&mut link, Place::Entry, in_accept(0), Next::Run).0;
    assert_eq!(first.contains(&Due::Report(Report::Entry)), matches!(mode, Mode::Syscall | Mode::Emulate));
    link
}

/// What is due at one real stop, up to a signal or an interrupt, and the registers that the debugger sees.
fn all_due(link: &mut Link, place: Place, mut registers: Registers, next: Next) -> (Vec<Due>, Registers) {
    let mut all = Vec::new();
    while !matches!(all.last(), Some(Due::Report(Report::Signal(_) | Report::Interrupt))) {
        let Some(due) = link.due(place, &mut registers, next, 0) else { break };
        all.push(due);
    }
    (all, registers)
}

#[test]
fn a_call_that_the_supervisor_repeats_is_reported_once() {
    let mut link = entered(Mode::Syscall);
    for repeating in [in_accept(ERESTARTNOINTR), in_accept(0).rewound()] {
        assert_eq!(all_due(&mut link, Place::Paused, repeating, Next::Run), (vec![], repeating));
        assert_eq!(all_due(&mut link, Place::Entry, in_accept(0), Next::Run).0, []);
    }
    assert_eq!(all_due(&mut link, Place::Outside, in_accept(3), Next::Run).0, [Due::Report(Report::Exit)]);
    assert_eq!(all_due(&mut link, Place::Outside, in_accept(3), Next::Run).0, []);
}

#[test]
fn a_signal_between_two_attempts_ends_the_call_first() {
    let expected = vec![Due::Report(Report::Exit), Due::Report(Report::Signal(SIGNAL))];
    let due =
        all_due(&mut entered(Mode::Syscall), Place::Outside, in_accept(0).rewound(), Next::Signal(SIGNAL));
    assert_eq!(due, (expected, in_accept(ERESTARTNOINTR)));
}

#[test]
fn nothing_is_reported_once_a_call_has_met_the_filter() {
    for mode in [Mode::Continue, Mode::Syscall, Mode::Emulate, Mode::Step] {
        let mut link = Link { wants_interrupt: true, ..entered(mode) };
        assert_eq!(all_due(&mut link, Place::InCall, in_accept(0), Next::Run).0, []);
        let (due, _) = all_due(&mut link, Place::Paused, in_accept(ERESTARTSYS), Next::Run);
        assert_eq!(due.last(), Some(&Due::Report(Report::Interrupt)));
        assert_eq!(due.contains(&Due::StepTrap), mode == Mode::Step);
    }
}
