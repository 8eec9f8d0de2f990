//! The tools' arguments. The model reads their comments.

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCommand {
    /// A shell command line.
    pub command: String,
    /// Text for its standard input.
    pub stdin: Option<String>,
    /// Kill it after this many seconds.
    pub timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCode {
    /// The program's source; without a session, up to 128 KiB. Print what you want to see.
    pub code: String,
    #[serde(default)]
    pub language: Language,
    /// For Python: any name, under which variables and imports last from call to call, as in a notebook. The last
    /// expression's value is shown, and so are matplotlib figures. A timeout keeps the variables.
    pub session: Option<String>,
    /// Text for its standard input.
    pub stdin: Option<String>,
    /// Kill it after this many seconds.
    pub timeout: Option<f64>,
}

/// Python by default.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Language {
    #[default]
    Python,
    Javascript,
    Bash,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    /// Absolute, or relative to the working directory.
    pub path: String,
    /// The byte of a long text file to start at.
    #[serde(default)]
    pub offset: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    /// Absolute, or relative to the working directory.
    pub path: String,
    /// The whole new content.
    pub content: String,
    /// Whether the content is base64, for a binary file.
    #[serde(default)]
    pub base64: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListFiles {
    /// A directory; the working directory by default.
    pub path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartProcess {
    /// A shell command line. Do not end it with `&`.
    pub command: String,
    /// Whether it gets a terminal, for a program that needs one.
    #[serde(default)]
    pub pty: bool,
    /// How many seconds to wait for its first output; 1 by default.
    pub wait: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadOutput {
    /// The number that start_process gave.
    pub id: u32,
    /// How many seconds to wait for output if there is none yet; 1 by default.
    pub wait: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SendInput {
    /// The number that start_process gave.
    pub id: u32,
    /// Sent as it is, so end a line with a newline.
    #[serde(default)]
    pub text: String,
    /// Whether the input ends after this.
    #[serde(default)]
    pub close: bool,
    /// How many seconds to wait for an answer; 1 by default.
    pub wait: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopProcess {
    /// The number that start_process gave.
    pub id: u32,
    /// The signal that asks it to stop, such as INT or KILL; TERM by default.
    pub signal: Option<String>,
}
