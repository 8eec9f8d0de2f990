//! The messages between `fumehood serve` and the Python package.
//!
//! Each line is `{"id": N, "request": …}`, and is answered, in any order, by `{"id": N, "ok": …}` or
//! `{"id": N, "error": {"kind": …, "message": …}}`. The answer with id 0 says that the sandbox is open.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cli::job_format::{Bytes, Job};
use crate::front::WindowSize;
use crate::policy::Time;
use crate::{ErrorKind, Result};

#[derive(Deserialize)]
pub struct Line {
    pub id: u64,
    pub request: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Run(Job),
    /// Its three streams have been sent on the socket for descriptors. It is answered twice: with the process
    /// id, and then under `end_id` as `Run` is.
    Spawn(Spawn),
    /// These four act on the request of the same id, and have no answer of their own.
    Kill,
    Stop,
    Signal(i32),
    Resize(WindowSize),
    /// Starts an interpreter, which goes by the id of this request. `end_id` is answered when it has ended.
    Interpreter {
        python: Job,
        end_id: u64,
    },
    Cell(CellRequest),
    Read {
        path: Bytes,
    },
    Write {
        path: Bytes,
        content: Bytes,
    },
    List {
        path: Bytes,
    },
    Changes {},
    Network {
        allow: Vec<String>,
        deny: Vec<String>,
        #[serde(default)]
        http: Vec<String>,
    },
    Snapshot {
        path: Bytes,
    },
    /// Answered with a snapshot for `--fork-of`, which lasts until this request gets a `Kill`.
    Fork {},
    Close,
}

#[derive(Deserialize)]
pub struct Spawn {
    pub job: Job,
    pub end_id: u64,
    pub pty: Option<WindowSize>,
    pub is_captured: bool,
}

#[derive(Deserialize)]
pub struct CellRequest {
    pub interpreter: u64,
    pub code: String,
    pub timeout: Option<Time>,
}

pub fn answer<T: Serialize>(id: u64, result: Result<T>) {
    let reply = match result {
        Ok(value) => json!({ "id": id, "ok": value }),
        Err(error) => {
            let kind = match error.kind() {
                ErrorKind::NotFound => "not_found",
                ErrorKind::NotExecutable => "not_executable",
                ErrorKind::Closed => "closed",
                ErrorKind::Other => "other",
            };
            json!({ "id": id, "error": { "kind": kind, "message": error.to_string() } })
        }
    };
    // A client that has gone is noticed by the end of its requests.
    let _ = io::stdout().write_all(format!("{reply}\n").as_bytes());
}
