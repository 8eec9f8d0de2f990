//! Small settings that are checked as they are read, so that an error can point at its flag or line.

use std::str::FromStr;

use clap::ValueEnum;

use super::{CallRule, User, globs};
use crate::{Error, Result};

/// One of an enum's names, in either letter case.
#[derive(Clone, Debug)]
pub struct Choice<T>(pub T);

/// A whole number above 0.
#[derive(Clone, Debug)]
pub struct Count(pub u32);

/// `NAME[=VALUE]`.
#[derive(Clone, Debug)]
pub struct Variable(pub String, pub Option<String>);

#[derive(Clone, Debug)]
pub struct HidePattern(pub String);

#[derive(Clone, Debug)]
pub struct ProgramPattern(pub String);

/// A syscall rule with no errno.
#[derive(Clone, Debug)]
pub struct Allowance(pub CallRule);

pub fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl<T: ValueEnum> FromStr for Choice<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        T::from_str(text.trim(), true).map(Self).map_err(|_| {
            let names: Vec<_> = T::value_variants().iter().map(name_of).collect();
            Error::new(format_args!("`{text}` is not one of {}", names.join(", ")))
        })
    }
}

impl FromStr for Count {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.trim().parse().ok().filter(|count| *count > 0);
        count.map(Self).ok_or_else(|| Error::new(format_args!("`{text}` is not a whole number above 0")))
    }
}

impl FromStr for Variable {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        check_variable_name(name)?;
        if text.contains('\0') {
            return Err(Error::new(format_args!("the value of {name} has a NUL byte in it")));
        }
        Ok(Self(name.into(), value.map(Into::into)))
    }
}

pub fn check_variable_name(name: &str) -> Result<()> {
    match name.split_once('=') {
        // What follows may well be a secret, so it is not quoted.
        Some((name, _)) => Err(Error::new(format_args!("a value follows the name {name}"))
            .mend("give the name alone, and the value in fumehood's own environment")),
        None if name.is_empty() || name.contains('\0') => Err(Error::new("a variable needs a name")),
        None => Ok(()),
    }
}

impl FromStr for HidePattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        globs::hidden(text).map(|_| Self(text.into()))
    }
}

impl FromStr for ProgramPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        globs::program(text).map(|_| Self(text.into()))
    }
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rule: CallRule = text.parse()?;
        match rule.errno {
            Some(_) => Err(Error::new(format_args!("`{rule}` allows a call, so it takes no errno"))),
            None => Ok(Self(rule)),
        }
    }
}

impl FromStr for User {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The largest id means "no change" to the kernel.
        let id = |digits: &str| digits.trim().parse().ok().filter(|id| *id != u32::MAX);
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        id(uid).zip(id(gid)).map(|(uid, gid)| Self { uid, gid }).ok_or_else(|| {
            Error::new(format_args!("`{text}` is not UID[:GID]")).mend("give numbers, such as 0 or 1000:100")
        })
    }
}
