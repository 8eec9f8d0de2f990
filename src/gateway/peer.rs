//! One side of a connection, with or without TLS, and its buffers.

use std::future::ready;
use std::io::{self, ErrorKind};

use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf,
};

pub const BUFFER: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + 'static> Stream for T {}

pub trait Sink: AsyncWrite + Unpin {}

impl<T: AsyncWrite + Unpin> Sink for T {}

pub type Reader = BufReader<ReadHalf<Box<dyn Stream>>>;
pub type Writer = BufWriter<WriteHalf<Box<dyn Stream>>>;

pub struct Peer {
    pub reader: Reader,
    pub writer: Writer,
}

/// Why a message did not get from one side to the other.
#[derive(Debug, PartialEq, Eq)]
pub enum Broken {
    /// The sender has gone.
    Sender,
    Receiver,
    TooLong,
    Malformed(&'static str),
}

impl Peer {
    pub fn new(stream: impl Stream) -> Self {
        let (reader, writer) = tokio::io::split(Box::new(stream) as Box<dyn Stream>);
        Self {
            reader: BufReader::with_capacity(BUFFER, reader),
            writer: BufWriter::with_capacity(BUFFER, writer),
        }
    }
}

/// The next bytes, which are empty at the end. Before it waits for any, it flushes `to`.
///
/// So a stream is never held up, and what arrives together leaves together.
pub async fn fill<'a>(from: &'a mut Reader, to: &mut impl Sink) -> Result<&'a [u8], Broken> {
    let must_wait = tokio::select! {
        biased;
        filled = from.fill_buf() => if is_end(filled)? { return Ok(&[]) } else { false },
        () = ready(()) => true,
    };
    if must_wait {
        flush(to).await?;
        is_end(from.fill_buf().await)?;
    }
    Ok(from.buffer())
}

fn is_end(filled: io::Result<&[u8]>) -> Result<bool, Broken> {
    match filled {
        Ok(bytes) => Ok(bytes.is_empty()),
        // Many peers close without ending TLS first, and the usual clients accept that.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(true),
        Err(_) => Err(Broken::Sender),
    }
}

/// Appends a line with its end to `text`, which may grow to `limit`. Returns the line.
pub async fn read_line<'a>(
    from: &mut Reader,
    to: &mut impl Sink,
    text: &'a mut Vec<u8>,
    limit: usize,
) -> Result<&'a [u8], Broken> {
    let start = text.len();
    while !text[start..].ends_with(b"\n") {
        let bytes = fill(from, to).await?;
        let length = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
        match length {
            0 => return Err(Broken::Sender),
            _ if text.len() + length > limit => return Err(Broken::TooLong),
            _ => text.extend(&bytes[..length]),
        }
        from.consume(length);
    }
    Ok(&text[start..])
}

pub async fn write(to: &mut impl Sink, bytes: &[u8]) -> Result<(), Broken> {
    to.write_all(bytes).await.map_err(|_| Broken::Receiver)
}

pub async fn flush(to: &mut impl Sink) -> Result<(), Broken> {
    to.flush().await.map_err(|_| Broken::Receiver)
}
