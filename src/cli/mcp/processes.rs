//! Background processes. A thread drains each one's output, so a server never waits for the model to read its log.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use parking_lot::{Condvar, Mutex};
use rmcp::model::CallToolResult;

use super::call::Call;
use super::present::{self, MAX_TEXT};
use crate::api::excerpt::Excerpt;
use crate::error::Context;
use crate::front::Steer;
use crate::front::remote::JobRemote;
use crate::front::watch::{can_read, can_write};
use crate::{Child, Command, Error, Result, Status, Stdio};

/// Those that have ended are forgotten to make room: the oldest first, and one with unread output last.
const MAX_PROCESSES: usize = 64;
/// Output is taken for complete once there has been none for this long.
const QUIET: Duration = Duration::from_millis(100);
/// For a process that is never quiet.
const LONGEST_BURST: Duration = Duration::from_secs(1);
const INPUT_PATIENCE: Duration = Duration::from_secs(5);
const TERMINAL_SIZE: (u16, u16) = (40, 120);

#[derive(Default)]
pub struct Processes(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_id: BTreeMap<u32, Arc<Process>>,
    last_id: u32,
}

struct Process {
    job: JobRemote,
    stdin: Mutex<Option<PipeWriter>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// With the time of its last part.
    unread: Option<(Excerpt, Instant)>,
    ending: Option<Result<Status>>,
}

impl Processes {
    pub fn start(&self, mut command: Command, has_pty: bool) -> Result<u32> {
        let mut table = self.0.lock();
        table.make_room()?;
        // One pipe for both streams keeps their order.
        let (output, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).is_captured = true;
        // Python would otherwise keep its log in a buffer.
        command.env("PYTHONUNBUFFERED", "1");
        has_pty.then(|| command.pty(TERMINAL_SIZE.0, TERMINAL_SIZE.1));
        let mut child = command.spawn()?;
        child.await_start()?;
        let stdin = child.stdin.take();
        stdin
            .iter()
            .try_for_each(|pipe| fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop))
            .map_err(Error::new)?;
        let (state, changed) = Default::default();
        let process = Arc::new(Process { job: child.job.clone(), stdin: Mutex::new(stdin), state, changed });
        let shared = Arc::clone(&process);
        std::thread::Builder::new()
            .spawn(move || shared.follow(child, output))
            .context("cannot start a thread")?;
        table.last_id += 1;
        let id = table.last_id;
        table.by_id.insert(id, process);
        Ok(id)
    }

    /// Waits for output or the end, for `wait` at most.
    pub fn read(&self, id: u32, wait: Duration, call: &Call) -> Result<CallToolResult> {
        let (process, started) = (self.find(id)?, Instant::now());
        let mut first_seen = None;
        process.wait_until(call, |state| {
            let is_complete = state.unread.as_ref().is_some_and(|(_, last)| {
                last.elapsed() >= QUIET
                    || first_seen.get_or_insert_with(Instant::now).elapsed() >= LONGEST_BURST
            });
            is_complete || started.elapsed() >= wait
        })?;
        process.report(id, false)
    }

    pub fn send(&self, id: u32, mut bytes: &[u8], closes: bool) -> Result<()> {
        let process = self.find(id)?;
        let closed = || {
            Error::new(format_args!("process {id} takes no more input"))
                .mend("read_output tells whether it runs")
        };
        let mut stdin = process.stdin.lock();
        while !bytes.is_empty() {
            let pipe = stdin.as_mut().ok_or_else(closed)?;
            match pipe.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(closed()),
                Err(_) if can_write(pipe.as_fd(), INPUT_PATIENCE) => {}
                Err(_) => {
                    let unsent = bytes.len();
                    return Err(Error::new(format_args!(
                        "process {id} does not read; the last {unsent} bytes were not sent"
                    )));
                }
            }
        }
        stdin.take_if(|_| closes);
        Ok(())
    }

    pub fn stop(&self, id: u32, signal: i32, call: &Call) -> Result<CallToolResult> {
        let process = self.find(id)?;
        process.job.steer(Steer::AskToStop(signal, None));
        process.wait_until(call, |_| false)?;
        process.report(id, true)
    }

    fn find(&self, id: u32) -> Result<Arc<Process>> {
        let table = self.0.lock();
        table.by_id.get(&id).cloned().ok_or_else(|| {
            let running = table.by_id.iter().filter(|(_, process)| process.is_running());
            let ids: Vec<_> = running.map(|(id, _)| id).collect();
            Error::new(format_args!("there is no process {id}"))
                .mend(format_args!("those that run are {ids:?}"))
        })
    }
}

impl Table {
    fn make_room(&mut self) -> Result<()> {
        if self.by_id.len() >= MAX_PROCESSES {
            let ended = self.by_id.iter().filter(|(_, process)| !process.is_running());
            let chosen =
                ended.min_by_key(|(_, process)| process.state.lock().unread.is_some()).map(|(id, _)| *id);
            chosen.and_then(|id| self.by_id.remove(&id)).ok_or_else(|| {
                Error::new(format_args!("{MAX_PROCESSES} processes are running")).mend("stop one")
            })?;
        }
        Ok(())
    }
}

impl Process {
    fn is_running(&self) -> bool {
        self.state.lock().ending.is_none()
    }

    fn follow(&self, mut child: Child, mut output: PipeReader) {
        // A character that is not whole yet is held back, so that no two reads share one.
        let (mut chunk, mut held) = (vec![0; 64 << 10], 0);
        while let Ok(count @ 1..) = output.read(&mut chunk[held..]) {
            let end = held + count;
            let last = chunk[..end].utf8_chunks().last().map_or(&[][..], |last| last.invalid());
            held = if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
                last.len()
            } else {
                0
            };
            self.add_output(&chunk[..end - held]);
            chunk.copy_within(end - held..end, 0);
        }
        self.add_output(&chunk[..held]);
        let ending = child.wait();
        self.state.lock().ending = Some(ending);
        self.changed.notify_all();
        self.stdin.lock().take();
    }

    fn add_output(&self, bytes: &[u8]) {
        if !bytes.is_empty() {
            let mut state = self.state.lock();
            let (excerpt, last) =
                state.unread.get_or_insert_with(|| (Excerpt::new(MAX_TEXT), Instant::now()));
            excerpt.extend(bytes);
            *last = Instant::now();
        }
    }

    /// Also returns at the process's end.
    fn wait_until(&self, call: &Call, mut is_enough: impl FnMut(&State) -> bool) -> Result<()> {
        let mut state = self.state.lock();
        while state.ending.is_none() && !is_enough(&state) {
            self.changed.wait_for(&mut state, QUIET / 4);
            // The output stays for the next call.
            if can_read(call.cancelled()) {
                return Err(Error::new("the call was cancelled"));
            }
        }
        Ok(())
    }

    fn report(&self, id: u32, was_stopped: bool) -> Result<CallToolResult> {
        let failures = self.job.take_failures();
        let mut state = self.state.lock();
        let output = state.unread.take().map(|(excerpt, _)| excerpt);
        Ok(match state.ending.clone().transpose()? {
            Some(status) => present::ended_process(id, status, was_stopped, output),
            None => present::running_process(id, failures, output),
        })
    }
}
