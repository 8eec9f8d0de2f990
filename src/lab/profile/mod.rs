//! The seccomp profiles of Docker, Podman and the OCI runtime specification.

mod export;
mod import;
#[cfg(test)]
mod libseccomp;
mod region;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Deserializer, Serialize};

pub use export::export;
pub use import::import;

use crate::policy::Operator;

const ALLOW: &str = "SCMP_ACT_ALLOW";
const ERRNO: &str = "SCMP_ACT_ERRNO";
const KILL: &str = "SCMP_ACT_KILL_PROCESS";
const MASKED_EQUAL: &str = "SCMP_CMP_MASKED_EQ";

/// What a profile's `architectures` calls this processor.
const NATIVE: &str = if cfg!(target_arch = "aarch64") { "SCMP_ARCH_AARCH64" } else { "SCMP_ARCH_X86_64" };
/// What a rule's `includes` and `excludes` may call it.
const NATIVE_NAMES: [&str; 2] =
    if cfg!(target_arch = "aarch64") { ["arm64", "aarch64"] } else { ["amd64", "x86_64"] };

/// The result of a conversion, with a line for each thing that was dropped or approximated.
pub struct Converted<T> {
    pub value: T,
    pub notes: Vec<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    default_action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_errno_ret: Option<u32>,
    #[serde(skip_serializing)]
    default_errno: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    architectures: Vec<String>,
    #[serde(default, deserialize_with = "or_default", skip_serializing)]
    flags: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    syscalls: Vec<Rule>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    #[serde(default, deserialize_with = "or_default")]
    names: Vec<String>,
    /// Older profiles have one name to a rule.
    #[serde(skip_serializing)]
    name: Option<String>,
    action: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno_ret: Option<u32>,
    #[serde(skip_serializing)]
    errno: Option<String>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    args: Vec<Comparison>,
    #[serde(default, deserialize_with = "or_default", skip_serializing)]
    includes: Circumstances,
    #[serde(default, deserialize_with = "or_default", skip_serializing)]
    excludes: Circumstances,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
}

/// With `MASKED_EQUAL`, `value` is the mask and `value_two` what the masked argument must be.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Comparison {
    index: usize,
    #[serde(default)]
    value: u64,
    #[serde(default)]
    value_two: u64,
    op: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Circumstances {
    #[serde(default, deserialize_with = "or_default")]
    arches: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    caps: Vec<String>,
    min_kernel: Option<String>,
}

/// Go writes an empty list as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn operator_name(operator: Operator) -> &'static str {
    match operator {
        Operator::Equal => "SCMP_CMP_EQ",
        Operator::NotEqual => "SCMP_CMP_NE",
        Operator::LessOrEqual => "SCMP_CMP_LE",
        Operator::GreaterOrEqual => "SCMP_CMP_GE",
        Operator::Less => "SCMP_CMP_LT",
        Operator::Greater => "SCMP_CMP_GT",
    }
}
