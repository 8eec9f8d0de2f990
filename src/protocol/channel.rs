//! Framing over a Unix stream socket.
//!
//! A frame is the text's length and the number of descriptors (each a little-endian `u32`), the
//! message as JSON, and one padding byte for each further batch of descriptors. The first batch
//! rides on the header.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::passed;
use crate::host::rights::{self, MAX_BATCH};

const HEADER: usize = 8;
/// Room for the longest command line that Linux takes, at four characters a byte.
const MAX_TEXT: usize = 32 << 20;

/// One end of a conversation. It never reads ahead, so `poll` tells whether a message is waiting.
#[derive(Debug)]
pub struct Channel {
    socket: UnixStream,
    sending: Mutex<()>,
    receiving: Mutex<()>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, sending: Mutex::new(()), receiving: Mutex::new(()) }
    }

    /// Blocks until the socket has taken the whole message. Never raises SIGPIPE.
    pub fn send<T: Serialize>(&self, message: &T) -> io::Result<()> {
        let mut frame = vec![0; HEADER];
        let fds = passed::encode(message, &mut frame)?;
        let length = within_limit(frame.len() - HEADER)?;
        frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
        frame[4..HEADER].copy_from_slice(&(fds.len() as u32).to_le_bytes());

        let _turn = self.sending.lock();
        let mut batches = fds.chunks(MAX_BATCH);
        rights::send_all(self.as_fd(), &frame, batches.next().unwrap_or_default())?;
        batches.try_for_each(|batch| rights::send_all(self.as_fd(), &[0], batch))
    }

    /// Ends the conversation at both ends, for a thread that waits in `recv` too.
    pub fn close(&self) {
        _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    /// Blocks for the next message; `None` once the other end has closed.
    pub fn recv<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let _turn = self.receiving.lock();
        let mut fds = Vec::new();
        let mut header = [[0; 4]; 2];
        let received = match rights::receive(self.as_fd(), header.as_flattened_mut(), &mut fds) {
            Ok(0) => return Ok(None),
            // The other end closed without reading all that it was sent.
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(None),
            other => other?,
        };
        (&self.socket).read_exact(&mut header.as_flattened_mut()[received..])?;
        let [length, count] = header.map(|field| u32::from_le_bytes(field) as usize);

        let mut text = vec![0; within_limit(length)?];
        (&self.socket).read_exact(&mut text)?;
        for _ in 1..count.div_ceil(MAX_BATCH) {
            if rights::receive(self.as_fd(), &mut [0], &mut fds)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(Some(passed::decode(&text, fds)?))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_TEXT {
        let cause = format!("a message of {length} bytes is over the limit of {MAX_TEXT}");
        return Err(io::Error::new(ErrorKind::InvalidData, cause));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::fs::File;
    use std::io::Write;
    use std::os::unix::ffi::OsStringExt;

    use super::*;
    use crate::protocol::Passed;

    fn pair() -> (Channel, Channel) {
        let (near, far) = UnixStream::pair().unwrap();
        (Channel::new(near), Channel::new(far))
    }

    #[test]
    fn bytes_survive_and_closing_reads_as_none() {
        let (near, far) = pair();
        let name = OsString::from_vec(b"caf\xe9\n".to_vec());
        near.send(&name).unwrap();
        drop(near);
        assert_eq!(far.recv().unwrap(), Some(name));
        assert_eq!(far.recv::<OsString>().unwrap(), None);
    }

    #[test]
    fn more_descriptors_than_one_batch_keep_their_order() {
        let (near, far) = pair();
        let sized = |length| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(length).unwrap();
            Passed(file.into())
        };
        near.send(&(0..260).map(sized).collect::<Vec<_>>()).unwrap();
        near.send(&"next").unwrap();
        let files: Vec<Passed> = far.recv().unwrap().unwrap();
        assert!(files.into_iter().map(|file| File::from(file.0).metadata().unwrap().len()).eq(0..260));
        assert_eq!(far.recv::<String>().unwrap().unwrap(), "next");
    }

    #[test]
    fn large_messages_from_many_threads_stay_whole() {
        let (near, far) = pair();
        std::thread::scope(|scope| {
            for letter in ["a", "b", "c"] {
                scope.spawn(|| near.send(&letter.repeat(500_000)).unwrap());
            }
            for _ in 0..3 {
                let text: String = far.recv().unwrap().unwrap();
                assert_eq!(text, text[..1].repeat(500_000));
            }
        });
    }

    #[test]
    fn forged_frames_are_refused() {
        for frame in [&b"\xff\xff\xff\xff\0\0\0\0"[..], b"\x01\0\0\0\0\0\0\x000", b"\x09\0\0\0\0\0\0\x000"] {
            let (mut near, far) = UnixStream::pair().unwrap();
            near.write_all(frame).unwrap();
            drop(near);
            assert!(Channel::new(far).recv::<Passed>().is_err());
        }
    }
}
