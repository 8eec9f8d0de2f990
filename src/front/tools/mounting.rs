//! Puts resolved tools into a sandbox's view and environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Shell, Tools};
use crate::error::Context;
use crate::front::environment::Environment;
use crate::front::view::open_path;
use crate::policy::Policy;
use crate::protocol::{Layer, View};
use crate::{Error, Result};

/// Adds the policy's tools. What the user mounted or set by name takes precedence.
pub fn mount(policy: &Policy, view: &mut View, environment: &mut Environment) -> Result<()> {
    if policy.tools.is_empty() {
        return Ok(());
    }
    let mut tools = Tools::resolve(&policy.tools, &Shell::current())?;
    if let Some(program) =
        tools.system_program.as_ref().filter(|_| policy.rootfs.is_some() || view.base.has_root())
    {
        let cause =
            format!("--tool needs the host's {}, which --rootfs or the image replaces", program.display());
        return Err(Error::new(cause).mend("install the tool in the image"));
    }
    let in_place =
        policy.mounts.iter().filter(|mount| mount.host.canonicalize().is_ok_and(|host| host == mount.guest));
    let in_place: Vec<&Path> = in_place.map(|mount| mount.guest.as_path()).collect();
    let taken: Vec<OsString> = view.layers.iter().map(|layer| layer.at.clone()).collect();
    let is_needed = |at: &PathBuf| {
        !in_place.iter().any(|mounted| at.starts_with(mounted)) && !taken.iter().any(|taken| taken == at)
    };

    for (at, access) in tools.layers.into_iter().filter(|(at, _)| is_needed(at)) {
        let source = open_path(&at).context(format_args!("--tool: {}", at.display()))?;
        view.layers.push(Layer::new(at, source, access));
    }
    view.layers.sort_by(|a, b| Path::new(&a.at).cmp(Path::new(&b.at)));
    let links = tools.links.into_iter().filter(|(at, _)| is_needed(at));
    view.links.extend(links.map(|(at, target)| (at.into(), target.into())));
    view.scratch.extend(tools.scratch.into_iter().filter(is_needed).map(Into::into));

    // Without a lock file, Cargo would wait for the index and never try the crates that it has.
    if tools.env.contains_key("CARGO_HOME") && policy.network.is_closed() {
        tools.env.insert("CARGO_NET_OFFLINE", "true".into());
    }
    for (name, value) in tools.env {
        environment.entry(name.into()).or_insert(value);
    }
    let path = environment.entry("PATH".into()).or_default();
    let directories = tools.path.into_iter().chain(std::env::split_paths(path));
    *path = std::env::join_paths(directories).context("--tool")?;
    Ok(())
}
