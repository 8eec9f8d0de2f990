//! The VFS and its filesystems without a guest: the test's own thread holds the descriptors.

mod through_stub;

use std::fs::{self, File};
use std::io::{IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::socket::{ControlMessage, MsgFlags, recvmsg, sendmsg};

use super::{Boot, Export};
use crate::host::files::stat_entry;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Cause, Errno, OpenFlags, RenameFlags, Stat, SysResult, with_retries};
use crate::kernel::vfs::{Caller, Guests, Handle, Last, NewInode, Quota, Vfs};
use crate::protocol::{Access, User};
use crate::protocol::{Content, Devices, Globs, Layer, Passed, Seen, View};

const MIB: u64 = 1 << 20;
const DISK: u64 = 16 * MIB;
const CREATE: OpenFlags = OpenFlags::RDWR.union(OpenFlags::CREAT);

/// A directory that holds the store and the layers.
struct Host(tempfile::TempDir);

impl Host {
    /// A name that ends in a slash is a directory. A file holds its own path.
    fn with(names: &[&str]) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        for name in names.iter().chain(&["store/"]) {
            let (directory, file) = name.rsplit_once('/').unwrap();
            fs::create_dir_all(host.path(directory)).unwrap();
            (!file.is_empty()).then(|| fs::write(host.path(name), name).unwrap());
        }
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self, name: &str) -> OwnedFd {
        File::open(self.path(name)).unwrap().into()
    }

    fn layer(&self, name: &str, at: &str, access: Access) -> Layer {
        Layer::new(at, self.open(name), access)
    }

    fn stored_bytes(&self) -> u64 {
        let entries =
            fs::read_dir(self.path("store")).unwrap().map(|entry| entry.unwrap().metadata().unwrap());
        entries.filter(|found| found.is_file()).map(|found| found.blocks() * 512).sum()
    }

    fn mount(&self, layers: impl Into<Vec<Layer>>) -> Guest {
        self.mount_with_disk(layers, DISK)
    }

    fn mount_with_disk(&self, layers: impl Into<Vec<Layer>>, limit: u64) -> Guest {
        crate::host::launch::ignore_signal(nix::sys::signal::SIGIO, true).unwrap();
        let [null, zero, full, urandom] = std::array::from_fn(|_| Passed(self.open("/dev/null")));
        let view = View {
            base: Default::default(),
            layers: layers.into(),
            links: Vec::new(),
            scratch: vec!["/work".into()],
            texts: vec![("/etc/hosts".into(), "text".into())],
            overrides: Vec::new(),
            devices: Devices { null, zero, full, urandom, ptys: None },
            host_proc: Passed(self.open("/proc")),
        };
        let boot = Boot {
            user: User::default(),
            hidden: Globs::new(&[]).unwrap(),
            view,
            front: None,
            invoker: User { uid: nix::unistd::geteuid().into(), gid: nix::unistd::getegid().into() },
            store: self.open("store"),
            quota: Quota { limit, store_is_sized: false, counts_memfds: true },
            proc: Arc::new(ProcDir::new(self.open("/proc"))),
            sockets: Arc::new(|_| Ok(String::new())),
            ipc: crate::kernel::ipc::Ipc::new(0),
        };
        Guest(boot.mount_all().unwrap().vfs)
    }

    /// The directory `top`, copy-on-write at `/m`.
    fn overlay(&self) -> Guest {
        self.mount([self.layer("top", "/m", Access::CopyOnWrite)])
    }
}

struct Guest(Vfs);

impl Guests for Guest {
    fn processes(&self) -> Vec<i32> {
        vec![std::process::id() as i32]
    }
}

impl Guest {
    fn caller(&self) -> Caller<'_> {
        let (tid, pid) = (nix::unistd::gettid().into(), std::process::id() as i32);
        Caller { tid, pid, guests: self, ..self.0.as_supervisor() }
    }

    fn find(&self, path: &str) -> SysResult<Handle> {
        self.caller().walk_from(self.0.root()).resolve(path.as_bytes(), false)
    }

    fn last<'p>(&self, path: &'p str) -> Last<'p> {
        self.caller().walk_from(self.0.root()).parent(path.as_bytes()).unwrap()
    }

    fn open(&self, path: &str, flags: OpenFlags) -> SysResult<File> {
        with_retries(|| self.caller().walk_from(self.0.root()).open(path.as_bytes(), flags, 0o644)?.file())
            .map(File::from)
    }

    fn read(&self, path: &str) -> Result<String, Errno> {
        self.open(path, OpenFlags::RDONLY)
            .map(|file| std::io::read_to_string(file).unwrap())
            .map_err(|fail| fail.errno)
    }

    fn stat(&self, path: &str) -> Stat {
        self.find(path).unwrap().stat(&self.caller()).unwrap()
    }

    fn list(&self, path: &str) -> Vec<String> {
        let mut names = Vec::new();
        let visit = |entry: &crate::kernel::vfs::DirEntry| {
            names.push(String::from_utf8_lossy(&entry.key.name).into_owned());
            ControlFlow::Continue(())
        };
        self.find(path).unwrap().dentry.list(&self.caller(), 2, visit).unwrap();
        names.sort();
        names
    }

    fn mkdir(&self, path: &str) {
        self.last(path).create(&self.caller(), NewInode::Directory, 0o755).unwrap();
    }

    fn unlink(&self, path: &str) {
        self.last(path).unlink(&self.caller()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) -> Result<(), Errno> {
        self.last(from)
            .rename(&self.caller(), &self.last(to), RenameFlags::empty())
            .map_err(|fail| fail.errno)
    }

    fn behind(&self, fd: RawFd) -> Handle {
        Handle::of_descriptor(&self.0, self.caller().tid, fd).unwrap()
    }

    fn name_of(&self, fd: RawFd) -> String {
        String::from_utf8(self.behind(fd).describe(&self.0).unwrap()).unwrap()
    }

    /// Has the dentry cache drop all that it may.
    fn fill_cache(&self, directory: &str) {
        let directory = self.find(directory).unwrap().dentry;
        (0..100_002).for_each(|name| _ = directory.child(&self.caller(), name.to_string().as_bytes()));
    }

    fn exported(&self) -> Vec<String> {
        let describe = |entry: crate::protocol::Entry| {
            let gone = if matches!(entry.content, Content::Gone) { "-" } else { "" };
            format!(
                "{gone}{}{}",
                entry.path,
                if matches!(entry.seen, Seen::Found { .. }) { " (seen)" } else { "" }
            )
        };
        Export::new(&self.0, b"/m").map(describe).collect()
    }
}

/// Leaves `file` only in a socket's queue while `meanwhile` runs, and returns its new number.
fn in_flight(file: File, meanwhile: impl FnOnce()) -> RawFd {
    let (sender, receiver) = UnixStream::pair().unwrap();
    let rights = [file.as_raw_fd()];
    let rights = [ControlMessage::ScmRights(&rights)];
    sendmsg::<()>(sender.as_raw_fd(), &[IoSlice::new(b"x")], &rights, MsgFlags::empty(), None).unwrap();
    drop(file);
    meanwhile();
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut bytes = [IoSliceMut::new(&mut byte)];
    let message =
        recvmsg::<()>(receiver.as_raw_fd(), &mut bytes, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)
            .unwrap();
    match message.cmsgs().unwrap().next() {
        Some(nix::sys::socket::ControlMessageOwned::ScmRights(received)) => received[0],
        other => panic!("{other:?}"),
    }
}

/// Another test may fork while a descriptor is open, which keeps its file open for a moment more.
fn eventually(mut condition: impl FnMut() -> bool) {
    let wait = |_: &_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        !condition()
    };
    assert!((0..2000).take_while(wait).count() < 2000);
}

#[test]
fn an_inode_outlives_each_of_its_names() {
    let host = Host::with(&[]);
    let guest = host.mount([]);
    let mut file = guest.open("/tmp/first", CREATE).unwrap();
    guest.last("/work/second").link(&guest.caller(), &guest.find("/tmp/first").unwrap()).unwrap();
    assert_eq!(
        (guest.stat("/tmp/first").ino, guest.stat("/tmp/first").nlink),
        (guest.stat("/work/second").ino, 2)
    );
    guest.unlink("/tmp/first");
    file.write_all(b"text").unwrap();
    assert_eq!(guest.name_of(file.as_raw_fd()), "/tmp/first (deleted)");
    assert_eq!((guest.read("/work/second"), guest.stat("/work/second").nlink), (Ok("text".into()), 1));
}

#[test]
fn a_mount_adds_its_name_and_cannot_be_removed_or_crossed() {
    let host = Host::with(&["top/d/covered/under", "other/file"]);
    let nested = ["/m/d/covered", "/m/new/deep"].map(|at| host.layer("other", at, Access::ReadOnly));
    let guest =
        host.mount(Vec::from_iter([host.layer("top", "/m", Access::ReadWrite)].into_iter().chain(nested)));
    assert_eq!([guest.list("/m"), guest.list("/m/d/covered")], [vec!["d", "new"], vec!["file"]]);
    assert_eq!(guest.find("/m/new/deep/../..").unwrap().dentry.path().unwrap(), b"/m");
    assert_eq!(guest.rename("/m/d/covered", "/m/moved"), Err(Errno::EBUSY));
    assert_eq!(guest.rename("/m/d", "/tmp/d"), Err(Errno::EXDEV));
    assert_eq!(guest.last("/m/d").remove_directory(&guest.caller()), Err(Errno::ENOTEMPTY.into()));
    assert!(!host.path("top/new").exists());

    // The mount goes with the directory above it, and the cache cannot uncover what it hides.
    assert_eq!(guest.rename("/m/d", "/m/e"), Ok(()));
    guest.fill_cache("/m/new/deep");
    assert_eq!(guest.list("/m/e/covered"), ["file"]);
}

#[test]
fn changes_survive_the_cache_and_are_all_that_is_exported() {
    let host =
        Host::with(&["top/a/b/changed", "top/a/b/deleted", "top/a/read", "top/moved/inside", "top/empty/"]);
    let guest = host.overlay();
    guest.find("/m/a/b/changed").unwrap().set_mode(&guest.caller(), 0o600).unwrap();
    guest.unlink("/m/a/b/deleted");
    guest.read("/m/a/read").unwrap();
    guest.rename("/m/moved", "/m/new").unwrap();
    drop(guest.open("/m/temporary", CREATE));
    guest.unlink("/m/temporary");
    guest.fill_cache("/m/empty");
    assert_eq!(
        (guest.stat("/m/a/b/changed").mode & 0o777, guest.list("/m/a/b")),
        (0o600, vec!["changed".to_owned()])
    );
    let expected = [
        "a (seen)",
        "a/b (seen)",
        "a/b/changed (seen)",
        "-a/b/deleted (seen)",
        "-moved (seen)",
        "new",
        "new/inside",
    ];
    assert_eq!(guest.exported(), expected);
}

#[test]
fn what_is_written_in_a_directory_that_the_host_has_replaced_is_kept() {
    let host = Host::with(&["top/d/old", "top/next/new"]);
    let guest = host.overlay();
    let cwd = guest.find("/m/d").unwrap().dentry;
    fs::rename(host.path("top/d"), host.path("top/away")).unwrap();
    fs::rename(host.path("top/next"), host.path("top/d")).unwrap();
    cwd.expire();
    assert_eq!(guest.list("/m/d"), ["new"]);
    guest.caller().walk_from(&cwd).open(b"work", CREATE, 0o644).unwrap();
    assert_eq!(guest.exported(), ["d (seen)", "d/work"]);
}

#[test]
fn a_descriptor_in_flight_keeps_its_meaning() {
    let host = Host::with(&["top/lower", "top/deleted", "top/empty/"]);
    let guest = host.overlay();
    guest.mkdir("/tmp/mine");
    let churn = || {
        for number in 0..1100 {
            let path = format!("/tmp/{number}");
            guest.mkdir(&path);
            drop([OpenFlags::RDONLY, OpenFlags::PATH].map(|flags| guest.open(&path, flags).unwrap()));
            guest.last(&path).remove_directory(&guest.caller()).unwrap();
            drop(crate::kernel::vfs::create_memfd(&guest.caller(), b"churn", 0).unwrap());
            drop(guest.open("/proc/uptime", OpenFlags::RDONLY).unwrap());
            guest.0.measure(&guest);
        }
        guest.fill_cache("/m/empty");
    };
    let files = [
        (guest.open("/tmp/mine", OpenFlags::RDONLY), "/tmp/mine"),
        (guest.open("/tmp/mine", OpenFlags::PATH), "/tmp/mine"),
        (guest.open("/tmp/unlinked", CREATE), "/tmp/unlinked (deleted)"),
        (guest.open("/m/lower", OpenFlags::RDONLY), "/m/lower"),
        (guest.open("/m/deleted", OpenFlags::RDONLY), "/m/deleted (deleted)"),
        (guest.open("/proc/uptime", OpenFlags::RDONLY), "/proc/uptime"),
        (
            crate::kernel::vfs::create_memfd(&guest.caller(), b"mine", 0).map(File::from),
            "/memfd:mine (deleted)",
        ),
    ];
    guest.unlink("/tmp/unlinked");
    guest.unlink("/m/deleted");
    // Each is sent while those before it are still on their way.
    let send_all = files.into_iter().fold(Box::new(churn) as Box<dyn FnOnce()>, |rest, (file, name)| {
        let guest = &guest;
        Box::new(move || {
            let identity =
                |fd| guest.behind(fd).stat(&guest.caller()).map(|stat| (stat.dev, stat.ino, stat.mode));
            let before = identity(file.as_ref().unwrap().as_raw_fd());
            let fd = in_flight(file.unwrap(), rest);
            assert_eq!((guest.name_of(fd), identity(fd)), (name.to_owned(), before));
        })
    });
    send_all();
    assert!(fs::read_dir(host.path("store")).unwrap().count() < 200, "closed stand-ins pile up");
}

#[test]
fn a_recovered_descriptor_of_a_read_only_mount_stays_read_only() {
    let host = Host::with(&["top/file", "top/empty/"]);
    let guest =
        host.mount([host.layer("top", "/ro", Access::ReadOnly), host.layer("top", "/rw", Access::ReadWrite)]);
    let file = guest.open("/ro/file", OpenFlags::RDONLY).unwrap();
    guest.fill_cache("/ro/empty");
    assert_eq!(
        guest.behind(file.as_raw_fd()).set_mode(&guest.caller(), 0).map_err(|fail| fail.errno),
        Err(Errno::EROFS)
    );
}

#[test]
fn an_unlinked_file_counts_until_it_is_closed() {
    let host = Host::with(&[]);
    let guest = host.mount([]);
    let file = guest.open("/tmp/file", CREATE).unwrap();
    guest.unlink("/tmp/file");
    file.write_all_at(&[1; MIB as usize], 0).unwrap();
    let fd = in_flight(file, || assert_eq!(guest.0.measure(&guest).store, MIB));
    nix::unistd::close(fd).unwrap();
    eventually(|| guest.0.measure(&guest).store == 0 && host.stored_bytes() == 0);
}

#[test]
fn a_copy_up_goes_in_slices_and_keeps_holes() {
    let host = Host::with(&["top/big"]);
    let (big, guest) = (File::create(host.path("top/big")).unwrap(), host.overlay());
    big.set_len(100 * DISK).unwrap();
    (0..9)
        .for_each(|number| big.write_all_at(&[number as u8 + 1; MIB as usize], number * 10 * DISK).unwrap());
    let attempts = std::iter::repeat_with(|| guest.open("/m/big", OpenFlags::RDWR));
    let restarts =
        attempts.take_while(|opened| opened.as_ref().is_err_and(|fail| fail.cause == Cause::Restart));
    // Nothing is held in between, and the file is still the host's.
    let restarts = restarts
        .inspect(|_| assert!(guest.exported().is_empty() && guest.read("/etc/hosts").is_ok()))
        .count();
    assert!(restarts >= 4, "{restarts}");

    let (mut copy, mut bytes) = (guest.open("/m/big", OpenFlags::RDWR).unwrap(), [9; 2]);
    copy.seek(SeekFrom::Start(80 * DISK - 1)).and_then(|_| copy.read_exact(&mut bytes)).unwrap();
    assert_eq!((bytes, copy.metadata().unwrap().len()), ([0, 9], 100 * DISK));
    assert!((9 * MIB..10 * MIB).contains(&host.stored_bytes()));
}

#[test]
fn a_copy_up_reserves_its_room_until_its_process_ends() {
    struct Nobody;
    impl Guests for Nobody {}
    let host = Host::with(&["top/one", "top/two"]);
    ["top/one", "top/two"]
        .into_iter()
        .for_each(|name| fs::write(host.path(name), vec![1; 10 * MIB as usize]).unwrap());
    let guest = host.overlay();
    let fail = |path| guest.open(path, OpenFlags::WRONLY).unwrap_err();
    assert_eq!(fail("/m/one").cause, Cause::Restart);
    assert_eq!(fail("/m/two").errno, Errno::ENOSPC);
    guest.0.measure(&Nobody);
    eventually(|| host.stored_bytes() == 0 && fail("/m/two").cause == Cause::Restart);
}

#[test]
fn a_long_chain_of_removed_directories_is_freed_without_recursion() {
    let host = Host::with(&[]);
    let guest = host.mount([]);
    let (caller, mut deepest) = (guest.caller(), guest.find("/tmp").unwrap().dentry);
    for _ in 0..8000 {
        deepest = Last::new(deepest, b"d").create(&caller, NewInode::Directory, 0o755).unwrap().0;
    }
    deepest
        .ancestors()
        .skip(1)
        .take(8000)
        .for_each(|parent| Last::new(parent, b"d").remove_directory(&caller).unwrap());
    let free = || guest.find("/tmp").unwrap().stat_filesystem(&caller).unwrap().free_files;
    let while_held = free();
    std::thread::Builder::new().stack_size(64 << 10).spawn(|| drop(deepest)).unwrap().join().unwrap();
    assert_eq!(free() - while_held, 8000);
}

#[test]
fn an_open_gets_the_current_file_just_after_the_host_has_replaced_its_directory() {
    let host = Host::with(&["top/live/name", "top/next/name"]);
    let guest = host.mount([host.layer("top", "/m", Access::ReadOnly)]);
    let (live, next) = (host.path("top/live"), host.path("top/next"));
    for expected in ["top/live/name", "top/next/name"].repeat(20) {
        assert_eq!(guest.read("/m/live/name").unwrap(), expected);
        let (here, exchange) = (nix::fcntl::AT_FDCWD, nix::fcntl::RenameFlags::RENAME_EXCHANGE);
        nix::fcntl::renameat2(here, &live, here, &next, exchange).unwrap();
    }
}

#[test]
fn a_lookup_on_the_host_goes_no_further_than_one_entry() {
    let host = Host::with(&["top/inner/name", "outside/"]);
    std::os::unix::fs::symlink("../outside", host.path("top/link")).unwrap();
    let top = host.open("top");
    let kind = |name: &str| stat_entry(top.as_fd(), name.as_bytes()).map(|stat| stat.mode & libc::S_IFMT);
    assert_eq!([kind("inner"), kind("link")], [Ok(libc::S_IFDIR), Ok(libc::S_IFLNK)]);
    assert_eq!(["..", "../outside", "inner/name", "link/"].map(kind), [Err(Errno::EXDEV); 4]);
}

#[test]
fn a_directory_that_has_just_left_the_mount_shows_nothing_new() {
    let host = Host::with(&["top/inner/known", "private/secret"]);
    let guest = host.mount([host.layer("top", "/m", Access::ReadOnly)]);
    for round in 0..20 {
        let name = format!("secret-{round}");
        assert_eq!(guest.read(&format!("/m/inner/missing-{round}")), Err(Errno::ENOENT));
        fs::rename(host.path("top/inner"), host.path("private/inner")).unwrap();
        fs::rename(host.path("private/secret"), host.path("private/inner").join(&name)).unwrap();
        assert!(guest.find(&format!("/m/inner/{name}")).is_err());
        fs::rename(host.path("private/inner").join(&name), host.path("private/secret")).unwrap();
        fs::rename(host.path("private/inner"), host.path("top/inner")).unwrap();
    }
}
