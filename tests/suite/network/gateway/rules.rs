//! Which requests reach a site.

use serde_json::json;

use super::Site;
use crate::network::peer::{Peer, shout};
use crate::support::Host;

const RULE: &str = "--allow-http=GET,HEAD https://localhost:$S/simple/**";

#[test]
fn a_request_needs_its_method_and_its_normal_path_on_every_host() {
    let mut site = Site::new();
    let script = "at=https://localhost:$S
        curl -sS --path-as-is -w '%{http_code} %{num_connects}\n' -o /dev/null $at/simple/a -o refusal $at/page \
            -o /dev/null $at/simple/../page -o /dev/null $at/simple/%2e%2E/page -o /dev/null $at/simple/..%2fpage \
            -o /dev/null $at/page/../simple/%62
        curl -sS -o /dev/null -w '%{http_code}\n' -d data $at/simple/a
        cat refusal";
    let expected = "401 1\n403 0\n403 0\n403 0\n403 0\n401 0\n403\n\
                    fumehood: GET https://localhost:$S/page: no --allow-http rule\n\
                    allowed here: --allow-http GET,HEAD https://localhost:$S/simple/**\n";
    for host in Host::all() {
        assert_eq!(site.sh(&[RULE], script).on(host).output().success(), site.expand(expected));
        assert_eq!(site.scratch.json("result")["denied"], 5);
    }
    assert_eq!(site.visits(), ["GET /simple/a", "GET /simple/b"].repeat(Host::all().len()));
}

#[test]
fn a_forged_host_or_tls_name_is_refused() {
    let mut site = Site::new();
    let script = "fetch -H 'Host: other.invalid:$S' https://localhost:$S/
        fetch -k --connect-to ::localhost: https://other.invalid:$S/
        fetch -k --connect-to ::localhost: -H 'Host: localhost:$S' https://other.invalid:$S/
        ! fetch --connect-to ::localhost: https://other.invalid:$S/";
    let output = site
        .sh(
            &[
                "--credential=TOKEN=localhost:$S",
                "--allow-http=https://*:$S",
                "--allow-http=https://localhost:$S",
            ],
            script,
        )
        .output();
    assert_eq!(
        output.success().matches("the TLS name, the Host header and the destination must agree").count(),
        3
    );
    output.complains("no alternative certificate subject name");
    assert_eq!(site.visits(), [""; 0]);
}

#[test]
fn a_wider_rule_for_connections_does_not_get_around_those_for_requests() {
    let mut site = Site::new();
    let script = "for host in localhost site.localhost 127.0.0.1; do fetch -ko /dev/null -w '%{http_code} ' https://$host:$S/page; done";
    let options = [
        "--allow-http=https://site.localhost:$S/simple/",
        "--allow-net=127.0.0.1:*",
        "--allow-net=site.localhost:*",
    ];
    assert_eq!(site.sh(&options, script).output().success(), "403 403 403 ");
    // A name that leads inward still needs its address allowed, and a denial still wins.
    let connect = r#"python3 -c 'import socket; socket.create_connection(("site.localhost", $S))'"#;
    for options in [&options[..1], &[options[0], options[1], "--deny-net=*.localhost:*"]] {
        site.sh(options, connect).output().exits(1);
    }
    assert_eq!(site.visits(), [""; 0]);
}

#[test]
fn other_destinations_are_relayed_untouched() {
    let (site, peer) = (Site::new(), Peer::new());
    let script = format!(
        r#"python3 -c 'import socket; s = socket.create_connection(("127.0.0.1", {})); s.send(b"no http"); s.shutdown(1); print(s.recv(99))'"#,
        peer.port
    );
    let guest = site.sh(&[RULE, &peer.rule("127.0.0.1")], &script).spawn();
    shout(peer.accept());
    assert_eq!(guest.wait().success(), "b'NO HTTP'\n");
    assert_eq!(site.requests(&["url"]), json!([]));
}

#[test]
fn a_smuggled_request_does_not_reach_the_site() {
    let mut site = Site::new();
    let script = r#"python3 -c '
import socket, ssl
hidden = b"0\r\n\r\nGET /page HTTP/1.1\r\nHost: localhost:$S\r\n\r\n"
length, coding = b"Content-Length: %d\r\n" % len(hidden), b"Transfer-Encoding: chunked\r\n"
for method, fields in (b"POST", length + coding), (b"POST", coding + length), (b"GET", length):
    s = ssl.create_default_context().wrap_socket(socket.create_connection(("localhost", $S)), server_hostname="localhost")
    s.sendall(method + b" /simple/ HTTP/1.1\r\nHost: localhost:$S\r\n" + fields + b"\r\n" + hidden)
    print(s.makefile().read().splitlines()[-1].split(": ")[-1])'"#;
    let output = site.sh(&["--allow-http=https://localhost:$S/simple/"], script).output();
    assert_eq!(
        output.success(),
        "the request's framing is ambiguous\n".repeat(2) + "this method takes no body\n"
    );
    assert_eq!(site.visits(), [""; 0]);
}

#[test]
fn a_client_that_prefers_http_2_falls_back_and_one_that_insists_fails() {
    let site = Site::new();
    let script = r#"fetch --http2 -w '%{http_version}\n' https://localhost:$S/page
        fetch --http2 -w '%{http_version}\n' http://localhost:$P/page
        ! openssl s_client -quiet -alpn h2 localhost:$S </dev/null"#;
    assert_eq!(
        site.sh(&["--credential=TOKEN=localhost:*"], script).output().success(),
        "hello\n1.1\n".repeat(2)
    );
    assert!(site.requests(&["failure"]).to_string().contains("peer doesn't support any known protocol"));
}

#[test]
fn a_refusal_can_end_the_run_before_the_guest_hears_of_it() {
    let site = Site::new();
    let output = site.sh(&[RULE, "--on-deny=kill"], "exec curl -s https://localhost:$S/page").output();
    output.complains("a request was denied (no --allow-http rule)");
    assert_eq!((&*output.stdout, &site.scratch.json("result")["outcome"]), ("", &json!("policy")));
}

#[test]
fn the_limits_on_traffic_hold_for_the_gateway() {
    let site = Site::new();
    let script = "curl -s https://localhost:$S/download?8 | wc -c";
    let output = site.sh(&["--allow-http=https://localhost:$S", "--net-bytes=1M"], script).output();
    assert!((500_000..1 << 20).contains(&output.success().trim().parse().unwrap()), "{output:?}");
    assert_eq!(site.scratch.json("result")["limits_hit"], json!(["net-bytes"]));
}
