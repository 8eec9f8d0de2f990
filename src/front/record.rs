//! The result of a run, in the format of `--result`.

use serde::Serialize;

use super::{Outcome, Status};
use crate::Error;
use crate::audit::Text;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Record {
    version: u32,
    outcome: &'static str,
    exit_code: Option<u8>,
    signal: Option<i32>,
    wall_ms: u64,
    cpu_ms: u64,
    peak_memory_bytes: u64,
    denied: u64,
    limits_hit: Vec<String>,
    walls: Vec<String>,
    exact_limits: Vec<String>,
    /// What `fumehood run` exits with.
    status: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notices: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hints: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left_running: Vec<Text>,
}

impl Record {
    pub fn of(ending: Result<&Status, &Error>) -> Self {
        ending.map_or_else(Self::of_error, Self::of_status)
    }

    fn of_error(error: &Error) -> Self {
        let message = Some(error.to_string());
        Self { version: VERSION, outcome: "error", status: error.status(), message, ..Self::default() }
    }

    fn of_status(status: &Status) -> Self {
        let outcome = &status.outcome;
        Self {
            version: VERSION,
            outcome: outcome.name(),
            exit_code: if let Outcome::Exited(code) = outcome { Some(*code) } else { None },
            signal: if let Outcome::Signaled(signal) = outcome { Some(*signal) } else { None },
            wall_ms: status.wall_time.as_millis() as u64,
            cpu_ms: status.cpu_time.as_millis() as u64,
            peak_memory_bytes: status.peak_memory,
            denied: status.denied,
            limits_hit: status.limits_hit.clone(),
            walls: status.walls.clone(),
            exact_limits: status.exact_limits.clone(),
            status: outcome.status(),
            notices: status.notices.clone(),
            hints: status.hints(),
            message: outcome.is_imposed().then(|| outcome.to_string()).or(status.kill_reason.clone()),
            left_running: status.left_running.clone(),
        }
    }
}
