//! Reads policy files. docs/policy.md describes the format.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::setting::{Arity, Form};
use super::text::{Parsed, unknown};
use super::{Policy, options};
use crate::error::Context;
use crate::{Error, Result};

pub const VERSION: u32 = 1;
const LARGEST_FILE: u64 = 1 << 20;

impl Policy {
    /// Reads a policy file. Relative paths in it start from its directory.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let source = Source { text: &read_text(path)?, name: &path.display() };
        // A command that failed to print a policy leaves this, and the default policy is not what was meant.
        if source.text.trim().is_empty() {
            return Err(Error::new(format_args!("{} is empty", source.name))
                .mend("a policy has at least `version = 1`"));
        }
        source.parse(path.parent().unwrap_or(path))
    }

    /// Reads the text of a policy file. Relative paths in it start from the working directory.
    pub fn from_toml(text: &str) -> Result<Self> {
        Source { text, name: &"policy" }.parse(Path::new(""))
    }
}

/// Reads a small text file, in UTF-8 or, after a byte-order mark, UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .context(format_args!("cannot read {name}"))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Error::new(format_args!("{name} is larger than the 1 MiB that a policy may have")));
    }
    let mut text = String::new();
    let mut decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&*bytes);
    match decoder.read_to_string(&mut text) {
        Ok(_) if !text.contains('\0') => Ok(text),
        _ => Err(Error::new(format_args!("{name} is not UTF-8 text")).mend("save it as UTF-8")),
    }
}

struct Source<'a> {
    text: &'a str,
    name: &'a dyn Display,
}

impl Source<'_> {
    fn parse(&self, base: &Path) -> Result<Policy> {
        let mut table = DeTable::parse(self.text).map_err(|error| self.syntax_error(&error))?;
        self.check_version(table.get_mut().remove("version"))?;
        let imported = table.get_mut().remove("imported").map_or(Ok(false), |value| {
            value.get_ref().as_bool().ok_or_else(|| self.error(Some(value.span()), "expected true or false"))
        })?;
        self.check_keys(table.get_ref())?;
        let command =
            table.get_mut().remove("command").map_or(Ok(Vec::new()), |value| self.command(value))?;
        let mut policy = Policy { imported, command, ..Policy::new() };
        for setting in options::all() {
            let Some(value) = table.get_mut().remove(setting.name) else { continue };
            match setting.form {
                Form::Text(set, _) => {
                    for text in self.values::<Parsed<String>>(setting.arity, value)? {
                        let set = set(&mut policy, &text.get_ref().0);
                        set.map_err(|error| self.error(Some(text.span()), error))?;
                    }
                }
                Form::Path(set, _) => {
                    for path in self.values::<PathBuf>(setting.arity, value)? {
                        set(&mut policy, path.get_ref(), base).map_err(|error| self.error(None, error))?;
                    }
                }
            }
        }
        policy.validate().map_err(|error| self.error(None, error))?;
        Ok(policy)
    }

    fn command(&self, value: Spanned<DeValue>) -> Result<Vec<String>> {
        let span = value.span();
        match self.values::<Parsed<String>>(Arity::List, value)? {
            words if words.is_empty() => Err(self.error(Some(span), "the command is empty")),
            words => Ok(words.into_iter().map(|word| word.into_inner().0).collect()),
        }
    }

    /// The items of a list, or the one value of any other key.
    fn values<'de, T: Deserialize<'de>>(
        &self,
        arity: Arity,
        value: Spanned<DeValue<'de>>,
    ) -> Result<Vec<Spanned<T>>> {
        let value = match value.get_ref().as_bool().filter(|_| arity == Arity::Switch) {
            Some(is_on) => Spanned::new(value.span(), DeValue::String(is_on.to_string().into())),
            None => value,
        };
        let value = ValueDeserializer::from(value);
        let values = if arity == Arity::List {
            Vec::deserialize(value)
        } else {
            Spanned::deserialize(value).map(|one| vec![one])
        };
        values.map_err(|error| {
            self.error(error.span(), error.message().replace("a sequence", "a list in [brackets]"))
        })
    }

    /// A file that gives no version is of the first.
    fn check_version(&self, version: Option<Spanned<DeValue>>) -> Result<()> {
        let Some(version) = version else { return Ok(()) };
        let digits =
            version.get_ref().as_integer().map(|number| number.as_str()).or(version.get_ref().as_str());
        match digits.map(str::parse) {
            Some(Ok(VERSION)) => Ok(()),
            _ => Err(self.error(
                Some(version.span()),
                format_args!("this fumehood reads only policies of `version = {VERSION}`"),
            )),
        }
    }

    fn check_keys(&self, table: &DeTable) -> Result<()> {
        let known = || options::all().map(|setting| setting.name).chain(["version", "imported", "command"]);
        let unknown_keys = table.iter().filter(|(key, _)| !known().any(|name| name == key.get_ref()));
        match unknown_keys.min_by_key(|(key, _)| key.span().start) {
            Some((key, value)) if value.get_ref().is_table() => Err(self
                .error(Some(key.span()), format_args!("unknown section `{key}`"))
                .mend("a policy has no sections, and its keys are the flags of `run`")),
            Some((key, _)) => Err(self.error(Some(key.span()), unknown("key", key.get_ref(), known()))),
            None => Ok(()),
        }
    }

    /// Quotes the spot with escapes, since the culprit is often a character that cannot be seen.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let rest = error.span().and_then(|span| self.text.get(span.start..)).unwrap_or_default();
        let spot: String = rest.lines().next().unwrap_or_default().chars().take(16).collect();
        let near = if spot.is_empty() { spot } else { format!(", near {spot:?}") };
        self.error(error.span(), format_args!("not TOML: {}{near}", error.message()))
    }

    fn error(&self, span: Option<Range<usize>>, message: impl Display) -> Error {
        let line =
            |span: Range<usize>| self.text.bytes().take(span.start).filter(|c| *c == b'\n').count() + 1;
        match span.map(line) {
            Some(line) => Error::new(format_args!("{}, line {line}: {message}", self.name)),
            None => Error::new(format_args!("{}: {message}", self.name)),
        }
    }
}
