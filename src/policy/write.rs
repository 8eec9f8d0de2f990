//! Writes a policy out again, as a file or as flags. Only what differs from the default is written.

use std::collections::BTreeMap;
use std::path::{Path, absolute};

use super::file::VERSION;
use super::setting::{Arity, HostPath, Setting};
use super::{CallRule, Policy, options};

/// Comments for a policy file: for a key, above it, and for an item of a list, beside it.
pub type Remarks = BTreeMap<String, String>;

const WIDTH: usize = 100;

/// Options are written in the order of their table, but the guest's view comes first and the long lists last.
const FIRST: &[&str] = &["image", "from", "rootfs", "ro", "cow", "rw", "tool", "hide"];
const LAST: &[&str] =
    &["trap", "fast-calls", "walls", "on-deny", "fault", "seed", "allow-exec", "deny", "default", "allow"];

impl Policy {
    /// The policy as a file under a comment. Host paths are made absolute, so it can be saved anywhere.
    pub(crate) fn to_toml(&self, heading: &str, remarks: &Remarks) -> String {
        let mut text = comment(heading) + &format!("version = {VERSION}\n");
        if self.imported {
            text += "imported = true\n";
        }
        if !self.command.is_empty() {
            text += &format!("command = {}\n", list(&self.command));
        }
        let host = |path: &Path| absolute(path).unwrap_or_else(|_| path.into());
        for (&Setting { name: key, arity, .. }, values) in self.beyond(&Self::new(), host) {
            if let Some(remark) = remarks.get(key) {
                text += &format!("\n{}", comment(remark));
            }
            let value = match &values[..] {
                [value] if arity == Arity::Switch => value.clone(),
                [value]
                    if arity == Arity::One && value.parse::<u32>().is_ok_and(|n| n.to_string() == *value) =>
                {
                    value.clone()
                }
                [value] if arity == Arity::One => quote(value),
                _ if key == "allow" => calls_by_group(&self.syscalls.allow, remarks),
                items => list(items),
            };
            text += &format!("{key} = {value}\n");
        }
        text
    }

    /// The arguments of `run` that make this policy out of `base`.
    pub(crate) fn to_flags(&self, base: &Self) -> Vec<String> {
        let flags = |(setting, values): (&'static Setting, Vec<String>)| {
            values.into_iter().flat_map(|value| match (setting.arity, format!("--{}", setting.name)) {
                (Arity::Switch, flag) if value == "true" => vec![flag],
                (Arity::Switch, flag) => vec![format!("{flag}={value}")],
                (_, flag) => vec![flag, value],
            })
        };
        self.beyond(base, Path::to_path_buf).into_iter().flat_map(flags).collect()
    }

    /// The values that `base` lacks.
    fn beyond(&self, base: &Self, host: HostPath) -> Vec<(&'static Setting, Vec<String>)> {
        let difference = |setting: &'static Setting| {
            let (mut values, old) = (setting.values(self, host), setting.values(base, host));
            values.retain(|value| !old.contains(value));
            (!values.is_empty()).then_some((setting, values))
        };
        let mut settings: Vec<_> = options::all().filter_map(difference).collect();
        settings.sort_by_key(|(setting, _)| {
            let place_in = |names: &[&str]| names.iter().position(|name| *name == setting.name);
            (place_in(FIRST).unwrap_or(FIRST.len()), place_in(LAST))
        });
        settings
    }
}

/// A basic string. Whatever could upset a terminal is escaped, since a guest may have chosen it.
fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == '\'' || c.escape_debug().len() == 1 => c.to_string(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn comment(text: &str) -> String {
    text.lines().map(|line| format!("# {}\n", line.replace(char::is_control, " "))).collect()
}

fn list(items: &[String]) -> String {
    let quoted: Vec<_> = items.iter().map(|item| quote(item)).collect();
    match quoted.join(", ") {
        line if line.len() < WIDTH * 3 / 4 => format!("[{line}]"),
        _ => format!("[\n    {},\n]", quoted.join(",\n    ")),
    }
}

/// Lists rules under the group of their first call, with several plain names to a line.
fn calls_by_group(rules: &[CallRule], remarks: &Remarks) -> String {
    let mut groups = BTreeMap::<_, Vec<String>>::new();
    for rule in rules {
        groups.entry(rule.rows().next().map_or("", |row| row.group)).or_default().push(rule.to_string());
    }
    let mut text = String::from("[\n");
    for (group, mut rules) in groups {
        rules.sort();
        let (alone, plain): (Vec<_>, Vec<_>) =
            rules.iter().partition(|rule| rule.contains(" if ") || remarks.contains_key(*rule));
        let mut lines: Vec<String> = Vec::new();
        for item in plain.into_iter().map(|rule| quote(rule) + ",") {
            match lines.last_mut().filter(|line| line.len() + item.len() < WIDTH) {
                Some(line) => *line += &format!(" {item}"),
                None => lines.push(item),
            }
        }
        let remark = |rule| remarks.get(rule).map(|remark| format!(" # {remark}")).unwrap_or_default();
        lines.extend(alone.into_iter().map(|rule| format!("{},{}", quote(rule), remark(rule))));
        text += &format!("    # {group}\n    {}\n", lines.join("\n    "));
    }
    text + "]"
}
