//! The tools. None of their arguments reaches the policy, so no call can widen it.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{
    CallToolResult, ContentBlock, ErrorData, Implementation, ListResourceTemplatesResult,
    ListResourcesResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
    ServerCapabilities, ServerConfig,
};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};

use super::arguments::*;
use super::call::{self, Call, Context};
use super::commands::Commands;
use super::processes::Processes;
use super::sessions::Sessions;
use super::{present, resources};
use crate::cli::named;
use crate::error::Context as _;
use crate::{Error, Policy, Result, Sandbox};

/// For a call that names none, when the operator has set none either.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Tools(Arc<State>);

struct State {
    sandbox: Arc<Sandbox>,
    commands: Commands,
    processes: Processes,
    sessions: Sessions,
    max_timeout: Option<Duration>,
    /// Those whose files are listed as resources.
    directories: Vec<std::path::PathBuf>,
    instructions: String,
}

#[tool_router]
impl Tools {
    pub fn new(sandbox: Arc<Sandbox>, policy: &Policy, instructions: String) -> Self {
        Self(Arc::new(State {
            commands: Commands::new(&sandbox),
            sandbox,
            processes: Processes::default(),
            sessions: Sessions::default(),
            max_timeout: policy.limits.timeout,
            directories: resources::directories(policy),
            instructions,
        }))
    }

    /// Run a shell command in the sandbox, with bash if there is one, and get its exit status and output. Files
    /// persist between calls; variables and the working directory do not. What it leaves running is killed, so
    /// start a server with start_process.
    #[tool]
    async fn run_command(&self, Parameters(it): Parameters<RunCommand>, context: Context) -> CallToolResult {
        self.work(context, move |state, call| {
            let timeout = state.timeout(it.timeout)?;
            state
                .commands
                .with_shell(&it.command, |command| Commands::run(command, it.stdin.as_deref(), timeout, call))
        })
        .await
    }

    /// Run Python, JavaScript (Node) or Bash code in the sandbox, and get its exit status and output. Each call
    /// is a new process, unless it names a session. To see a chart, use a session, or save a PNG and use read_file.
    #[tool]
    async fn run_code(&self, Parameters(it): Parameters<RunCode>, context: Context) -> CallToolResult {
        self.work(context, move |state, call| {
            let timeout = state.timeout(it.timeout)?;
            let (program, flags) = match (it.language, &it.session) {
                (Language::Python, Some(name)) => {
                    return state.sessions.run(&state.sandbox, name, &it, timeout, call);
                }
                (_, Some(_)) => {
                    return Err(Error::new("only Python has sessions").mend("leave `session` out"));
                }
                (Language::Python, _) => ("python3", "-uc"),
                (Language::Javascript, _) => ("node", "-e"),
                (Language::Bash, _) => ("bash", "-c"),
            };
            let mut command = state.sandbox.command(program);
            command.args([flags, &it.code]);
            Commands::run(command, it.stdin.as_deref(), timeout, call)
        })
        .await
    }

    /// Start a shell command in the background, such as a server or a watcher, and get its id and first output.
    /// Other commands share its files and can reach its ports on localhost.
    #[tool]
    async fn start_process(
        &self,
        Parameters(it): Parameters<StartProcess>,
        context: Context,
    ) -> CallToolResult {
        self.work(context, move |state, call| {
            let wait = wait(it.wait)?;
            let id =
                state.commands.with_shell(&it.command, |command| state.processes.start(command, it.pty))?;
            state.processes.read(id, wait, call)
        })
        .await
    }

    /// Get what a background process has written since the last look, and whether it still runs.
    #[tool]
    async fn read_output(&self, Parameters(it): Parameters<ReadOutput>, context: Context) -> CallToolResult {
        self.work(context, move |state, call| state.processes.read(it.id, wait(it.wait)?, call)).await
    }

    /// Write to a background process's standard input, and get its new output.
    #[tool]
    async fn send_input(&self, Parameters(it): Parameters<SendInput>, context: Context) -> CallToolResult {
        self.work(context, move |state, call| {
            let wait = wait(it.wait)?;
            state.processes.send(it.id, it.text.as_bytes(), it.close)?;
            state.processes.read(it.id, wait, call)
        })
        .await
    }

    /// Stop a background process with all that it started, and get its last output. It is killed if it does not
    /// heed the signal.
    #[tool]
    async fn stop_process(
        &self,
        Parameters(it): Parameters<StopProcess>,
        context: Context,
    ) -> CallToolResult {
        self.work(context, move |state, call| {
            state.processes.stop(it.id, named::signal(it.signal.as_deref().unwrap_or("TERM"))?, call)
        })
        .await
    }

    /// Read a file in the sandbox: text, or a PNG, JPEG, GIF or WebP picture. Any file is also a resource, under
    /// file:// and its absolute path.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(it): Parameters<ReadFile>, context: Context) -> CallToolResult {
        self.work(context, move |state, _| {
            let uri = resources::uri_of(&state.directories[0].join(&it.path));
            present::file(state.sandbox.open(&it.path)?, it.offset, &uri).map(present::success)
        })
        .await
    }

    /// Create or replace a file in the sandbox, making its directories.
    #[tool(annotations(idempotent_hint = true))]
    async fn write_file(&self, Parameters(it): Parameters<WriteFile>, context: Context) -> CallToolResult {
        self.work(context, move |state, _| {
            let mut bytes = it.content.into_bytes();
            if it.base64 {
                bytes.retain(|byte| !byte.is_ascii_whitespace());
                bytes = STANDARD.decode(bytes).context("bad base64")?;
            }
            state.sandbox.write(&it.path, &bytes)?;
            Ok(present::success(ContentBlock::text(format!("wrote {} bytes to {}", bytes.len(), it.path))))
        })
        .await
    }

    /// List a directory in the sandbox, with the sizes of its files.
    #[tool(annotations(read_only_hint = true))]
    async fn list_files(&self, Parameters(it): Parameters<ListFiles>, context: Context) -> CallToolResult {
        self.work(context, move |state, _| {
            let entries = state.sandbox.read_dir(it.path.as_deref().unwrap_or("."))?;
            Ok(present::success(ContentBlock::text(present::listing(&entries))))
        })
        .await
    }

    async fn work(
        &self,
        context: Context,
        work: impl FnOnce(&State, &Call) -> Result<CallToolResult> + Send + 'static,
    ) -> CallToolResult {
        let state = Arc::clone(&self.0);
        let done = call::carry_out(context, move |call| work(&state, call)).await;
        done.unwrap_or_else(|error| CallToolResult::error(vec![ContentBlock::text(error.to_string())]))
    }
}

impl State {
    fn timeout(&self, seconds: Option<f64>) -> Result<Duration> {
        let asked = seconds.map(Duration::try_from_secs_f64).transpose().context("bad timeout")?;
        Ok(asked.into_iter().chain(self.max_timeout).min().unwrap_or(DEFAULT_TIMEOUT))
    }
}

fn wait(seconds: Option<f64>) -> Result<Duration> {
    seconds.map_or(Ok(DEFAULT_WAIT), Duration::try_from_secs_f64).context("bad wait")
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
            .with_server_info(Implementation::new("fumehood", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.0.instructions)
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        let state = Arc::clone(&self.0);
        let listed =
            call::carry_out(context, move |_| Ok(resources::list(&state.sandbox, &state.directories)));
        listed.await.map(ListResourcesResult::with_all_items).map_err(resources::error)
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::with_all_items(vec![resources::template()]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let state = Arc::clone(&self.0);
        let read = call::carry_out(context, move |_| resources::read(&state.sandbox, &request.uri));
        read.await.map(Into::into).map_err(resources::error)
    }
}
