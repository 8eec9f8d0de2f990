//! The files of a thread's directory that can be written. What is written never reaches the host.

use std::sync::Arc;

use super::process::{inspect, real};
use crate::kernel::abi::{OpenFlags, Pid, SysResult};
use crate::kernel::vfs::{Caller, Handle, InodeOps, Inspected, Opened, Parse, Setting, Vfs};

const LONGEST_NAME: usize = 15;

pub struct Kind {
    pub name: &'static str,
    setting: fn(&Inspected) -> &Arc<Setting>,
    original: fn(&Vfs, &Inspected) -> SysResult<Vec<u8>>,
    parse: Parse,
}

pub static COMM: Kind = Kind {
    name: "comm",
    setting: |thread| &thread.name,
    original: |vfs, thread| real(vfs, thread, "comm"),
    parse: |written| {
        let name = written.iter().copied().take_while(|&byte| byte != 0).take(LONGEST_NAME);
        Some(name.chain(*b"\n").collect())
    },
};

static OOM_SCORE_ADJ: Kind = Kind {
    name: "oom_score_adj",
    setting: |thread| &thread.oom_score_adj,
    original: |_, _| Ok(b"0\n".to_vec()),
    parse: |written| {
        let numbers =
            str::from_utf8(written).ok()?.split(['\n', '\0']).filter_map(|it| it.trim().parse().ok());
        numbers.rev().find(|number: &i32| (-1000..=1000).contains(number)).map(|it| format!("{it}\n").into())
    },
};

pub static KINDS: [&Kind; 2] = [&COMM, &OOM_SCORE_ADJ];

impl Kind {
    /// The file's text, if a write has set it.
    pub fn written(&self, vfs: &Vfs, thread: &Inspected) -> Option<Vec<u8>> {
        (self.setting)(thread).get(|| (self.original)(vfs, thread))
    }
}

pub struct File(pub Pid, pub &'static Kind);

impl InodeOps for File {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let (&Self(tid, kind), vfs) = (self, caller.vfs);
        let look =
            |thread: &Inspected| Ok((Arc::clone((kind.setting)(thread)), (kind.original)(vfs, thread)?));
        let (setting, original) = inspect(caller, tid, look)?;
        if flags.writes() {
            return setting.open(vfs, &handle.dentry, flags, original, kind.parse).map(Opened::Ready);
        }
        let text = setting.get(|| Ok(original.clone())).unwrap_or(original);
        vfs.open_files.open_generated(vfs, &handle.dentry, &text).map(Opened::Ready)
    }

    fn ignores_read_only(&self) -> bool {
        true
    }
}
