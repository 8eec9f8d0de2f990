//! One unpacked layer: its members as JSON Lines, and each regular file's bytes under its line's number.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Digest;
use super::budget::{Budget, MAX_BYTES};
use super::compression::decompress;
use super::digest::Hashing;
use super::source::Blob;
use super::tar_stream::{Member, TarStream};
use crate::{Error, Result};

pub const DATA: &str = "data";
const MEMBERS: &str = "members.jsonl";
/// Writers pad an archive to a whole record, of 10 KiB as a rule.
const MAX_TRAILER: u64 = 16 << 20;

/// Fills an empty directory. It is good only if this succeeds, since the digests are checked last.
pub fn unpack(reader: impl Read, blob: &Blob, diff_id: &Digest, budget: Budget, into: &Path) -> Result<()> {
    let mut stored = Hashing::new(reader.take(blob.size.min(MAX_BYTES)));
    let unpacked = unpack_archive(&mut stored, budget, into);
    // If the bytes are not the right ones, that is the cause to give. But a refusal has to be quick.
    if let Some(digest) = blob.digest.as_ref().filter(|_| unpacked.is_ok() || blob.size <= MAX_TRAILER) {
        digest.check(&stored.finish()?)?;
    }
    diff_id.check(&unpacked?)
}

/// Returns the digest of the uncompressed archive.
fn unpack_archive(stored: impl Read, mut budget: Budget, into: &Path) -> Result<Digest> {
    fs::create_dir(into.join(DATA))?;
    let mut members = BufWriter::new(File::create_new(into.join(MEMBERS))?);
    let mut plain = Hashing::new(decompress(stored)?);
    let (mut archive, mut number) = (TarStream::new(&mut plain), 0_u64);
    while let Some(member) = archive.next_member()? {
        budget.charge(&member)?;
        if member.file_type() == libc::S_IFREG {
            let file = create_data_file(&into.join(DATA), number)?;
            let mut file = BufWriter::with_capacity(member.size.min(256 << 10) as usize, file);
            io::copy(&mut archive, &mut file)?;
            file.flush()?;
        }
        serde_json::to_writer(&mut members, &member).map_err(io::Error::from)?;
        members.write_all(b"\n")?;
        number += 1;
    }
    members.flush()?;
    if io::copy(&mut plain.by_ref().take(MAX_TRAILER), &mut io::sink())? == MAX_TRAILER {
        return Err(Error::new("it goes on after the end of its archive"));
    }
    Ok(plain.finish()?)
}

pub fn create_data_file(directory: &Path, number: u64) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o444).open(directory.join(number.to_string()))
}

pub fn members(layer: &Path) -> Result<impl Iterator<Item = Result<Member>> + use<>> {
    let lines = serde_json::Deserializer::from_reader(BufReader::new(File::open(layer.join(MEMBERS))?));
    Ok(lines.into_iter().map(|member| member.map_err(Error::new)))
}
