//! A command and its result as JSON, for `batch` and `serve`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::front::record::Record;
use crate::policy::Time;
use crate::{Command, Error, Output, Result};

/// A string where the bytes are UTF-8, and otherwise `{"base64": "…"}`.
#[derive(Debug, Default, PartialEq)]
pub struct Bytes(pub Vec<u8>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a \"command\"")]
pub struct Job {
    command: Option<Vec<Bytes>>,
    #[serde(default)]
    stdin: Bytes,
    #[serde(default)]
    env: BTreeMap<String, Bytes>,
    cwd: Option<Bytes>,
    pub timeout: Option<Time>,
    /// The sandbox was made for it, so the image's entrypoint and command apply.
    #[serde(skip)]
    pub is_main: bool,
}

#[derive(Serialize)]
pub struct Ending {
    #[serde(flatten)]
    record: Record,
    stdout: Bytes,
    stderr: Bytes,
}

impl Job {
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// `new` makes a command from the program's name.
    pub fn into_command(self, new: impl FnOnce(&OsStr) -> Command) -> Result<Command> {
        let mut words = self.command.iter().flatten().map(Bytes::as_os_str);
        let mut command = if self.is_main {
            new("".as_ref()).into_main(words)
        } else {
            let mut command = new(words.next().ok_or_else(|| Error::new("the command is empty"))?);
            command.args(words);
            command
        };
        for (name, value) in &self.env {
            command.env(name, value.as_os_str());
        }
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd.as_path());
        }
        if let Some(Time(timeout)) = self.timeout {
            command.timeout(timeout);
        }
        if !self.stdin.0.is_empty() {
            command.input(self.stdin.0);
        }
        Ok(command)
    }
}

impl Ending {
    pub fn of(ending: Result<Output>) -> Self {
        let record = Record::of(ending.as_ref().map(|output| &output.status));
        let (stdout, stderr) = ending.map(|output| (output.stdout, output.stderr)).unwrap_or_default();
        Self { record, stdout: Bytes(stdout), stderr: Bytes(stderr) }
    }
}

impl Bytes {
    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn as_path(&self) -> &Path {
        self.as_os_str().as_ref()
    }

    pub fn of(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().as_bytes().into())
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => text.serialize(serializer),
            Err(_) => json!({ "base64": STANDARD.encode(&self.0) }).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text.into())),
            other => match other["base64"].as_str() {
                Some(encoded) => STANDARD
                    .decode(encoded)
                    .map(Self)
                    .map_err(|e| D::Error::custom(format!("bad base64: {e}"))),
                None => Err(D::Error::custom("expected a string or {\"base64\": …}")),
            },
        }
    }
}

/// The JSON text of an object's `id`, since parsing would round a long number. The object may be cut short.
pub fn id_as_written(object: &[u8]) -> Option<String> {
    let (mut rest, mut opener, mut id) = (object, b"{", None);
    while let Some((key, _)) = take_after::<String>(opener, &mut rest)
        && let Some((IgnoredAny, text)) = take_after(b":", &mut rest)
    {
        if key == "id" {
            id = str::from_utf8(text).ok();
        }
        opener = b",";
    }
    // A carriage return can only be white space here, and some readers would end the line at it.
    id.map(|id| id.replace('\r', " "))
}

/// Takes punctuation and then one JSON value off the start of `rest`. Returns the value with its text.
fn take_after<'a, T: DeserializeOwned>(mark: &[u8], rest: &mut &'a [u8]) -> Option<(T, &'a [u8])> {
    let start = rest.trim_ascii_start().strip_prefix(mark)?.trim_ascii_start();
    let mut values = serde_json::Deserializer::from_slice(start).into_iter();
    let value = values.next()?.ok()?;
    let (text, after) = start.split_at(values.byte_offset());
    *rest = after;
    Some((value, text))
}
