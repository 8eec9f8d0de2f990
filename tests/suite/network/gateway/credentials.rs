//! Where a credential's value goes, and where it does not.

use std::fs;

use super::{Site, TOKEN};
use crate::lifecycle::descendants;
use crate::support::{Host, Scratch, is_root, not_tested};

const CREDENTIAL: &str = "--credential=TOKEN=localhost:$S";

/// Uses the token, has it repeated, and then searches its own environment, files and memory for the value.
/// It is given the value only in two halves, reversed.
const SEARCH: &str = r#"python3 -c '
import base64, ctypes, http.client, os, re, sys
site = http.client.HTTPSConnection("localhost", $S)
basic = base64.b64encode(b"me:" + os.environb[b"TOKEN"]).decode()
kept = []
for login in "Bearer " + os.environ["TOKEN"], "Basic " + basic:
    site.request("GET", "/echo", headers={"Authorization": login})
    response = site.getresponse()
    kept += [response.headers["Echo"], response.read().decode()]
    assert kept[-2:] == [login, login], kept
head, tail = (os.environb[name][::-1] for name in (b"HEAD", b"TAIL"))
def holds(data):
    return any(data[at.end():at.end() + len(tail)] == tail for at in re.finditer(re.escape(head), data))
def files():
    for top in "/etc", "/home", "/tmp", "/work":
        for directory, _, names in os.walk(top):
            yield from (os.path.join(directory, name) for name in names)
    yield from (f"/proc/{pid}/{name}" for pid in os.listdir("/proc") if pid.isdigit() for name in ("environ", "cmdline"))
def memory():
    for line in open("/proc/self/maps").readlines():
        if line.split()[1].startswith("rw"):
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            yield ctypes.string_at(start, end - start)
readable = (path for path in files() if os.path.isfile(path) and os.access(path, os.R_OK))
found = any(map(holds, memory())), any(holds(open(path, "rb").read()) for path in readable)
print(*found, "searched", flush=True)
sys.stdin.read()'"#;

fn halves() -> [String; 2] {
    let (head, tail) = TOKEN.split_at(TOKEN.len() / 2);
    [("HEAD", head), ("TAIL", tail)]
        .map(|(name, half)| format!("--env={name}={}", half.chars().rev().collect::<String>()))
}

#[test]
fn the_value_is_not_in_the_guests_environment_files_or_memory_nor_in_any_record() {
    let (mut site, [head, tail]) = (Site::new(), halves());
    // The search itself has to work.
    let passed_on =
        site.sh(&["--allow-http=https://localhost:$S", "--secret=TOKEN", &head, &tail], SEARCH).output();
    assert_eq!(passed_on.success(), "True True searched\n");
    for host in Host::all() {
        let output = site.sh(&[CREDENTIAL, &head, &tail, "--audit-level=calls"], SEARCH).on(host).output();
        assert_eq!(output.success(), "False False searched\n", "on {host:?}");
        assert!(!(site.scratch.read("audit") + &site.scratch.read("result")).contains(TOKEN));
    }
    assert!(site.visits().iter().all(|visit| visit == "GET /echo real"));
}

#[test]
fn only_the_gateway_has_the_value_and_no_process_list_shows_it() {
    let site = Site::new();
    let mut front = site.sh(&[CREDENTIAL], "fetch https://localhost:$S/page; echo over; read line").spawn();
    front.wait_for("over");
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, TOKEN.as_bytes()).is_some();
    let mut holders = Vec::new();
    for process in descendants(front.pid().cast_signed()) {
        assert!(!holds(process.cmdline().unwrap().concat().as_bytes()));
        if !is_root() {
            return not_tested("reading the memory of the supervisor and the gateway");
        }
        let memory = fs::File::open(format!("/proc/{}/mem", process.pid)).unwrap();
        let writable = process.maps().unwrap().into_iter().filter(|map| map.perms.as_str().starts_with("rw"));
        let mut contents = writable.map(|map| {
            let mut bytes = vec![0; (map.address.1 - map.address.0) as usize];
            _ = std::os::unix::fs::FileExt::read_at(&memory, &mut bytes, map.address.0);
            bytes
        });
        holders.extend(contents.any(|bytes| holds(&bytes)).then(|| process.cmdline().unwrap().concat()));
    }
    assert_eq!(holders, ["fumehood-gateway"]);
}

#[test]
fn a_placeholder_that_is_sent_or_redirected_to_another_host_stays_one() {
    let (mut site, mut other) = (Site::new(), Site::new());
    site.scratch.write("other.pem", other.scratch.read("site.pem"));
    let (judged, relayed) = (other.expand("https://localhost:$S"), other.expand("localhost:$P"));
    let script = format!(
        "echo $TOKEN
        fetch {judged}/direct
        fetch --location-trusted 'https://localhost:$S/redirect?{judged}/redirected'
        fetch --location-trusted 'https://localhost:$S/redirect?http://{relayed}/relayed'
        fetch https://127.0.0.1:$S/by-address"
    );
    let rules = [format!("--allow-http={judged}"), other.expand("--allow-net=127.0.0.1:$P")];
    let output = site.sh(&[CREDENTIAL, "--net-ca=other.pem", &rules[0], &rules[1]], &script).output();
    let login = format!("Bearer {}", output.success().trim());
    assert_eq!(
        other.visits(),
        ["direct", "redirected", "relayed"].map(|path| format!("GET /{path} {login}"))
    );
    let logins: Vec<_> =
        site.visits().iter().map(|visit| visit.splitn(3, ' ').last().unwrap().to_owned()).collect();
    assert_eq!(logins, ["real", "real", &login]);
}

#[test]
fn a_compressed_answer_is_withheld_and_plain_http_works_on_loopback() {
    let site = Site::new();
    let script = "fetch http://localhost:$P/page; fetch --compressed http://localhost:$P/gzip";
    let expected = "hello\nfumehood: GET http://localhost:$P/gzip: the response is compressed, so it cannot be searched for a credential\n";
    assert_eq!(
        site.sh(&["--credential=TOKEN=localhost:$P"], script).output().success(),
        site.expand(expected)
    );
}

#[test]
fn a_site_that_cannot_prove_itself_gets_nothing() {
    let (mut site, stranger) = (Site::new(), Site::new());
    site.scratch.write("stranger.pem", stranger.scratch.read("site.pem"));
    let untrusted = site.command(
        &["run", "--result=result", "--net-ca=stranger.pem", CREDENTIAL],
        "fetch -kf https://localhost:$S/page",
    );
    untrusted.output().exits(22).complains("502");
    assert!(site.scratch.read("result").contains("UnknownIssuer; --net-ca FILE adds an authority"));
    let misnamed = ["--credential=TOKEN=other.localhost:$S", "--allow-net=127.0.0.1:$S"];
    assert!(
        site.sh(&misnamed, "fetch https://other.localhost:$S/page")
            .output()
            .success()
            .contains("not valid for name")
    );
    assert_eq!(site.visits(), [""; 0]);
}

#[test]
fn a_bad_option_names_its_cause_and_shows_no_value() {
    let scratch = Scratch::new();
    scratch.write("empty.pem", "nothing\n");
    scratch.write("bad.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    for (options, expected) in [
        (&["--credential=UNSET=a.invalid"][..], "the credential UNSET has no value; export it first"),
        (&["--credential=SHORT=a.invalid"], "one line of 8 bytes to 16 KiB"),
        (&["--credential=SHORT=sesame"], "a credential is NAME=HOST[:PORT]"),
        (&["--credential=SHORT=*"], "could be sent to a stranger"),
        (&["--credential=SHORT=a.invalid", "--env=SHORT"], "cannot be passed on too"),
        (&["--net-proxy=socks5://me:sesame@a.invalid"], "no other scheme"),
        (&["--allow-http=https://me:sesame@a.invalid"], "no user or password"),
        (&["--allow-http=https://a.invalid", "--net-ca=missing.pem"], "--net-ca: cannot read missing.pem"),
        (&["--allow-http=https://a.invalid", "--net-ca=empty.pem"], "holds no certificate"),
        (
            &["--allow-http=https://a.invalid", "--net-ca=bad.pem"],
            "bad.pem holds a certificate that is damaged",
        ),
    ] {
        let output = scratch.run(options, ["true"]).env("SHORT", "sesame").output();
        assert!(!output.exits(125).complains(expected).stderr.contains("sesame"), "{output:?}");
    }
}
