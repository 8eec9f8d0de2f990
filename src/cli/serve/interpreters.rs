//! A client's interpreters. Each has a thread, which runs its cells in the order in which they were sent.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};

use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::wire::{CellRequest, answer};
use crate::api::interpreter::Code;
use crate::cli::job_format::{Bytes, Job};
use crate::error::Context;
use crate::front::watch::can_read;
use crate::{Cell, Error, ErrorKind, Interpreter, Result, Sandbox};

#[derive(Default)]
pub struct Interpreters {
    /// Both by the id of their request.
    queues: Mutex<HashMap<u64, mpsc::Sender<Queued>>>,
    cells: Mutex<HashMap<u64, Pending>>,
}

pub struct Queued {
    id: u64,
    request: CellRequest,
    cancel: Arc<EventFd>,
}

struct Pending {
    interpreter: u64,
    cancel: Arc<EventFd>,
}

impl Interpreters {
    pub fn add(&self, id: u64) -> mpsc::Receiver<Queued> {
        let (sender, queue) = mpsc::channel();
        self.queues.lock().insert(id, sender);
        queue
    }

    /// The body of an interpreter's thread.
    pub fn serve(&self, id: u64, python: Job, queue: mpsc::Receiver<Queued>, sandbox: &Sandbox) {
        let command = python.into_command(|program| sandbox.command(program));
        let mut interpreter = match command.and_then(|command| sandbox.interpreter_from(|_| command)) {
            Ok(interpreter) => interpreter,
            Err(error) => {
                self.queues.lock().remove(&id);
                return answer::<()>(id, Err(error));
            }
        };
        answer(id, Ok(()));
        for cell in queue {
            let result = run(&mut interpreter, &cell);
            self.cells.lock().remove(&cell.id);
            answer(cell.id, result.map(to_json));
        }
    }

    pub fn queue(&self, id: u64, request: CellRequest) -> Result<()> {
        let closed = || Error::new("the interpreter has been closed").of_kind(ErrorKind::Closed);
        let queue = self.queues.lock().get(&request.interpreter).cloned().ok_or_else(closed)?;
        let cancel = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC).context("cannot make an eventfd")?);
        self.cells
            .lock()
            .insert(id, Pending { interpreter: request.interpreter, cancel: Arc::clone(&cancel) });
        queue.send(Queued { id, request, cancel }).map_err(|_| closed())
    }

    /// Interrupts the cell of this id, or closes the interpreter.
    pub fn cancel(&self, id: u64) {
        self.queues.lock().remove(&id);
        let cells = self.cells.lock();
        let meant = cells.iter().filter(|(cell, pending)| **cell == id || pending.interpreter == id);
        meant.for_each(|(_, pending)| _ = pending.cancel.write(1));
    }

    /// Lets every thread end.
    pub fn close(&self) {
        self.queues.lock().clear();
    }
}

fn run(interpreter: &mut Interpreter, Queued { request, cancel, .. }: &Queued) -> Result<Cell> {
    if can_read(cancel.as_fd()) {
        return Err(Error::new("the cell was cancelled"));
    }
    let timeout = request.timeout.as_ref().map(|time| time.0);
    interpreter.run_captured(Code { source: &request.code, stdin: "", timeout, cancel: Some(cancel.as_fd()) })
}

fn to_json(Cell { outcome, value, stdout, stderr, error, images }: Cell) -> Value {
    let images: Vec<_> = images.into_iter().map(|image| (image.media_type, Bytes(image.data))).collect();
    let (stdout, stderr) = (Bytes(stdout), Bytes(stderr));
    json!({ "outcome": outcome, "value": value, "stdout": stdout, "stderr": stderr, "error": error, "images": images })
}
