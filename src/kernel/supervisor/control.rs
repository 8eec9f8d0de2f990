//! Takes the front's orders.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::{Arc, mpsc};

use super::arguments::Arguments;
use super::engine::{Engine, Launch, Request};
use super::launcher::Launcher;
use super::program::{Refused, Resolver};
use super::{files, worker};
use crate::host::launch;
use crate::kernel::abi::{Errno, Permission, SysResult, path};
use crate::kernel::fs;
use crate::kernel::task::{FsContext, Load};
use crate::kernel::vfs::{Caller, Dentry};
use crate::protocol::ToSupervisor::{self, *};
use crate::protocol::{CaptureRequest, EntryStream, Job, NotStarted, ToFront, Transfer};

const UMASK: u32 = 0o022;

/// Orders are carried out in turn, but a kill also takes effect at once. So once a guest can make
/// other orders slow, they get a thread of their own.
pub fn serve(engine: &Arc<Engine>, launcher: Launcher) -> io::Result<()> {
    let listener = launcher.receive_listener()?;
    engine.listener.get_or_init(|| listener);
    worker::spawn_workers(engine, 1)?;
    let mut has_guest = false;
    let first_slow = loop {
        let order = next_order(engine)?;
        if has_guest && matches!(order, Start(_) | File { .. } | Import(_)) {
            break order;
        }
        has_guest |= matches!(order, Start(_));
        carry_out(engine, &launcher, order)?;
    };
    let (backlog, orders) = mpsc::channel();
    engine.spawn("orders", move |engine| {
        [first_slow].into_iter().chain(orders).try_for_each(|order| carry_out(engine, &launcher, order))
    })?;
    loop {
        let order = next_order(engine)?;
        match order {
            Kill { job } => engine.request(Request::Kill(Some(job), None)),
            Finish => engine.request(Request::Kill(None, None)),
            _ => {}
        }
        _ = backlog.send(order);
    }
}

fn next_order(engine: &Engine) -> io::Result<ToSupervisor> {
    // Without one the front is gone, and the guest goes with the tracer.
    Ok(engine.front.recv()?.unwrap_or_else(|| launch::exit(0)))
}

fn carry_out(engine: &Arc<Engine>, launcher: &Launcher, order: ToSupervisor) -> io::Result<()> {
    match order {
        Start(job) => start(engine, launcher, &job)?,
        Signal { job, signal, to } => engine.request(Request::Signal(job, signal, to)),
        Kill { job } => engine.request(Request::Kill(Some(job), None)),
        Measure => {
            engine.account.flush();
            engine.front.send(&ToFront::Measured(engine.monitor.consumption(&engine.kernel)))?;
        }
        Ping => engine.front.send(&ToFront::Pong)?,
        File { path, request } => {
            let answer = files::answer(&outside_caller(engine), path.as_bytes(), request);
            engine.front.send(&ToFront::File(answer))?;
        }
        Export(transfer) => export(engine, transfer),
        Network { rules, relay } => engine.kernel.network.lock().set_rules(rules, relay),
        Capture(request) => capture(engine, request),
        Import(Transfer { at, socket }) => {
            _ = EntryStream::new(socket.0)
                .receive(|entry| fs::import(&engine.kernel.vfs, at.as_bytes(), entry));
        }
        Finish => engine.request(Request::Finish),
    }
    Ok(())
}

/// The sandbox's user, outside any of its processes.
pub fn outside_caller(engine: &Engine) -> Caller<'_> {
    let credentials = Arc::clone(&engine.credentials);
    Caller { credentials, umask: UMASK, guests: &engine.kernel.tasks, ..engine.kernel.vfs.as_supervisor() }
}

/// On a thread of its own, so that no order waits for it. The front learns of a failure through the socket.
fn export(engine: &Arc<Engine>, Transfer { at, socket }: Transfer) {
    let _ = engine.spawn("export", move |engine| {
        let _ = EntryStream::new(socket.0).send(fs::Export::new(&engine.kernel.vfs, at.as_bytes()).map(Ok));
        Ok(())
    });
}

/// On a thread of its own too.
fn capture(engine: &Arc<Engine>, CaptureRequest { is_first, excluded, socket }: CaptureRequest) {
    let _ = engine.spawn("capture", move |engine| {
        let numbers = &mut *engine.saved_numbers.lock();
        let _ = EntryStream::new(socket.0).send(fs::Capture::new(
            &engine.kernel.vfs,
            numbers,
            is_first,
            &excluded,
        ));
        Ok(())
    });
}

fn start(engine: &Engine, launcher: &Launcher, job: &Job) -> io::Result<()> {
    engine.account.job_starting(job);
    let caller = outside_caller(engine);
    match prepare(engine, &caller, job) {
        Ok(launch) => engine.launching.lock().insert(job.id, launch),
        Err(why) => {
            engine.account.job_ended(job.id);
            return engine.front.send(&ToFront::NotStarted { job: job.id, why });
        }
    };
    if job.terminal {
        engine.kernel.ptys.adopt(&caller, job.stdio[0].0.as_fd()).map_err(|fail| fail.errno)?;
    }
    launcher.launch(job)
}

/// Finds all that could keep the job from starting, before there is a process for it.
fn prepare(engine: &Engine, caller: &Caller, job: &Job) -> Result<Launch, NotStarted> {
    let cwd =
        enter(caller, job.cwd.as_bytes()).map_err(|fail| NotStarted::Cwd { errno: fail.errno as i32 })?;
    let not_started = |Refused { fail, interpreter }| NotStarted::Exec {
        errno: fail.errno as i32,
        interpreter: interpreter.map(OsString::from_vec),
    };
    let resolver = Resolver { engine, caller, cwd: &cwd, is_command: true, by: (0, job.id) };
    let load = search_path(&resolver, job).map_err(not_started)?;
    let launch = Arguments::of_job(job).and_then(|arguments| {
        arguments.check(load.path(), load.script_words())?;
        Ok(Launch {
            load: resolver.with_arguments(load, arguments.shown),
            fs: FsContext { cwd: Arc::clone(&cwd), umask: UMASK },
            slot: engine.kernel.tasks.take_slot()?,
            early_signals: Vec::new(),
            waits_for_all: job.waits_for_all,
            is_last: job.last,
        })
    });
    launch.map_err(|fail| not_started(fail.into()))
}

fn enter(caller: &Caller, path: &[u8]) -> SysResult<Arc<Dentry>> {
    let directory = caller.walk_from(caller.vfs.root()).resolve(path, true)?.dentry;
    if !directory.is_directory() {
        return Err(Errno::ENOTDIR.into());
    }
    directory.check_permission(&caller.credentials, Permission::EXECUTE).map(|()| directory)
}

/// Looks the command up as a shell would.
fn search_path(resolver: &Resolver, job: &Job) -> Result<Load, Refused> {
    let command = job.argv.first().map_or(&[][..], |word| word.as_bytes());
    if command.contains(&b'/') || command.is_empty() {
        return resolver.load_path(command);
    }
    let directories = job.env.iter().find_map(|variable| variable.as_bytes().strip_prefix(b"PATH="));
    let mut refused = Refused::from(Errno::ENOENT);
    for directory in directories.unwrap_or_default().split(|&byte| byte == b':') {
        match resolver.load_path(&path::join(directory, command)) {
            Err(Refused { fail, interpreter: None })
                if matches!(fail.errno, Errno::ENOENT | Errno::ENOTDIR) => {}
            Err(unusable) if unusable.fail.errno == Errno::EACCES => refused = unusable,
            found => return found,
        }
    }
    Err(refused)
}
