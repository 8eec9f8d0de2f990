//! Reads and spells the small values of options.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::ValueEnum;

use super::setting::HostPath;
use super::{CallRule, Policy, User};
use crate::protocol::host_name;
use crate::{Error, Result};

/// An assignment that can end an entry of the table of options, as can [`add`].
pub fn set<T>(field: &mut T, value: impl Into<T>) -> Result<()> {
    *field = value.into();
    Ok(())
}

pub fn add<T>(list: &mut Vec<T>, value: T) -> Result<()> {
    list.push(value);
    Ok(())
}

pub fn texts(values: impl IntoIterator<Item: Display>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

pub fn host_path(path: &Option<PathBuf>, host: HostPath) -> Vec<String> {
    path.iter().map(|path| host(path).display().to_string()).collect()
}

/// Rewrites a tool's path. A bare name stays, since it is looked up on the `PATH`.
pub fn tool(tool: &Path, rewrite: impl Fn(&Path) -> PathBuf) -> PathBuf {
    if tool.components().count() > 1 { rewrite(tool) } else { tool.into() }
}

pub fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

/// One of an enum's names, in either letter case.
pub fn choice<T: ValueEnum>(text: &str) -> Result<T> {
    T::from_str(text.trim(), true).map_err(|_| {
        let names: Vec<_> = T::value_variants().iter().map(name_of).collect();
        Error::new(format_args!("`{text}` is not one of {}", names.join(", ")))
    })
}

pub fn truth(text: &str) -> Result<bool> {
    let truth = text.trim().to_ascii_lowercase().parse();
    truth.map_err(|_| Error::new(format_args!("`{text}` is neither true nor false")))
}

pub fn check_hostname(name: &str) -> Result<()> {
    // Linux's own limit.
    if name.len() <= 64 && !name.ends_with('.') && host_name(name).is_some() {
        return Ok(());
    }
    Err(Error::new(format_args!("`{name}` is not a host name"))
        .mend("use up to 64 letters, digits, hyphens and dots, such as web-1"))
}

pub fn number(text: &str) -> Result<u64> {
    text.parse().map_err(Error::new)
}

pub fn count(text: &str) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| Error::new(format_args!("`{text}` is not a whole number above 0")))
}

/// `NAME[=VALUE]`.
pub fn variable(text: &str) -> Result<(String, Option<String>)> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    check_variable(name, value).map(|()| (name.into(), value.map(Into::into)))
}

/// The policy's variables. A secret is spelt without its value.
pub fn variables(policy: &Policy) -> Vec<String> {
    texts(policy.env.iter().map(|(name, value)| match value {
        Some(value) if !policy.secrets.contains(name) => format!("{name}={value}"),
        _ => name.clone(),
    }))
}

pub fn check_variable(name: &str, value: Option<&str>) -> Result<()> {
    match name.split_once('=') {
        // What follows may well be a secret, so it is not quoted.
        Some((name, _)) => Err(Error::new(format_args!("a value follows the name {name}"))
            .mend("give the name alone, and the value in fumehood's own environment")),
        None if name.is_empty() || name.contains('\0') => Err(Error::new("a variable needs a name")),
        None if value.is_some_and(|value| value.contains('\0')) => {
            Err(Error::new(format_args!("the value of {name} has a NUL byte in it")))
        }
        None => Ok(()),
    }
}

/// A syscall rule with no errno.
pub fn allowance(text: &str) -> Result<CallRule> {
    let rule: CallRule = text.parse()?;
    match rule.errno {
        Some(_) => Err(Error::new(format_args!("`{rule}` allows a call, so it takes no errno"))),
        None => Ok(rule),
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

impl Display for User {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}
