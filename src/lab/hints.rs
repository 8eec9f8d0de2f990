//! After a failed run: what was refused or lay outside the view, and the flag that would allow it.

use std::path::{Path, PathBuf};

use crate::audit::{Event, FileAccess, Level, Text, Verdict, printable, shell_word};
use crate::policy::literal_pattern;
use crate::report::{FindingKind, places};

/// How many distinct failures are remembered. The last ones most likely ended the run.
const REMEMBERED: usize = 64;
const SHOWN: usize = 4;

/// The most recent failures of a run.
#[derive(Default)]
pub struct Hints(Vec<Event>);

/// What the hints need to know of the host.
pub struct Surroundings<'a> {
    /// The directory that fumehood was started in, whose files a user may expect under `/work`.
    pub directory: &'a Path,
    /// The host and guest path of each explicit mount.
    pub mounts: Vec<(&'a Path, &'a Path)>,
}

impl Hints {
    /// The detail that [`Hints::note`] needs.
    pub const LEVEL: Level = Level::Failures;

    pub fn note(&mut self, event: &Event) {
        let telling = match event.path.as_ref().map(Text::as_str) {
            _ if event.verdict == Verdict::Deny => FindingKind::of(event).is_some(),
            Some(path) => {
                let is_missing = event.errno.as_deref() == Some("ENOENT") && !places::is_system(path);
                (event.outside_view || is_missing) && !places::is_routine_probe(path)
            }
            None if event.errno.as_deref() == Some("ECONNREFUSED") => {
                event.rule.is_none() && is_loopback(event)
            }
            // The limits that end a run have a message of their own.
            None => event
                .limit()
                .is_some_and(|limit| !["timeout", "cpu-time", "memory", "max-output"].contains(&limit)),
        };
        if telling {
            self.0.retain(|old| {
                (&old.path, old.destination(), &old.rule) != (&event.path, event.destination(), &event.rule)
            });
            self.0.truncate(REMEMBERED - 1);
            self.0.insert(0, event.clone());
        }
    }

    /// A few lines, the latest failure last, that are safe for a terminal.
    pub fn lines(&self, host: &Surroundings) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        for line in self.0.iter().filter_map(|event| hint(event, host)) {
            if lines.len() < SHOWN && !lines.contains(&line) {
                lines.insert(0, line);
            }
        }
        lines
    }
}

fn hint(event: &Event, host: &Surroundings) -> Option<String> {
    if let Some(limit) = event.limit() {
        let has_flag = ["pids", "disk", "net-bytes", "net-connections"].contains(&limit);
        let flag = if has_flag { format!("; --{limit} sets it") } else { String::new() };
        return Some(format!("the {} limit was reached{flag}", printable(limit)));
    }
    let rule = event.rule.clone().unwrap_or_default();
    let refused = |what: &dyn std::fmt::Display| format!("{what} was refused ({rule})");
    let (what, flag) = match (&event.path, event.destination()) {
        (Some(path), _) if event.verdict != Verdict::Deny => {
            return missing_file(path, event.outside_view, host);
        }
        (Some(path), _)
            if event.access == Some(FileAccess::Execute) && rule.as_str().contains("allow-exec") =>
        {
            (
                refused(&format_args!("running {path}")),
                Some(format!("--allow-exec {}", shell_word(literal_pattern(&path.to_bytes()).as_bytes()))),
            )
        }
        (Some(path), _) if event.errno.as_deref() == Some("EROFS") => {
            (refused(&format_args!("changing {path}")), writable_mount(path, host))
        }
        (Some(path), _) => (refused(&format_args!("{} of {path}", event.syscall.as_deref()?)), None),
        (None, Some(address)) if event.verdict != Verdict::Deny => {
            return Some(format!(
                "{address} is the sandbox's own loopback; --allow-net {} reaches the host's",
                word(address)
            ));
        }
        (None, Some(destination)) => {
            (refused(&format_args!("reaching {destination}")), network_flag(destination))
        }
        (None, None) => (refused(&event.syscall.as_deref()?), None),
    };
    Some(flag.map_or(what.clone(), |flag| format!("{what}; {flag} would allow it")))
}

/// Suggests only files that the host has, since a flag would not help with any other.
fn missing_file(path: &Text, outside_view: bool, host: &Surroundings) -> Option<String> {
    let guest = path.to_path_buf();
    // A relative mount appears under /work by its last component, so name the first.
    let source: PathBuf = match guest.strip_prefix("/work") {
        Ok(relative) if host.directory.join(relative).exists() => relative.iter().take(1).collect(),
        Err(_) if guest.exists() => guest.clone(),
        _ => return None,
    };
    if host.mounts.iter().any(|(_, at)| guest.starts_with(at)) {
        return outside_view.then(|| format!("{path} is hidden from the sandbox"));
    }
    // The guest chooses what it asks for, and must not talk the user into handing over keys.
    Some(if places::is_credential(path.as_str()) {
        format!("{path} is not in the sandbox, and looks like credentials")
    } else {
        format!("{path} is not in the sandbox; --ro {} would show it", path_word(&source))
    })
}

fn writable_mount(path: &Text, host: &Surroundings) -> Option<String> {
    let guest = path.to_path_buf();
    let within = host.mounts.iter().filter(|(_, at)| guest.starts_with(at));
    Some(match within.max_by_key(|(_, at)| at.as_os_str().len()) {
        Some((source, _)) => format!("mounting {} with --cow or --rw", path_word(source)),
        None => format!(
            "--cow {}",
            path_word(
                guest
                    .ancestors()
                    .skip(1)
                    .find(|directory| directory.is_dir() && directory.parent().is_some())?
            )
        ),
    })
}

fn is_loopback(event: &Event) -> bool {
    event.address.as_ref().is_some_and(|address| address.as_str().starts_with("127.0.0.1:"))
}

fn network_flag(destination: &Text) -> Option<String> {
    let has_port = destination.as_str().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let port = if has_port { "" } else { ":PORT" };
    // A name with `*` or `/` in it would make a rule for more than itself.
    (!destination.as_str().starts_with("unix:") && !destination.as_str().contains(['*', '/']))
        .then(|| format!("--allow-net {}{port}", word(destination)))
}

fn word(text: &Text) -> String {
    shell_word(&text.to_bytes())
}

fn path_word(path: &Path) -> String {
    shell_word(path.as_os_str().as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hints(events: &[&str]) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        for name in ["my data", ".env"] {
            std::fs::write(directory.path().join(name), "").unwrap();
        }
        let mut hints = Hints::default();
        for fields in events {
            hints.note(&serde_json::from_str(&format!("{{\"seq\":1,{fields}}}")).unwrap());
        }
        hints.lines(&Surroundings {
            directory: directory.path(),
            mounts: vec![(Path::new("src"), Path::new("/work/src"))],
        })
    }

    #[test]
    fn only_files_that_the_host_has_are_mentioned() {
        let lines = hints(&[
            r#""path":"/etc/ld.so.preload","errno":"ENOENT","outside_view":true"#,
            r#""path":"/work/my data","errno":"ENOENT""#,
            r#""path":"/work/my data","errno":"ENOENT""#,
            r#""path":"/work/typo","errno":"ENOENT""#,
        ]);
        assert_eq!(lines, ["/work/my data is not in the sandbox; --ro 'my data' would show it"]);
    }

    #[test]
    fn a_closed_loopback_port_may_have_been_meant_for_the_host() {
        let lines = hints(&[r#""address":"127.0.0.1:80","errno":"ECONNREFUSED""#]);
        assert_eq!(
            lines,
            ["127.0.0.1:80 is the sandbox's own loopback; --allow-net 127.0.0.1:80 reaches the host's"]
        );
    }

    #[test]
    fn credentials_get_no_flag() {
        let lines = hints(&[r#""path":"/work/.env","errno":"ENOENT""#]);
        assert_eq!(lines, ["/work/.env is not in the sandbox, and looks like credentials"]);
    }

    #[test]
    fn refusals_name_their_flag() {
        let lines = hints(&[
            r#""verdict":"deny","path":"/work/src/a","access":"write","errno":"EROFS","rule":"r""#,
            r#""verdict":"deny","host":"a;b.invalid:443","rule":"n""#,
        ]);
        assert_eq!(
            lines[0],
            "changing /work/src/a was refused (r); mounting src with --cow or --rw would allow it"
        );
        assert_eq!(
            lines[1],
            "reaching a;b.invalid:443 was refused (n); --allow-net 'a;b.invalid:443' would allow it"
        );
    }
}
