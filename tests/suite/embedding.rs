//! The library, `batch`, the MCP server and the Python package.

use std::time::Duration;

use fumehood::{Command, ErrorKind, FileKind, Outcome, Policy, Sandbox};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{FUMEHOOD, Host, Scratch, in_repository};

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn threads_start_sandboxes_and_share_one() {
    let shared = std::thread::spawn(|| Sandbox::new(&Policy::new()).unwrap()).join().unwrap();
    std::thread::scope(|scope| {
        for word in ["a", "b", "c", "d"] {
            let shared = &shared;
            scope.spawn(move || {
                for mut command in [Command::new("cat"), shared.command("cat"), shared.command("cat")] {
                    assert_eq!(command.input(word).output().unwrap().stdout, word.as_bytes());
                }
            });
        }
    });
}

#[test]
fn a_timeout_ends_one_command_and_closing_ends_all() {
    let sandbox = Sandbox::new(&Policy::new()).unwrap();
    let mut bystander = sandbox.command("sleep").arg("600").spawn().unwrap();
    let status = sandbox.command("sleep").arg("600").timeout(Duration::from_millis(100)).status().unwrap();
    assert_eq!(status.outcome, Outcome::Timeout);
    assert!(sandbox.command("true").status().unwrap().success());
    assert!(bystander.try_wait().unwrap().is_none());
    let mut late = sandbox.command("true");
    sandbox.close().unwrap();
    assert_eq!(bystander.wait().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(late.status().unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn memory_ends_a_command_and_cpu_time_is_spent_for_good() {
    let sandbox = Sandbox::new(&Policy::new().memory(64 << 20).cpu_time(Duration::from_secs(2))).unwrap();
    let python = |code| sandbox.command("python3").args(["-c", code]).status().unwrap().outcome;
    assert_eq!(python("import time; hoard = b'x' * (256 << 20); time.sleep(60)"), Outcome::Memory);
    assert_eq!(python("pass"), Outcome::Exited(0));
    assert_eq!(python("while True: pass"), Outcome::Cpu);
    assert_eq!(python("import time; time.sleep(60)"), Outcome::Cpu);
}

#[test]
fn the_commands_of_an_open_sandbox_share_its_limit_on_output() {
    let sandbox = Sandbox::new(&Policy::new().max_output(6)).unwrap();
    let echo = || sandbox.command("echo").arg("abc").output().unwrap();
    let endings = [echo(), echo(), echo()].map(|output| (output.status.outcome, output.stdout));
    let expected = [(Outcome::Exited(0), "abc\n"), (Outcome::Output, "ab"), (Outcome::Output, "")];
    assert_eq!(endings, expected.map(|(outcome, text)| (outcome, text.into())));
    assert!(sandbox.command("true").status().unwrap().success());
}

#[test]
fn a_job_of_a_batch_inherits_neither_the_limits_nor_the_faults_of_the_one_before() {
    let scratch = Scratch::new();
    let hoard = "python3 -c 'import time; hoard = b\"x\" * (400 << 20); time.sleep(60)'";
    let scripts = ["true", "head -c 100M /dev/zero > big", hoard, "kill -9 $$", "true", hoard, "true"];
    scratch
        .write("jobs", scripts.map(|script| json!({"command": ["sh", "-c", script]}).to_string()).join("\n"));
    let batch = scratch.fumehood(["batch", "--jobs", "1", "--memory", "256M", "jobs"]).output();
    let results = json_lines(batch.success());
    let outcomes: Vec<_> = results.iter().map(|result| &result["outcome"]).collect();
    assert_eq!(outcomes, ["exited", "exited", "memory", "signaled", "exited", "memory", "exited"]);
    assert_eq!(results[0]["exact_limits"], results[6]["exact_limits"]);
}

#[test]
fn files_are_reached_with_the_guests_rights() {
    let scratch = Scratch::new();
    let canary = scratch.write("canary", "safe");
    let policy = Policy::new().read_only(scratch.write("given", "given"), "/work/given");
    let sandbox = Sandbox::new(&policy).unwrap();
    let script = format!("ln -s {} link; mkfifo fifo; truncate -s 300M huge; mkdir d", canary.display());
    assert!(sandbox.command("sh").args(["-c", &script]).status().unwrap().success());

    assert_eq!(sandbox.read("link").unwrap_err().kind(), ErrorKind::NotFound);
    assert!(sandbox.write("link", "x").is_err());
    assert_eq!(scratch.read("canary"), "safe");
    assert!(sandbox.write("given", "x").unwrap_err().to_string().contains("Read-only"));
    assert_eq!(sandbox.read("d/../given").unwrap(), b"given");
    for (path, why) in [
        ("fifo", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        ("huge", "larger than"),
        ("d", "Is a directory"),
    ] {
        assert!(sandbox.read(path).unwrap_err().to_string().contains(why), "{path}");
    }
    let kinds: Vec<_> = sandbox.read_dir(".").unwrap().iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [FileKind::Folder, FileKind::Other, FileKind::File, FileKind::File, FileKind::Symlink]);
}

#[test]
fn each_line_of_a_batch_gets_its_own_result() {
    let scratch = Scratch::new();
    let jobs = scratch.copy("tests/samples/batch-v1.jsonl");
    let mut results = json_lines(scratch.fumehood(["batch", "--jobs", "3"]).arg(jobs).output().success());
    results.sort_by_key(|result| result["line"].as_u64());
    let seen: Vec<_> =
        results.iter().map(|r| json!([r["line"], r["id"], r["outcome"], r["status"], r["stdout"]])).collect();
    let expected = [
        json!([1, "all", "exited", 3, "in file"]),
        json!([2, 2, "exited", 0, {"base64": "/wA="}]),
        json!([4, null, "error", 125, ""]),
        json!([5, [5], "error", 125, ""]),
        json!([6, null, "error", 127, ""]),
        json!([7, null, "timeout", 124, ""]),
        json!([8, null, "exited", 0, ""]),
    ];
    assert_eq!(seen, expected);
    assert_eq!(results[0]["stderr"], "value /tmp/a\n");
    assert!(results[3]["message"].as_str().unwrap().contains("comand"));
}

#[test]
fn an_id_comes_back_as_it_was_written() {
    let ids = [
        "123456789012345678901234567890",
        "-0.10000000000000000000001",
        r#"{"b":[18446744073709551616],"id":"}"}"#,
    ];
    let jobs = ids.map(|id| format!(r#" {{"env": {{"id": "1"}}, "id" : {id} , "command": ["true"]}}"#));
    let batch = Scratch::new().fumehood(["batch", "--jobs", "1"]).stdin(jobs.join("\n")).output();
    assert_eq!(json_lines(batch.success()).len(), ids.len());
    for (line, id) in batch.stdout.lines().zip(ids) {
        assert!(line.contains(&format!(r#""id":{id},"version":1,"outcome":"exited""#)), "{line}");
    }
}

#[test]
fn a_path_that_is_too_long_is_refused_in_few_words() {
    let (sandbox, path) = (Sandbox::new(&Policy::new()).unwrap(), "a/".repeat(20_000) + "x");
    let errors = [sandbox.write(&path, "").err(), sandbox.read(&path).err(), sandbox.read_dir(&path).err()];
    for error in errors.map(|error| error.unwrap().to_string()) {
        assert!(error.ends_with("has 40001 bytes, over the limit of 4095") && error.len() < 200, "{error}");
    }
    assert!(sandbox.read_dir(".").unwrap().is_empty());
}

#[test]
fn a_batch_refuses_bad_options_once() {
    let scratch = Scratch::new();
    scratch.fumehood(["batch", "--ro", "missing"]).output().exits(125).complains("missing");
    scratch.fumehood(["batch", "--out", "out"]).output().exits(125).complains("cannot share --out");
}

#[test]
fn an_interrupted_batch_reports_the_jobs_that_it_killed() {
    let scratch = Scratch::new();
    scratch.mkdir("shared");
    let mut running = scratch.fumehood(["batch", "--jobs", "2", "--rw", "shared"]).spawn();
    running.send("{\"command\": [\"sh\", \"-c\", \"touch shared/started; sleep 600\"]}\n");
    crate::support::eventually("the job starts", || scratch.join("shared/started").exists());
    running.signal(Signal::SIGTERM);
    assert_eq!(json_lines(&running.wait().exits(143).stdout)[0]["outcome"], "signaled");
}

#[test]
fn the_python_package_passes_its_tests() {
    let scratch = Scratch::new();
    let tests = scratch
        .native("python3")
        .args(["-B", "-m", "unittest", "discover", "-s"])
        .arg(in_repository("python/tests"));
    tests
        .env("PYTHONPATH", in_repository("python"))
        .env("FUMEHOOD_BINARY", FUMEHOOD)
        .output()
        .complains("\nOK")
        .success();
}

#[test]
fn lack_of_memory_kills_the_biggest_command_alone() {
    let script = "import fumehood
hold = 'import sys; held = b\"x\" * (int(sys.argv[1]) << 20); print(flush=True); input()'
with fumehood.Sandbox(memory='200M', timeout=60) as box:
    def holding(megabytes):
        process = box.spawn(['python3', '-c', hold, str(megabytes)])
        process.stdout.readline()
        return process
    # A cgroup's limit is the kernel's until a file has been written, and measured from then on.
    for _ in range(2):
        small, big, newcomer = holding(1), holding(130), holding(70)
        big.wait()
        runaway = holding(900)
        runaway.wait()
        box.run(['sh', '-c', 'echo > file'])
        for process in small, newcomer:
            process.communicate('\\n')
        print(*(process.result.outcome for process in (small, big, newcomer, runaway)))";
    for host in [Host::AsIs, Host::BAREST] {
        let scratch = Scratch::new();
        scratch.native("cp").arg("-r").arg(in_repository("python/fumehood")).arg(".").output().success();
        let run = scratch.native("python3").args(["-Bc", script]).env("FUMEHOOD_BINARY", FUMEHOOD).on(host);
        assert_eq!(run.output().success(), "exited memory exited memory\n".repeat(2), "{host:?}");
    }
}
