//! `fumehood mcp`: a Model Context Protocol server around one open sandbox.

mod present;
mod tools;

use std::process::ExitCode;
use std::sync::Arc;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use self::tools::Tools;
use super::options::Options;
use super::termination::{Termination, close};
use crate::error::Context;
use crate::{Result, Sandbox};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let policy = args.options.policy()?;
    let termination = Termination::defer()?;
    let sandbox = Arc::new(Sandbox::new(&policy)?);
    let interrupted = sandbox.clone();
    termination.on_signal(move || close(&interrupted))?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(Tools::new(sandbox.clone(), &policy)));
    // A thread may still be blocked on standard input.
    runtime.shutdown_background();
    served.and(close(&sandbox)).map(|()| ExitCode::SUCCESS)
}

async fn serve(tools: Tools) -> Result<()> {
    match tools.serve(rmcp::transport::stdio()).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        started => started
            .context("the MCP client did not start a session")?
            .waiting()
            .await
            .map(drop)
            .context("the MCP server failed"),
    }
}
