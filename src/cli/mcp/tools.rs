//! The tools. None of their arguments reaches the policy, so no call can widen it.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig};
use rmcp::schemars::{self, JsonSchema};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use serde::Deserialize;

use super::{capture, present};
use crate::error::Context;
use crate::front::DEFAULT_MAX_CAPTURED;
use crate::policy::Access;
use crate::{Command, Error, Policy, Result, Sandbox, Stdio};

/// For a call that names none, when the operator has set none either.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Tools {
    sandbox: Arc<Sandbox>,
    max_timeout: Option<Duration>,
    max_output: u64,
    instructions: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCommand {
    /// A shell command line.
    command: String,
    /// Text for its standard input.
    stdin: Option<String>,
    /// Kill it after this many seconds.
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCode {
    /// The program's source, up to 128 KiB. Print what you want to see.
    code: String,
    #[serde(default)]
    language: Language,
    /// Text for its standard input.
    stdin: Option<String>,
    /// Kill it after this many seconds.
    timeout: Option<f64>,
}

/// Python by default.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Language {
    #[default]
    Python,
    Javascript,
    Bash,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    /// Absolute, or relative to the working directory.
    path: String,
    /// The byte of a long text file to start at.
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    /// Absolute, or relative to the working directory.
    path: String,
    /// The whole new content.
    content: String,
    /// Whether the content is base64, for a binary file.
    #[serde(default)]
    base64: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListFiles {
    /// A directory; the working directory by default.
    path: Option<String>,
}

#[tool_router]
impl Tools {
    pub fn new(sandbox: Arc<Sandbox>, policy: &Policy) -> Self {
        let max_output = policy.limits.max_output.unwrap_or(DEFAULT_MAX_CAPTURED);
        Self { sandbox, max_timeout: policy.limits.timeout, max_output, instructions: instructions(policy) }
    }

    /// Run a shell command in the sandbox, and get its exit status and output. Files persist between calls;
    /// variables, the working directory and background processes do not.
    #[tool]
    async fn run_command(
        &self,
        Parameters(call): Parameters<RunCommand>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let mut command = self.sandbox.command("sh");
        command.args(["-c", &call.command]);
        self.run(command, call.stdin, call.timeout, context).await.unwrap_or_else(failure)
    }

    /// Run Python, JavaScript (Node) or Bash code in the sandbox, and get its exit status and output. Each call
    /// is a new process. To see a chart, save it as a PNG and use read_file.
    #[tool]
    async fn run_code(
        &self,
        Parameters(call): Parameters<RunCode>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let (program, flags) = match call.language {
            Language::Python => ("python3", "-uc"),
            Language::Javascript => ("node", "-e"),
            Language::Bash => ("bash", "-c"),
        };
        let mut command = self.sandbox.command(program);
        command.args([flags, &call.code]);
        self.run(command, call.stdin, call.timeout, context).await.unwrap_or_else(failure)
    }

    /// Read a file in the sandbox: text, or a PNG, JPEG, GIF or WebP picture.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(call): Parameters<ReadFile>) -> CallToolResult {
        self.with_files(move |sandbox| present::file(sandbox.open(call.path)?, call.offset)).await
    }

    /// Create or replace a file in the sandbox, making its directories.
    #[tool(annotations(idempotent_hint = true))]
    async fn write_file(&self, Parameters(call): Parameters<WriteFile>) -> CallToolResult {
        self.with_files(move |sandbox| {
            let mut bytes = call.content.into_bytes();
            if call.base64 {
                bytes.retain(|byte| !byte.is_ascii_whitespace());
                bytes = STANDARD.decode(bytes).context("bad base64")?;
            }
            sandbox.write(&call.path, &bytes)?;
            Ok(ContentBlock::text(format!("wrote {} bytes to {}", bytes.len(), call.path)))
        })
        .await
    }

    /// List a directory in the sandbox, with the sizes of its files.
    #[tool(annotations(read_only_hint = true))]
    async fn list_files(&self, Parameters(call): Parameters<ListFiles>) -> CallToolResult {
        let list = move |sandbox: &Sandbox| sandbox.read_dir(call.path.as_deref().unwrap_or("."));
        self.with_files(move |sandbox| Ok(ContentBlock::text(present::listing(&list(sandbox)?)))).await
    }

    async fn run(
        &self,
        mut command: Command,
        stdin: Option<String>,
        seconds: Option<f64>,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult> {
        let asked = seconds.map(Duration::try_from_secs_f64).transpose().context("bad timeout")?;
        let timeout = asked.into_iter().chain(self.max_timeout).min().unwrap_or(DEFAULT_TIMEOUT);
        command.timeout(timeout).input(stdin.unwrap_or_default());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (job, limit) = (child.job.clone(), self.max_output);
        let ended = tokio::task::spawn_blocking(move || capture::follow(child, limit));
        let Some(output) = context.ct.run_until_cancelled(ended).await else {
            job.kill();
            return Err(Error::new("the call was cancelled"));
        };
        let (status, excerpts) = output.map_err(Error::new)??;
        let content = vec![ContentBlock::text(present::output(&status, &excerpts))];
        Ok(if status.success() { CallToolResult::success(content) } else { CallToolResult::error(content) })
    }

    async fn with_files(
        &self,
        work: impl FnOnce(&Sandbox) -> Result<ContentBlock> + Send + 'static,
    ) -> CallToolResult {
        let sandbox = self.sandbox.clone();
        let done = tokio::task::spawn_blocking(move || work(&sandbox)).await.map_err(Error::new).flatten();
        done.map_or_else(failure, |content| CallToolResult::success(vec![content]))
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("fumehood", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }
}

fn failure(error: Error) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(error.to_string())])
}

/// Tells the model what it has to work with, and nothing of the host's paths.
fn instructions(policy: &Policy) -> String {
    let mut text =
        String::from("A Linux sandbox whose files last for this session. /work and /tmp are writable.");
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
    let reachable: Vec<_> = policy.network.allow.iter().map(ToString::to_string).collect();
    let _ = match reachable.as_slice() {
        [] => write!(text, " There is no network."),
        list => write!(text, " The network reaches only {}.", list.join(", ")),
    };
    let _ = match policy.limits.timeout {
        Some(limit) => write!(text, " A command may take {limit:?} at most."),
        None => write!(text, " A command may take {DEFAULT_TIMEOUT:?} unless you give it a timeout."),
    };
    text
}
