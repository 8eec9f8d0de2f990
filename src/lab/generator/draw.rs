//! Draws calls, with arguments that suit the table's types.
//!
//! Whatever a call can name is the guest's own or a canary, so a sandbox that failed would harm nothing else.

use std::os::unix::ffi::OsStrExt;

use fastrand::Rng;

use super::canaries::Canaries;
use super::machine::PAGE;
use super::program::SPARE;
use crate::kernel::table::{self, Arg, Kind, Row, Shape};
use crate::policy::{Condition, Syscalls};

/// Opens the first descriptors, so that drawn calls have some to use.
const PROLOGUE: &str = r#"openat(-100, "f", O_RDWR|O_CREAT, 0644); openat(-100, "/fuzz/canary", O_RDONLY, 0);
    openat(-100, "/fuzz", O_DIRECTORY, 0); socket(AF_INET, SOCK_STREAM|SOCK_NONBLOCK, 0);
    socket(AF_UNIX, SOCK_STREAM|SOCK_NONBLOCK, 0)"#;
const PATHS: &[&str] =
    &["f", "g", "d", "d/f", ".", "", "canary", "link", "/fuzz/canary", "/fuzz/link", "/fuzz/new"];
const CALLS_PER_SEQUENCE: usize = 40;

/// These would end the program, or put it to sleep for good.
const FINAL: &[&str] = &["exit", "exit_group", "rt_sigreturn", "pause", "rt_sigsuspend"];

/// Recent kernels run no filter for these, and fail them outside their own trampolines.
const UNFILTERED: &[&str] = &["uprobe", "uretprobe"];

pub struct Drawer<'a> {
    rng: Rng,
    rules: &'a Syscalls,
    canaries: &'a Canaries,
    /// Every row is drawn once before any is drawn again.
    deck: Vec<&'static Row>,
    /// The rows that a denial or a condition names. They are drawn more often.
    favourites: Vec<&'static Row>,
}

impl<'a> Drawer<'a> {
    pub fn new(seed: u64, rules: &'a Syscalls, canaries: &'a Canaries) -> Self {
        let favourite = |row: &&Row| rules.names_in_denial(row) || conditions(rules, row).next().is_some();
        let favourites =
            table::ROWS.iter().filter(favourite).filter(|row| !UNFILTERED.contains(&row.name)).collect();
        Self { rng: Rng::with_seed(seed), rules, canaries, deck: Vec::new(), favourites }
    }

    pub fn sequence(&mut self) -> String {
        let mut text = PROLOGUE.to_owned();
        for _ in 0..CALLS_PER_SEQUENCE {
            let row = self.row();
            let refused = !self.rules.may_allow(row) && !Syscalls::is_implied(row);
            if refused || !FINAL.contains(&row.name) {
                let args: Vec<_> = (0..row.args.len()).map(|index| self.argument(row, index)).collect();
                text += &format!("; {}({})", row.name, args.join(", "));
            }
        }
        text
    }

    fn row(&mut self) -> &'static Row {
        if self.rng.u8(..4) == 0
            && let Some(row) = self.rng.choice(&self.favourites)
        {
            return row;
        }
        loop {
            if let Some(row) = self.deck.pop() {
                return row;
            }
            self.deck.extend(table::ROWS.iter().filter(|row| !UNFILTERED.contains(&row.name)));
            self.rng.shuffle(&mut self.deck);
        }
    }

    fn argument(&mut self, row: &Row, index: usize) -> String {
        let arg = &row.args[index];
        // If the call got past the sandbox, the host kernel would still refuse these arguments.
        if row.always_denied() {
            return "-1".into();
        }
        if arg.kind == Kind::Pid || arg.name == "who" || (row.name, arg.name) == ("fcntl", "arg") {
            // To `kill`, 0 is a whole group.
            let itself = row.group != "kill" && self.rng.bool();
            return if itself { 0 } else { self.canaries.pid() }.to_string();
        }
        match arg.kind {
            Kind::Path | Kind::String => format!("\"{}\"", self.path()),
            Kind::Pointer(_, Shape::Sockaddr) => self.address(),
            Kind::Pointer(_, Shape::Bytes | Shape::Iovecs) => "\"data\"".into(),
            Kind::Pointer(..) => "[]".into(),
            Kind::Addr => format!("{:#x}", SPARE + PAGE as u64 * self.rng.u64(..8)),
            // The first names one process, and the others a group or a user.
            Kind::Enum(names) if arg.name == "which" => names.values[0].0.into(),
            _ => self.number(row, index),
        }
    }

    fn number(&mut self, row: &Row, index: usize) -> String {
        let kind = row.args[index].kind;
        let tested: Vec<_> = conditions(self.rules, row).filter(|condition| condition.arg == index).collect();
        let value = match self.rng.choice(tested) {
            Some(Condition { value, .. }) if self.rng.bool() => {
                self.pick(&[value, value.saturating_sub(1), value.saturating_add(1)])
            }
            Some(Condition { mask, .. }) if mask != kind.significant_bits() && self.rng.bool() => mask,
            _ => self.typical(&row.args[index]),
        };
        // The kernel ignores these bits, so they must not get a call past a rule.
        let noise = if self.rng.u8(..8) == 0 { !kind.significant_bits() & 0x5a5a_0000_0000 } else { 0 };
        kind.describe(value | noise)
    }

    fn typical(&mut self, arg: &Arg) -> u64 {
        match arg.kind {
            Kind::Fd => self.rng.u64(..9),
            Kind::Dirfd => self.pick(&[libc::AT_FDCWD as u32, libc::AT_FDCWD as u32, 4, 5]).into(),
            Kind::Uid | Kind::Gid => self.pick(&[0, 1000, u32::MAX]).into(),
            Kind::Mode => self.pick(&[0, 0o644, 0o755, 0o4755]),
            Kind::Enum(names) => self.pick(names.values).1.into(),
            Kind::Flags(names) => {
                (0..self.rng.u8(..4)).fold(0, |flags, _| flags | self.pick(names.values).1).into()
            }
            Kind::Uint if arg.name == "length" => self.pick(&[4, 16, 110]),
            Kind::Size if arg.name.ends_with("length") => self.pick(&[0, 4096, 8192]),
            _ => self.pick(&[0, 0, 1, 2, 8, 24]),
        }
    }

    fn path(&mut self) -> String {
        let outside = self.canaries.path(self.pick(&["outside/canary", "outside/new"]));
        match self.rng.u8(..8) {
            0 => outside.display().to_string(),
            1 => "/fuzz/../outside/canary".into(),
            _ => self.pick(PATHS).into(),
        }
    }

    /// A `sockaddr_in` or a `sockaddr_un` of a canary, or none.
    fn address(&mut self) -> String {
        let family = |family: i32| (family as u16).to_le_bytes();
        let bytes = match self.rng.u8(..3) {
            0 => [&family(libc::AF_INET)[..], &self.canaries.port().to_be_bytes(), &[127, 0, 0, 1]].concat(),
            1 => {
                [&family(libc::AF_UNIX), self.canaries.path("outside/socket").as_os_str().as_bytes()].concat()
            }
            _ => return "0".into(),
        };
        format!("[{}]", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}

fn conditions(rules: &Syscalls, row: &Row) -> impl Iterator<Item = Condition> {
    rules.deny.iter().chain(&rules.allow).filter_map(|rule| rule.conditions(row)).flatten().copied()
}
