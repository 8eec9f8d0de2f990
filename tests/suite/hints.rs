//! Hints after real runs, by each way that they reach a user. The MCP server's are tested with it.

use fumehood::{Policy, Sandbox};
use serde_json::{Value, json};

use crate::report::report;
use crate::support::{FUMEHOOD, Scratch};

const HINT: &str = "/work/script.py is not in the sandbox; --ro script.py would show it";

fn with_script() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("script.py", "print('hello')");
    scratch
}

#[test]
fn a_failed_run_gets_a_hint_on_a_terminal_only() {
    let scratch = with_script();
    let on_terminal = |arguments: &str| {
        let script = "import pty, sys; pty.spawn(sys.argv[1:])";
        scratch.native("python3").args(["-c", script, FUMEHOOD]).args(arguments.split(' ')).output().stdout
    };
    let screen = on_terminal("run python3 script.py");
    let hints: Vec<_> = screen.lines().filter(|line| line.contains("hint")).collect();
    assert_eq!(hints, [format!("fumehood: hint: {HINT}")]);
    assert_eq!(on_terminal("run --ro script.py python3 script.py"), "hello\r\n");
    let piped = scratch.fumehood(["run", "--result", "result", "python3", "script.py"]).output();
    assert!(!piped.exits(2).stderr.contains("hint"));
}

#[test]
fn the_result_has_hints_only_after_a_failure() {
    let scratch = with_script();
    let hints = |script, status| {
        scratch.sh(["--result", "result"], script).output().exits(status);
        serde_json::from_str::<Value>(&scratch.read("result")).unwrap()["hints"].take()
    };
    assert_eq!(hints("cat script.py", 1), json!([HINT]));
    assert_eq!(hints("cat script.py; true", 0), Value::Null);
}

#[test]
fn the_report_has_the_hints_of_the_run_and_what_is_not_implemented() {
    let scratch = with_script();
    let script = &format!(
        "python3 -c 'import ctypes; ctypes.CDLL(None).syscall({}, 1, 0)'; cat script.py",
        libc::SYS_io_setup
    );
    scratch.sh(["--audit", "log"], script).output().exits(1);
    // The report asks nothing of the host that it is made on.
    std::fs::remove_file(scratch.join("script.py")).unwrap();
    let report = report(&scratch, "log");
    assert_eq!(report["result"]["hints"], json!(["io_setup failed: not implemented in the sandbox", HINT]));
    assert_eq!(report["unimplemented"]["items"][0]["name"], "io_setup");
    let output = scratch.fumehood(["report", "log"]).output();
    assert!(output.success().contains(HINT) && output.stdout.contains("Not implemented\n  io_setup"));

    scratch.write("forged", scratch.read("log").replace("would show", r"\u001b[2J"));
    assert!(scratch.fumehood(["report", "forged"]).output().success().contains(r"script.py \x1b[2J it"));
}

#[test]
fn each_command_of_an_open_sandbox_has_its_own_hints() {
    let scratch = with_script();
    let path = scratch.join("script.py");
    let hints =
        |sandbox: &Sandbox, program| sandbox.command(program).arg(&path).output().unwrap().status.hints();
    let sandbox = Sandbox::new(&Policy::new().hints(true)).unwrap();
    assert_eq!(
        hints(&sandbox, "cat"),
        [format!("{0} is not in the sandbox; --ro {0} would show it", path.display())]
    );
    assert_eq!(hints(&sandbox, "false"), [""; 0]);
    assert_eq!(hints(&Sandbox::new(&Policy::new()).unwrap(), "cat"), [""; 0]);
}
