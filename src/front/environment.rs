//! The guest's environment, which starts clean.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::audit::Secrets;
use crate::policy::Policy;

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub type Environment = BTreeMap<OsString, OsString>;

/// A name without a value takes the host's, and is left alone if the host has none.
pub fn of(policy: &Policy, of_image: Environment) -> Environment {
    let term = std::env::var_os("TERM").unwrap_or_else(|| "dumb".into());
    let defaults = [
        ("PATH", DEFAULT_PATH.into()),
        ("HOME", super::system_files::HOME.into()),
        ("LANG", "C.UTF-8".into()),
        ("TERM", term),
    ];
    let from_host = |name: &String| Some((name.into(), std::env::var_os(name)?));
    let given = policy.env.iter().filter_map(|(name, value)| match value {
        Some(value) => Some((name.into(), value.into())),
        None => from_host(name),
    });
    let defaults = defaults.into_iter().map(|(name, value)| (name.into(), value));
    defaults.chain(of_image).chain(given).chain(policy.secrets.iter().filter_map(from_host)).collect()
}

/// The values of the policy's secrets, for masking.
pub fn secrets(policy: &Policy) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add_from_env(&policy.secrets, &flatten(&of(policy, Environment::new())));
    secrets
}

/// As `NAME=VALUE`.
pub fn flatten(environment: &Environment) -> Vec<OsString> {
    environment.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref())).collect()
}
