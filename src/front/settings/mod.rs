//! Serves what packages shipped in `/etc` to a sandbox, on demand. docs/security.md states the rule.

mod packages;
mod rule;
#[cfg(test)]
mod tests;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use self::rule::Shown;
use super::companion::Companion;
use crate::Result;
use crate::error::Context;
use crate::host::{files, threads};
use crate::protocol::{Channel, Passed, SettingsRequest, ToFront};

/// A thread of its own answers, since reading a package database would hold up the session's timeouts.
#[derive(Default)]
pub struct SettingsServer(Option<(Arc<Channel>, JoinHandle<()>)>);

impl SettingsServer {
    fn start(&mut self, socket: UnixStream, root: PathBuf) -> io::Result<()> {
        let channel = Arc::new(Channel::new(socket));
        let served = Arc::clone(&channel);
        let thread = threads::spawn_without_signals("settings", move || {
            _ = serve(&served, &root);
            // The supervisor must not wait for an answer that will never come.
            served.close();
        })?;
        self.0 = Some((channel, thread));
        Ok(())
    }
}

impl Companion for SettingsServer {
    fn receive(&mut self, message: ToFront, _: &Arc<Channel>) -> Result<Option<ToFront>> {
        let ToFront::Settings(socket) = message else { return Ok(Some(message)) };
        if self.0.is_none() {
            self.start(socket.0.into(), "/".into()).context("cannot serve the settings in /etc")?;
        }
        Ok(None)
    }
}

impl Drop for SettingsServer {
    fn drop(&mut self) {
        if let Some((channel, thread)) = self.0.take() {
            channel.close();
            _ = thread.join();
        }
    }
}

fn serve(channel: &Channel, root: &Path) -> io::Result<()> {
    while let Some(request) = channel.recv()? {
        let shown = Shown::under(root);
        match request {
            SettingsRequest::Lookup(path) => {
                channel.send(&shown.and_then(|it| it.lookup(&path.to_path_buf())))
            }
            SettingsRequest::List(path) => {
                channel.send(&shown.and_then(|it| it.list(&path.to_path_buf())).unwrap_or_default())
            }
            SettingsRequest::Read(path) => {
                let content = shown.and_then(|it| it.read(&path.to_path_buf()));
                channel
                    .send(&content.and_then(|bytes| files::sealed_file("setting", &bytes).ok()).map(Passed))
            }
        }?;
    }
    Ok(())
}
