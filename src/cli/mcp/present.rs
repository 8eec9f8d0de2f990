//! Output, files and listings, cut to what a model can take in.

use std::fmt::Write;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::ContentBlock;

use crate::audit::printable;
use crate::front::hints::Reader;
use crate::{DirEntry, Error, FileKind, Result, Status};

/// For each output stream, and for each read of a text file.
const MAX_TEXT: usize = 20_000;
/// In base64 this stays under the 5 MB that clients commonly take.
const MAX_PICTURE: u64 = 3_750_000;
const MAX_NAMES: usize = 500;

/// The two ends of a stream. The middle is the part least likely to matter.
#[derive(Default)]
pub struct Excerpt {
    kept: Vec<u8>,
    /// How many bytes are gone from the middle of `kept`.
    dropped: u64,
}

pub fn output(status: &Status, excerpts: &[Excerpt; 2]) -> String {
    let mut text = format!("[{}, after {} ms]", status.outcome, status.wall_time.as_millis());
    if status.denied > 0 {
        let _ = write!(text, "\n[the sandbox refused {} call(s)]", status.denied);
    }
    for hint in status.failures.hints(Reader::Author) {
        let _ = write!(text, "\n[hint: {hint}]");
    }
    for (name, excerpt) in ["stdout", "stderr"].into_iter().zip(excerpts) {
        if !excerpt.kept.is_empty() {
            let _ = write!(text, "\n{name}:\n{}", excerpt.to_text());
        }
    }
    text
}

impl Excerpt {
    pub fn extend(&mut self, bytes: &[u8]) {
        // Each end keeps a character more than it shows, so that the cut can fall between two.
        const END: usize = MAX_TEXT / 2 + char::MAX_LEN_UTF8;
        self.kept.extend_from_slice(bytes);
        if self.kept.len() > 2 * END {
            self.dropped += self.kept.drain(END..self.kept.len() - END).len() as u64;
        }
    }

    fn to_text(&self) -> String {
        let bytes = &self.kept;
        if bytes.len() <= MAX_TEXT {
            return String::from_utf8_lossy(bytes).into();
        }
        let (head, tail) = (boundary(bytes, MAX_TEXT / 2), boundary(bytes, bytes.len() - MAX_TEXT / 2));
        let [start, end] = [&bytes[..head], &bytes[tail..]].map(String::from_utf8_lossy);
        let cut = self.dropped + tail.saturating_sub(head) as u64;
        format!("{start}\n[{cut} bytes cut; redirect the output to a file to see all of it]\n{end}")
    }
}

/// The nearest index at or before `at` that splits no UTF-8 character.
fn boundary(bytes: &[u8], at: usize) -> usize {
    (at.saturating_sub(3)..=at)
        .rfind(|&index| bytes.get(index).is_none_or(|byte| byte & 0xc0 != 0x80))
        .unwrap_or(at)
}

pub fn file(mut file: File, offset: u64) -> Result<ContentBlock> {
    let size = file.metadata()?.len();
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset.min(size)))?;
    (&file).take(MAX_TEXT as u64 + 1).read_to_end(&mut bytes)?;
    if let Some(media_type) = picture_type(&bytes).filter(|_| offset == 0) {
        if size > MAX_PICTURE {
            return Err(Error::new(format_args!(
                "the picture has {size} bytes, over the limit of {MAX_PICTURE}"
            ))
            .mend("scale it down"));
        }
        file.take(MAX_PICTURE).read_to_end(&mut bytes)?;
        return Ok(ContentBlock::image(STANDARD.encode(bytes), media_type));
    }
    if bytes.contains(&0) {
        return Err(Error::new(format_args!("the file is binary, with {size} bytes"))
            .mend("inspect it with a command"));
    }
    let end = if bytes.len() > MAX_TEXT { boundary(&bytes, MAX_TEXT) } else { bytes.len() };
    let mut text = String::from_utf8_lossy(&bytes[..end]).into_owned();
    if end < bytes.len() {
        let _ =
            write!(text, "\n[cut; the file has {size} bytes, and goes on at offset {}]", offset + end as u64);
    }
    Ok(ContentBlock::text(text))
}

fn picture_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

pub fn listing(entries: &[DirEntry]) -> String {
    let line = |entry: &DirEntry| {
        let name = printable(entry.name.as_encoded_bytes());
        match entry.kind {
            FileKind::File => format!("{name}\t{} bytes", entry.size),
            FileKind::Folder => format!("{name}/"),
            FileKind::Symlink => format!("{name}\tsymlink"),
            FileKind::Other => format!("{name}\tspecial file"),
        }
    };
    let notice = match entries.len() {
        0 => Some("[empty]".to_owned()),
        count => (count > MAX_NAMES).then(|| format!("[{} more names cut]", count - MAX_NAMES)),
    };
    entries.iter().take(MAX_NAMES).map(line).chain(notice).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutting_keeps_both_ends_and_whole_characters() {
        let mut excerpt = Excerpt::default();
        format!("<<{}>>", "€".repeat(10_000)).as_bytes().chunks(1000).for_each(|chunk| excerpt.extend(chunk));
        assert!(excerpt.kept.len() < MAX_TEXT + 10);
        let cut = excerpt.to_text();
        assert!(cut.starts_with("<<€") && cut.ends_with("€>>") && !cut.contains('\u{fffd}'));
        assert!(cut.contains("[10005 bytes cut;"), "{}", cut.replace('€', ""));
    }
}
