//! Passes a body on as it arrives, in bounded memory.

use tokio::io::AsyncBufReadExt;

use super::head::{Framing, MAX_HEAD};
use super::peer::{Broken, Reader, Sink, fill, flush, read_line, write};
use super::scrubber::Scrubber;
use super::tap::Tap;

const MAX_CHUNK_LINE: usize = 4 << 10;
const BAD_CHUNK: Broken = Broken::Malformed("a chunk is malformed");

pub struct Transfer<'a, S> {
    pub from: &'a mut Reader,
    pub to: &'a mut S,
    pub scrubber: &'a mut Scrubber,
    /// Is shown the body's own bytes, as they came.
    pub watch: &'a mut dyn FnMut(&[u8]),
}

impl<S: Sink> Transfer<'_, S> {
    /// Chunks are written anew, without extensions or trailers.
    pub async fn body(&mut self, framing: Framing) -> Result<(), Broken> {
        self.body_as(framing, framing == Framing::Chunked).await
    }

    /// Precondition: a body that comes in chunks also leaves in chunks.
    pub async fn body_as(&mut self, framing: Framing, is_chunked: bool) -> Result<(), Broken> {
        match framing {
            Framing::Length(length) => self.pass(Some(length), is_chunked).await?,
            Framing::UntilClose => self.pass(None, is_chunked).await?,
            Framing::Chunked => self.chunks().await?,
        }
        write_piece(self.to, self.scrubber.finish(), is_chunked).await?;
        if is_chunked {
            write(self.to, b"0\r\n\r\n").await?;
        }
        flush(self.to).await
    }

    async fn chunks(&mut self) -> Result<(), Broken> {
        loop {
            let size = chunk_size(read_line(self.from, self.to, &mut Vec::new(), MAX_CHUNK_LINE).await?);
            match size.ok_or(BAD_CHUNK)? {
                0 => break,
                size => self.pass(Some(size), true).await?,
            }
            if read_line(self.from, self.to, &mut Vec::new(), 2).await.map_err(as_bad_chunk)? != b"\r\n" {
                return Err(BAD_CHUNK);
            }
        }
        let mut trailers = Vec::new();
        loop {
            match read_line(self.from, self.to, &mut trailers, MAX_HEAD).await? {
                b"\r\n" => return Ok(()),
                line if line.ends_with(b"\r\n") && line.contains(&b':') => {}
                _ => return Err(BAD_CHUNK),
            }
        }
    }

    /// Passes on `left` bytes, or all that come.
    async fn pass(&mut self, mut left: Option<u64>, is_chunked: bool) -> Result<(), Broken> {
        while left != Some(0) {
            let bytes = fill(self.from, self.to).await?;
            let length = left.map_or(bytes.len(), |left| left.min(bytes.len() as u64) as usize);
            if length == 0 {
                return left.map_or(Ok(()), |_| Err(Broken::Sender));
            }
            write_piece(self.to, self.scrubber.push(&bytes[..length]), is_chunked).await?;
            (self.watch)(&bytes[..length]);
            self.from.consume(length);
            left = left.map(|left| left - length as u64);
        }
        Ok(())
    }
}

async fn write_piece(to: &mut impl Sink, bytes: &[u8], is_chunked: bool) -> Result<(), Broken> {
    // An empty chunk would end the body.
    if !is_chunked || bytes.is_empty() {
        return write(to, bytes).await;
    }
    for part in [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"] {
        write(to, part).await?;
    }
    Ok(())
}

fn as_bad_chunk(broken: Broken) -> Broken {
    if broken == Broken::TooLong { BAD_CHUNK } else { broken }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let text = line.strip_suffix(b"\r\n")?;
    let is_plain = text.first()?.is_ascii_hexdigit() && !text.iter().any(u8::is_ascii_control);
    match httparse::parse_chunk_size(line) {
        Ok(httparse::Status::Complete((_, size))) if is_plain => Some(size),
        _ => None,
    }
}

/// A watcher that adds to `count`, and passes the bytes on to `tap`.
pub fn counting(count: &mut u64, mut tap: Option<&mut Tap>) -> impl FnMut(&[u8]) {
    move |bytes| {
        *count += bytes.len() as u64;
        tap.iter_mut().for_each(|tap| tap.note(bytes));
    }
}
