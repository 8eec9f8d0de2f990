//! Opens a tunnel through an HTTP proxy.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::errno::Errno;
use percent_encoding::percent_decode_str;

use super::dial;
use crate::front::watch::Watch;
use crate::host::files::errno_of;
use crate::host::sockets;
use crate::policy::Proxy;
use crate::protocol::Target;

/// Has the password if the URL names only a user.
const PASSWORD: &str = "FUMEHOOD_PROXY_PASSWORD";
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_ANSWER: usize = 16 << 10;

/// Gives up if the other end of any of `cancels` is closed. The error is what the guest gets, and why.
///
/// Precondition: a name in `target` is well-formed, as every name is that a rule matches.
pub fn connect(
    proxy: &Proxy,
    target: &Target,
    cancels: [BorrowedFd; 2],
) -> Result<TcpStream, (Errno, String)> {
    let failed = |errno: Errno| (errno, format!("the proxy {} failed: {}", proxy.at, errno.desc()));
    let addresses: Vec<SocketAddr> = match &proxy.at {
        Target::Address(address) => vec![*address],
        Target::Name(name, port) => dial::resolve(name).into_iter().map(|ip| (ip, *port).into()).collect(),
    };
    let (stream, _) = dial::connect(&addresses, cancels).map_err(failed)?;
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login(proxy));
    // A new socket has room for it.
    sockets::send(&stream, request.as_bytes()).map_err(failed)?;
    match read_status(&stream, cancels).map_err(failed)? {
        200..300 => Ok(stream),
        status => {
            let errno = if matches!(status, 403 | 407) { Errno::EACCES } else { Errno::EHOSTUNREACH };
            Err((errno, format!("the proxy {} answered {status}", proxy.at)))
        }
    }
}

fn login(proxy: &Proxy) -> String {
    let Some(user) = &proxy.user else { return String::new() };
    let decode = |text: &str| percent_decode_str(text).collect::<Vec<_>>();
    let password =
        proxy.password.as_deref().map(decode).or_else(|| Some(std::env::var_os(PASSWORD)?.into_vec()));
    let login = [decode(user), password.unwrap_or_default()].join(&b':');
    format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login))
}

/// Reads the head of the answer, and nothing of what the destination may have sent after it.
fn read_status(stream: &TcpStream, cancels: [BorrowedFd; 2]) -> Result<u16, Errno> {
    let (mut head, deadline) = (Vec::new(), Instant::now() + PATIENCE);
    while !(head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n")) {
        let mut byte = [0];
        match sockets::receive(stream, &mut byte) {
            Ok(1) if head.len() < MAX_ANSWER => head.extend(byte),
            Ok(_) => return Err(Errno::EPROTO),
            Err(Errno::EAGAIN | Errno::EINTR) => await_input(stream, deadline, cancels)?,
            Err(errno) => return Err(errno),
        }
    }
    let mut fields = [httparse::EMPTY_HEADER; 128];
    let mut answer = httparse::Response::new(&mut fields);
    answer.parse(&head).ok().and(answer.code).ok_or(Errno::EPROTO)
}

fn await_input(stream: &TcpStream, deadline: Instant, cancels: [BorrowedFd; 2]) -> Result<(), Errno> {
    let mut watch = Watch::default();
    watch.readable(stream.as_fd());
    cancels.iter().for_each(|cancel| watch.broken(*cancel));
    watch.until(Some(deadline));
    let ready = watch.wait().map_err(|error| errno_of(&error))?;
    if cancels.iter().any(|cancel| ready.has(cancel)) {
        return Err(Errno::ECANCELED);
    }
    if Instant::now() < deadline { Ok(()) } else { Err(Errno::ETIMEDOUT) }
}
