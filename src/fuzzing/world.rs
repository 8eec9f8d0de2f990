//! A sandbox's kernel with no guest: the calling thread stands in for one.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::host::interrupt_timer::InterruptTimer;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Rlimit;
use crate::kernel::fs::{Boot, Filesystems};
use crate::kernel::ipc::Ipc;
use crate::kernel::net::Network;
use crate::kernel::syscalls::Kernel;
use crate::kernel::task::{FsContext, ProcessState, Task, Tasks};
use crate::kernel::vfs::{Credentials, Quota};
use crate::policy::{Access, Policy, User};
use crate::protocol::{Devices, Globs, Layer, Passed, View};

thread_local! {
    static INTERRUPT: Arc<InterruptTimer> = Arc::new(InterruptTimer::for_this_thread().unwrap());
}

pub struct World {
    pub kernel: Kernel,
    pub task: Arc<Task>,
    host: Host,
}

impl World {
    /// One host directory is mounted both at `/ro` and, copy-on-write, at `/cow`.
    pub fn new() -> Self {
        let (host, config) = (Host::new(), Policy::new().to_config().unwrap());
        let open = |path: &Path| Passed(File::open(path).unwrap().into());
        let [null, zero, full, urandom] = std::array::from_fn(|_| open("/dev/null".as_ref()));
        let layer =
            |(at, access): (&str, Access)| Layer::new(at, open(&host.directory.join("layer")).0, access);
        let view = View {
            base: Default::default(),
            layers: [("/cow", Access::CopyOnWrite), ("/ro", Access::ReadOnly)].map(layer).into(),
            links: Vec::new(),
            scratch: vec!["/work".into()],
            texts: vec![("/etc/passwd".into(), "text".into())],
            overrides: Vec::new(),
            devices: Devices { null, zero, full, urandom, ptys: None },
            host_proc: open("/proc".as_ref()),
        };
        let proc = Arc::new(ProcDir::new(open("/proc".as_ref()).0));
        let invoker = User { uid: nix::unistd::geteuid().into(), gid: nix::unistd::getegid().into() };
        let quota = Quota { limit: config.limits.disk, store_is_sized: false, counts_memfds: true };
        let (store, sockets) = (open(&host.directory.join("store")).0, Arc::new(|_: &str| Ok(String::new())));
        let ipc = Ipc::new(config.limits.memory);
        let boot = Boot {
            user: config.user,
            hidden: Globs::new(&[]).unwrap(),
            view,
            front: None,
            invoker,
            store,
            quota,
            proc: Arc::clone(&proc),
            sockets,
            ipc: Arc::clone(&ipc),
        };
        let Filesystems { vfs, ptys } = boot.mount_all().unwrap();
        let kernel = Kernel {
            vfs,
            ptys,
            tasks: Tasks::new(1, &proc, None),
            network: Network::new(&config.network, &proc, None),
            ipc,
            proc,
            limits: config.limits.clone(),
            hostname: config.network.hostname.clone(),
            handing_over: Default::default(),
            tracer_interrupt: INTERRUPT.with(Arc::clone),
        };
        let task = Arc::new(first_task(&kernel, config.user));
        kernel.tasks.insert(&task, std::time::Duration::ZERO);
        Self { kernel, task, host }
    }

    pub fn assert_host_is_untouched(&self) {
        assert_eq!(self.host.state(), self.host.state_at_first);
    }
}

fn first_task(kernel: &Kernel, user: User) -> Task {
    let root = kernel.vfs.root();
    let state = ProcessState {
        program: Arc::clone(root),
        script_words: Arc::default(),
        loader_path: 0,
        core_limit: Rlimit { soft: 0, hard: 0 },
        is_dumpable: true,
    };
    let fs = FsContext { cwd: Arc::clone(root), umask: 0 };
    let (credentials, slot) = (Arc::new(Credentials::of(user)), kernel.tasks.take_slot().unwrap());
    Task::first(nix::unistd::gettid().into(), 0, state, fs, credentials, slot)
}

/// A temporary directory that holds the layer and the store.
struct Host {
    directory: PathBuf,
    state_at_first: String,
}

impl Host {
    fn new() -> Self {
        let directory = nix::unistd::mkdtemp(&std::env::temp_dir().join("fuzz-XXXXXX")).unwrap();
        fs::create_dir(directory.join("store")).unwrap();
        fs::create_dir_all(directory.join("layer/d")).unwrap();
        fs::write(directory.join("layer/d/f"), "text").unwrap();
        symlink("d", directory.join("layer/l")).unwrap();
        let mut host = Self { directory, state_at_first: String::new() };
        host.state_at_first = host.state();
        host
    }

    fn state(&self) -> String {
        let state = ["", "layer", "layer/d", "layer/d/f", "layer/l"].map(|name| {
            let found = self.directory.join(name).symlink_metadata().unwrap();
            (found.mode(), found.size(), found.nlink(), found.ctime(), found.ctime_nsec())
        });
        format!("{state:?}")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}
