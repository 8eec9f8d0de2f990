//! Hashes and copies the contents of files, in a time that follows their data and not their holes.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use sha2::{Digest as _, Sha256};

use super::format::{Digest, Hex};

const CHUNK: u64 = 128 << 10;
/// The unit of a sparse digest. It is part of the format.
const BLOCK: u64 = 4096;
/// A file with more bytes of holes than this gets a sparse digest.
const MAX_HASHED_HOLES: u64 = 1 << 20;

/// Called between short steps of long work. An error ends the work, and is returned again by every later call.
pub type Cancel<'a> = &'a dyn Fn() -> io::Result<()>;
pub const NEVER: Cancel = &|| Ok(());

/// The first `size` bytes of a file, and the kind of digest to take of them.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    file: &'a File,
    pub size: u64,
    sparse: bool,
}

impl<'a> Contents<'a> {
    /// Chooses the kind of digest by the file's holes.
    pub fn new(file: &'a File, size: u64) -> io::Result<Self> {
        let (mut holes, mut offset) = (0, 0);
        while size > MAX_HASHED_HOLES && holes <= MAX_HASHED_HOLES && offset < size {
            let data = next_data(file, offset..size)?;
            holes += data.start - offset;
            offset = data.end;
        }
        Ok(Self { file, size, sparse: holes > MAX_HASHED_HOLES })
    }

    /// For a digest that can be compared with `other`.
    pub fn like(file: &'a File, size: u64, other: &Digest) -> Self {
        Self { file, size, sparse: matches!(other, Digest::Sparse(_)) }
    }

    pub fn digest(self, cancel: Cancel) -> io::Result<Digest> {
        self.copy(None, cancel)
    }

    /// Hashes the contents and copies them to an empty file, leaving holes for runs of zeros.
    pub fn copy(self, to: Option<&File>, cancel: Cancel) -> io::Result<Digest> {
        static ZEROS: [u8; CHUNK as usize] = [0; CHUNK as usize];
        let unit = if self.sparse { BLOCK } else { CHUNK } as usize;
        let mut hasher = Sha256::new();
        self.read(cancel, |start, chunk| {
            for (offset, piece) in (start..).step_by(unit).zip(chunk.chunks(unit)) {
                let has_data = *piece != ZEROS[..piece.len()];
                if self.sparse && has_data {
                    hasher.update(offset.to_le_bytes());
                }
                if !self.sparse || has_data {
                    hasher.update(piece);
                }
                if let Some(to) = to.filter(|_| has_data) {
                    to.write_all_at(piece, offset)?;
                }
            }
            Ok(())
        })?;
        to.map_or(Ok(()), |to| to.set_len(self.size))?;
        Ok(if self.sparse {
            Digest::Sparse(Hex::of(hasher.chain_update(self.size.to_le_bytes())))
        } else {
            Digest::Plain(Hex::of(hasher))
        })
    }

    /// Visits each chunk with its offset. The holes of a sparse file are skipped.
    fn read(self, cancel: Cancel, mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = vec![0; self.size.min(CHUNK) as usize];
        let mut rest = 0..self.size;
        while !rest.is_empty() {
            let data = if self.sparse { next_data(self.file, rest.clone())? } else { rest.clone() };
            rest.start = data.end;
            for offset in data.clone().step_by(CHUNK as usize) {
                cancel()?;
                let chunk = &mut buffer[..(data.end - offset).min(CHUNK) as usize];
                self.file.read_exact_at(chunk, offset).map_err(|error| match error.kind() {
                    ErrorKind::UnexpectedEof => io::Error::other("it is shorter than expected"),
                    _ => error,
                })?;
                visit(offset, chunk)?;
            }
        }
        Ok(())
    }
}

/// The first run of blocks in `within` that is not a hole, or the empty range at its end.
///
/// Precondition: `within` starts at a block.
fn next_data(file: &File, within: Range<u64>) -> io::Result<Range<u64>> {
    let start = match lseek(file, within.start as i64, Whence::SeekData) {
        Err(Errno::ENXIO) => return Ok(within.end..within.end),
        found => found?,
    };
    let end = lseek(file, start, Whence::SeekHole)?.max(start + 1) as u64;
    Ok((start as u64 / BLOCK * BLOCK).min(within.end)..end.next_multiple_of(BLOCK).min(within.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparse_digest_depends_on_the_bytes_and_not_on_where_the_holes_are() {
        let size = (3 << 20) + 5;
        let [sparse, dense, copy] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        dense.write_all_at(&vec![0; size as usize], 0).unwrap();
        for file in [&sparse, &dense] {
            file.write_all_at(b"middle", (1 << 20) - 3).unwrap();
            file.write_all_at(b"x", size - 1).unwrap();
        }
        let digest = Contents::new(&sparse, size).unwrap().copy(Some(&copy), NEVER).unwrap();
        assert!(matches!(digest, Digest::Sparse(_)));
        let of = |file| Contents::like(file, size, &digest).digest(NEVER).unwrap();
        assert_eq!([of(&dense), of(&copy)], [digest.clone(), digest.clone()]);
        dense.write_all_at(b"y", 2 << 20).unwrap();
        assert_ne!(of(&dense), digest);
    }
}
