//! The guest's kernel: a process of its own, which confines itself before it reads anything from a guest.

mod confine;

use std::io;
use std::os::unix::net::UnixStream;

use crate::wire::{Channel, Setup, ToFront, ToSupervisor};

/// The body of the supervisor process. Returns its exit status.
pub fn main(socket: UnixStream) -> i32 {
    crate::logging::init();
    let channel = Channel::new(socket);
    let Err(error) = serve(&channel) else { return 0 };
    _ = channel.send(&ToFront::Failed { message: error.to_string() });
    1
}

fn serve(channel: &Channel) -> io::Result<()> {
    let Some(setup) = channel.recv::<Setup>()? else { return Ok(()) };
    let _confined = confine::enter(&setup)?;
    confine::seal()?;
    match channel.recv()? {
        Some(ToSupervisor::Finish) => channel.send(&ToFront::Finished),
        Some(_) => Err(io::Error::other("this supervisor cannot run jobs yet")),
        None => Ok(()),
    }
}
