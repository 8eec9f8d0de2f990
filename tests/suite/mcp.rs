//! The MCP server.

use serde_json::{Value, json};

use crate::support::{Running, Scratch, with_enough_time};

fn start(scratch: &Scratch, options: &[&str]) -> Running {
    let mut server = scratch.fumehood(["mcp"]).args(options).spawn();
    let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    server
        .send(format!("{}\n", json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": client})));
    server.send(format!("{}\n", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})));
    server.wait_for("serverInfo");
    server
}

fn run_command(server: &mut Running, arguments: Value) {
    let call = json!({"name": "run_command", "arguments": arguments});
    server.send(format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})));
}

/// Ends the session, and returns what followed the answer to `initialize`.
fn answers(server: Running) -> Vec<Value> {
    server.wait().success().lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_mcp_server_runs_commands_within_the_operators_limits() {
    let scratch = Scratch::new();
    with_enough_time(|timeout| {
        let mut server = start(&scratch, &[timeout]);
        run_command(&mut server, json!({"command": "expr 6 '*' 7; sleep 600", "timeout": 600}));
        server.wait_for("timed out");
        let result = &answers(server)[0]["result"];
        assert_eq!(result["isError"], true);
        result["content"][0]["text"].as_str().unwrap().ends_with("stdout:\n42\n")
    });
}

#[test]
fn a_hint_names_the_flag_and_does_not_tell_what_the_host_has() {
    let scratch = Scratch::new();
    scratch.write("canary", "");
    let mut server = start(&scratch, &[]);
    run_command(&mut server, json!({"command": "cat canary /var/log /var/nowhere"}));
    server.wait_for("isError");
    let answers = answers(server);
    let text = answers[0]["result"]["content"][0]["text"].as_str().unwrap();
    let hint =
        |path| format!("[hint: {path} is not in the sandbox; --ro {path} would show it, if the host has it]");
    let hints: Vec<_> = text.lines().filter(|line| line.starts_with("[hint")).collect();
    assert_eq!(hints, ["/var/log", "/var/nowhere"].map(hint));
}

#[test]
fn long_output_is_shown_by_its_ends_and_endless_output_is_stopped() {
    let scratch = Scratch::new();
    let mut server = start(&scratch, &[]);
    run_command(&mut server, json!({"command": "seq 1000000 >&2; yes"}));
    server.wait_for("isError");
    let answers = answers(server);
    let text = answers[0]["result"]["content"][0]["text"].as_str().unwrap();
    assert!(text.starts_with(&format!("[{}", fumehood::Outcome::Output)), "{}", &text[..80]);
    assert!(text.contains("stderr:\n1\n2\n") && text.contains("[6868896 bytes cut;"));
    assert!(text.ends_with("\n999999\n1000000\n") && text.len() < 41_000);
}

#[test]
fn every_bad_request_is_answered_and_the_session_goes_on() {
    let ping =
        |id: &str, rest: &str| format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"{rest}}}"#).into_bytes();
    let cases = [
        (b"not JSON".to_vec(), json!([null, -32700])),
        (b"\"\xff\"".to_vec(), json!([null, -32700])),
        (ping("1", ","), json!([null, -32700])),
        (ping("2", r#","params":{"a":"\ud800"}"#), json!([2, -32700])),
        (ping("3", &format!(r#","params":{}{}"#, "[".repeat(999), "]".repeat(999))), json!([3, -32700])),
        (ping("4", &format!(r#","params":"{}""#, "x".repeat(16 << 20))), json!([4, -32600])),
        (ping("5.5", ""), json!([5.5, -32600])),
        (ping("[]", ""), json!([null, -32600])),
        (br#"{"id":"six"}"#.to_vec(), json!(["six", -32600])),
        (b"[]".to_vec(), json!([null, -32600])),
        (ping("7", ""), json!([7, null])),
    ];
    let scratch = Scratch::new();
    let mut server = start(&scratch, &[]);
    server.send("\r\n{\"method\":\"$/unknown\"}\n{\"id\":null,\"error\":1}\n");
    cases.iter().for_each(|(line, _)| server.send([line, &b"\n"[..]].concat()));
    server.wait_for(r#""id":7"#);
    let seen: Vec<_> =
        answers(server).iter().map(|answer| json!([answer["id"], answer["error"]["code"]])).collect();
    assert_eq!(seen, cases.map(|(_, answer)| answer));
}

#[test]
fn no_option_may_name_the_clients_streams() {
    for option in [["--audit", "/dev/stdout"], ["--policy", "/dev/stdin"]] {
        let scratch = Scratch::new();
        scratch
            .fumehood(["mcp"])
            .args(option)
            .spawn()
            .wait()
            .exits(125)
            .complains("the server's own messages");
    }
}
