//! Makes the guest's TLS clients trust the sandbox's authority, beside those that they trusted before.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use sha1::{Digest, Sha1};

use crate::front::root_files::{read_beneath, read_indexed};
use crate::front::view::open_path;
use crate::host::files::memory_file;
use crate::protocol::{Passed, Stack, View};

/// The authority alone.
const AUTHORITY: &str = "/etc/fumehood-ca.pem";
/// With the guest's other authorities, which the connections that are relayed untouched need.
const BUNDLE: &str = "/etc/fumehood-ca-bundle.pem";

/// For the clients that bring a trust store of their own.
pub const VARIABLES: [(&str, &str); 9] = [
    ("SSL_CERT_FILE", BUNDLE),
    ("CURL_CA_BUNDLE", BUNDLE),
    ("REQUESTS_CA_BUNDLE", BUNDLE),
    ("PIP_CERT", BUNDLE),
    ("GIT_SSL_CAINFO", BUNDLE),
    ("CARGO_HTTP_CAINFO", BUNDLE),
    ("AWS_CA_BUNDLE", BUNDLE),
    ("NODE_EXTRA_CA_CERTS", AUTHORITY),
    ("DENO_CERT", AUTHORITY),
];

/// Those of Debian, Alpine, Fedora, SUSE and Arch.
const BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/ca-bundle.pem",
];

/// Those of Debian, Fedora and the Temurin images.
const JAVA_STORES: [&str; 3] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/opt/java/openjdk/lib/security/cacerts",
];

pub fn add_to(view: &mut View, authority: &rcgen::Certificate) -> io::Result<()> {
    let bundles = find(view, &BUNDLES)?;
    let known = match bundles.first() {
        Some((_, own)) => own.clone(),
        // An image that has none still has clients that bring their own, which the variables replace.
        None => BUNDLES.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default(),
    };
    let paths = [BUNDLE].into_iter().chain(bundles.iter().map(|(path, _)| *path)).map(String::from);
    add_file(view, paths.collect(), (certificates_in(&known) + &authority.pem()).as_bytes())?;
    add_file(view, vec![AUTHORITY.into()], authority.pem().as_bytes())?;
    for (path, store) in find(view, &JAVA_STORES)? {
        with_java_entry(&store, authority.der())
            .map_or(Ok(()), |it| add_file(view, vec![path.into()], &it))?;
    }
    Ok(())
}

fn add_file(view: &mut View, paths: Vec<String>, contents: &[u8]) -> io::Result<()> {
    let mut file = File::from(memory_file("trust", contents)?);
    file.rewind()?;
    view.overrides.push((paths, Passed(file.into())));
    Ok(())
}

/// Those of `paths` that are files in the guest's root, with their contents. What the user has mounted is left alone.
fn find(view: &View, paths: &[&'static str]) -> io::Result<Vec<(&'static str, Vec<u8>)>> {
    let stack =
        Stack::new(view.base.layers.iter().map(|layer| layer.try_clone()).collect::<io::Result<_>>()?)?;
    let (indexed_root, host_root) =
        (view.base.roots.iter().find(|root| root.at.as_str() == "/"), open_path("/".as_ref())?);
    let read = |path: &str| {
        let holder = view.layers.iter().filter(|layer| Path::new(path).starts_with(&layer.at));
        match (holder.max_by_key(|layer| layer.at.len()), indexed_root) {
            (Some(layer), _) if layer.public_only => read_beneath(&host_root, path).ok(),
            (Some(layer), _) if layer.at == "/" => read_beneath(&layer.source, path).ok(),
            (None, Some(root)) => read_indexed(&stack, root.ino, path).ok(),
            _ => None,
        }
    };
    Ok(paths.iter().filter_map(|path| Some((*path, read(path).filter(|it| !it.is_empty())?))).collect())
}

/// Nothing else is kept, since a hostile root can make a symlink of the file, to one that is hidden.
fn certificates_in(bundle: &[u8]) -> String {
    let (text, begin, end) =
        (String::from_utf8_lossy(bundle), "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    let bodies = text.split(begin).skip(1).filter_map(|rest| rest.split_once(end));
    bodies.flat_map(|(body, _)| [begin, body, end, "\n"]).collect()
}

/// Adds a trusted certificate to a store in the JKS format. `None` unless it is one, with the usual password.
fn with_java_entry(store: &[u8], certificate: &[u8]) -> Option<Vec<u8>> {
    const VERSION_2: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
    let digest = |body: &[u8]| {
        let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
        Sha1::new().chain_update(password).chain_update("Mighty Aphrodite").chain_update(body).finalize()
    };
    let (body, _) = store.split_last_chunk::<20>().filter(|(body, stated)| digest(body)[..] == stated[..])?;
    let (count, entries) = body.strip_prefix(VERSION_2)?.split_first_chunk()?;
    let (count, length) =
        (u32::from_be_bytes(*count).checked_add(1)?, u32::try_from(certificate.len()).ok()?);
    // Its kind, alias, time and type.
    let entry = b"\0\0\0\x02\0\x08fumehood\0\0\0\0\0\0\0\0\0\x05X.509";
    let body = [VERSION_2, &count.to_be_bytes(), entries, entry, &length.to_be_bytes(), certificate].concat();
    Some([&body[..], &digest(&body)].concat())
}
