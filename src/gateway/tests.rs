//! Whole connections in plain HTTP, in memory. So they can be about any address.

use super::head::{Fields, Request};
use super::judge::Opening;
use super::{Secret, Terms, scripted};
use crate::Policy;
use crate::policy::Scheme;
use crate::protocol::{Destination, Event, Verdict};

const VALUE: &str = "the-real-value-of-the-token";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn terms(target: &str, is_loopback: bool, rules: &[&str]) -> Terms {
    let policy = rules.iter().try_fold(Policy::new(), |policy, rule| {
        if rule.contains("://") { policy.allow_http(rule) } else { policy.credential(rule) }
    });
    let target = target.parse::<Destination>().unwrap().single().unwrap();
    Terms::of(&policy.unwrap().network, &target, is_loopback).unwrap()
}

/// What the site got, what the guest got, and the events. `$T` stands for the placeholder on the way in and out.
/// The outcome must be the same however the bytes are cut up.
fn run(terms: &Terms, requests: &str, responses: &[&str]) -> (String, String, Vec<Event>) {
    let secrets = [Secret::new("T", VALUE.as_bytes()).unwrap()];
    let responses: Vec<_> = responses.iter().map(|response| response.as_bytes()).collect();
    let requests = requests.replace("$T", &secrets[0].placeholder);
    let [whole, in_pieces] =
        [1 << 20, 3].map(|step| scripted::run(terms, &secrets, requests.as_bytes(), &responses, step));
    let verdicts = |events: &[Event]| events.iter().map(|event| event.verdict).collect::<Vec<_>>();
    assert_eq!(verdicts(&whole.events), verdicts(&in_pieces.events), "{requests:.200}");
    assert!(!String::from_utf8_lossy(&in_pieces.to_guest).contains(VALUE));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(&secrets[0].placeholder, "$T");
    (text(&whole.to_site), text(&whole.to_guest), whole.events)
}

fn public() -> Terms {
    terms("a.test:80", false, &["GET,POST http://a.test/public/**"])
}

fn with_credential() -> Terms {
    terms("a.test:80", true, &["T=a.test:80"])
}

fn get(target: &str, fields: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a.test\r\n{fields}\r\n")
}

fn statuses(events: &[Event]) -> Vec<u16> {
    events.iter().filter_map(|event| event.status).collect()
}

#[test]
fn each_request_of_a_connection_is_judged_and_sent_in_its_normal_form() {
    let body = get("/public/body", "");
    let refused =
        get("/public/a", &format!("Content-Length: {}\r\n", body.len())).replace("GET", "PUT") + &body;
    let requests =
        [get("/x/../%70ublic/a?q=/../", ""), refused, get("/public/../secret", ""), get("/public/b", "")];
    let (site, guest, events) = run(&public(), &requests.concat(), &[OK, OK, OK]);
    assert_eq!(site, get("/public/a?q=/../", "") + &get("/public/b", ""));
    assert_eq!(statuses(&events), [200, 403, 403, 200]);
    let refusal = "fumehood: GET http://a.test/secret: no --allow-http rule\n\
                   allowed here: --allow-http GET,POST http://a.test/public/**\n";
    assert!(guest.starts_with(OK) && guest.contains(refusal) && guest.ends_with(OK), "{guest}");
    assert_eq!((events[0].bytes_sent, events[0].bytes_received), (Some(0), Some(2)));
}

#[test]
fn nothing_of_an_ambiguous_request_or_of_what_follows_it_reaches_the_site() {
    let post = |fields: &str| format!("POST /public/a HTTP/1.1\r\nHost: a.test\r\n{fields}\r\n\r\n0\r\n\r\n");
    let chunks = |body: &str| post("Transfer-Encoding: chunked").replace("0\r\n\r\n", body);
    for request in [
        post("Content-Length: 5\r\nTransfer-Encoding: chunked"),
        post("Transfer-Encoding: chunked\r\nContent-Length: 5"),
        post("Content-Length: 5\r\nContent-Length: 5"),
        post("Content-Length: 5, 5"),
        post("Content-Length: +5"),
        post("Content-Length: "),
        post("Content-Length: 9223372036854775808"),
        post("Content-Length: 5\r\nTransfer_Encoding: chunked"),
        post("Content-Length : 5"),
        post("Transfer-Encoding: gzip, chunked"),
        post("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"),
        post("Transfer-Encoding:\r\n chunked"),
        post("A: b\nContent-Length: 5"),
        post("A: b\rContent-Length: 5"),
        post("Host: a.test"),
        post("Transfer-Encoding: chunked").replace("HTTP/1.1", "HTTP/1.0"),
        post("Content-Length: 5").replace("POST", "GET"),
        chunks("\r\n\r\n"),
        chunks("+1\r\na\r\n0\r\n\r\n"),
        chunks("0x1\r\na\r\n0\r\n\r\n"),
        chunks("1\na\r\n0\r\n\r\n"),
        chunks("1;a\rb\r\na\r\n0\r\n\r\n"),
        chunks("1\r\nab\r\n0\r\n\r\n"),
        chunks("10000000000000001\r\na\r\n0\r\n\r\n"),
        chunks("0\r\n\n"),
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
    ] {
        let (site, guest, events) = run(&public(), &(request.clone() + &get("/public/next", "")), &["", ""]);
        assert_eq!((&*site, statuses(&events)), ("", vec![400]), "{request:?}");
        assert!(guest.starts_with("HTTP/1.1 400") && events[0].verdict == Verdict::Deny, "{request:?}");
    }
}

#[test]
fn chunks_are_written_anew_and_nothing_about_one_hop_is_passed_on() {
    let head = "POST /public/a HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: Chunked\r\n";
    let hop = "Connection: Upgrade, Transfer-Encoding\r\nUpgrade: h2c\r\nHTTP2-Settings: a\r\n";
    let (site, _, events) =
        run(&public(), &format!("{head}{hop}\r\n002;a=b\r\nhi\r\n0\r\nHost: b.test\r\n\r\n"), &["", OK]);
    assert_eq!(site, format!("{head}\r\n2\r\nhi\r\n0\r\n\r\n"));
    assert_eq!(events[0].bytes_sent, Some(2));
}

#[test]
fn a_request_cannot_name_another_site_path_or_method_in_any_way() {
    let to = |host: &str| get("/public/a", "").replace("a.test", host);
    for request in [
        to("b.test"),
        to("a.test:81"),
        to("a.test@b.test"),
        to("a.test:+80"),
        to("a.test, b.test"),
        "GET /public/a HTTP/1.0\r\n\r\n".into(),
        get("http://b.test/public/a", ""),
        get("b.test:80", "").replace("GET", "CONNECT"),
        get("/public/..%2fsecret", ""),
        get("/public/%2e%2e/secret", ""),
        get("/public/a", "X-Forwarded-Host: b.test\r\n"),
        get("/public/a", "X_Original_URL: /secret\r\n"),
        get("/public/a", "X-HTTP-Method-Override: DELETE\r\n"),
        get("/public/a", "Connection: Upgrade\r\nUpgrade: WebSocket\r\n"),
        get("/public/a", "").replace("GET", "get"),
    ] {
        let (site, _, events) = run(&public(), &request, &[OK]);
        assert_eq!((&*site, events[0].verdict), ("", Verdict::Deny), "{request:?}");
    }
    for request in [to("A.test."), to("a.test:80"), get("/public/a", "X-HTTP-Method-Override: POST\r\n")] {
        assert_eq!(run(&public(), &request, &[OK]).0, request);
    }
}

#[test]
fn the_tls_name_the_host_and_the_destination_must_agree() {
    for (target, tls_name, host, is_allowed) in [
        ("a.test:443", Some("A.test"), "a.test", true),
        ("a.test:443", None, "a.test", true),
        ("a.test:443", Some("b.test"), "a.test", false),
        ("a.test:443", Some("b.test"), "b.test", false),
        ("a.test:443", Some("a.test"), "b.test", false),
        ("203.0.114.7:443", None, "203.0.114.7", true),
        ("203.0.114.7:443", Some("a.test"), "a.test", false),
        ("203.0.114.7:443", Some("localhost"), "localhost", false),
        ("[::1]:443", Some("localhost"), "localhost", true),
        ("[::1]:443", Some("a.localhost"), "localhost", false),
        ("[::1]:443", None, "localhost", false),
    ] {
        let terms = terms(target, false, &["https://*/", "https://localhost/"]);
        let opening = Opening { scheme: Scheme::Https, tls_name: tls_name.map(Into::into) };
        let fields = Fields(vec![("Host".into(), host.into())]);
        let judged =
            opening.judge(&terms, &Request { method: "GET".into(), target: "/".into(), minor: 1, fields });
        assert_eq!(judged.is_ok(), is_allowed, "{target} {tls_name:?} {host}");
    }
}

#[test]
fn a_rule_for_https_allows_no_plain_request() {
    let (site, _, events) = run(&terms("a.test:80", false, &["https://a.test:80"]), &get("/", ""), &[OK]);
    assert_eq!((&*site, statuses(&events)), ("", vec![403]));
}

#[test]
fn what_is_too_long_is_refused() {
    let (long, many) = ("a".repeat(70_000), "A: b\r\n".repeat(300));
    for (request, status) in
        [(get("/", &format!("A: {long}")), 431), (get("/", &many), 431), (get(&long[..20_000], ""), 414)]
    {
        assert_eq!(statuses(&run(&public(), &request, &[OK]).2), [status]);
    }
    let response = format!("HTTP/1.1 200 OK\r\nA: {long}");
    assert_eq!(statuses(&run(&public(), &get("/public/a", ""), &[&response]).2), [502]);
}

#[test]
fn a_placeholder_is_replaced_in_headers_and_nowhere_else() {
    let request = "POST /$T?$T HTTP/1.1\r\nHost: a.test\r\nA: Bearer $T,$T\r\nContent-Length: 27\r\nAccept-Encoding: identity\r\n\r\n$T";
    let (site, _, events) = run(&with_credential(), &request.replace("identity", "gzip"), &["", OK]);
    assert_eq!(site, request.replace("$T,$T", &format!("{VALUE},{VALUE}")));
    assert_eq!(events[0].credentials, ["T".into()]);
}

#[test]
fn a_value_leaves_only_for_its_host_and_never_in_the_clear() {
    let request = get("/", "Authorization: Bearer $T\r\n");
    let elsewhere = terms("a.test:80", true, &["http://*.test", "T=b.test:80", "T=a.test:81"]);
    assert_eq!(run(&elsewhere, &request, &[OK]).0, request);

    let neighbour = terms("127.0.0.1:80", true, &["T=a.localhost:80"]);
    let sent_to = |host| run(&neighbour, &request.replace("a.test", host), &[OK]).0.contains(VALUE);
    assert_eq!(["a.localhost", "b.localhost", "127.0.0.1"].map(sent_to), [true, false, false]);

    let (site, guest, events) = run(&Terms { is_loopback: false, ..with_credential() }, &request, &[OK]);
    assert_eq!((&*site, statuses(&events)), ("", vec![403]));
    assert!(guest.contains("--credential needs TLS") && events[0].credentials.is_empty());
}

#[test]
fn a_value_is_turned_back_wherever_a_response_repeats_it() {
    let (head, tail) = VALUE.split_at(10);
    let chunked =
        format!("Transfer-Encoding: chunked\r\n\r\na\r\n{head}\r\n11\r\n{tail}\r\n0\r\nA: {VALUE}\r\n\r\n");
    for (rest, ending) in [
        (format!("Content-Length: 27\r\n\r\n{VALUE}"), "\r\n\r\n$T"),
        (format!("\r\n<{VALUE}"), "\r\n0\r\n\r\n"),
        (chunked, "\r\n0\r\n\r\n"),
    ] {
        let response = format!("HTTP/1.1 103 {VALUE}\r\n\r\nHTTP/1.1 200 OK\r\n{VALUE}: {VALUE}\r\n{rest}");
        let (_, guest, _) = run(&with_credential(), &get("/", ""), &[&response]);
        assert!(guest.starts_with("HTTP/1.1 103 $T\r\n\r\nHTTP/1.1 200 OK\r\n$T: $T\r\n"), "{guest}");
        assert!(guest.ends_with(ending) && !guest.contains(head) && !guest.contains("token"), "{guest}");
    }
}

#[test]
fn a_response_that_cannot_be_searched_or_framed_is_not_passed_on() {
    for rest in [
        "200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2",
        "200 OK\r\nTransfer-Encoding: gzip",
        "200 OK\r\nContent-Length: 1\r\nContent-Length: 2",
        "101 Switching Protocols\r\nUpgrade: websocket",
    ] {
        let (_, guest, events) =
            run(&with_credential(), &get("/", ""), &[&format!("HTTP/1.1 {rest}\r\n\r\nzz")]);
        assert!(
            guest.starts_with("HTTP/1.1 502") && !guest.contains("zz") && events[0].failure.is_some(),
            "{guest}"
        );
    }
}

#[test]
fn a_response_that_is_cut_short_stays_so_and_one_out_of_turn_is_dropped() {
    let cut = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n";
    let (_, guest, events) = run(&public(), &get("/public/a", ""), &[cut]);
    assert!(guest == cut && events[0].failure.is_some(), "{guest:?}");
    let twice = get("/public/a", "").repeat(2);
    assert_eq!(run(&public(), &twice, &[&OK.repeat(2), ""]).1, OK);
}

#[test]
fn a_placeholder_is_as_long_as_its_value_and_the_same_in_every_run() {
    let placeholder =
        |name, value: &str| Secret::new(name, value.as_bytes()).map(|secret| secret.placeholder);
    assert_eq!(placeholder("T", "12345678\n").unwrap(), "wybjnljs");
    assert_eq!(placeholder("T", VALUE).unwrap(), "fumehoodwybjnljsmpipfzttdtn");
    assert_ne!(placeholder("U", VALUE).unwrap(), placeholder("T", VALUE).unwrap());
    for value in ["1234567", "1234\r\nA: b", &"a".repeat(20_000)] {
        assert!(placeholder("T", value).is_err());
    }
}

#[test]
fn a_login_of_two_credentials_comes_back_as_it_was_sent() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let secrets = [("T", VALUE), ("U", "another value")]
        .map(|(name, value)| Secret::new(name, value.as_bytes()).unwrap());
    let sent = BASE64_STANDARD.encode(format!("{}:{}", secrets[0].placeholder, secrets[1].placeholder));
    let real = BASE64_STANDARD.encode(format!("{VALUE}:another value"));
    let echo = |login: &str| format!("HTTP/1.1 204 \r\nEcho: {login}\r\n\r\n");
    let (terms, request) = (
        terms("a.test:80", true, &["T=a.test:80", "U=a.test:80"]),
        get("/", &format!("Authorization: Basic {sent}\r\n")),
    );
    let transcript = scripted::run(&terms, &secrets, request.as_bytes(), &[echo(&real).as_bytes()], 999);
    assert!(String::from_utf8(transcript.to_site).unwrap().contains(&real));
    assert_eq!(String::from_utf8(transcript.to_guest).unwrap(), echo(&sent));
}

#[test]
fn an_early_answer_cuts_no_upload_short_unless_it_declines_one() {
    let post = |fields: &str| {
        get("/public/a", &format!("Content-Length: 999\r\n{fields}")).replace("GET", "POST")
            + &"a".repeat(999)
    };
    let run = |first: String| {
        scripted::run(&public(), &[], (first + &get("/public/b", "")).as_bytes(), &[OK.as_bytes(); 2], 64)
    };
    let accepted = run(post(""));
    assert_eq!((accepted.events[0].bytes_sent, statuses(&accepted.events)), (Some(999), vec![200, 200]));
    let declined = run(post("Expect: 100-continue\r\n"));
    assert!(declined.events.len() == 1 && declined.events[0].bytes_sent < Some(999));
    assert!(String::from_utf8(declined.to_guest).unwrap().contains("Connection: close"));
}

#[test]
fn a_body_without_a_length_gets_chunks_and_an_old_fashioned_field_is_mended() {
    let response = "HTTP/1.0 200 OK\r\nA : b\r\n c\r\n\r\nok";
    let expected = "HTTP/1.1 200 OK\r\nA: b c\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    assert_eq!(run(&public(), &get("/public/a", ""), &[response]).1, expected);
}

#[test]
fn a_denied_name_of_loopback_and_a_made_up_method_are_refused() {
    let policy = Policy::new().allow_http("http://*.localhost").unwrap().deny_net("b.localhost:80").unwrap();
    let terms =
        Terms::of(&policy.network, &crate::protocol::Target::Address("127.0.0.1:80".parse().unwrap()), true)
            .unwrap();
    let to = |host| get("/", "").replace("a.test", host);
    let requests = [to("b.localhost"), to("a.localhost"), to("a.localhost").replace("GET", "WEBSOCKET")];
    assert_eq!(statuses(&run(&terms, &requests.concat(), &[OK, OK]).2), [403, 200, 400]);
}
