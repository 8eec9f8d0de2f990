//! Writes a policy out again, as a file or as flags. Only what differs from the default is written.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf, absolute};

use super::file::VERSION;
use super::values::name_of;
use super::{Access, CallRule, Mount, Policy, Size, Time};

/// A key's value.
enum Setting {
    One(String),
    List(Vec<String>),
}

/// Comments for a policy file: for a key, above it, and for an item of a list, beside it.
pub type Remarks = BTreeMap<String, String>;

const WIDTH: usize = 100;

impl Policy {
    /// The policy as a file under a comment. Host paths are made absolute, so it can be saved anywhere.
    pub(crate) fn to_toml(&self, heading: &str, remarks: &Remarks) -> String {
        let mut text = comment(heading) + &format!("version = {VERSION}\n");
        if self.imported {
            text += "imported = true\n";
        }
        for (key, setting) in self.beyond(&Self::new(), |path| absolute(path).unwrap_or_else(|_| path.into()))
        {
            if let Some(remark) = remarks.get(key) {
                text += &format!("\n{}", comment(remark));
            }
            let value = match setting {
                Setting::One(value) if value.parse::<u32>().is_ok() => value,
                Setting::One(value) => quote(&value),
                Setting::List(_) if key == "allow" => calls_by_group(&self.syscalls.allow, remarks),
                Setting::List(items) => list(&items),
            };
            text += &format!("{key} = {value}\n");
        }
        text
    }

    /// The arguments of `run` that make this policy out of `base`.
    pub(crate) fn to_flags(&self, base: &Self) -> Vec<String> {
        let flags = |(key, setting)| {
            let values = match setting {
                Setting::One(value) => vec![value],
                Setting::List(values) => values,
            };
            values.into_iter().flat_map(move |value| [format!("--{key}"), value])
        };
        self.beyond(base, Path::to_path_buf).into_iter().flat_map(flags).collect()
    }

    /// The settings that `base` lacks. `host` rewrites host paths.
    fn beyond(&self, base: &Self, host: impl Fn(&Path) -> PathBuf) -> Vec<(&'static str, Setting)> {
        let difference = |((key, setting), (_, old))| match (setting, old) {
            (Setting::One(value), Setting::One(old)) if value == old => None,
            (Setting::List(mut items), Setting::List(old)) => {
                items.retain(|item| !old.contains(item));
                (!items.is_empty()).then_some((key, Setting::List(items)))
            }
            (setting, _) => Some((key, setting)),
        };
        self.all_settings(&host).into_iter().zip(base.all_settings(&host)).filter_map(difference).collect()
    }

    fn all_settings(&self, host: &impl Fn(&Path) -> PathBuf) -> Vec<(&'static str, Setting)> {
        let Self { limits, network, syscalls, .. } = self;
        let folder =
            |path: &Option<PathBuf>| optional(path.as_deref().map(|path| host(path).display().to_string()));
        let mounts = |access| {
            let mounts = self.mounts.iter().filter(|mount| mount.access == access);
            many(mounts.map(|mount| Mount { host: host(&mount.host), ..mount.clone() }))
        };
        let tool = |tool: &PathBuf| if tool.components().count() > 1 { host(tool) } else { tool.clone() };
        let variable = |(name, value): &(String, Option<String>)| match value {
            Some(value) if !self.secrets.contains(name) => format!("{name}={value}"),
            _ => name.clone(),
        };
        vec![
            ("rootfs", folder(&self.rootfs)),
            ("ro", mounts(Access::ReadOnly)),
            ("cow", mounts(Access::CopyOnWrite)),
            ("rw", mounts(Access::ReadWrite)),
            ("tool", many(self.tools.iter().map(|path| tool(path).display().to_string()))),
            ("hide", many(&self.hide)),
            ("out", folder(&self.out)),
            ("changes", folder(&self.changes)),
            ("resume", folder(&self.resume)),
            ("cwd", optional(self.cwd.as_deref().map(Path::display))),
            ("env", many(self.env.iter().map(variable))),
            ("secret", many(&self.secrets)),
            ("user", one(format_args!("{}:{}", self.user.uid, self.user.gid))),
            ("timeout", optional(limits.timeout.map(Time))),
            ("cpu-time", optional(limits.cpu_time.map(Time))),
            ("max-output", optional(limits.max_output.map(Size))),
            ("cpus", optional(limits.cpus)),
            ("memory", one(Size(limits.memory))),
            ("disk", one(Size(limits.disk))),
            ("pids", one(limits.pids)),
            ("net", one(name_of(&network.mode))),
            ("allow-net", many(&network.allow)),
            ("publish", many(&network.publish)),
            ("net-rate", optional(network.rate.map(Size))),
            ("net-bytes", optional(network.bytes.map(Size))),
            ("net-connections", optional(network.connections)),
            ("audit", folder(&self.account.log)),
            ("audit-level", optional(self.account.level.as_ref().map(name_of))),
            ("audit-max", optional(self.account.max_bytes.map(Size))),
            ("trap", one(name_of(&self.trap))),
            ("walls", one(name_of(&self.walls))),
            ("on-deny", one(name_of(&self.on_deny))),
            ("fault", many(&self.faults)),
            ("seed", one(self.seed)),
            ("allow-exec", many(&self.allow_exec)),
            ("deny", many(&syscalls.deny)),
            ("default", one(syscalls.default)),
            ("allow", many(&syscalls.allow)),
        ]
    }
}

fn one(value: impl Display) -> Setting {
    Setting::One(value.to_string())
}

fn optional(value: Option<impl Display>) -> Setting {
    value.map_or(Setting::List(Vec::new()), one)
}

fn many(items: impl IntoIterator<Item: Display>) -> Setting {
    Setting::List(items.into_iter().map(|item| item.to_string()).collect())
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
