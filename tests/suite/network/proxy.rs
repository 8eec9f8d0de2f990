//! `--net-proxy`, with a listener of the test's as the proxy. No name here is given to a resolver.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use super::peer::{Peer, shout};
use super::{events, python};
use crate::support::{Host, Scratch};

/// Returns the head of the next request, and its connection after `answer`.
fn take(proxy: &Peer, answer: &str) -> (String, TcpStream) {
    let mut stream = proxy.accept();
    let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("|");
    stream.write_all(answer.as_bytes()).unwrap();
    (head, stream)
}

#[test]
fn a_connection_goes_through_the_proxy_whose_password_is_not_recorded() {
    for host in [Host::BAREST, Host::AsIs] {
        let (scratch, proxy) = (Scratch::new(), Peer::new());
        let (login, variable) = if host == Host::AsIs { ("me:s%65same", "unused") } else { ("me", "sesame") };
        let option = format!("--net-proxy=http://{login}@127.0.0.1:{}", proxy.port);
        let script = "for name in 'b.invalid', 'a.invalid': attempt(ask, name, 22)";
        let guest = python(&scratch, &[&option, "--allow-net=a.invalid:22"], script);
        let guest = guest.env("FUMEHOOD_PROXY_PASSWORD", variable).on(host).spawn();
        let (head, stream) = take(&proxy, "HTTP/1.0 200 Established\r\nVia: test\r\n\r\nbanner ");
        assert_eq!(
            head,
            "CONNECT a.invalid:22 HTTP/1.1|Host: a.invalid:22|Proxy-Authorization: Basic bWU6c2VzYW1l"
        );
        shout(stream);
        assert_eq!(guest.wait().success(), "no such name\nbanner HELLO\n");
        assert!(!scratch.read("audit").contains("same"));
    }
}

#[test]
fn a_proxy_that_refuses_or_babbles_fails_the_connection_and_is_named() {
    let endless = "a".repeat(20_000);
    for (answer, errno, cause) in [
        ("HTTP/1.1 407 No\r\n\r\n", "EACCES", "answered 407"),
        (&endless, "EPROTO", "failed: Protocol error"),
    ] {
        let (scratch, proxy) = (Scratch::new(), Peer::new());
        let options = [&format!("--net-proxy=127.0.0.1:{}", proxy.port), "--allow-net=a.invalid:22"];
        let guest = python(&scratch, &options, "attempt(ask, 'a.invalid', 22)").spawn();
        let _open = take(&proxy, answer);
        assert_eq!(guest.wait().success(), format!("{errno}\n"));
        let failure = json!([format!("the proxy 127.0.0.1:{} {cause}", proxy.port)]);
        assert!(events(&scratch, &["failure"]).as_array().unwrap().contains(&failure));
    }
}

#[test]
fn the_proxy_is_neither_reachable_itself_nor_asked_for_what_could_lead_inward() {
    let (scratch, proxy) = (Scratch::new(), Peer::new());
    let options =
        [&format!("--net-proxy=127.0.0.1:{}", proxy.port), "--allow-net=*:*", "--allow-net=a.localhost:1"];
    let script = format!(
        "for to in ('127.0.0.1', {}), ('a.localhost', 1), ('a.invalid', 1): attempt(ask, *to)",
        proxy.port
    );
    assert_eq!(
        python(&scratch, &options, &script).output().success(),
        "ECONNREFUSED\nENETUNREACH\nEHOSTUNREACH\n"
    );
    proxy.assert_unvisited();
}

#[test]
fn the_gateways_connections_go_through_it_too() {
    let (scratch, proxy) = (Scratch::new(), Peer::new());
    let options = [&format!("--net-proxy=127.0.0.1:{}", proxy.port), "--allow-http=http://a.invalid/page"];
    let guest = scratch.sh(options, "curl -s http://a.invalid/page").spawn();
    let (head, mut stream) = take(&proxy, "HTTP/1.1 200 OK\r\n\r\n");
    let request = BufReader::new(&stream).lines().next().unwrap().unwrap();
    assert_eq!(
        (&*head, &*request),
        ("CONNECT a.invalid:80 HTTP/1.1|Host: a.invalid:80", "GET /page HTTP/1.1")
    );
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").unwrap();
    assert_eq!(guest.wait().success(), "ok");
}
