//! A process's `stat` and `status`: the host's, with the virtual identity and no outside pids.

use super::Inspected;
use crate::abi::Pid;
use crate::vfs::{Caller, Ids};

/// A parent outside the sandbox appears as init.
fn shown_parent(caller: &Caller, real: &[u8]) -> Pid {
    let mut shown = 1;
    if let Some(parent) = str::from_utf8(real).ok().and_then(|text| text.trim().parse().ok()) {
        caller.guests.inspect(parent, &mut |_| shown = parent);
    }
    shown
}

pub fn stat(caller: &Caller, real: &[u8]) -> Vec<u8> {
    // The name may hold anything, but nothing after it holds a parenthesis.
    let (name, rest) = real.split_at(real.iter().rposition(|&byte| byte == b')').unwrap_or(0));
    let mut fields: Vec<_> = rest.split(|&byte| byte == b' ').collect();
    let parent = fields.get(2).map(|real| shown_parent(caller, real).to_string()).unwrap_or_default();
    if let Some(field) = fields.get_mut(2) {
        *field = parent.as_bytes();
    }
    [name, &fields.join(&b' ')].concat()
}

pub fn status(caller: &Caller, thread: &Inspected, real: &[u8]) -> Vec<u8> {
    let credentials = &thread.credentials;
    let ids = |Ids { real, effective, saved, file }| format!("{real}\t{effective}\t{saved}\t{file}");
    let mut shown = Vec::with_capacity(real.len());
    for line in real.split_inclusive(|&byte| byte == b'\n') {
        let (key, value) =
            line.split_at(line.iter().position(|&byte| byte == b':').map_or(0, |colon| colon + 1));
        let value = match key {
            b"Umask:" => format!("{:04o}", thread.umask),
            b"PPid:" => shown_parent(caller, value).to_string(),
            b"TracerPid:" => "0".to_owned(),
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
