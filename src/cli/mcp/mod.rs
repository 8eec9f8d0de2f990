//! `fumehood mcp`: a Model Context Protocol server around one open sandbox.

mod arguments;
mod call;
mod commands;
mod instructions;
mod present;
mod processes;
mod resources;
mod sessions;
mod tools;
mod transport;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use self::tools::Tools;
use super::options::Options;
use super::run::say_ports;
use super::termination::{Termination, close};
use crate::error::Context;
use crate::{Result, Sandbox};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let policy = args.options.server_policy(&[io::stdin().as_fd(), io::stdout().as_fd()])?.hints(true);
    let termination = Termination::defer()?;
    let sandbox = Arc::new(Sandbox::new(&policy)?);
    let interrupted = sandbox.clone();
    termination.on_signal(move || close(&interrupted))?;
    let published = sandbox.remote.published()?;
    say_ports(&policy, &published);
    let tools = Tools::new(sandbox.clone(), &policy, instructions::instructions(&policy, &published));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(tools));
    // A task may still be waiting for a command, or for the client to read.
    runtime.shutdown_background();
    served.and(close(&sandbox)).map(|()| ExitCode::SUCCESS)
}

async fn serve(tools: Tools) -> Result<()> {
    match tools.serve(transport::Lines::start().context("cannot start a thread")?).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        started => started
            .context("the MCP client did not start a session")?
            .waiting()
            .await
            .map(drop)
            .context("the MCP server failed"),
    }
}
