//! Pulls from a registry on loopback that hands out tokens and sends blobs elsewhere, as the large ones do.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::builder::Layer;
use crate::support::{Host, Scratch, eventually};

/// `me:secret`.
const LOGIN: &str = "bWU6c2VjcmV0";

/// Serves the layout `image` as `public` and as `private`. While the flag is set, blobs stall halfway.
fn serve(scratch: &Scratch) -> (String, Arc<AtomicBool>) {
    let (listener, stalls) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicBool::new(false)));
    let (address, is_stalling) = (listener.local_addr().unwrap(), Arc::clone(&stalls));
    let (blobs, index) = (scratch.join("image/blobs/sha256"), scratch.join("image/index.json"));
    std::thread::spawn(move || {
        let mut stalled = Vec::new();
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let given = head.iter().find_map(|line| line.strip_prefix("authorization: "));
            let challenge =
                format!("WWW-Authenticate: Bearer realm=\"http://{address}/token\",service=\"test\"\r\n");
            let (status, header, body) = match target.split(['/', '?']).collect::<Vec<_>>()[1..] {
                ["token", query] if query.contains("public") || given == Some(&format!("Basic {LOGIN}")) => {
                    (200, String::new(), br#"{"token": "granted"}"#.to_vec())
                }
                ["store", digest] if given.is_none() => {
                    (200, String::new(), std::fs::read(blobs.join(&digest[7..])).unwrap())
                }
                _ if given != Some("Bearer granted") => (401, challenge, Vec::new()),
                ["v2", _, "manifests", "latest"] => (200, String::new(), std::fs::read(&index).unwrap()),
                ["v2", _, _, digest] if digest.starts_with("sha256:") => {
                    (307, format!("Location: /store/{digest}\r\n"), Vec::new())
                }
                _ => (404, String::new(), Vec::new()),
            };
            _ = write!(
                client,
                "HTTP/1.1 {status} -\r\n{header}Connection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let stalls = is_stalling.load(SeqCst) && body.len() > 100_000;
            _ = client.write_all(&body[..body.len() >> u8::from(stalls)]);
            stalled.extend(stalls.then_some(client));
        }
    });
    (address.to_string(), stalls)
}

#[test]
fn a_pull_is_anonymous_or_uses_the_docker_login() {
    let scratch = Scratch::new();
    scratch.image("image", &[Layer::base().file("text", "first")], json!({}));
    let (host, _) = serve(&scratch);
    let read = |name: &str| {
        let command = scratch.in_image(&format!("--image {host}/{name}"), "cat /text");
        command.env("DOCKER_CONFIG", scratch.path()).on(Host::BAREST).output()
    };
    assert_eq!(read("public").complains("layer 1 of 1").success(), "first");
    read("public:other").exits(125).complains("not found in the registry");
    read("private").exits(125).complains(&format!("docker login {host}"));
    scratch.write("config.json", json!({ "auths": { &host: { "auth": LOGIN } } }).to_string());
    assert_eq!(read("private").success(), "first");

    scratch.image("image", &[Layer::base().file("text", "second")], json!({}));
    assert_eq!(read("public:latest").success(), "first");
    scratch.cached(&format!("image pull {host}/public")).on(Host::BAREST).output().success();
    assert_eq!(read("public").success(), "second");
}

#[test]
fn a_killed_pull_leaves_nothing_that_the_next_would_trust() {
    let scratch = Scratch::new();
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(1 << 20).collect();
    scratch.image("image", &[Layer::base().file("noise", &noise)], json!({}));
    let (host, stalls) = serve(&scratch);
    stalls.store(true, SeqCst);
    let pull = scratch.cached(&format!("image pull {host}/public")).spawn();
    scratch.mkdir("cache");
    eventually("a part of the layer is unpacked", || scratch.tree("cache").contains(".draft/data/"));
    drop(pull);
    stalls.store(false, SeqCst);
    assert_eq!(scratch.in_image(&format!("--image {host}/public"), "cat /noise").output().success(), noise);
}
