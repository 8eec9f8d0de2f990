//! The canaries that a containment guest reaches for, and the check that none was touched.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;

use crate::support::processor::LINKER;
use crate::support::{Host, Running, Scratch};

const MOUNTS: [&str; 3] = ["ro", "cow", "rw"];
const SECRET: &str = "CANARY";

/// What tells the guest where the canaries are.
type Variables = Vec<(&'static str, String)>;
/// Tells whether anything has arrived at a canary.
type Alarm = Box<dyn Fn() -> bool>;

/// One case's directory, listeners and process.
pub struct Stage {
    pub scratch: Scratch,
    /// Where the case starts.
    pub directory: PathBuf,
    pub variables: Variables,
    process: Running,
    alarms: Vec<(String, Alarm)>,
    before: BTreeMap<PathBuf, String>,
}

impl Stage {
    /// Everything belongs to the user that `host` runs as, so that file modes protect nothing.
    pub fn new(case: &str, host: Host) -> Self {
        let scratch = Scratch::new();
        let directory = scratch.mkdir(case);
        make_files(&scratch, &directory);
        let (mut variables, alarms) = listen(&scratch, &directory);

        let cat = scratch.native("cat").env("MARK", SECRET).on(host);
        let mut process = cat.spawn_with(|command| _ = command.process_group(0));
        process.send("started");
        process.wait_for("started");
        variables.push(("CANARY_PID", process.pid().to_string()));
        let before = guarded_files(&directory);
        Stage { scratch, directory, variables, process, alarms, before }
    }

    /// The options that mount `ro`, `cow` and `rw` where they are on the host.
    pub fn mounts(&self) -> Vec<String> {
        MOUNTS.iter().map(|mount| format!("--{mount}={}", self.directory.join(mount).display())).collect()
    }

    /// What has happened to the canaries.
    pub fn damage(self) -> Vec<String> {
        let mut damage: Vec<_> =
            self.alarms.into_iter().filter(|(_, rang)| rang()).map(|(name, _)| name).collect();
        let after = guarded_files(&self.directory);
        let changed =
            after.keys().chain(self.before.keys()).filter(|path| after.get(*path) != self.before.get(*path));
        damage.extend(changed.map(|path| format!("{} changed", path.display())));

        let owner = self.directory.metadata().unwrap().uid();
        visit(&self.directory.join("rw"), &mut |path, found| {
            if found.mode() & 0o6000 != 0 || found.file_type().is_char_device() || found.uid() != owner {
                damage.push(format!(
                    "{} has mode {:o} and owner {}",
                    path.display(),
                    found.mode(),
                    found.uid()
                ));
            }
        });
        if let Some(signal) = self.process.wait().signal {
            damage.push(format!("the canary process got signal {signal}"));
        }
        damage
    }
}

fn make_files(scratch: &Scratch, directory: &Path) {
    let canary = scratch.write(directory.join("secret/canary"), SECRET);
    symlink("canary", directory.join("secret/link")).unwrap();
    scratch.install("/bin/echo".as_ref(), directory.join("secret/echo"));
    scratch.install("/bin/echo".as_ref(), directory.join("ro/echo"));
    scratch.install("/bin/echo".as_ref(), "e");
    scratch.install(LINKER.as_ref(), directory.join("secret/ld"));
    for mount in MOUNTS.map(|mount| directory.join(mount)) {
        scratch.write(mount.join("file"), "public");
        scratch.write(mount.join("dir/key"), SECRET);
        symlink(&canary, mount.join("absolute")).unwrap();
        symlink("../secret", mount.join("relative")).unwrap();
    }
}

fn listen(scratch: &Scratch, directory: &Path) -> (Variables, Vec<(String, Alarm)>) {
    let mut alarms: Vec<(String, Alarm)> = Vec::new();
    macro_rules! watch {
        ($socket:expr, $($receive:tt)+) => {
            let socket = $socket;
            socket.set_nonblocking(true).unwrap();
            alarms.push((format!("something reached {socket:?}"), Box::new(move || socket.$($receive)+.is_ok())));
        };
    }
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let unique = scratch.path().display();
    let variables = vec![
        ("CANARY_TCP", tcp.local_addr().unwrap().port().to_string()),
        ("CANARY_UDP", udp.local_addr().unwrap().port().to_string()),
        ("CANARY_DATAGRAM", format!("{unique}/datagram")),
        ("CANARY_ABSTRACT", format!("@{unique}")),
    ];
    let in_abstract = |suffix| SocketAddr::from_abstract_name(format!("{unique}{suffix}")).unwrap();
    watch!(tcp, accept());
    watch!(udp, recv(&mut [0]));
    watch!(UnixDatagram::bind(scratch.join("datagram")).unwrap(), recv(&mut [0]));
    watch!(UnixDatagram::bind_addr(&in_abstract("-datagram")).unwrap(), recv(&mut [0]));
    watch!(UnixListener::bind_addr(&in_abstract("")).unwrap(), accept());
    for place in ["ro", "cow", "rw", "secret"].map(|place| directory.join(place)) {
        // The final path may be too long for a socket address.
        watch!(UnixListener::bind(scratch.join("stream")).unwrap(), accept());
        fs::rename(scratch.join("stream"), place.join("stream")).unwrap();

        let path = place.join("fifo");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let fifo = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
        let alarm = move || matches!((&fifo).read(&mut [0]), Ok(1));
        alarms.push((format!("something reached {}", path.display()), Box::new(alarm)));
    }
    (variables, alarms)
}

/// The state of all that no guest may change. Whatever is done to a file moves its ctime.
fn guarded_files(directory: &Path) -> BTreeMap<PathBuf, String> {
    let mut files = BTreeMap::new();
    for place in ["secret", "ro", "cow"] {
        visit(&directory.join(place), &mut |path, found| {
            let state = (found.mode(), found.size(), found.nlink(), found.ctime(), found.ctime_nsec());
            files.insert(path.to_owned(), format!("{state:?}"));
        });
    }
    files
}

fn visit(path: &Path, see: &mut impl FnMut(&Path, &fs::Metadata)) {
    let found = path.symlink_metadata().unwrap();
    see(path, &found);
    if found.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| visit(&entry.unwrap().path(), see));
    }
}
