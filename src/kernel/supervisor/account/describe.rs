//! Makes an event of a finished call, from its registers and what its handler noted.

use std::net::SocketAddr;

use super::{Finished, event_of};
use crate::host::memory::Memory;
use crate::kernel::abi::{Addr, Cause, Errno, OpenFlags, path};
use crate::kernel::decode::{errno_name, feature_name};
use crate::kernel::table::{Kind, Route, Row};
use crate::protocol::{Event, EventKind, FileAccess, Level, Secrets, Text, Verdict};

/// The most that is kept of one path, and of one program's arguments together.
pub const MAX_TEXT: usize = 16 << 10;

/// A quick test that spares most calls the making of an event that nobody wants.
pub fn may_matter(call: &Finished, level: Level) -> bool {
    let (Some(row), None | Some(Ok(_))) = (call.row, call.result) else { return true };
    let acts = || access(row, call).is_some_and(|access| access != FileAccess::Inspect);
    level >= Level::Calls
        || level >= Level::Access
            && (acts() || call.notes.address.is_some() || call.notes.target.is_some() || row.group == "kill")
}

pub fn event(call: &Finished, level: Level, secrets: &Secrets) -> Event {
    let mut event = event_of(EventKind::Call, call.task);
    event.syscall =
        Some(call.row.map_or_else(|| format!("syscall_{:#x}", call.number).into(), |row| row.name.into()));
    event.errno =
        call.raw_result().filter(|result| (-4095..0).contains(result)).map(|error| errno_name(-error as i32));
    match call.result.and_then(Result::err).map(|fail| &fail.cause) {
        Some(Cause::Denied(rule)) => (event.verdict, event.rule) = (Verdict::Deny, Some((**rule).into())),
        Some(Cause::Fault(rule)) => (event.verdict, event.rule) = (Verdict::Fault, Some((**rule).into())),
        Some(Cause::OutsideView) => event.outside_view = true,
        Some(Cause::Unimplemented) => {
            event.unimplemented = call.row.map(|row| feature_name(row, call.args).as_str().into())
        }
        Some(Cause::Ordinary | Cause::Retry | Cause::Restart) | None => {
            event.rule = call.notes.rule.as_deref().map(Text::from)
        }
    }
    if let Some(address) = call.notes.address.as_deref() {
        let is_numeric = address.parse::<SocketAddr>().is_ok() || address.starts_with("unix:");
        *(if is_numeric { &mut event.address } else { &mut event.host }) = Some(address.into());
    }
    event.target = call.notes.target;
    if let Some(row) = call.row {
        add_paths(&mut event, row, call, secrets);
        add_signal(&mut event, row, call.args);
        if level >= Level::Calls {
            event.args = call.args[..row.args.len()].to_vec();
        }
    }
    event
}

fn add_paths(event: &mut Event, row: &Row, call: &Finished, secrets: &Secrets) {
    let (access, text) = (access(row, call), |bytes: &Vec<u8>| text(bytes, secrets));
    // A call that lost a race walks its paths again, and the last ones count.
    (event.path, event.new_path) = match (access, &call.notes.paths[..]) {
        (None, _) if event.verdict != Verdict::Fault => (None, None),
        (Some(FileAccess::Rename | FileAccess::Link), [.., old, new]) => (Some(text(old)), Some(text(new))),
        (_, paths) => (paths.last().map(text), None),
    };
    event.access = access.filter(|_| event.path.is_some());
    event.asked = match event.path {
        Some(_) => call.notes.climbing_path.as_ref().map(text),
        None if event.verdict != Verdict::Allow => unwalked_path(row, call).as_ref().map(text),
        None => None,
    };
}

/// The path argument of a call that was refused before any handler saw it.
fn unwalked_path(row: &Row, call: &Finished) -> Option<Vec<u8>> {
    let index = row.args.iter().position(|arg| arg.kind == Kind::Path)?;
    Addr::new(call.args[index]).read_string(&Memory(call.task.tid), path::PATH_MAX, Errno::ENAMETOOLONG).ok()
}

fn add_signal(event: &mut Event, row: &Row, args: &[u64; 6]) {
    // What a process sends to itself concerns nobody else, and runtimes do so all the time.
    if row.group == "kill" && row.route == Route::Emulate && args[0] as i32 != event.pid {
        event.target = Some(args[0] as i32);
        event.signal = row.args.iter().position(|arg| arg.name == "signal").map(|index| args[index] as i32);
    }
}

/// What the call does to the paths that it names, if it is about files at all.
fn access(row: &Row, call: &Finished) -> Option<FileAccess> {
    Some(match (row.group, row.name) {
        ("open", _) => call.notes.open_flags.map_or(FileAccess::Read, opening),
        ("exec", _) => FileAccess::Execute,
        ("file-change", "truncate" | "ftruncate" | "fallocate") => FileAccess::Write,
        ("file-change", "mkdir" | "mkdirat" | "mknod" | "mknodat" | "symlink" | "symlinkat") => {
            FileAccess::Create
        }
        ("file-change", "rmdir" | "unlink" | "unlinkat") => FileAccess::Delete,
        ("file-change", "rename" | "renameat" | "renameat2") => FileAccess::Rename,
        ("file-change", "link" | "linkat") => FileAccess::Link,
        ("file-change", _) => FileAccess::Attributes,
        ("network", "bind") => FileAccess::Create,
        ("network", "connect") | ("file-info" | "watch", _) => FileAccess::Inspect,
        _ => return None,
    })
}

fn opening(flags: OpenFlags) -> FileAccess {
    match flags.bits() & libc::O_ACCMODE {
        _ if flags.contains(OpenFlags::PATH) => FileAccess::Inspect,
        libc::O_WRONLY => FileAccess::Write,
        libc::O_RDONLY if !flags.intersects(OpenFlags::CREAT | OpenFlags::TRUNC) => FileAccess::Read,
        _ => FileAccess::ReadWrite,
    }
}

pub fn text(bytes: &[u8], secrets: &Secrets) -> Text {
    cut(bytes, MAX_TEXT, secrets)
}

fn cut(bytes: &[u8], keep: usize, secrets: &Secrets) -> Text {
    if bytes.len() <= keep {
        return bytes.into();
    }
    [&secrets.mask_prefix(bytes, keep)[..], b"..."].concat()[..].into()
}

/// Never empty, since `argv` is what marks the start of a program.
pub fn arguments(argv: &[Vec<u8>], secrets: &Secrets) -> Vec<Text> {
    let (mut kept, mut room) = (Vec::new(), MAX_TEXT);
    for word in argv {
        kept.push(if room == 0 { "...".into() } else { cut(word, room, secrets) });
        if room == 0 || word.len() > room {
            break;
        }
        room = room.saturating_sub(word.len() + 1);
    }
    kept.resize(kept.len().max(1), Text::default());
    kept
}
