//! Values that are written the same way in a flag, a policy file and a message.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serializer, de};

use crate::kernel::abi::Errno;
use crate::{Error, Result};

/// Serializes a type as its `Display` text, and reads it back with `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                super::text::one::deserialize(deserializer)
            }
        }
    };
}
pub(super) use serde_as_text;

/// A value that is parsed from a string, or from the digits of a number.
#[derive(Clone, Debug)]
pub struct Parsed<T>(pub T);

impl<T: FromStr> FromStr for Parsed<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.parse().map(Self)
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor(PhantomData)).map(Self)
    }
}

struct TextVisitor<T>(PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Says that `word` is no known `what`, and which of `known` may have been meant.
pub fn unknown<S: AsRef<str>>(what: &str, word: &str, known: impl IntoIterator<Item = S>) -> Error {
    let typed: String = word.chars().take(64).collect();
    let distance = |name: &S| strsim::osa_distance(&typed.to_lowercase(), &name.as_ref().to_lowercase());
    let nearest = known.into_iter().min_by_key(distance);
    let error = Error::new(format_args!("unknown {what} `{typed}`"));
    match nearest.filter(|name| distance(name) <= (typed.len() / 3).max(2)) {
        Some(name) => error.mend(format_args!("did you mean `{}`?", name.as_ref())),
        None => error,
    }
}

/// Reads an errno's name, in either letter case, or its number.
pub fn errno(word: &str) -> Result<Errno> {
    let aliases =
        [("EWOULDBLOCK", Errno::EAGAIN), ("ENOTSUP", Errno::EOPNOTSUPP), ("EDEADLOCK", Errno::EDEADLK)];
    let known = || {
        let all = (1..=libc::EHWPOISON).map(Errno::from_raw).filter(|errno| *errno != Errno::UnknownErrno);
        all.map(|errno| (format!("{errno:?}"), errno))
            .chain(aliases.map(|(name, errno)| (name.into(), errno)))
    };
    let word = word.trim();
    let found =
        known().find(|(name, errno)| name.eq_ignore_ascii_case(word) || word.parse() == Ok(*errno as i32));
    found.map(|(_, errno)| errno).ok_or_else(|| unknown("errno", word, known().map(|(name, _)| name)))
}

/// Serializes a field as its `Display` text, whatever other form its type has.
pub mod one {
    use super::*;

    pub fn serialize<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, T: FromStr<Err = Error>, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        Parsed::deserialize(from).map(|parsed| parsed.0)
    }
}

/// The same for each item of a list.
pub mod each {
    use super::*;

    pub fn serialize<S: Serializer>(items: &[impl fmt::Display], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(items.iter().map(ToString::to_string))
    }

    pub fn deserialize<'de, T: FromStr<Err = Error>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<T>, D::Error> {
        Ok(Vec::<Parsed<T>>::deserialize(from)?.into_iter().map(|parsed| parsed.0).collect())
    }
}

// A serialized policy is for people to read, so it does not keep the exact bytes of a name that is not UTF-8.

pub fn lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

pub fn lossy_paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

pub fn lossy_optional_path<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&path.as_deref().map(Path::to_string_lossy), serializer)
}
