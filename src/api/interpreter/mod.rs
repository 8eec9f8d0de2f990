//! A Python interpreter in an open sandbox, whose variables last from one cell to the next.

mod process;
mod wire;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use self::process::{OnOutput, Patience, Process, Reply};
use self::wire::Answer;
use super::excerpt::Excerpt;
use crate::front::hints::Failures;
use crate::{Command, Error, Result, Sandbox, Stdio, Wait};

/// For each of a cell's two streams.
const MAX_OUTPUT: usize = 16 << 20;
const START_PATIENCE: Duration = Duration::from_secs(60);

/// Python in a [`Sandbox`], whose variables last from one cell to the next. It needs only the guest's `python3`,
/// 3.8 or later. Dropping it gives the interpreter a second to exit, then kills it and all that it started.
///
/// ```
/// let sandbox = fumehood::Sandbox::new(&Default::default())?;
/// let mut python = sandbox.interpreter()?;
/// python.run("x = 21", None)?;
/// assert_eq!(python.run("x * 2", None)?.value.as_deref(), Some("42"));
/// # Ok::<(), fumehood::Error>(())
/// ```
pub struct Interpreter {
    command: Command,
    marker: String,
    timeout: Option<Duration>,
    /// `None` after a crash.
    process: Option<Process>,
    /// Those of the process that crashed last.
    last_failures: Failures,
}

/// What came of running some code. All of it is the guest's word.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cell {
    /// How it ended.
    pub outcome: CellOutcome,
    /// The `repr` of the last statement, if that is an expression whose value is not `None`.
    pub value: Option<String>,
    /// What was written since the last cell. Past 16 MiB, a notice takes the place of the middle.
    pub stdout: Vec<u8>,
    /// The same for standard error.
    pub stderr: Vec<u8>,
    /// The traceback, or why the cell was ended. `None` if the outcome is [`CellOutcome::Ok`].
    pub error: Option<String>,
    /// Its matplotlib figures, and whatever else it showed as an image.
    pub images: Vec<Image>,
}

/// How a [`Cell`] ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CellOutcome {
    /// It ran to its end.
    #[default]
    Ok,
    /// It raised an exception.
    Error,
    /// It was interrupted. The variables are kept.
    Timeout,
    /// The interpreter has ended, and its variables are gone. The next cell starts a new one.
    Crashed,
}

/// A picture that a [`Cell`] showed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// `image/png`, `image/jpeg` or `image/svg+xml`.
    pub media_type: &'static str,
    /// The file's bytes.
    pub data: Vec<u8>,
}

/// A cell to run.
#[derive(Default)]
pub struct Code<'a> {
    pub source: &'a str,
    pub stdin: &'a str,
    pub timeout: Option<Duration>,
    /// The cell is interrupted once this is readable.
    pub cancel: Option<BorrowedFd<'a>>,
}

impl Sandbox {
    /// Starts the guest's `python3` as an [`Interpreter`].
    pub fn interpreter(&self) -> Result<Interpreter> {
        self.interpreter_from(|sandbox| sandbox.command("python3"))
    }

    /// The same for another Python, or with another environment or working directory.
    pub fn interpreter_from(&self, python: impl FnOnce(&Self) -> Command) -> Result<Interpreter> {
        let (mut command, marker) = (python(self), format!("{:016x}", fastrand::u64(..)));
        // The policy's timeout is for each cell.
        command.args(["-u", "-c", wire::BOOTSTRAP, &marker]).timeout(Duration::MAX).wait =
            Some(Wait::Command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let process = Some(start(&command, &marker)?);
        Ok(Interpreter {
            command,
            marker,
            timeout: self.policy.lock().limits.timeout,
            process,
            last_failures: Failures::default(),
        })
    }
}

impl Interpreter {
    /// Runs a cell. After `timeout`, or else the policy's, it gets `KeyboardInterrupt`. If it runs for 3 s more, the
    /// interpreter is killed.
    ///
    /// # Errors
    /// If the sandbox has ended, or no new interpreter starts after a crash. A cell that fails is no error.
    pub fn run(&mut self, code: &str, timeout: Option<Duration>) -> Result<Cell> {
        self.run_captured(Code { source: code, timeout, ..Code::default() })
    }

    pub(crate) fn run_captured(&mut self, code: Code) -> Result<Cell> {
        let mut excerpts = [MAX_OUTPUT; 2].map(Excerpt::new);
        let cell = self.run_watched(code, &mut |stream, bytes| excerpts[stream].extend(bytes))?;
        let [stdout, stderr] = excerpts.map(Excerpt::into_bytes);
        Ok(Cell { stdout, stderr, ..cell })
    }

    /// The output goes to `on_output` as it comes, and not into the cell.
    pub(crate) fn run_watched(&mut self, code: Code, on_output: OnOutput) -> Result<Cell> {
        let mut process = self.process.take().map_or_else(|| start(&self.command, &self.marker), Ok)?;
        let timeout = code.timeout.or(self.timeout);
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let patience = Patience { deadline, cancel: code.cancel };
        let reply = process.ask(wire::request(code.source, code.stdin), patience, on_output)?;
        let why = match timeout.filter(|_| deadline.is_some_and(|deadline| Instant::now() >= deadline)) {
            Some(timeout) => format!("timed out after {timeout:?}"),
            None => "was cancelled".into(),
        };
        let how = match reply {
            Reply::Answered { answer, was_interrupted } => {
                match cell(answer, was_interrupted.then_some(&why)) {
                    Ok(cell) => {
                        self.process = Some(process);
                        return Ok(cell);
                    }
                    Err(error) => format!("The interpreter {error}, and was killed"),
                }
            }
            Reply::Misbehaved(error) => format!("The interpreter {error}, and was killed"),
            Reply::Unresponsive => {
                format!("The cell {why} and ignored the interrupt, so the interpreter was killed")
            }
            Reply::Died => format!("The interpreter ended ({})", self.ending_of(&mut process)?),
            Reply::WasGone => {
                format!(
                    "The cell was not run, since the interpreter had ended ({})",
                    self.ending_of(&mut process)?
                )
            }
        };
        let error =
            Some(format!("{how}. Its state is gone: the next cell starts with no variables or imports.\n"));
        Ok(Cell { outcome: CellOutcome::Crashed, error, ..Cell::default() })
    }

    fn ending_of(&mut self, process: &mut Process) -> Result<crate::Outcome> {
        let status = process.child.wait()?;
        self.last_failures = status.failures;
        Ok(status.outcome)
    }

    /// What was refused or missing since this was last asked.
    #[cfg(feature = "mcp")]
    pub(crate) fn take_failures(&mut self) -> Failures {
        let last = std::mem::take(&mut self.last_failures);
        self.process.as_ref().map_or(last, |process| process.child.job.take_failures())
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.process.take().into_iter().for_each(Process::end);
    }
}

impl std::fmt::Debug for Interpreter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Interpreter").field("is_running", &self.process.is_some()).finish_non_exhaustive()
    }
}

fn start(command: &Command, marker: &str) -> Result<Process> {
    let (mut process, mut complaints) = (Process::start(command, marker)?, Excerpt::new(1000));
    let patience = Patience { deadline: Some(Instant::now() + START_PATIENCE), cancel: None };
    let why = match process.ask(wire::modules(), patience, &mut |_, bytes| complaints.extend(bytes))? {
        Reply::Answered { .. } => return Ok(process),
        Reply::Died | Reply::WasGone => process.child.wait()?.outcome.to_string(),
        Reply::Unresponsive => "did not answer".into(),
        Reply::Misbehaved(error) => error.to_string(),
    };
    let complaints = String::from_utf8_lossy(&complaints.into_bytes()).into_owned();
    let last_words = complaints.trim().lines().last().map(|line| format!(": {line}")).unwrap_or_default();
    Err(Error::new(format_args!(
        "cannot start the interpreter, which needs Python 3.8 or later: {why}{last_words}"
    )))
}

/// `interruption` is why the cell was interrupted, if it was.
fn cell(answer: Answer, interruption: Option<&String>) -> Result<Cell> {
    let images = answer.images()?;
    let (outcome, error) = match (interruption, answer.error) {
        (Some(why), traceback) => {
            let notice = format!("The cell {why} and was interrupted. The variables are kept.\n");
            (CellOutcome::Timeout, Some(traceback.unwrap_or_default() + &notice))
        }
        (None, Some(traceback)) => (CellOutcome::Error, Some(traceback)),
        (None, None) => (CellOutcome::Ok, None),
    };
    Ok(Cell { outcome, value: answer.value, error, images, ..Cell::default() })
}
