//! One entry of the table of options.

use std::path::{Path, PathBuf};

use super::Policy;
use crate::Result;

/// Rewrites a host path as it is written out.
pub type HostPath = fn(&Path) -> PathBuf;

type SetText = fn(&mut Policy, &str) -> Result<()>;
type GetText = fn(&Policy) -> Vec<String>;
/// The last argument is the directory from which a relative host path starts.
type SetPath = fn(&mut Policy, &Path, &Path) -> Result<()>;
type GetPath = fn(&Policy, HostPath) -> Vec<String>;

pub struct Setting {
    /// The flag without its dashes, which is also the key in a policy file.
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    pub arity: Arity,
    pub form: Form,
    /// A malformed value may hold a secret, so no error quotes it.
    pub is_sensitive: bool,
    /// Judges the finished policy, however that was made.
    pub check: fn(&Policy) -> Result<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    /// A value replaces the earlier one.
    One,
    /// A value is added to the earlier ones.
    List,
    /// The value is `true` or `false`, and the flag alone means `true`.
    Switch,
}

/// How one value is put into a policy, and how the policy's values are spelt.
#[derive(Clone, Copy)]
pub enum Form {
    /// Parsed as it is read, so that an error points at its flag or line.
    Text(SetText, GetText),
    /// Any bytes.
    Path(SetPath, GetPath),
}

type Str = &'static str;

const fn single(name: Str, value_name: Str, help: Str, form: Form) -> Setting {
    Setting { name, value_name, help, arity: Arity::One, form, is_sensitive: false, check: |_| Ok(()) }
}

pub const fn value(name: Str, value_name: Str, help: Str, set: SetText, get: GetText) -> Setting {
    single(name, value_name, help, Form::Text(set, get))
}

pub const fn list(name: Str, value_name: Str, help: Str, add: SetText, get: GetText) -> Setting {
    Setting { arity: Arity::List, ..value(name, value_name, help, add, get) }
}

pub const fn switch(name: Str, help: Str, set: SetText, get: GetText) -> Setting {
    Setting { arity: Arity::Switch, ..value(name, "BOOL", help, set, get) }
}

pub const fn path(name: Str, value_name: Str, help: Str, set: SetPath, get: GetPath) -> Setting {
    single(name, value_name, help, Form::Path(set, get))
}

pub const fn paths(name: Str, value_name: Str, help: Str, add: SetPath, get: GetPath) -> Setting {
    Setting { arity: Arity::List, ..path(name, value_name, help, add, get) }
}

impl Setting {
    pub const fn check(self, check: fn(&Policy) -> Result<()>) -> Self {
        Self { check, ..self }
    }

    pub const fn sensitive(self) -> Self {
        Self { is_sensitive: true, ..self }
    }

    /// The option's values in `policy`, as a flag or a policy file gives them.
    pub fn values(&self, policy: &Policy, host: HostPath) -> Vec<String> {
        match self.form {
            Form::Text(_, get) => get(policy),
            Form::Path(_, get) => get(policy, host),
        }
    }
}
