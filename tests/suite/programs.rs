//! Real programs, on every host that can be imitated.

use crate::support::{DEFAULTS, Host, Scratch, not_tested};

/// Runs `script` natively and then in the sandbox on each host, each time in an empty directory.
fn prints_the_same_everywhere(script: &str) {
    let script = format!("set -e\n{script}");
    let scratch = Scratch::new();
    let native =
        scratch.native("sh").args(["-c", &script]).env("HOME", scratch.path()).on(Host::User).output();
    assert_ne!(native.success(), "");
    for host in Host::all() {
        let output = Scratch::new().sh(DEFAULTS, &script).on(host).output();
        assert_eq!((output.success(), &output.stderr), (native.success(), &native.stderr), "on {host:?}");
    }
}

fn is_installed(program: &str) -> bool {
    let found = ["/usr/bin", "/usr/local/bin"]
        .iter()
        .any(|directory| std::path::Path::new(directory).join(program).exists());
    if !found {
        not_tested(&format!("{program}, which is not installed under /usr"));
    }
    found
}

#[test]
fn the_readme_example_prints_its_summary() {
    let scratch = Scratch::new();
    scratch.copy("examples/sales.csv");
    scratch.copy("examples/summarise.py");
    let line = "run --ro sales.csv --ro summarise.py --timeout 30s -- python3 summarise.py sales.csv";
    let summary = "East        660.00\nSouth       552.00\nWest        494.00\nNorth       461.60\nTotal     2,167.60\n";
    for host in Host::all() {
        assert_eq!(scratch.fumehood(line.split(' ')).on(host).output().success(), summary);
    }
}

#[test]
fn sh_and_the_core_utilities() {
    prints_the_same_everywhere(
        r#"
        mkdir -p a/b && seq 1000 | sort -r | head -n 2 > a/b/c && ln -s b a/l && cp -a a z && mv z y
        sed -i s/9/x/ y/l/c && find y | sort && cat y/b/c && rm -r a y && ls -A
        mkfifo pipe; echo through > pipe & cat pipe; wait
        printf '#!/bin/sh\necho "$0 $1"\n' > script && chmod +x script && ./script argument
        (echo complaint > /dev/stderr) 2>&1 | cat"#,
    );
}

#[test]
fn bash() {
    prints_the_same_everywhere(
        r#"bash -c '
        diff <(echo a) <(echo b); cat <<< here
        sleep 60 & kill $!; wait $!; echo $?
        trap "echo trapped" USR1; kill -USR1 $$
        coproc cat; echo round >&${COPROC[1]}; read -r word <&${COPROC[0]}; echo $word'"#,
    );
}

#[test]
fn the_process_tools() {
    if !is_installed("vmstat") {
        return;
    }
    let script = "set -e; sleep 60 & ps -eo ppid=,user=,comm= | sed -n 1p; pgrep -c -P 1; ps -o comm= -p $$; pkill -P $$
                  top -bn2 -d0.1 | grep -c ' init$'; vmstat | wc -l; free -m | awk '/Mem/ { print $2 }'
                  /sbin/sysctl -a | grep -c ^net.core.somaxconn";
    for host in Host::all() {
        let output = Scratch::new().sh(["--memory", "256M"], script).on(host).output();
        let words: Vec<_> = output.success().split_whitespace().collect();
        assert_eq!(
            (words.join(" ").as_str(), &*output.stderr),
            ("0 root init 1 sh 2 3 256 1", ""),
            "on {host:?}"
        );
    }
}

#[test]
fn lscpu_finds_each_processor() {
    let output = Scratch::new().sh(DEFAULTS, "nproc; lscpu -p=core | grep -v '#' | sort -u | wc -l").output();
    let (processors, cores) = output.success().split_once('\n').unwrap();
    assert_eq!(processors, cores.trim());
}

#[test]
fn psutil() {
    if !std::path::Path::new("/usr/lib/python3/dist-packages/psutil").exists() {
        return not_tested("psutil, which is not installed under /usr");
    }
    let code = "from psutil import *
for ask in cpu_times, cpu_stats, virtual_memory, swap_memory, disk_io_counters, net_if_stats: ask()
print([process.as_dict()['name'] for process in process_iter()], Process().status())";
    for user in ["0", "1000"] {
        let output =
            Scratch::new().run(["--user", user], ["/usr/bin/python3", "-Werror", "-c", code]).output();
        assert_eq!(output.success(), "['init', 'python3'] running\n");
    }
}

#[test]
fn python() {
    prints_the_same_everywhere(
        r#"python3 - <<'END'
import multiprocessing, os, socket, sqlite3, subprocess, tempfile
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
with tempfile.TemporaryDirectory(dir=".") as directory:
    database = sqlite3.connect(os.path.join(directory, "db"))
    database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (7)")
    print(database.execute("select x from t").fetchall())
    database.close()
left, right = socket.socketpair()
left.send(subprocess.check_output(["echo", "child"]))
print(right.recv(9), os.listdir())
END"#,
    );
}

#[test]
fn node() {
    if is_installed("node") {
        prints_the_same_everywhere(
            r#"node -e '
            fs.writeFileSync("a", child_process.execSync("echo child"));
            fs.promises.readFile("a", "utf8").then(text => console.log(text, fs.readdirSync(".")))'"#,
        );
    }
}

#[test]
fn the_c_compiler_and_what_it_builds() {
    prints_the_same_everywhere(
        r#"
        echo 'int puts(const char *); int main(void) { return puts("built") < 0; }' > a.c
        cc a.c && ./a.out"#,
    );
}

#[test]
fn git() {
    if is_installed("git") {
        prints_the_same_everywhere(
            r#"
            export GIT_AUTHOR_DATE='2020-01-01 00:00Z' GIT_COMMITTER_DATE='2020-01-01 00:00Z'
            git init -q -b main a && cd a && git config user.name test && git config user.email test@example.com
            echo one > file && git add . && git commit -qm first && git gc -q
            git clone -q . ../b && cd ../b && echo two >> file && git diff && git log --oneline"#,
        );
    }
}

#[test]
fn tar() {
    prints_the_same_everywhere(
        r#"
        mkdir -p a/b out && echo text > a/b/c && ln a/b/c a/hard && ln -s b/c a/soft && chmod 750 a/b
        touch -h -d @1000000000 a/b/c a/soft a/b a && tar czf a.tgz a && tar xpzf a.tgz -C out
        find out/a -printf '%p %y %m %T@ %l\n' | sort && stat -c %h out/a/hard"#,
    );
}
