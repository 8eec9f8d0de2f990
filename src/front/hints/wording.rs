//! The line for one failure. The guest's text is escaped in it, and quoted for a shell in a flag.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Reader, host_files};
use crate::audit::{Event, FileAccess, Text, Verdict, printable, shell_word};
use crate::front::WORK;
use crate::gateway::NO_RULE;
use crate::policy::{HttpRule, Mount, literal_pattern};
use crate::report::places;

pub fn hint(event: &Event, mounts: &[Mount], reader: Reader) -> Option<String> {
    if let Some(limit) = event.limit() {
        let has_flag = ["pids", "disk", "net-bytes", "net-connections"].contains(&limit);
        let flag = if has_flag { format!("; --{limit} sets it") } else { String::new() };
        return Some(format!("the {} limit was reached{flag}", printable(limit)));
    }
    match (&event.unimplemented, &event.path, event.destination()) {
        _ if event.verdict == Verdict::Deny => refusal(event, mounts, reader),
        _ if event.failure.is_some() => {
            let why = event.failure.as_ref()?;
            let is_untrusted = why.as_str().contains("the site") && why.as_str().contains("UnknownIssuer");
            let flag = if is_untrusted { "; --net-ca FILE adds an authority" } else { "" };
            Some(format!("{} failed: {why}{flag}", event.request().as_ref().or(event.destination())?))
        }
        (Some(feature), ..) => Some(format!("{feature} failed: not implemented in the sandbox")),
        (_, Some(path), _) if mount_of(path, mounts).is_some() => {
            let is_hidden = event.outside_view && reader == Reader::Operator;
            is_hidden.then(|| format!("{path} is hidden from the sandbox"))
        }
        (_, Some(path), _) if reader == Reader::Operator => on_the_host(path),
        (_, Some(path), _) => event.outside_view.then(|| outside_the_view(path)),
        (_, None, address) => address.map(|address| {
            let word = shell_word(&address.to_bytes());
            format!("{address} is the sandbox's own loopback; --allow-net {word} reaches the host's")
        }),
    }
}

fn refusal(event: &Event, mounts: &[Mount], reader: Reader) -> Option<String> {
    let rule = event.rule.clone().unwrap_or_default();
    let refused = |what: &dyn Display| format!("{what} was refused ({rule})");
    let is_exec = event.access == Some(FileAccess::Execute) && rule.as_str().contains("allow-exec");
    let (what, flag) = match (event.request(), &event.path, event.destination()) {
        (Some(request), ..) => {
            // A query can be long, and no rule sees it.
            let request = request.as_str().split('?').next().unwrap_or_default();
            let is_exact =
                rule.as_str() == NO_RULE && !request.contains('*') && request.parse::<HttpRule>().is_ok();
            let flag = is_exact.then(|| format!("--allow-http {}", shell_word(request.as_bytes())));
            (refused(&format_args!("{:.200}", printable(request))), flag.filter(|flag| flag.len() < 300))
        }
        (_, Some(path), _) if is_exec => {
            let pattern = shell_word(literal_pattern(&path.to_bytes()).as_bytes());
            (refused(&format_args!("running {path}")), Some(format!("--allow-exec {pattern}")))
        }
        (_, Some(path), _) if event.errno.as_deref() == Some("EROFS") => {
            (refused(&format_args!("changing {path}")), writable_mount(path, mounts, reader))
        }
        (_, Some(path), _) => (refused(&format_args!("{} of {path}", event.syscall.as_deref()?)), None),
        (_, None, Some(destination)) => {
            let flag = network_flag(destination).filter(|_| !rule.as_str().starts_with("--deny-net"));
            (refused(&format_args!("reaching {destination}")), flag)
        }
        (_, None, None) => (refused(&event.syscall.as_deref()?), None),
    };
    Some(flag.map_or(what.clone(), |flag| format!("{what}; {flag} would allow it")))
}

fn mount_of<'a>(path: &Text, mounts: &'a [Mount]) -> Option<&'a Mount> {
    let path = path.to_path_buf();
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.guest));
    above.max_by_key(|mount| mount.guest.as_os_str().len())
}

/// Names only what the host has and can mount, since a flag would not help with anything else.
fn on_the_host(path: &Text) -> Option<String> {
    let guest = path.to_path_buf();
    let find = |host| host_files::find(host).filter(|it| it.is_file() || it.is_dir() || it.is_symlink());
    // A path under /work was most likely relative, but the host may have a /work too.
    let mut meanings = guest.strip_prefix(WORK).into_iter().chain([guest.as_path()]);
    let (host, found) = meanings.find_map(|host| Some((host, find(host)?)))?;
    // A relative mount appears under /work by its last component, so name the first.
    let source: PathBuf = match host.iter().next()? {
        _ if host.is_absolute() => host.into(),
        first if first.as_encoded_bytes().starts_with(b"-") => Path::new(".").join(first),
        first => first.into(),
    };
    let is_private = guest.starts_with("/etc") && found.mode() & libc::S_IROTH == 0;
    let flag = format!("--ro {} would show it", path_word(&source));
    Some(not_in_sandbox(path, (!is_private).then_some(flag)))
}

fn outside_the_view(path: &Text) -> String {
    let flag = format!("--ro {} would show it, if the host has it", shell_word(&path.to_bytes()));
    not_in_sandbox(path, Some(flag))
}

/// The guest chooses what it asks for, and must not talk the user into handing over keys.
fn not_in_sandbox(path: &Text, flag: Option<String>) -> String {
    match flag.filter(|_| !places::is_credential(path.as_str())) {
        _ if places::is_home(path.as_str()) => {
            format!("{path} is not in the sandbox, and may hold credentials")
        }
        Some(flag) => format!("{path} is not in the sandbox; {flag}"),
        None => format!("{path} is not in the sandbox, and looks like credentials"),
    }
}

fn writable_mount(path: &Text, mounts: &[Mount], reader: Reader) -> Option<String> {
    let remount = |name: &Path| format!("mounting {} with --cow or --rw", path_word(name));
    match (mount_of(path, mounts), reader) {
        (Some(mount), Reader::Operator) => Some(remount(&mount.host)),
        (Some(mount), Reader::Author) => Some(remount(&mount.guest)),
        (None, Reader::Operator) => {
            let path = path.to_path_buf();
            let mut above = path.ancestors().skip(1).filter(|it| it.parent().is_some());
            let directory = above.find(|it| host_files::find(it).is_some_and(|found| found.is_dir()))?;
            Some(format!("--cow {}", path_word(directory)))
        }
        (None, Reader::Author) => None,
    }
}

fn network_flag(destination: &Text) -> Option<String> {
    let has_port = destination.as_str().rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let port = if has_port { "" } else { ":PORT" };
    // A name with `*` or `/` in it would make a rule for more than itself.
    (!destination.as_str().starts_with("unix:") && !destination.as_str().contains(['*', '/']))
        .then(|| format!("--allow-net {}{port}", shell_word(&destination.to_bytes())))
}

fn path_word(path: &Path) -> String {
    shell_word(path.as_os_str().as_encoded_bytes())
}
