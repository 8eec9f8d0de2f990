//! Real programs, which know nothing of the sandbox.

use crate::support::{DEFAULTS, Host, Running, Scratch, in_repository, not_tested};

pub const HOSTS: [Host; 2] = [Host::BAREST, Host::AsIs];
pub const GUEST_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Whether `probe` succeeds with the programs that a guest would find.
pub fn has(scratch: &Scratch, probe: &str) -> bool {
    let found = scratch.native("sh").args(["-c", probe]).env("PATH", GUEST_PATH).output().code == Some(0);
    if !found {
        not_tested(&format!("a program for which `{probe}` fails"));
    }
    found
}

/// Starts a server of `tests/guests/network` on the host's loopback. Returns its ports for HTTP and HTTPS.
pub fn serve(site: &Scratch, server: &str, token: &str) -> (Running, [String; 2]) {
    site.native("sh")
        .arg(in_repository("tests/guests/network/stock.sh"))
        .env("PATH", GUEST_PATH)
        .output()
        .success();
    let mut server = site
        .native("python3")
        .arg(in_repository("tests/guests/network").join(server))
        .env("TOKEN", token)
        .spawn();
    let ready = server.wait_for("ready");
    (server, [0, 1].map(|index| ready.split(' ').nth(index).unwrap().to_owned()))
}

/// `script` is to print the page, from `$HTTP` or `$HTTPS`, only when a rule allows it.
fn fetches(scratch: &Scratch, probe: &str, script: &str) {
    if !has(scratch, "openssl version") || !has(scratch, probe) {
        return;
    }
    let site = Scratch::new();
    let (mut server, [plain, secure]) = serve(&site, "serve.py", "");
    scratch.write("certificate.pem", site.read("certificate.pem"));
    let options = [
        "--ro=.:/opt".to_owned(),
        format!("--env=PORT={plain}"),
        format!("--env=HTTP=http://site.localhost:{plain}"),
        format!("--env=HTTPS=https://site.localhost:{secure}"),
    ];
    for host in HOSTS {
        let refused = scratch.sh(&options, script).on(host).output();
        assert!(
            matches!(refused.code, Some(1..=123 | 128)) && !refused.stdout.contains("hello"),
            "{refused:?}"
        );
    }
    // The server reports in order, so any visit so far would come before this one's line.
    drop(std::net::TcpStream::connect(format!("127.0.0.1:{plain}")).unwrap());
    assert_eq!(server.wait_for("visited").matches("visited").count(), 1);

    let rules = ["*.localhost", "127.0.0.1"]
        .map(|host| [&plain, &secure].map(|port| format!("--allow-net={host}:{port}")));
    for host in HOSTS {
        let output = scratch.sh(options.iter().chain(rules.as_flattened()), script).on(host).output();
        assert_eq!(output.success().trim(), "hello");
    }
}

#[test]
fn curl() {
    // Recent versions take names beneath `localhost` to be loopback without asking.
    let script = "curl -fsS --cacert /opt/certificate.pem -o page $HTTPS/page && curl -fsS $HTTP/page | cmp page && cat page";
    fetches(&Scratch::new(), "curl --version", script);
}

#[test]
fn urllib() {
    let script = r#"SSL_CERT_FILE=/opt/certificate.pem python3 -c "
import urllib.request; print(urllib.request.urlopen('$HTTPS/page', timeout=30).read().decode())""#;
    fetches(&Scratch::new(), "python3 -c 'import ssl'", script);
}

#[test]
fn asyncio() {
    let script = r#"python3 -c "
import asyncio
async def fetch():
    reader, writer = await asyncio.open_connection('site.localhost', $PORT)
    writer.write(b'GET /page HTTP/1.0\r\n\r\n')
    return (await reader.read()).split()[-1].decode()
async def main():
    print(*set(await asyncio.gather(*(fetch() for _ in range(4)))))
asyncio.run(main())""#;
    fetches(&Scratch::new(), "python3 -V", script);
}

#[test]
fn node_fetch() {
    let script = r#"node -e "fetch('$HTTP/page').then(page => page.text()).then(console.log)""#;
    fetches(&Scratch::new(), "node -e fetch", script);
}

#[test]
fn node_answers_a_datagram() {
    let scratch = Scratch::new();
    if !has(&scratch, "node -e fetch") {
        return;
    }
    let script = "const [server, client] = [0, 1].map(() => require('dgram').createSocket('udp4'));
server.on('message', (text, from) => server.send(text, from.port, from.address, () => server.close()));
client.on('message', text => { console.log(String(text)); client.close(); });
server.bind(0, '127.0.0.1', () => client.send('hello', server.address().port, '127.0.0.1'));";
    for host in HOSTS {
        assert_eq!(scratch.run(DEFAULTS, ["node", "-e", script]).on(host).output().success(), "hello\n");
    }
}

#[test]
fn a_static_musl_program_resolves_a_name() {
    let scratch = Scratch::new();
    if !has(&scratch, "musl-gcc --version") {
        return;
    }
    let source = scratch.copy("tests/guests/network/resolve.c");
    scratch.native("musl-gcc").args(["-static", "-o", "resolve"]).arg(source).output().success();
    for host in HOSTS {
        let run =
            scratch.run(["--ro=resolve", "--allow-net=*.example:1"], ["./resolve", "a.example", "a.invalid"]);
        assert_eq!(run.on(host).output().success(), "198.18.0.2\nunknown\n");
    }
}

#[test]
fn git_clone() {
    fetches(&Scratch::new(), "git --version", "git clone -q $HTTP/page.git && cat page/page");
}

#[test]
fn pip_install() {
    let script = "python3 -m pip install -q --retries 0 --disable-pip-version-check --cert /opt/certificate.pem \
                  --index-url $HTTPS/simple --target . page && python3 page.py";
    fetches(&Scratch::new(), "python3 -m pip --version", script);
}

/// Builds `fetch`, and returns whether it could.
pub fn build_go_client(scratch: &Scratch) -> bool {
    if !has(scratch, "go version") {
        return false;
    }
    scratch.copy("tests/guests/network/fetch.go");
    let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("go");
    let build =
        scratch.native("go").args(["build", "fetch.go"]).env("CGO_ENABLED", "0").env("GOCACHE", cache);
    build.limit(std::time::Duration::from_secs(300)).output().success();
    true
}

#[test]
fn a_static_go_program() {
    let scratch = Scratch::new();
    if !build_go_client(&scratch) {
        return;
    }
    for host in HOSTS {
        assert_eq!(scratch.run(["--ro=fetch"], ["./fetch"]).on(host).output().success(), "hello lo\n");
    }
    fetches(&scratch, "go version", "/opt/fetch $HTTP/page");
}

#[test]
fn java_serves_itself() {
    let scratch = Scratch::new();
    if !has(&scratch, "javac -version") {
        return;
    }
    scratch.native("javac").arg(scratch.copy("tests/guests/network/Loopback.java")).output().success();
    for host in HOSTS {
        let output = scratch.run(["--ro=."], ["java", "Loopback"]).on(host).output();
        assert_eq!(output.success(), "hello lo\n");
    }
}

#[test]
fn a_pool_of_python_processes_talks_over_unix_sockets() {
    let script = "import multiprocessing as m
with m.get_context('forkserver').Pool(2) as pool, m.Manager() as manager: print(manager.list(pool.map(abs, [-1, -2])))";
    assert_eq!(Scratch::new().run(DEFAULTS, ["python3", "-c", script]).output().success(), "[1, 2]\n");
}
