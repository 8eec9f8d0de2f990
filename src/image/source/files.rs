//! The files of a directory or of an archive, by their paths in it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use crate::image::budget::{MAX_BYTES, over};
use crate::image::compression::{decompress, is_compressed};
use crate::image::tar_stream::TarStream;
use crate::{Error, Result};

const MAX_MEMBERS: usize = 20_000;

pub enum Files {
    Directory(PathBuf),
    Archive(File, HashMap<PathBuf, Stored>),
}

pub enum Stored {
    Bytes {
        offset: u64,
        size: u64,
    },
    /// `docker save` writes a repeated layer as one.
    Link(PathBuf),
}

impl Files {
    /// A compressed archive is first copied, into a nameless file in `scratch`.
    pub fn open(path: &Path, scratch: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Directory(path.into()));
        }
        let (mut file, mut start) = (open_regular(path)?, [0; 4]);
        file.read_at(&mut start, 0)?;
        if is_compressed(&start) {
            let mut plain = tempfile::tempfile_in(scratch)?;
            copy_archive(&file, &mut plain)?;
            file = plain;
        }
        let members = list(&file)?;
        Ok(Self::Archive(file, members))
    }

    /// Also returns the size. Opening another file of an archive moves this reader.
    pub fn get(&self, path: &str) -> io::Result<(Box<dyn Read + '_>, u64)> {
        let path = inside(path.as_ref());
        match self {
            Self::Directory(directory) => {
                let file = open_regular(&directory.join(path))?;
                let size = file.metadata()?.len();
                Ok((Box::new(file), size))
            }
            Self::Archive(file, members) => {
                let found = members.get(&path);
                let found = if let Some(Stored::Link(target)) = found { members.get(target) } else { found };
                let Some(&Stored::Bytes { offset, size }) = found else {
                    return Err(io::Error::new(io::ErrorKind::NotFound, "the archive does not hold it"));
                };
                (&*file).seek(SeekFrom::Start(offset))?;
                Ok((Box::new(file.take(size)), size))
            }
        }
    }
}

fn open_regular(path: &Path) -> io::Result<File> {
    let file = path
        .metadata()?
        .is_file()
        .then(|| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path));
    file.unwrap_or_else(|| Err(io::Error::other("it is not a regular file")))
}

/// Copies member by member, so that what is no archive is refused at once.
fn copy_archive(compressed: &File, plain: &mut File) -> Result<()> {
    let mut copying = Copying(decompress(compressed)?.take(MAX_BYTES), plain);
    let mut archive = TarStream::new(&mut copying);
    for _ in 0..=MAX_MEMBERS {
        match archive.next_member()? {
            Some(member) if member.size > MAX_BYTES => {
                return Err(over(format_args!("{} GiB", MAX_BYTES >> 30)));
            }
            Some(_) => {}
            None => break,
        }
    }
    Ok(())
}

struct Copying<'a, R>(R, &'a mut File);

impl<R: Read> Read for Copying<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        io::Write::write_all(self.1, &buffer[..count]).map(|()| count)
    }
}

fn list(mut file: &File) -> Result<HashMap<PathBuf, Stored>> {
    let (mut members, mut next) = (HashMap::new(), 0);
    for _ in 0..MAX_MEMBERS {
        file.seek(SeekFrom::Start(next))?;
        let Some(member) = TarStream::new(file).next_member()? else { return Ok(members) };
        let (path, offset) = (inside(&member.path.to_path_buf()), file.stream_position()?);
        let stored = match member.file_type() {
            libc::S_IFLNK => Stored::Link(inside(&path.with_file_name(member.target.to_path_buf()))),
            0 => Stored::Link(inside(&member.target.to_path_buf())),
            _ => Stored::Bytes { offset, size: member.size },
        };
        members.insert(path, stored);
        next = offset + member.size.min(MAX_BYTES).next_multiple_of(512);
    }
    let cause = format!("the archive has more than {MAX_MEMBERS} members, which no image's has");
    Err(Error::new(cause).mend("for a root filesystem, unpack it and use --rootfs"))
}

/// Relative, and without `.` or `..`.
fn inside(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut inside, component| {
        match component {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => {}
        }
        inside
    })
}
