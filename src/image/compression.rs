//! Undoes gzip and zstd. The first bytes say which it is, since a `docker save` archive does not.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const BUFFER: usize = 128 << 10;

pub fn is_compressed(start: &[u8]) -> bool {
    is_gzip(start) || is_zstd(start)
}

fn is_gzip(start: &[u8]) -> bool {
    start.starts_with(&[0x1f, 0x8b, 8])
}

fn is_zstd(start: &[u8]) -> bool {
    matches!(start, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

pub fn decompress<'a>(mut reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    reader.by_ref().take(4).read_to_end(&mut start)?;
    let source = BufReader::with_capacity(BUFFER, io::Cursor::new(start.clone()).chain(reader));
    Ok(if is_gzip(&start) {
        Box::new(MultiGzDecoder::new(source))
    } else if is_zstd(&start) {
        Box::new(ZstdFrames { source, frame: FrameDecoder::new() })
    } else {
        Box::new(source)
    })
}

/// The crate's own reader stops after one frame, and a layer may have one for each file.
struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            let decoded = if !self.frame.is_finished() {
                self.frame.decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1)).map(drop)
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.frame.reset(&mut self.source)
            };
            match decoded {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?;
                }
                other => other.map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}
