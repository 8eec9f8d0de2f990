//! The jobs of a batch, read one line at a time.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::overrides::Overrides;
use crate::cli::job_format::{Bytes, Job, id_as_written};
use crate::error::Context;
use crate::{Error, Result};

const VERSION: u64 = 1;
const MAX_LINE: usize = 16 << 20;

pub struct Lines {
    reader: BufReader<Box<dyn Read + Send>>,
    number: u64,
}

pub struct Line {
    /// Counts from 1, blank lines included.
    pub number: u64,
    /// The JSON text of the job's own `id`, which even a bad job keeps if its line is a JSON object.
    pub id: Option<String>,
    pub task: Result<Task>,
}

pub struct Task {
    pub job: Job,
    pub overrides: Overrides,
    pub files: BTreeMap<String, Bytes>,
}

impl Lines {
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { reader: BufReader::new(Box::new(decoded)), number: 0 }
    }

    /// The next line that is not blank.
    pub fn next(&mut self) -> io::Result<Option<Line>> {
        let mut text = Vec::new();
        while text.trim_ascii().is_empty() && text.len() <= MAX_LINE {
            text.clear();
            if self.reader.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut text)? == 0 {
                return Ok(None);
            }
            self.number += 1;
        }
        let mut id = None;
        let task = if text.len() > MAX_LINE && !text.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
            Err(Error::new(format_args!("the line is longer than {} MiB", MAX_LINE >> 20))
                .mend("mount large files with --ro"))
        } else {
            parse(text.trim_ascii_end(), &mut id)
        };
        Ok(Some(Line { number: self.number, id, task }))
    }
}

fn parse(text: &[u8], id: &mut Option<String>) -> Result<Task> {
    let mut fields: Map<String, Value> = serde_json::from_slice(text).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 ", " at ");
        Error::new(format_args!("the line is not a JSON object: {cause}"))
    })?;
    *id = fields.remove("id").and_then(|_| id_as_written(text));
    fields.retain(|_, value| !value.is_null());
    if let Some(version) = fields.remove("version").filter(|version| *version != VERSION) {
        return Err(Error::new(format_args!(
            "the job has version {version}, and this fumehood reads {VERSION}"
        )));
    }
    if fields.get("command").is_some_and(Value::is_string) {
        return Err(Error::new("the command must be a list of words")
            .mend(r#"for a shell, use ["sh", "-c", SCRIPT]"#));
    }
    let files = fields.remove("files").map(BTreeMap::deserialize).transpose().context("bad files")?;
    Ok(Task {
        overrides: Overrides::take_from(&mut fields)?,
        job: Job::deserialize(Value::from(fields)).context("bad job")?,
        files: files.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(input: Vec<u8>) -> Vec<(u64, Option<String>, bool)> {
        let mut lines = Lines::new(io::Cursor::new(input));
        std::iter::from_fn(|| lines.next().unwrap())
            .map(|line| (line.number, line.id, line.task.is_ok()))
            .collect()
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let text = "\u{feff}{\"id\":\"é\",\"command\":[\"true\"]}\r\n \r\n{\"id\":2,\"cmd\":1}";
        let expected = [(1, Some("\"é\"".into()), true), (3, Some("2".into()), false)];
        assert_eq!(summary(text.into()), expected);
        assert_eq!(summary(text.encode_utf16().flat_map(u16::to_le_bytes).collect()), expected);
        assert_eq!(summary(text.encode_utf16().flat_map(u16::to_be_bytes).collect()), expected);
    }

    #[test]
    fn a_line_that_is_too_long_or_deep_costs_only_itself() {
        let input = format!(
            "{}\n{{\"id\":{}\n{{\"command\":[\"true\"]}}\n",
            "x".repeat(MAX_LINE + 9),
            "[".repeat(9999)
        );
        assert_eq!(summary(input.into()), [(1, None, false), (2, None, false), (3, None, true)]);
    }
}
