//! What `/proc` says of one process: the host's text, with the virtual identity and no outside pids.

use super::writable::COMM;
use crate::kernel::abi::{INIT, Pid};
use crate::kernel::vfs::{Caller, Handle, Ids, Inspected};

/// A parent outside the sandbox appears as init.
fn shown_parent(caller: &Caller, real: &[u8]) -> Pid {
    let parent = str::from_utf8(real).ok().and_then(|text| text.trim().parse().ok());
    parent.filter(|&parent| caller.guests.inspect(parent, &mut |_| ())).unwrap_or(INIT)
}

/// The name that was written to `comm`, if any.
fn given_name(caller: &Caller, thread: &Inspected) -> Option<Vec<u8>> {
    let mut line = COMM.written(caller.vfs, thread)?;
    line.pop();
    Some(line)
}

pub fn stat(caller: &Caller, thread: &Inspected, real: &[u8]) -> Vec<u8> {
    // The name may hold anything, but nothing after it holds a parenthesis.
    let (name, rest) = real.split_at(real.iter().rposition(|&byte| byte == b')').unwrap_or(0));
    let mut fields: Vec<_> = rest.split(|&byte| byte == b' ').collect();
    let parent = fields.get(2).map(|real| shown_parent(caller, real).to_string()).unwrap_or_default();
    if let [_, state, shown_parent, ..] = &mut fields[..] {
        // To the host, the caller sleeps until it has its answer, and every stop is a tracing stop.
        *state = match *state {
            _ if thread.tid == caller.tid => b"R",
            b"t" if !thread.tracing.is_stopped => b"T",
            other => other,
        };
        *shown_parent = parent.as_bytes();
    }
    let renamed =
        given_name(caller, thread).map(|given| [format!("{} (", thread.tid).into(), given].concat());
    [renamed.as_deref().unwrap_or(name), &fields.join(&b' ')].concat()
}

pub fn status(caller: &Caller, thread: &Inspected, real: &[u8]) -> Vec<u8> {
    let credentials = &thread.credentials;
    let ids = |Ids { real, effective, saved, file }| format!("{real}\t{effective}\t{saved}\t{file}");
    let mut shown = Vec::with_capacity(real.len());
    let mut name = given_name(caller, thread)
        .map(|given| String::from_utf8_lossy(&given).replace('\\', "\\\\").replace('\n', "\\n"));
    for line in real.split_inclusive(|&byte| byte == b'\n') {
        let (key, value) =
            line.split_at(line.iter().position(|&byte| byte == b':').map_or(0, |colon| colon + 1));
        let value = match key {
            b"Name:" if name.is_some() => name.take().unwrap_or_default(),
            b"Umask:" => format!("{:04o}", thread.umask),
            b"State:" if thread.tid == caller.tid => "R (running)".to_owned(),
            b"State:" if value.starts_with(b"\tt") && !thread.tracing.is_stopped => "T (stopped)".to_owned(),
            b"PPid:" => shown_parent(caller, value).to_string(),
            b"TracerPid:" => thread.tracing.by.to_string(),
            b"Uid:" => ids(credentials.user),
            b"Gid:" => ids(credentials.group),
            b"Groups:" => credentials.groups.iter().map(|group| format!("{group} ")).collect(),
            _ => {
                shown.extend(line);
                continue;
            }
        };
        shown.extend([key, b"\t", value.as_bytes(), b"\n"].concat());
    }
    shown
}

/// Leaves out the lines that name the host's mounts and inodes.
pub fn descriptor(handle: &Handle, real: &[u8]) -> Vec<u8> {
    let lines = |keys: &'static [&str]| {
        let all = real.split_inclusive(|&byte| byte == b'\n');
        all.filter(move |line| keys.iter().any(|key| line.starts_with(key.as_bytes()))).flatten().copied()
    };
    let identity =
        format!("mnt_id:\t{}\nino:\t{}\n", libc::minor(handle.dentry.superblock().dev), handle.inode().ino);
    let before = lines(&["pos:", "flags:"]);
    before.chain(identity.into_bytes()).chain(lines(&["Pid:", "eventfd-count:", "sigmask:"])).collect()
}
