//! A registry that speaks the OCI distribution protocol.

use std::cell::RefCell;
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use oci_spec::distribution::Reference;
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Agent, Body};

use super::{Blob, Parts, Source, login, read_document};
use crate::error::Context;
use crate::gateway::cryptography;
use crate::image::Digest;
use crate::image::manifest::resolve;
use crate::{Error, Result};

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const PATIENCE: Duration = Duration::from_secs(60);
/// In bytes a second. A download that is slower on average is given up.
const SLOWEST: u64 = 64 << 10;

pub struct Registry {
    reference: Reference,
    agent: Agent,
    /// Up to the repository's name.
    url: String,
    is_local: bool,
    authorization: RefCell<Option<String>>,
}

pub fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Registry {
    /// As for Docker, only a registry on this host may do without TLS.
    pub fn connect(reference: Reference) -> Result<Self> {
        let host = reference.resolve_registry();
        let secure: Uri =
            format!("https://{host}/v2/").parse().context("the registry's name is malformed")?;
        let is_local = is_loopback(&secure);
        let agent = agent(is_local);
        let is_plain =
            is_local && agent.get(format!("http://{host}/v2/")).call().is_ok_and(|it| it.status() != 400);
        let url =
            format!("{}://{host}/v2/{}", if is_plain { "http" } else { "https" }, reference.repository());
        Ok(Self { reference, agent, url, is_local, authorization: RefCell::default() })
    }

    fn get(&self, path: &str, size: u64) -> Result<impl Read + use<>> {
        let mut response = self.request(path, size)?;
        // A token may also expire between two layers.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(challenge) =
                response.headers().get("WWW-Authenticate").and_then(|it| it.to_str().ok())
        {
            self.authorization.replace(Some(login::answer(
                &self.agent,
                &self.reference,
                challenge,
                self.is_local,
            )?));
            response = self.request(path, size)?;
        }
        match response.status() {
            StatusCode::OK => Ok(response.into_body().into_reader()),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(login::refused(&self.reference)),
            StatusCode::NOT_FOUND => {
                Err(Error::new("it was not found in the registry").mend("check the name and the tag"))
            }
            status => Err(Error::new(format_args!("the registry answered {status}"))),
        }
    }

    /// The agent sends no login after a redirect.
    fn request(&self, path: &str, size: u64) -> Result<Response<Body>> {
        let mut request = self.agent.get(format!("{}/{path}", self.url)).header("Accept", MANIFESTS);
        if let Some(authorization) = &*self.authorization.borrow() {
            request = request.header("Authorization", authorization);
        }
        let time = PATIENCE + Duration::from_secs(size.min(1 << 40) / SLOWEST);
        let response = request.config().timeout_recv_body(Some(time)).build().call();
        response.context(format_args!("cannot reach {}", self.reference.registry()))
    }
}

impl Source for Registry {
    fn parts(&self) -> Result<Parts> {
        let pinned = self.reference.digest();
        let name = pinned.or(self.reference.tag()).unwrap_or("latest");
        let document = read_document(self.get(&format!("manifests/{name}"), 0)?)?;
        pinned.map_or(Ok(()), |digest| Digest::parse(digest)?.check(&Digest::of(&document)))?;
        resolve(self, document)
    }

    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        let digest = blob.digest.as_ref().ok_or_else(|| Error::new("it has no digest"))?;
        let kind = if blob.is_manifest { "manifests" } else { "blobs" };
        Ok(Box::new(self.get(&format!("{kind}/{digest}"), blob.size)?))
    }
}

fn agent(is_local: bool) -> Agent {
    let authorities = rustls_native_certs::load_native_certs().certs;
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(cryptography())
        .root_certs(authorities.iter().map(|der| Certificate::from_der(der).to_owned()).into());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .https_only(!is_local)
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
        .http_status_as_error(false)
        .user_agent(concat!("fumehood/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(PATIENCE))
        .timeout_recv_response(Some(PATIENCE))
        .timeout_recv_body(Some(PATIENCE));
    config.build().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_host_counts_as_loopback() {
        let judge = |host: &str| is_loopback(&format!("http://{host}/v2/").parse().unwrap());
        assert!(["localhost:5000", "127.0.0.1", "127.8.0.1:1", "[::1]:5000"].into_iter().all(judge));
        let others =
            ["localhost.example", "127.0.0.1.example", "localhost@a.example", "192.0.2.1", "0.0.0.0"];
        assert!(!others.into_iter().any(judge));
    }
}
