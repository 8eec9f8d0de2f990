//! The supervisor's `main`. It confines itself before it reads anything from a guest.
//!
//! Its first thread becomes the tracer. A second one takes orders from the front, and workers answer the
//! calls that the filter traps.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::supervisor::engine::{self, Engine};
use super::supervisor::launcher::Launcher;
use super::supervisor::{confine, control, monitor};
use super::tracer::Tracer;
use crate::host::{launch, processors};
use crate::protocol::{Channel, Setup};

/// Returns the exit status.
pub fn main(socket: UnixStream) -> i32 {
    super::logging::init();
    launch::make_room_for_descriptors(socket.as_fd());
    let front = Arc::new(Channel::new(socket));
    // A thread that panics must not leave the others serving a guest.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        launch::exit(engine::FAILED)
    }));
    match serve(&front) {
        Ok(()) => 0,
        Err(error) => engine::fail(&front, error),
    }
}

fn serve(front: &Arc<Channel>) -> io::Result<()> {
    let Some(setup) = front.recv::<Setup>()? else { return Ok(()) };
    let confined = confine::enter(&setup)?;
    // Not earlier: this reads the mask once and for all, and `--cpus` has only now narrowed it.
    launch::limit_heaps(processors::count());
    let launcher = Launcher::start(&confined, &setup.config)?;
    if !setup.host.is_crowded {
        processors::make_way();
    }
    let engine = Arc::new(Engine::new(front, setup, &confined)?);
    let tracer = Tracer::new(&engine, &launcher)?;
    // A test for liveness holds a lease for an instant, and the kernel sends this if an open breaks it.
    launch::ignore_signal(nix::sys::signal::SIGIO, true)?;
    // A segment can be larger than an inherited limit on file sizes.
    launch::ignore_signal(nix::sys::signal::SIGXFSZ, true)?;
    confine::seal()?;
    let shared = Arc::clone(&engine);
    engine.kernel.network.open(Box::new(move |event| shared.on_network_event(event)))?;
    engine.spawn("control", move |engine| control::serve(engine, launcher))?;
    engine.spawn("monitor", monitor::watch)?;
    tracer.run()
}
