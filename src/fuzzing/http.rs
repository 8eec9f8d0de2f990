//! The gateway's request path: a guest's bytes and a site's, through rules and a credential.

use memchr::memmem;

use crate::Policy;
use crate::gateway::{Secret, Terms, scripted};
use crate::protocol::{Target, Verdict};

const VALUE: &[u8] = b"sesame-1";

/// The first byte says how finely the streams are cut. Then come the requests and the responses, parted by `~~`.
pub fn http(data: &[u8]) {
    let Some((step, data)) = data.split_first() else { return };
    let (mut parts, mut start) = (Vec::new(), 0);
    for end in memmem::find_iter(data, b"~~").chain([data.len()]) {
        parts.push(&data[start..end]);
        start = end + 2;
    }
    let policy = Policy::new().allow_http("GET,POST,WEBSOCKET http://a.test/a/**").unwrap();
    let network = policy.credential("T=a.test:80").unwrap().network;
    let terms = Terms::of(&network, &Target::Name("a.test".into(), 80), true).unwrap();
    let secrets = [Secret::new("T", VALUE).unwrap()];
    let transcript = scripted::run(&terms, &secrets, parts[0], &parts[1..], usize::from(*step).pow(2) + 1);

    // A refusal quotes the request, and the head of a WebSocket's frame is not text.
    let is_websocket = transcript.events.iter().any(|event| event.status == Some(101));
    if transcript.events.iter().all(|event| event.verdict == Verdict::Allow && event.status != Some(502))
        && !is_websocket
    {
        assert!(memmem::find(&transcript.to_guest, VALUE).is_none());
    }
    let allowed = transcript.events.iter().filter(|event| event.method.is_some()).count();
    let mut rest = &transcript.to_site[..];
    for _ in 0..allowed {
        rest = after_request(rest).unwrap_or_default();
    }
    assert!(rest.is_empty() || is_websocket, "the site got more requests than were judged");
}

/// Reads as a naive server would, and checks the rule. `None` if the request is incomplete.
fn after_request(bytes: &[u8]) -> Option<&[u8]> {
    let (head, mut rest) = split(bytes, b"\r\n\r\n")?;
    let head = String::from_utf8_lossy(head).to_lowercase();
    let lines: Vec<_> = head.split(['\r', '\n']).filter(|line| !line.is_empty()).collect();
    let field =
        |name: &str| Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix(name)).map(str::trim));
    let [method, target, _] = lines[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{head}") };
    let path = percent_encoding::percent_decode_str(target.split('?').next()?).decode_utf8_lossy();
    assert!(["get", "post"].contains(&method) && path.starts_with("/a/"), "{head}");
    assert!(!path.split(['/', '\\']).any(|segment| segment == ".."), "{head}");
    assert!(matches!(field("host:")[..], ["a.test" | "a.test." | "a.test:80" | "a.test.:80"]), "{head}");
    match (&field("content-length:")[..], &field("transfer-encoding:")[..]) {
        ([], []) => Some(rest),
        ([length], []) => rest.get(length.parse().unwrap()..),
        ([], ["chunked"]) => loop {
            let (size, after) = split(rest, b"\r\n")?;
            let size = usize::from_str_radix(str::from_utf8(size).unwrap(), 16).unwrap();
            assert_eq!(after.get(size..size + 2)?, b"\r\n");
            rest = &after[size + 2..];
            if size == 0 {
                break Some(rest);
            }
        },
        _ => panic!("{head}"),
    }
}

fn split<'a>(bytes: &'a [u8], at: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    memmem::find(bytes, at).map(|end| (&bytes[..end], &bytes[end + at.len()..]))
}
