//! What the model is told about its sandbox.

use std::fmt::Write;

use super::tools::DEFAULT_TIMEOUT;
use crate::policy::{Access, Credential, Destination, Policy, Publish};

/// Tells the model what it has to work with, and nothing of the host's paths.
pub fn instructions(policy: &Policy, published: &[Publish]) -> String {
    let writable = match (&policy.base.image, &policy.base.from) {
        (Some(_), _) => "It runs a container image, all of which is writable.",
        (None, Some(_)) => "It starts from files that were set up for you.",
        (None, None) => "/work and /tmp are writable.",
    };
    let mut text = format!("A Linux sandbox whose files last for this session. {writable}");
    if let Some(cwd) = &policy.cwd {
        let _ = write!(text, " The working directory is {}.", cwd.display());
    }
    for mount in &policy.mounts {
        let access = match mount.access {
            Access::ReadOnly => "read-only",
            Access::CopyOnWrite => "a writable copy",
            Access::ReadWrite => "writable, and changes the user's real files",
        };
        let _ = write!(text, " {} is {access}.", mount.guest.display());
    }
    text += " Only the user can add an option that a hint names.";
    if policy.out.is_some() {
        text += " Files in /out are handed to the user at the end.";
    }
    let network = &policy.network;
    let has_rules = |site: &Destination| network.allow_http.iter().any(|rule| rule.destination == *site);
    let sites =
        network.credentials.iter().map(|credential| &credential.destination).filter(|it| !has_rules(it));
    let mut reachable: Vec<_> = network.allow.iter().chain(sites).map(ToString::to_string).collect();
    reachable.extend(network.allow_http.iter().map(ToString::to_string));
    let _ = match reachable.as_slice() {
        [] => write!(text, " There is no network."),
        list => write!(text, " The network reaches only {}.", list.join(", ")),
    };
    for Credential { name, destination } in &network.credentials {
        let _ =
            write!(text, " ${name} is a placeholder that works in the headers of requests to {destination}.");
    }
    for denied in &network.deny {
        let _ = write!(text, " {denied} is refused.");
    }
    for Publish { host, guest_port } in published {
        let _ = write!(text, " The user reaches a server on your port {guest_port} at {host}.");
    }
    let _ = match policy.limits.timeout {
        Some(limit) => write!(text, " A command, a cell or a background process may take {limit:?} at most."),
        None => write!(text, " A command may take {DEFAULT_TIMEOUT:?} unless you give it a timeout."),
    };
    text
}
