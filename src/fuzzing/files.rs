//! The path walk, and the handlers of the calls about files and identity.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, LazyLock};

use super::input::{BASE, Input};
use super::world::World;
use crate::kernel::abi::{Errno, GuestMemory, ResolveFlags, SysResult};
use crate::kernel::syscalls::{self, Call, Reply};
use crate::kernel::table::{self, Kind, Route, Row};
use crate::kernel::vfs::{NewInode, Walk};

/// The second implementation of the walk: absolute paths, with a link's text or `None` for a directory.
#[derive(Default)]
struct Model(HashMap<String, Option<String>>);

impl Model {
    /// The top is the empty string, and is its own parent.
    fn resolve(&self, path: &str, follow: bool) -> Result<String, Errno> {
        let names = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let (mut at, mut left, mut links) = (String::new(), names(path), 0);
        while let Some(name) = left.pop() {
            let next = format!("{at}/{name}");
            match name.as_str() {
                "" | "." => {}
                ".." => at.truncate(at.rfind('/').unwrap_or(0)),
                _ => match self.0.get(&next).ok_or(Errno::ENOENT)? {
                    Some(_) if links == 40 && (follow || !left.is_empty()) => return Err(Errno::ELOOP),
                    Some(text) if follow || !left.is_empty() => {
                        links += 1;
                        at.truncate(if text.starts_with('/') { 0 } else { at.len() });
                        left.extend(names(text));
                    }
                    _ => at = next,
                },
            }
        }
        Ok(at)
    }
}

fn random_path(input: &mut Input) -> String {
    let pieces = ["a/", "b/", "c/", "../", "./", "/", "a", "b"];
    (0..=input.byte() % 6).map(|_| *input.pick(&pieces)).collect()
}

/// Among any directories and symlinks, a walk ends where the model's does, and never above its root.
pub fn walk(data: &[u8]) {
    let (world, mut model, mut input) = (World::new(), Model::default(), Input(data));
    let caller = world.task.as_caller(&world.kernel.vfs, &world.kernel.tasks, true);
    let top = caller.walk_from(caller.vfs.root()).resolve(b"/work", true);
    let top = top.unwrap().dentry;
    let walk = || Walk::new(&caller, Arc::clone(&top), ResolveFlags::IN_ROOT);
    while !input.is_empty() {
        let (action, path) = (input.byte(), random_path(&mut input));
        let follow = action & 1 != 0;
        let found = walk().resolve(path.as_bytes(), follow).map(|found| found.dentry.path().unwrap());
        let expected = model.resolve(&path, follow).map(|path| format!("/work{path}").into_bytes());
        assert_eq!(found.map_err(|fail| fail.errno), expected, "{path} among {:?}", model.0);

        let text = (action & 2 != 0).then(|| random_path(&mut input));
        let new = text.as_ref().map_or(NewInode::Directory, |text| NewInode::Symlink(text.as_bytes()));
        let made = walk().parent(path.as_bytes()).and_then(|last| last.create(&caller, new, 0o755));
        if let Some(path) = made.ok().and_then(|(dentry, _)| dentry.path()) {
            model.0.insert(String::from_utf8_lossy(&path["/work".len()..]).into(), text);
        }
    }
}

/// The other handlers would act on the fuzzer's own process, or leave threads behind.
static ROWS: LazyLock<Vec<&Row>> = LazyLock::new(|| {
    let groups = ["io", "descriptor", "open", "file-info", "file-change", "identity", "set-identity"];
    table::ROWS.iter().filter(|row| row.route == Route::Emulate && groups.contains(&row.group)).collect()
});

/// Pointers land in these, so that most calls name something.
pub(super) const STRINGS: &[u8] =
    b"/cow/d/f\0/cow/l/..\0/cow/l\0/cow/x/\0/ro/d/f\0/ro/l\0/tmp/x/y\0/tmp/x\0/work/../tmp\0\
    /proc/self/cwd/d\0/proc/self/status\0/dev/null\0/etc/passwd\0user.a\0";

struct Guest(Vec<u8>);

impl Guest {
    fn at(&self, address: u64, length: usize) -> SysResult<&[u8]> {
        Ok(self
            .0
            .get(address.wrapping_sub(BASE) as usize..)
            .and_then(|rest| rest.get(..length))
            .ok_or(Errno::EFAULT)?)
    }
}

impl GuestMemory for Guest {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        self.at(address, buffer.len()).map(|bytes| buffer.copy_from_slice(bytes))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()> {
        self.at(address, bytes.len()).map(drop)
    }
}

/// No sequence of calls changes the host or is handed a host directory. Takes 64 bytes of memory, then calls.
pub fn handlers(data: &[u8]) {
    let (world, mut input) = (World::new(), Input(data));
    let guest = Guest([STRINGS, input.bytes(64), &[0; 8192]].concat());
    let mut held: Vec<OwnedFd> = Vec::new();
    while !input.is_empty() && held.len() < 64 {
        let row = input.pick(&ROWS);
        let mut args = input.arguments(row);
        for (value, _) in
            args.iter_mut().zip(row.args).filter(|(_, arg)| matches!(arg.kind, Kind::Fd | Kind::Dirfd))
        {
            *value = held.get(*value as usize % 8).map_or(libc::AT_FDCWD, AsRawFd::as_raw_fd) as u64;
        }
        let call = Call::new(&world.kernel, &world.task, &guest, &|_, _, _| Err(Errno::EMFILE), true);
        if let Ok(Reply::Descriptor { fd, .. } | Reply::OnlyCopy { fd, .. }) =
            syscalls::handle(&call, row.number, &args)
        {
            let name = std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).unwrap();
            assert!(
                !name.is_dir() || name.parent().is_some_and(|parent| parent.ends_with("store")),
                "{name:?}"
            );
            held.push(fd);
        }
    }
    world.assert_host_is_untouched();
}
