//! Answers a registry's challenge, with the user's Docker login or anonymously.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use docker_credential::DockerCredential;
use oci_spec::distribution::Reference;
use serde::Deserialize;
use ureq::Agent;
use ureq::http::Uri;

use super::read_document;
use super::registry::is_loopback;
use crate::error::Context;
use crate::image::manifest::parse;
use crate::{Error, Result};

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

/// The value of an `Authorization` header. `is_local` says that the registry is on this host.
pub fn answer(agent: &Agent, reference: &Reference, challenge: &str, is_local: bool) -> Result<String> {
    let challenges =
        http_auth::parse_challenges(challenge).context("the registry's challenge is malformed")?;
    let login = stored_login(reference);
    let basic = match &login {
        Some(DockerCredential::UsernamePassword(user, password)) => {
            Some(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
        }
        _ => None,
    };
    let Some(bearer) = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
        return basic.ok_or_else(|| refused(reference));
    };
    let parameter = |name| {
        let found = bearer.params.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
    };
    let realm: Uri = parameter("realm").parse().context("the registry names no place to log in")?;
    if realm.scheme_str() != Some("https") && !(is_local && is_loopback(&realm)) {
        return Err(Error::new(format_args!("the registry asks for a login at {realm}, which has no TLS")));
    }
    let wanted =
        [("service", parameter("service")), ("scope", format!("repository:{}:pull", reference.repository()))];
    let response = match (login, basic) {
        (Some(DockerCredential::IdentityToken(token)), _) => {
            let grant = [
                ("grant_type", "refresh_token".into()),
                ("refresh_token", token),
                ("client_id", "fumehood".into()),
            ];
            agent.post(&realm).send_form(wanted.into_iter().chain(grant))
        }
        (_, Some(basic)) => agent.get(&realm).query_pairs(wanted).header("Authorization", basic).call(),
        (_, None) => agent.get(&realm).query_pairs(wanted).call(),
    };
    let response = response.context(format_args!("cannot log in at {realm}"))?;
    if !response.status().is_success() {
        return Err(refused(reference));
    }
    let Grant { token, access_token } = parse(&read_document(response.into_body().into_reader())?, "token")?;
    token.or(access_token).map(|token| format!("Bearer {token}")).ok_or_else(|| refused(reference))
}

pub fn refused(reference: &Reference) -> Error {
    Error::new("the registry has no such image, or refuses access to it")
        .mend(format_args!("check the name, or run `docker login {}`", reference.registry()))
}

fn stored_login(reference: &Reference) -> Option<DockerCredential> {
    // Docker files the login of its default registry under that of an older protocol.
    let server = match reference.resolve_registry() {
        resolved if resolved == reference.registry() => resolved.to_owned(),
        resolved => format!("https://{resolved}/v1/"),
    };
    // It is an error, too, to have no login.
    docker_credential::get_credential(&server).ok()
}
