use std::sync::Arc;
use std::time::Instant;

use super::state::{Action, State};
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::ptrace::Entry;
use crate::host::ptrace::StopKind::{self, *};
use crate::host::wait_queue::Waker;
use crate::kernel::arch::{ERESTARTNOINTR, ERESTARTSYS, Registers};
use crate::kernel::task::Completed::{Again, With};
use crate::kernel::task::tests::{add_process, load, table};
use crate::kernel::task::{InjectedSyscall, Jump, Restart, Sleep};

const SIGNAL: StopKind = Signal(libc::SIGUSR1);
const JUMP: Jump = Jump { to: 4096, extra_args: [1, 2], stack: 0..u64::MAX };
const ENTRY: Entry = Entry { is_native: true, number: libc::SYS_read as u64, args: [0; 6] };

thread_local! {
    static TIMER: Arc<InterruptTimer> = Arc::new(InterruptTimer::for_this_thread().unwrap());
}

fn sleep(is_over: bool) -> Sleep {
    Sleep { waker: TIMER.with(Waker::new), deadline: is_over.then(Instant::now) }
}

fn read() -> InjectedSyscall {
    InjectedSyscall::new(libc::SYS_read, [3, 4096, 9, 0, 0, 0])
}

/// The registers of a thread that leaves `accept4`.
fn leaving(result: i64) -> Registers {
    let mut registers = Registers::default();
    registers.set_call_number(libc::SYS_accept4);
    registers.set_result(result);
    registers
}

fn every_state() -> [State; 16] {
    [
        State::Unclaimed,
        State::Launcher,
        State::Launching(1),
        State::Running,
        State::Checking,
        State::InSyscall(ENTRY),
        State::Executing(Arc::new(load())),
        State::Executed(add_process(&table(1), 7), Arc::new(load())),
        State::BeforeSleep(sleep(false)),
        State::Asleep(sleep(false), leaving(ERESTARTSYS)),
        State::BeforeInjection(read()),
        State::Injected { call: read(), saved: leaving(ERESTARTNOINTR), has_entered: true },
        State::BeforeRepeat(0),
        State::BeforeJump(JUMP),
        State::InEpilogue(None, leaving(ERESTARTNOINTR)),
        State::Dead,
    ]
}

fn name(state: &State) -> &'static str {
    match state {
        State::Unclaimed => "Unclaimed",
        State::Launcher => "Launcher",
        State::Launching(_) => "Launching",
        State::Running => "Running",
        State::Checking => "Checking",
        State::InSyscall(_) => "InSyscall",
        State::Executing(_) => "Executing",
        State::Executed(..) => "Executed",
        State::BeforeSleep(_) => "BeforeSleep",
        State::Asleep(..) => "Asleep",
        State::BeforeInjection(_) => "BeforeInjection",
        State::Injected { .. } => "Injected",
        State::BeforeRepeat(_) => "BeforeRepeat",
        State::BeforeJump(_) => "BeforeJump",
        State::InEpilogue(..) => "InEpilogue",
        State::Dead => "Dead",
    }
}

#[test]
fn each_stop_in_each_state() {
    use Action::*;
    let stops = [Seccomp, SyscallExit, Cloned, SIGNAL, GroupStop, Paused, Executed, Exiting];
    let usual = [
        CheckCall,
        Resume,
        ClaimChild,
        DeliverSignal(libc::SIGUSR1),
        StayInGroupStop,
        Resume,
        CheckImage,
        ReportExit,
    ];
    for (kind, usual) in stops.into_iter().zip(usual) {
        for mut state in every_state() {
            let before = name(&state);
            let expected = match (before, kind) {
                ("Checking" | "Asleep" | "Injected" | "InEpilogue", Exiting) => ("Running", usual),
                (_, Executed | Exiting) => (before, usual),
                (_, SyscallExit) if before.starts_with("Before") => (before, InterruptAgain),
                ("Unclaimed", _) => (before, AwaitClaim),
                ("Launching" | "Executing", SyscallExit) => (before, FailExec),
                ("Launcher" | "Launching", Signal(_) | GroupStop) => (before, Resume),
                (
                    "Running" | "InSyscall" | "BeforeSleep" | "BeforeInjection" | "BeforeRepeat"
                    | "BeforeJump",
                    Seccomp,
                ) => ("Checking", usual),
                ("InSyscall", SyscallExit) => ("Running", RecordResult(ENTRY)),
                ("BeforeSleep", Paused) => ("Asleep", Resume),
                ("BeforeInjection", Paused) => ("Injected", ResumeUntilSyscallStop),
                ("Asleep", Seccomp) => (before, Resume),
                ("Injected", Seccomp) => (before, ResumeUntilSyscallStop),
                (
                    "BeforeSleep" | "Asleep" | "BeforeInjection" | "Injected" | "BeforeRepeat" | "BeforeJump",
                    _,
                ) => ("Running", usual),
                _ => (before, usual),
            };
            let result = if before == "BeforeInjection" { ERESTARTNOINTR } else { ERESTARTSYS };
            let (_, action) = state.on_stop(kind, || Some(leaving(result)));
            assert_eq!((name(&state), action), expected, "{kind:?} in {before}");
        }
    }
}

#[test]
fn death_in_each_state() {
    for mut state in every_state() {
        let unfinished = (name(&state) == "InSyscall").then_some(ENTRY);
        assert_eq!((state.on_death(), name(&state)), (unfinished, "Dead"));
        // A deferred death is reported again.
        assert_eq!(state.on_death(), None);
    }
}

#[test]
fn only_a_running_thread_is_restarted() {
    let restarts: [(fn() -> Restart, _, _); 4] = [
        (|| Restart::Now, "Running", ERESTARTNOINTR),
        (|| Restart::AfterSleep(sleep(false)), "BeforeSleep", ERESTARTSYS),
        (|| Restart::AfterSyscall(read()), "BeforeInjection", ERESTARTNOINTR),
        (|| Restart::AfterJump(JUMP), "BeforeJump", ERESTARTNOINTR),
    ];
    for (restart, next, result) in restarts {
        for mut state in every_state() {
            let expected = if name(&state) == "Running" { next } else { name(&state) };
            assert_eq!((state.on_restart(restart()), name(&state)), (result, expected));
        }
    }
}

#[test]
fn a_signal_interrupts_a_sleep_unless_that_is_over() {
    let own = leaving(ERESTARTSYS);
    let mut state = State::BeforeSleep(sleep(false));
    assert_eq!(state.on_stop(Paused, || Some(own)).0, Some(own.restarted_as_sleep()));
    assert_eq!(state.on_stop(SIGNAL, || None).0, Some(own));
    for kind in [SIGNAL, Paused] {
        for mut state in [State::BeforeSleep(sleep(true)), State::Asleep(sleep(true), own)] {
            assert_eq!(state.on_stop(kind, || Some(own)).0, Some(leaving(ERESTARTNOINTR)));
            assert_eq!(name(&state), "Running");
        }
    }
}

#[test]
fn a_thread_that_is_killed_or_has_another_result_is_not_redirected() {
    for registers in [None, Some(leaving(0))] {
        for mut state in
            [State::BeforeSleep(sleep(false)), State::BeforeInjection(read()), State::BeforeJump(JUMP)]
        {
            assert_eq!(
                (state.on_stop(Paused, || registers), name(&state)),
                ((None, Action::Resume), "Running")
            );
        }
    }
}

#[test]
fn a_thread_repeats_its_call_after_an_injected_one() {
    let own = leaving(ERESTARTNOINTR);
    for stops in [&[SyscallExit, Seccomp, SyscallExit][..], &[SIGNAL]] {
        let call = InjectedSyscall::new(libc::SYS_mmap, [1, 2, 3, 4, 5, 6]).with_spare_byte(1);
        let mut state = State::BeforeInjection(call);
        let injected = state.on_stop(Paused, || Some(own)).0.unwrap();
        assert_eq!(injected.call_number(), Some(libc::SYS_mmap as u64));
        assert_eq!(injected.args(), [1, own.spare_stack_byte(), 3, 4, 5, 6]);
        let written: Vec<_> =
            stops.iter().filter_map(|&kind| state.on_stop(kind, || Some(leaving(9))).0).collect();
        assert_eq!((written, name(&state)), (vec![own.rewound()], "Running"));
    }
}

#[test]
fn an_epilogue_runs_whether_or_not_the_call_did() {
    let own = leaving(ERESTARTNOINTR);
    let ran = &[Paused, SyscallExit, SyscallExit][..];
    for (stops, expected) in [(ran, With(ERESTARTNOINTR)), (&[Paused, SIGNAL], Again), (&[GroupStop], Again)]
    {
        let call = InjectedSyscall::with_epilogue(libc::SYS_read, [0; 6], Box::new(|_, _, result| result));
        let mut state = State::BeforeInjection(call);
        let actions: Vec<_> = stops.iter().map(|&kind| state.on_stop(kind, || Some(own)).1).collect();
        let State::InEpilogue(Some(completion), saved) = state else {
            panic!("{} after {stops:?}", name(&state))
        };
        let result = completion(&table(1), &crate::host::memory::Memory(0));
        assert_eq!((actions.last(), saved, result), (Some(&Action::RunEpilogue), own, expected));
    }
}

#[test]
fn only_the_expected_call_is_exempt_from_the_policy() {
    let asleep = leaving(ERESTARTSYS).restarted_as_sleep();
    let pause = Entry { number: asleep.call_number().unwrap(), args: asleep.args(), ..ENTRY };
    let injected = Entry { args: [3, 4096, 9, 0, 0, 0], ..ENTRY };
    for entry in [pause, injected, ENTRY, Entry { is_native: false, ..pause }] {
        for mut state in every_state() {
            let expected = match name(&state) {
                "Asleep" if entry != pause => "Running",
                "Injected" if entry != injected => "Running",
                unchanged => unchanged,
            };
            state.confirm_call(|| Some(entry));
            assert_eq!(name(&state), expected);
        }
    }
}
