//! The difference between two versions of a file, in git's notation.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};

use crate::audit::printable;

/// A longer file is shown as binary.
pub const MAX_TEXT: u64 = 8 << 20;
const CONTEXT: u32 = 3;

pub const BOLD: &str = "1";
pub const RED: &str = "31";
pub const GREEN: &str = "32";
const CYAN: &str = "36";

/// Where a diff is written, and in what style.
pub struct Page<'a> {
    pub out: &'a mut dyn Write,
    pub colour: bool,
    /// Lines are written byte for byte, for `git apply`.
    pub raw: bool,
}

impl Page<'_> {
    pub fn paint(&mut self, colour: &str, text: impl AsRef<[u8]>) -> io::Result<()> {
        if !self.colour || colour.is_empty() {
            return self.out.write_all(text.as_ref());
        }
        write!(self.out, "\x1b[{colour}m")?;
        self.out.write_all(text.as_ref())?;
        write!(self.out, "\x1b[m")
    }

    pub fn line(&mut self, colour: &str, text: impl AsRef<[u8]>) -> io::Result<()> {
        self.paint(colour, text)?;
        self.out.write_all(b"\n")
    }

    /// Writes one line of a file. Only tabs and a line's own ending pass as control characters.
    fn content(&mut self, colour: &str, sign: u8, line: &[u8]) -> io::Result<()> {
        let ending =
            ["\r\n", "\n", ""].into_iter().find(|ending| line.ends_with(ending.as_bytes())).unwrap_or("");
        let body = &line[..line.len() - ending.len()];
        let mut text = vec![sign];
        if self.raw {
            text.extend(body);
        } else {
            text.extend(
                body.split(|&byte| byte == b'\t').map(printable).collect::<Vec<_>>().join("\t").bytes(),
            );
        }
        self.paint(colour, text)?;
        self.out.write_all(if ending.is_empty() {
            b"\n\\ No newline at end of file\n"
        } else {
            ending.as_bytes()
        })
    }
}

/// Two texts, compared line by line.
pub struct Lines<'a> {
    input: InternedInput<&'a [u8]>,
    diff: Diff,
}

impl<'a> Lines<'a> {
    pub fn compare(before: &'a [u8], after: &'a [u8]) -> Self {
        let input = InternedInput::new(before, after);
        // Its heuristics bound the time that crafted input can take.
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        diff.postprocess_lines(&input);
        Self { input, diff }
    }

    /// The numbers of lines added and removed.
    pub fn counts(&self) -> (u32, u32) {
        (self.diff.count_additions(), self.diff.count_removals())
    }

    pub fn write_hunks(&self, page: &mut Page) -> io::Result<()> {
        let (before, after) = (&self.input.before, &self.input.after);
        let hunks: Vec<Hunk> = self.diff.hunks().collect();
        for group in hunks.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT) {
            let (first, last) = (&group[0], &group[group.len() - 1]);
            let lead = first.before.start.min(CONTEXT);
            let trail = (before.len() as u32 - last.before.end).min(CONTEXT);
            let old = first.before.start - lead..last.before.end + trail;
            let new = first.after.start - lead..last.after.end + trail;
            page.line(CYAN, format!("@@ -{} +{} @@", span(&old), span(&new)))?;
            let mut next = old.start;
            for hunk in group {
                self.write_lines(page, "", b' ', before, next..hunk.before.start)?;
                self.write_lines(page, RED, b'-', before, hunk.before.clone())?;
                self.write_lines(page, GREEN, b'+', after, hunk.after.clone())?;
                next = hunk.before.end;
            }
            self.write_lines(page, "", b' ', before, next..old.end)?;
        }
        Ok(())
    }

    fn write_lines(
        &self,
        page: &mut Page,
        colour: &str,
        sign: u8,
        text: &[Token],
        lines: Range<u32>,
    ) -> io::Result<()> {
        lines
            .into_iter()
            .try_for_each(|at| page.content(colour, sign, self.input.interner[text[at as usize]]))
    }
}

fn span(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.end),
        count => format!("{},{count}", lines.start + 1),
    }
}

/// Git's test: a NUL near the start.
pub fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(8000)].contains(&0)
}

/// Spells a name as git does: as it is, or in C's quotes when it holds anything awkward.
pub fn quote(prefix: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let plain = printable(bytes);
    if !plain.contains(['\\', '"']) {
        return format!("{prefix}{plain}");
    }
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' | b'\t' | b'\n' | b'\r' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", bytes.iter().map(escape).collect::<String>())
}
