//! The network's rules, limits and records. `tests/guests/calls/sockets.c` compares the calls with Linux.

pub mod clients;
mod closed;
mod crowd;
mod gateway;
mod loopback;
pub mod peer;
mod proxy;
mod relay;

use serde_json::{Value, json};

use crate::support::{Cmd, Scratch};

/// What the scripts share. `attempt` prints what a function returns, or the name of its error.
const PRELUDE: &str = "
import errno, select, socket, sys
def attempt(act, *args):
    try: print(act(*args), flush=True)
    except socket.gaierror: print('no such name', flush=True)
    except OSError as error: print(errno.errorcode[error.errno], flush=True)
def ask(host, port):
    with socket.create_connection((host, port)) as s:
        s.sendall(b'hello')
        s.shutdown(socket.SHUT_WR)
        return s.makefile().read()
";

/// Runs a script with an audit log and a result file.
fn python(scratch: &Scratch, options: &[&str], script: &str) -> Cmd {
    let records = ["--audit=audit", "--result=result"];
    scratch.run(records.iter().chain(options), ["python3", "-c", &format!("{PRELUDE}\n{script}")])
}

/// The given fields of each event that left the sandbox or was refused on its way, in the order of time.
fn events(scratch: &Scratch, fields: &[&str]) -> Value {
    let log = scratch.read("audit");
    let mut events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    events.retain(|event| {
        event["rule"].is_string() && (event["host"].is_string() || event["address"].is_string())
    });
    events.sort_by_key(|event| event["time_ns"].as_u64());
    events.iter().map(|event| json!(fields.iter().map(|field| &event[field]).collect::<Vec<_>>())).collect()
}
