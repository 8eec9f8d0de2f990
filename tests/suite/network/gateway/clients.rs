//! Real clients, with no option about proxies or certificates.

use super::Site;
use crate::network::clients::{HOSTS, build_go_client, has};

/// `script` is to print the page from `$URL`, which the site gives only for the real token.
fn fetches(mut site: Site, probe: &str, script: &str) {
    if !has(&site.scratch, probe) {
        return;
    }
    let by_address = ["--credential=TOKEN=localhost:$S", "--env=AT=localhost:$S"];
    let by_name =
        ["--credential=TOKEN=site.localhost:$S", "--env=AT=site.localhost:$S", "--allow-net=127.0.0.1:$S"];
    for (host, options) in HOSTS.into_iter().zip([&by_address[..], &by_name]) {
        let script = format!("URL=https://$AT LOGIN=https://me:$TOKEN@$AT\n{script}");
        let output = site.sh(&[options, &["--ro=.:/opt"]].concat(), &script).on(host).output();
        assert_eq!(output.success().trim(), "hello");
    }
    assert!(site.visits().iter().filter(|visit| visit.ends_with(" real")).count() >= HOSTS.len());
}

#[test]
fn curl() {
    fetches(
        Site::new(),
        "curl --version",
        "fetch -f $URL/page >page; curl -fsS -u me:$TOKEN $URL/page | cmp page; cat page",
    );
}

#[test]
fn wget_which_reads_no_variable() {
    fetches(Site::new(), "wget --version", "env -i wget -qO- $LOGIN/page");
}

#[test]
fn requests() {
    let script = r#"/usr/bin/python3 -c "import requests; print(requests.get('$URL/page', auth=('me', '$TOKEN')).text)""#;
    fetches(Site::new(), "/usr/bin/python3 -c 'import requests'", script);
}

#[test]
fn httpx() {
    let script = r#"/usr/bin/python3 -c "
import httpx; print(httpx.get('$URL/page', headers={'Authorization': 'Bearer $TOKEN'}).text)""#;
    fetches(Site::new(), "/usr/bin/python3 -c 'import httpx'", script);
}

#[test]
fn python_with_strict_verification() {
    let script = r#"python3 -c "
import ssl, urllib.request as u
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(u.urlopen(u.Request('$URL/page', headers={'Authorization': 'Bearer $TOKEN'}), context=context).read().decode())""#;
    fetches(Site::new(), "python3 -c 'import ssl'", script);
}

#[test]
fn node_fetch() {
    let script = r#"node -e "
fetch('$URL/page', { headers: { Authorization: 'Bearer $TOKEN' } }).then(page => page.text()).then(console.log)""#;
    fetches(Site::new(), "node -e fetch", script);
}

#[test]
fn go() {
    let site = Site::new();
    if build_go_client(&site.scratch) {
        fetches(site, "true", "/opt/fetch $LOGIN/page");
    }
}

#[test]
fn java() {
    let site = Site::new();
    if has(&site.scratch, "javac -version") {
        site.scratch
            .native("javac")
            .arg(site.scratch.copy("tests/guests/network/Fetch.java"))
            .output()
            .success();
        fetches(site, "test -f /etc/ssl/certs/java/cacerts", "java -cp /opt Fetch $URL/page");
    }
}

#[test]
fn git_clone() {
    fetches(Site::new(), "git --version", "git clone -q $LOGIN/page.git; cat page/page");
}

#[test]
fn pip_install() {
    let script = "python3 -m pip install -q --retries 0 --disable-pip-version-check --index-url $LOGIN/simple --target . page
                  python3 page.py";
    fetches(Site::new(), "python3 -m pip --version", script);
}
