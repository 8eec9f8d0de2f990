//! Output, files and listings, cut to what a model can take in.

use std::fmt::Write;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::{CallToolResult, ContentBlock};

use crate::api::excerpt::{Excerpt, boundary};
use crate::audit::printable;
use crate::front::hints::{Failures, Reader};
use crate::{Cell, CellOutcome, DirEntry, Error, FileKind, Result, Status};

/// For each output stream, and for each read of a text file.
pub const MAX_TEXT: usize = 20_000;
/// In base64 this stays under the 5 MB that clients commonly take.
const MAX_PICTURE: u64 = 3_750_000;
const MAX_PICTURES: usize = 10;
const MAX_NAMES: usize = 500;

pub fn success(content: ContentBlock) -> CallToolResult {
    CallToolResult::success(vec![content])
}

fn result(has_succeeded: bool, content: Vec<ContentBlock>) -> CallToolResult {
    if has_succeeded { CallToolResult::success(content) } else { CallToolResult::error(content) }
}

pub fn command(status: Status, [stdout, stderr]: [Excerpt; 2]) -> CallToolResult {
    let has_succeeded = status.success();
    let text = ending("", status, has_succeeded) + &section("stdout", stdout) + &section("stderr", stderr);
    result(has_succeeded, vec![ContentBlock::text(text)])
}

pub fn running_process(id: u32, failures: Failures, output: Option<Excerpt>) -> CallToolResult {
    success(ContentBlock::text(
        format!("[process {id} is running]") + &hints(failures, true) + &new_output(output),
    ))
}

pub fn ended_process(id: u32, status: Status, was_stopped: bool, output: Option<Excerpt>) -> CallToolResult {
    let is_well = status.success() || was_stopped;
    let text = ending(&format!("process {id} has ended: "), status, is_well) + &new_output(output);
    result(is_well, vec![ContentBlock::text(text)])
}

pub fn cell(
    cell: Cell,
    time: Duration,
    failures: Failures,
    [stdout, stderr]: [Excerpt; 2],
) -> CallToolResult {
    let has_succeeded = cell.outcome == CellOutcome::Ok;
    let how = match cell.outcome {
        CellOutcome::Ok => "done",
        CellOutcome::Error => "raised an exception",
        CellOutcome::Timeout => "timed out",
        CellOutcome::Crashed => "the session's state is gone",
    };
    let mut text = format!("[{how}, after {} ms]", time.as_millis()) + &hints(failures, has_succeeded);
    let count = cell.images.len();
    // Models cannot be shown SVG.
    let pictures =
        cell.images.into_iter().filter(|image| image.data.len() as u64 <= MAX_PICTURE).filter_map(|image| {
            picture_type(&image.data)
                .map(|media_type| ContentBlock::image(STANDARD.encode(&image.data), media_type))
        });
    let pictures: Vec<_> = pictures.take(MAX_PICTURES).collect();
    if pictures.len() < count {
        let left_out = count - pictures.len();
        _ = write!(
            text,
            "\n[{left_out} image(s) left out; a call shows {MAX_PICTURES} PNGs or JPEGs of {MAX_PICTURE} bytes]"
        );
    }
    text += &(section("stdout", stdout) + &section("stderr", stderr));
    for (name, part) in [("value", cell.value), ("error", cell.error)] {
        let mut excerpt = Excerpt::new(MAX_TEXT);
        excerpt.extend(part.unwrap_or_default().as_bytes());
        text += &section(name, excerpt);
    }
    result(has_succeeded, [ContentBlock::text(text)].into_iter().chain(pictures).collect())
}

fn ending(subject: &str, status: Status, is_well: bool) -> String {
    let mut text = format!("[{subject}{}, after {} ms]", status.outcome, status.wall_time.as_millis());
    let left_running = status
        .killed_at_exit()
        .map(|line| line + "; start_process keeps one running, if it is not put in the background");
    status.kill_reason.iter().chain(&left_running).for_each(|line| _ = write!(text, "\n[{line}]"));
    text + &hints(status.failures, is_well)
}

/// What was refused and why, without what programs routinely do without. After a failure, also what was missing.
fn hints(failures: Failures, is_well: bool) -> String {
    let failures = if is_well { failures.into_refusals() } else { failures };
    failures.hints(Reader::Author).iter().map(|hint| format!("\n[hint: {hint}]")).collect()
}

fn new_output(output: Option<Excerpt>) -> String {
    output.map_or_else(|| "\n[no new output]".into(), |output| section("output", output))
}

fn section(name: &str, excerpt: Excerpt) -> String {
    match &excerpt.into_bytes()[..] {
        [] => String::new(),
        bytes => format!("\n{name}:\n{}", String::from_utf8_lossy(bytes)),
    }
}

/// `uri` is the file's as a resource.
pub fn file(mut file: File, offset: u64, uri: &str) -> Result<ContentBlock> {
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
            .mend(format_args!("inspect it with a command; the user's client can fetch it as {uri}")));
    }
    let end = if bytes.len() > MAX_TEXT { boundary(&bytes, MAX_TEXT) } else { bytes.len() };
    let mut text = String::from_utf8_lossy(&bytes[..end]).into_owned();
    if end < bytes.len() {
        let _ =
            write!(text, "\n[cut; the file has {size} bytes, and goes on at offset {}]", offset + end as u64);
    }
    Ok(ContentBlock::text(text))
}

pub fn picture_type(start: &[u8]) -> Option<&'static str> {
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
