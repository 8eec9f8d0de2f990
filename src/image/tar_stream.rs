//! Reads the members of a tar archive, in bounded memory.
//!
//! The `tar` crate decodes each header. Its own iterator holds a long name of any size in memory, and splits pax
//! records at newlines, which a file capability may hold.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use crate::kernel::abi::path::PATH_MAX;
use crate::protocol::Text;

const BLOCK: u64 = 512;
/// Of all the long names and pax records before one member.
const MAX_EXTENSIONS: u64 = 1 << 20;
const XATTR: &[u8] = b"SCHILY.xattr.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Member {
    pub path: Text,
    /// With the file's type. A hard link has none.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Zero unless it is a regular file.
    pub size: u64,
    pub mtime: [i64; 2],
    pub rdev: u64,
    /// Of a symlink or a hard link.
    pub target: Text,
    pub xattrs: Vec<(Text, Text)>,
}

/// Reading from it gives the bytes of the latest member.
pub struct TarStream<R> {
    reader: R,
    left: u64,
    padding: u64,
}

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

impl Member {
    pub fn file_type(&self) -> u32 {
        self.mode & libc::S_IFMT
    }
}

impl<R: Read> TarStream<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, left: 0, padding: 0 }
    }

    pub fn next_member(&mut self) -> io::Result<Option<Member>> {
        let (mut records, mut room) = (Records::new(), MAX_EXTENSIONS);
        while let Some(header) = self.next_header()? {
            let kind = header.entry_type();
            let key: &[u8] = match kind {
                EntryType::GNULongName => b"path",
                EntryType::GNULongLink => b"linkpath",
                EntryType::XHeader | EntryType::XGlobalHeader => b"",
                _ => {
                    let member = describe(&header, &records)?;
                    self.begin(member.size);
                    return Ok(Some(member));
                }
            };
            let (size, mut text) = (header.entry_size()?, Vec::new());
            room = room.checked_sub(size.saturating_add(BLOCK)).ok_or(invalid("a header is over 1 MiB"))?;
            self.begin(size);
            self.read_to_end(&mut text)?;
            match kind {
                EntryType::XHeader => {
                    parse_pax(&text, &mut records).ok_or(invalid("a pax header is malformed"))?
                }
                EntryType::XGlobalHeader => {}
                _ => {
                    _ = records.insert(key.into(), text.split(|&byte| byte == 0).next().unwrap_or(&[]).into())
                }
            }
        }
        Ok(None)
    }

    fn begin(&mut self, size: u64) {
        (self.left, self.padding) = (size, size.wrapping_neg() % BLOCK);
    }

    /// Some writers leave out the final padding and the closing blocks.
    fn next_header(&mut self) -> io::Result<Option<Header>> {
        io::copy(self, &mut io::sink())?;
        let (padding, mut block) = (std::mem::take(&mut self.padding), Vec::new());
        self.reader.by_ref().take(padding + BLOCK).read_to_end(&mut block)?;
        let block = block.get(padding as usize..).unwrap_or_default();
        if block.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let header = (block.len() == BLOCK as usize).then(|| Header::from_byte_slice(block).clone());
        let is_intact = |header: &Header| {
            let mut summed = header.clone();
            summed.set_cksum();
            header.cksum().ok() == summed.cksum().ok()
        };
        header.filter(is_intact).map(Some).ok_or(invalid("it is not a tar archive, or is damaged"))
    }
}

impl<R: Read> Read for TarStream<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.by_ref().take(self.left).read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(invalid("the archive is cut short"));
        }
        self.left -= count as u64;
        Ok(count)
    }
}

/// Each record is `LENGTH KEY=VALUE` and a newline.
fn parse_pax(mut text: &[u8], records: &mut Records) -> Option<()> {
    while !text.is_empty() {
        let digits = memchr::memchr(b' ', text)?;
        let record = text.split_off(..number::<usize>(&text[..digits])?)?;
        let pair = record.get(digits + 1..)?.strip_suffix(b"\n")?;
        let (key, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        records.insert(key.into(), value[1..].into());
    }
    Some(())
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn parse_time(text: &[u8]) -> Option<[i64; 2]> {
    let text = str::from_utf8(text).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    let (seconds, nanoseconds): (i64, i64) = (seconds.parse().ok()?, nanoseconds.into());
    if text.starts_with('-') && nanoseconds > 0 {
        return Some([seconds.checked_sub(1)?, 1_000_000_000 - nanoseconds]);
    }
    Some([seconds, nanoseconds])
}

fn describe(header: &Header, records: &Records) -> io::Result<Member> {
    let record = |key: &str| records.get(key.as_bytes()).filter(|value| !value.is_empty());
    let path = record("path").cloned().unwrap_or_else(|| header.path_bytes().into());
    let target = record("linkpath").cloned().or_else(|| header.link_name_bytes().map(Into::into));
    let target = target.unwrap_or_default();
    let refusal = |why: &str| invalid(format!("{:.200} {why}", Text::from(&*path).to_string()));
    if [&path, &target].iter().any(|path| path.len() >= PATH_MAX || path.contains(&0)) {
        return Err(refusal("has an impossible path or target"));
    }
    let is_sparse =
        header.entry_type().is_gnu_sparse() || records.keys().any(|it| it.starts_with(b"GNU.sparse."));
    let file_type = match header.entry_type() {
        _ if is_sparse => return Err(refusal("is a sparse member, which a layer may not have")),
        EntryType::Regular | EntryType::Continuous if !path.ends_with(b"/") => libc::S_IFREG,
        EntryType::Regular | EntryType::Directory => libc::S_IFDIR,
        EntryType::Link => 0,
        EntryType::Symlink if !target.is_empty() => libc::S_IFLNK,
        EntryType::Char => libc::S_IFCHR,
        EntryType::Block => libc::S_IFBLK,
        EntryType::Fifo => libc::S_IFIFO,
        _ => return Err(refusal("is of no known type")),
    };
    // A field that was left empty counts as zero.
    let field =
        |key, own: io::Result<u64>| record(key).map_or(Some(own.unwrap_or(0)), |digits| number(digits));
    let id = |key, own| field(key, own).and_then(|id| id.try_into().ok()).ok_or(refusal("has a bad owner"));
    let size = record("size").map_or_else(|| header.entry_size().ok(), |digits| number(digits));
    let own_time = Some([header.mtime().unwrap_or(0) as i64, 0]);
    let device = |number: io::Result<Option<u32>>| number.ok().flatten().unwrap_or(0);
    let is_device = [libc::S_IFCHR, libc::S_IFBLK].contains(&file_type);
    let xattrs = records.iter().filter_map(|(key, value)| Some((key.strip_prefix(XATTR)?, &**value)));
    let xattrs = xattrs.filter(|(name, _)| (1..256).contains(&name.len()) && !name.contains(&0));
    Ok(Member {
        path: (*path).into(),
        mode: file_type | header.mode().unwrap_or(0) & 0o7777,
        uid: id("uid", header.uid())?,
        gid: id("gid", header.gid())?,
        size: if file_type == libc::S_IFREG { size.ok_or(refusal("has a bad size"))? } else { 0 },
        mtime: record("mtime").map_or(own_time, |text| parse_time(text)).ok_or(refusal("has a bad time"))?,
        rdev: if is_device {
            libc::makedev(device(header.device_major()), device(header.device_minor()))
        } else {
            0
        },
        target: (*target).into(),
        xattrs: xattrs.map(|(name, value)| (name.into(), value.into())).collect(),
    })
}
