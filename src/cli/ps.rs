//! `fumehood ps`: the user's named sandboxes, and what they use.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use indicatif::{FormattedDuration, HumanBytes};
use serde::Serialize;

use super::print;
use crate::Result;
use crate::audit::{Text, printable_json, shell_word};
use crate::front::control::{self, Client, Description};
use crate::policy::Publish;
use crate::protocol::Consumption;

const VERSION: u32 = 1;
const HEADINGS: [&str; 9] = ["NAME", "PID", "UP", "PROCESSES", "CPU", "MEMORY", "DISK", "PORTS", "COMMAND"];

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    version: u32,
    name: String,
    pid: i32,
    #[serde(flatten)]
    state: State,
}

#[derive(Serialize)]
#[serde(untagged)]
enum State {
    Running {
        command: Vec<Text>,
        started_unix_ms: u64,
        /// From the guest's port to the host's.
        ports: BTreeMap<u16, u16>,
        published: Vec<Publish>,
        #[serde(flatten)]
        consumption: Consumption,
    },
    /// It is closing, or its process has been stopped.
    Silent { error: String },
}

pub fn execute(args: &Args) -> Result<ExitCode> {
    // One may end between the listing and the connection.
    let clients = control::list()?.into_iter().filter_map(|name| Client::connect(&name).ok());
    let rows: Vec<_> = clients.map(Row::of).collect();
    if args.json {
        return print(|out| writeln!(out, "{}", printable_json(serde_json::to_string(&rows)?)));
    }
    let lines: Vec<_> = [HEADINGS.map(String::from)].into_iter().chain(rows.iter().map(Row::cells)).collect();
    print(|out| write_table(out, &lines))
}

impl Row {
    fn of(client: Client) -> Self {
        let state = match client.describe() {
            Ok(Description { command, started_unix_ms, published, consumption, .. }) => {
                let ports = Publish::by_guest_port(&published).into_iter();
                let ports = ports.map(|(guest, host)| (guest, host.port())).collect();
                State::Running { command, started_unix_ms, ports, published, consumption }
            }
            Err(error) => State::Silent { error: error.to_string() },
        };
        Self { version: VERSION, name: client.name, pid: client.pid, state }
    }

    fn cells(&self) -> [String; HEADINGS.len()] {
        let mut cells = HEADINGS.map(|_| "-".to_owned());
        let [name, pid, up, processes, cpu, memory, disk, ports, last] = &mut cells;
        (*name, *pid) = (self.name.clone(), self.pid.to_string());
        match &self.state {
            State::Silent { error } => *last = format!("({error})"),
            State::Running { command, started_unix_ms, published, consumption: used, .. } => {
                let started = SystemTime::UNIX_EPOCH + Duration::from_millis(*started_unix_ms);
                *up = FormattedDuration(started.elapsed().unwrap_or_default()).to_string();
                (*processes, *cpu) =
                    (used.processes.to_string(), format!("{:.1} s", used.cpu_ms as f64 / 1e3));
                [*memory, *disk] = [used.memory_bytes, used.disk_bytes].map(|it| HumanBytes(it).to_string());
                *ports = joined(published.iter().map(ToString::to_string), ",");
                *last = joined(command.iter().map(|word| shell_word(&word.to_bytes())), " ");
            }
        }
        cells
    }
}

fn joined(words: impl Iterator<Item = String>, separator: &str) -> String {
    words.reduce(|text, word| text + separator + &word).unwrap_or_else(|| "-".into())
}

fn write_table<const N: usize>(out: &mut dyn Write, lines: &[[String; N]]) -> io::Result<()> {
    let widths: [_; N] = std::array::from_fn(|at| lines.iter().map(|line| line[at].len()).max().unwrap_or(0));
    for line in lines {
        for (cell, width) in line.iter().zip(widths).take(N - 1) {
            write!(out, "{cell:width$}  ")?;
        }
        writeln!(out, "{}", line[N - 1])?;
    }
    Ok(())
}
