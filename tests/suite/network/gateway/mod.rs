//! `--allow-http` and `--credential`. `src/gateway/tests.rs` has the malformed requests, and the other addresses.

mod clients;
mod credentials;
mod process;
mod records;
mod rules;
mod streams;

use serde_json::{Value, json};

use super::clients::serve;
use crate::support::{Cmd, Running, Scratch};

const TOKEN: &str = "s3same/Real+Value-0123456789abcdef";
/// Sends the placeholder, and prints the body.
const CURL: &str = r#"fetch() { curl -sS -H "Authorization: Bearer $TOKEN" "$@"; }"#;

/// `tests/guests/network/token_site.py`, and a directory for the guests that visit it.
struct Site {
    server: Running,
    plain: String,
    secure: String,
    scratch: Scratch,
    _files: Scratch,
}

impl Site {
    fn new() -> Self {
        let (files, scratch) = (Scratch::new(), Scratch::new());
        let (server, [plain, secure]) = serve(&files, "token_site.py", TOKEN);
        scratch.write("site.pem", files.read("certificate.pem"));
        Self { server, plain, secure, scratch, _files: files }
    }

    /// In `text`, `$S` stands for the port of HTTPS, and `$P` for that of HTTP.
    fn expand(&self, text: &str) -> String {
        text.replace("$S", &self.secure).replace("$P", &self.plain)
    }

    /// `fumehood WORDS -- sh -ec SCRIPT`, with the real token in its own environment.
    fn command(&self, words: &[&str], script: &str) -> Cmd {
        let command = self.scratch.fumehood(words.iter().map(|word| self.expand(word))).env("TOKEN", TOKEN);
        command.args(["--", "sh", "-ec", &self.expand(&format!("{CURL}\n{script}"))])
    }

    /// A run that trusts the site, and has an audit log and a result file.
    fn sh(&self, options: &[&str], script: &str) -> Cmd {
        self.command(
            &[&["run", "--net-ca=site.pem", "--audit=audit", "--result=result"], options].concat(),
            script,
        )
    }

    /// The site's line for each request so far: the method, the target and the login, which may be `real`.
    fn visits(&mut self) -> Vec<String> {
        let mark = format!("/mark{}", fastrand::u64(..));
        self.scratch
            .native("curl")
            .args(["-s", &format!("http://127.0.0.1:{}{mark}", self.plain)])
            .output()
            .success();
        let lines = self.server.wait_for(&mark);
        lines.lines().skip(1).filter(|line| !line.contains("/mark")).map(|line| line.trim().into()).collect()
    }

    /// The given fields of each request in the log, in the order of time.
    fn requests(&self, fields: &[&str]) -> Value {
        let mut events: Vec<Value> =
            self.scratch.read("audit").lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        events.retain(|event| event["kind"] == "request");
        events.sort_by_key(|event| event["time_ns"].as_u64());
        events
            .iter()
            .map(|event| json!(fields.iter().map(|field| &event[field]).collect::<Vec<_>>()))
            .collect()
    }
}
