use std::path::Path;

use clap::{Args, FromArgMatches};

use super::*;
use crate::kernel::abi::Errno;
use crate::kernel::table;

const SAMPLE: &str = include_str!("../../tests/samples/policy-v1.toml");

fn errno(policy: &str, name: &str, args: &[u64]) -> Option<Errno> {
    let mut registers = [0; 6];
    registers[..args.len()].copy_from_slice(args);
    let rules = Policy::from_toml(policy).unwrap().to_rules().unwrap();
    rules.decide(table::named(name).unwrap(), &registers).map(|fail| fail.errno)
}

fn complaint(policy: &str) -> String {
    Policy::from_toml(policy).unwrap_err().to_string()
}

#[test]
fn the_sample_of_version_1_keeps_its_meaning() {
    assert_eq!(
        Policy::from_toml(SAMPLE).unwrap().to_flags(&Policy::new()).join(" "),
        "--rootfs image --ro data/sales.csv --ro /opt/models --cow .:/src --rw cache:/var/cache/app \
         --tool cargo --tool venv/bin/python --hide .env --out results --changes after --resume before \
         --cwd /src --env TZ=UTC --env CI --secret API_KEY --user 0:100 --timeout 2m --cpu-time 1500ms \
         --max-output 1M --cpus 2 --memory 256M --disk 1536M --pids 64 --allow-net example.org:443 \
         --allow-net *.example.org:443 --allow-net 192.0.2.0/24:5432 --allow-net [2001:db8::1]:80 \
         --publish 127.0.0.1:8080:80 --net-rate 1M --net-bytes 1G --net-connections 10 --trap all \
         --walls required --on-deny kill --fault write=ENOSPC,nth=3,path=*.{log,csv},rate=0.5 --seed 7 \
         --allow-exec /usr/bin/python3* --deny sync,syncfs=eacces --default deny=ENOSYS --allow @io \
         --allow socket if domain == AF_UNIX"
    );
}

#[test]
fn a_policy_survives_being_written_and_serialized() {
    let policy =
        Policy::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/policy-v1.toml")).unwrap();
    let policy = policy.env("ODD", "\"\\\n\u{1b}\u{202e}é'");
    let written = policy.to_toml("a\rb", &Remarks::new());
    assert!(!written.contains(['\u{1b}', '\u{202e}', '\r']));
    assert_eq!(Policy::from_toml(&written).unwrap(), policy);
    assert_eq!(serde_json::from_str::<Policy>(&serde_json::to_string(&policy).unwrap()).unwrap(), policy);
}

/// A policy in which the builder has set every option.
fn built() -> Result<Policy> {
    let second = Duration::from_secs(1);
    let files =
        Policy::new().read_only("/a", "a").copy_on_write("/b", "/b").read_write("/c", "c").tool("cargo");
    let files = files.out("/d").hide(".env").rootfs("/e").changes("/f").resume("/g");
    let files = files.image("/i:v1").entrypoint("").snapshot("/j").from_snapshot("/k");
    let guest = files.cwd("/b").env("A", "1").secret("KEY").user(1, 2).hostname("web");
    let guest = guest.name("007").service(true).stop_timeout(Duration::ZERO).wait(Wait::All);
    let limits = guest.timeout(second).cpu_time(2 * second).max_output(3).cpus(4).memory(5).disk(6).pids(7);
    let network = limits.net(Net::None).allow_net("example.org:1")?.deny_net("*:*")?.publish("2:3")?;
    let network = network.allow_http("GET https://a.test/*")?.credential("A_KEY=a.test")?.net_ca("/l");
    let network = network.net_proxy("http://me@b.test:1")?.net_rate(8).net_bytes(9).net_connections(10);
    let calls = network.allow_exec("/bin/*").deny("mkdir")?.default_action("deny=EIO")?.allow("@io")?;
    let calls = calls.fault("read=EIO")?.seed(11).on_deny(OnDeny::Kill).trap(Trap::All).walls(Walls::None);
    let calls = calls.fast_calls(false).decoy_secrets(true).capture("/m").capture_max(13);
    Ok(calls.audit("/h", crate::Level::Trace).audit_max(12).audit_append(true))
}

#[test]
fn the_builder_the_flags_and_the_file_have_the_same_options() {
    let policy = built().unwrap();
    let flags = policy.to_flags(&Policy::new());
    for setting in options::all() {
        let is_its = |flag: &String| flag.split('=').next() == Some(&format!("--{}", setting.name));
        assert!(flags.iter().any(is_its), "`built` does not set {}", setting.name);
    }
    let matches = Flags::augment_args(clap::Command::new("run").no_binary_name(true)).get_matches_from(flags);
    let mut parsed = Policy::new();
    Flags::from_arg_matches(&matches).unwrap().apply(&mut parsed).unwrap();
    assert_eq!(parsed, policy);

    // A file is validated as it is read, and `net = "none"` contradicts `allow-net`.
    for policy in [policy.net(Net::Loopback).command(["sh", "-c", "\"\n"]), Policy::new().net(Net::None)] {
        assert_eq!(Policy::from_toml(&policy.to_toml("", &Remarks::new())).unwrap(), policy);
    }
}

#[test]
fn the_builder_is_checked_as_the_flags_are() {
    let new = Policy::new;
    for (policy, expected) in [
        (new().memory(0), "must be more than 0"),
        (new().net_rate(0), "must be more than 0"),
        (new().cpus(0), "must be more than 0"),
        (new().pids(0), "must be more than 0"),
        (new().user(u32::MAX, 0), "is not UID[:GID]"),
        (new().env("A", "\0"), "NUL byte"),
        (new().name("../a"), "cannot be the name"),
        (new().hostname("a\nb"), "is not a host name"),
        (new().credential("A=a.test").unwrap().secret("A"), "cannot be passed on too"),
        (new().credential("A=a.test").unwrap().net(Net::None), "--allow-http and --credential need"),
        (new().hide(".."), "can match nothing"),
        (new().allow("read").unwrap(), "has no effect"),
    ] {
        assert!(policy.validate().unwrap_err().to_string().contains(expected), "{policy:?}");
    }
    assert!(new().allow("read=EIO").is_err());
    // A caller may compute these, so they stay valid although no flag can spell them.
    new().timeout(Duration::ZERO).cpu_time(Duration::MAX).disk(u64::MAX).validate().unwrap();
}

#[test]
fn a_secret_is_written_without_its_value() {
    assert!(
        !Policy::new().env("KEY", "sesame").secret("KEY").to_toml("", &Remarks::new()).contains("sesame")
    );
    assert!(!complaint("secret = ['KEY=sesame']").contains("sesame"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let directory = tempfile::tempdir().unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(directory.path().join("p"), bytes).unwrap();
        Policy::from_file(directory.path().join("p")).map_err(|error| error.to_string())
    };
    let clean = read(SAMPLE.as_bytes());
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    assert_eq!(read(windows.as_bytes()), clean);
    assert_eq!(read(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), clean);
    assert_eq!(clean.unwrap().mounts[0].host, directory.path().join("data/sales.csv"));
    assert!(read(b"\n").unwrap_err().contains("is empty"));
    assert!(read(&[b'#'; (1 << 20) + 1]).unwrap_err().contains("1 MiB"));
}

#[test]
fn errors_point_at_the_line_and_suggest_a_name() {
    for (policy, expected) in [
        ("\nmemroy = '1G'", "line 2: unknown key `memroy`; did you mean `memory`?"),
        ("allow_net = []", "did you mean `allow-net`?"),
        ("deny = [\n'read',\n'mkdri',\n]", "line 3: unknown syscall `mkdri`; did you mean `mkdir`?"),
        ("deny = ['network']", "did you mean `@network`?"),
        ("deny = ['read=EACCESS']", "did you mean `EACCES`?"),
        ("deny = ['socket if domain == AF_INT']", "did you mean `AF_INET`?"),
        ("deny = ['read if size > 1']", "`read(fd, buf, count)` has no argument `size`"),
        ("deny = ['openat if path == /etc']", "never what it points to"),
        ("command = 'nginx -g x'", "expected a list"),
        ("\ncommand = []", "line 2: the command is empty"),
        ("service = 'perhaps'", "neither true nor false"),
        ("name = true", "expected a string"),
        ("deny = 'read'", "expected a list"),
        ("\n\ntimeout = 'soon'", "line 3: `soon` is not a time"),
        ("[limits]\npids = 1", "line 1: unknown section `limits`"),
        ("version = 2", "only policies of `version = 1`"),
        ("allow = ['read']", "set `default` to \"deny\""),
        ("ro = ['a/x', 'b/x']", "both mounted at /work/x"),
        ("allow-exec = ['python3']", "not an absolute guest path"),
        (&format!("ro = {}", "[".repeat(100_000)), "line 1"),
    ] {
        assert!(complaint(policy).contains(expected), "{}", complaint(policy));
    }
}

#[test]
fn deny_outranks_allow_and_the_table_keeps_its_errnos() {
    let policy = "default = 'deny=EACCES'\nallow = ['@io']\ndeny = ['write=EIO if fd > 2', 'bpf']";
    assert_eq!(errno(policy, "write", &[1]), None);
    assert_eq!(errno(policy, "write", &[3]), Some(Errno::EIO));
    assert_eq!(errno(policy, "mkdirat", &[]), Some(Errno::EACCES));
    assert_eq!(errno(policy, "bpf", &[]), Some(Errno::EPERM));
    assert_eq!(errno(policy, "clone3", &[]), None);
    assert_eq!(errno(policy, "exit_group", &[]), None);
}

#[test]
fn a_condition_follows_its_argument_and_ignores_unused_bits() {
    let policy = "deny = ['mq_open,open,openat if flags & O_WRONLY|O_RDWR != 0', 'fchmod if mode == 0777', 'kill if pid == -1']";
    assert!(errno(policy, "mq_open", &[0, 2, 0]).is_some() && errno(policy, "openat", &[0, 2, 0]).is_none());
    assert!(errno(policy, "openat", &[0, 0, 1]).is_some());
    assert!(errno(policy, "fchmod", &[0, 1 << 16 | 0o777]).is_some());
    assert!(errno(policy, "kill", &[u64::MAX]).is_some() && errno(policy, "kill", &[0xffff_ffff]).is_some());
}

#[test]
fn the_supervisor_watches_each_call_that_it_may_have_to_fail() {
    let watched = |policy: &str| {
        let config = Policy::from_toml(policy).unwrap().to_config().unwrap();
        for row in table::ROWS.iter().filter(|row| !config.watches(row)) {
            assert!([[0; 6], [u64::MAX; 6]].iter().all(|args| config.syscalls.decide(row, args).is_none()));
        }
        ["read", "write", "mmap", "fcntl"].map(|name| config.watches(table::named(name).unwrap()))
    };
    assert_eq!(watched(""), [false; 4]);
    assert_eq!(watched("trap = 'all'"), [true; 4]);
    assert_eq!(watched("deny = ['write if fd > 2']\nfault = ['read=EIO']"), [true, true, false, false]);
    assert_eq!(
        watched("default = 'deny'\nallow = ['@memory', 'fcntl if command == F_GETFD']"),
        [true, true, false, true]
    );
}

#[test]
fn the_supervisor_gets_no_host_path_and_no_value_of_a_variable() {
    let policy = built().unwrap().read_only("/private/a", "/a").out("/private/b").env("A", "private");
    let config = policy.audit("/private/c", crate::Level::Access).to_config().unwrap();
    let sent = serde_json::to_string(&config).unwrap();
    assert!(!sent.contains("private"), "{sent}");
    assert_eq!(serde_json::from_str::<crate::protocol::Config>(&sent).unwrap(), config);
}

#[test]
fn faults_are_counted_and_repeatable() {
    let struck = |fault: &str, seed, path: &str| {
        let rules = Policy::new().fault(fault).unwrap().seed(seed).to_rules().unwrap();
        let write = table::named("write").unwrap();
        (1..=1000).filter(|_| rules.fault(write, || vec![path.into()]).is_some()).collect::<Vec<_>>()
    };
    assert_eq!(struck("write=EIO,nth=3,path=*.log", 0, "/work/a.log"), [3]);
    assert_eq!(struck("write=EIO,path=*.log", 0, "/work/a.txt"), [0; 0]);
    assert_eq!(struck("read=EIO", 0, ""), [0; 0]);
    let tenth = struck("write=EIO,rate=0.1", 1, "");
    assert!((70..130).contains(&tenth.len()));
    assert_eq!(struck("write=EIO,rate=0.1", 1, ""), tenth);
    assert_ne!(struck("write=EIO,rate=0.1", 2, ""), tenth);
}

#[test]
fn hidden_names_match_at_any_depth_and_paths_only_in_place() {
    let hidden = Hidden::new(&[".env", "/etc/*.conf", "./build/", "keys/*.pem"].map(String::from)).unwrap();
    for path in [&b"/.env"[..], b"/work/\xff\n/.env", b"/etc/a.conf", b"/work/build", b"/a/keys/.b.pem"] {
        assert!(hidden.matches(path));
    }
    for path in ["/work/a.env", "/etc/x/a.conf", "/work/etc/a.conf", "/work/x/build"] {
        assert!(!hidden.matches(path.as_bytes()), "{path}");
    }
}

#[test]
fn mounts_find_their_place() {
    let place =
        |spec: &str| Mount::parse(Path::new(spec), Access::ReadOnly, Path::new("")).map(|mount| mount.guest);
    for (spec, guest) in [
        (".", "/work"),
        ("a/b/", "/work/b"),
        ("../c", "/work/c"),
        ("/x/../y", "/y"),
        ("a:/z/.", "/z"),
        ("a:b", "/work/b"),
    ] {
        assert_eq!(place(spec).unwrap(), Path::new(guest));
    }
    assert!(["", "..", "a:", ":/b", "a:/b:ro"].iter().all(|spec| place(spec).is_err()));
}

#[test]
fn destinations_match_no_more_than_they_say() {
    let rule = |text: &str| text.parse::<Destination>().unwrap();
    assert!(rule("*.example.org:1").matches_name("A.b.example.org."));
    assert!(
        ["example.org", "badexample.org", ".example.org"]
            .iter()
            .all(|name| !rule("*.example.org:1").matches_name(name))
    );
    assert!(rule("192.0.2.0/24:80").matches_address("[::ffff:192.0.2.7]:80".parse().unwrap()));
    assert!(!rule("192.0.2.0/24:80").matches_address("192.0.2.7:81".parse().unwrap()));
    for text in [
        "example.org",
        "http://example.org:80",
        "**:80",
        "a:**",
        "::1:80",
        "a:0",
        "a:65536",
        "127.1:80",
        "0x7f000001:80",
    ] {
        assert!(text.parse::<Destination>().is_err(), "{text}");
    }
}

#[test]
fn a_denial_that_leaves_a_twin_open_is_noticed() {
    let warnings = |policy| Policy::from_toml(policy).unwrap().syscalls.open_twins();
    assert_eq!(
        warnings("deny = ['mkdir']"),
        ["mkdir is denied, but the guest can still make a folder through mkdirat"]
    );
    assert!(warnings("deny = ['mkdir,mkdirat', '@network', '@exec']").is_empty());
    assert!(warnings("deny = ['mkdir']\ndefault = 'deny'").is_empty());
    for effect in EFFECTS {
        let known =
            effect.names().filter(|name| table::named(name).is_some() || table::is_foreign_name(name));
        assert_eq!(known.count(), effect.ways.len());
    }
}
