//! JSON-RPC on standard input and output, a message to a line.
//!
//! rmcp's own transport drops a line that it cannot parse, which leaves the client waiting.

use std::io::{self, BufRead, Read, Write};

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::cli::job_format::id_as_written;

const MAX_LINE: usize = 16 << 20;

pub struct Lines(mpsc::Receiver<ClientJsonRpcMessage>);

impl Lines {
    pub fn start() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel(1);
        // If either stream fails, the client is gone, as at the end of the input.
        std::thread::Builder::new().spawn(move || listen(&sender))?;
        Ok(Self(receiver))
    }
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + 'static {
        // A blocking task writes the whole line even if this future is dropped.
        let write = move || write_line(&serde_json::to_string(&message)?);
        async { tokio::task::spawn_blocking(write).await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.0.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

fn listen(messages: &mpsc::Sender<ClientJsonRpcMessage>) -> io::Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let parsed = if line.len() > MAX_LINE && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            let cause = format!("the message is longer than {} MiB", MAX_LINE >> 20);
            Err(refusal(id_as_written(text), ErrorCode::INVALID_REQUEST, cause))
        } else {
            parse(text)
        };
        match parsed {
            Ok(Some(message)) => messages.blocking_send(message).map_err(io::Error::other)?,
            Ok(None) => {}
            Err(answer) => write_line(&answer)?,
        }
    }
}

/// The error is the answer to send. A blank line, and a bad notification or response, get none.
fn parse(text: &[u8]) -> Result<Option<ClientJsonRpcMessage>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let value: Value = serde_json::from_slice(text).map_err(|error| {
        // JSON that is only nested too deeply, or has half a surrogate pair, still has an id to trust.
        let id = serde_json::from_slice::<IgnoredAny>(text).ok().and_then(|_| id_as_written(text));
        refusal(id, ErrorCode::PARSE_ERROR, format!("cannot parse the message: {error}"))
    })?;
    let has = |field| value.get(field).is_some();
    let is_notification = value["method"].is_string() && !has("id");
    let is_response = !has("method") && (has("result") || has("error"));
    match serde_json::from_slice(text) {
        Ok(request @ ClientJsonRpcMessage::Request(_)) => Ok(Some(request)),
        other if is_notification || is_response => Ok(other.ok()),
        _ => {
            let id = id_as_written(text);
            let cause = "not a JSON-RPC 2.0 request whose id is a string or a 64-bit integer";
            Err(refusal(id, ErrorCode::INVALID_REQUEST, cause.into()))
        }
    }
}

fn refusal(id: Option<String>, code: ErrorCode, cause: String) -> String {
    let is_id = |id: &String| id.starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit());
    let (id, error) = (id.filter(is_id).unwrap_or("null".into()), json!(ErrorData::new(code, cause, None)));
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}
