//! Decides about one request. Pure.

use super::Terms;
use super::head::{Framing, Request};
use crate::kernel::net::rules::describe_denial;
use crate::policy::{MAX_TARGET, Scheme, Url, UrlPath, WEBSOCKET};
use crate::protocol::{Target, host_name};

pub const NO_RULE: &str = "no --allow-http rule";
const DISAGREEMENT: &str = "the TLS name, the Host header and the destination must agree";

/// Longer than any method that a server knows.
const MAX_METHOD: usize = 64;

/// Fields by which many servers let a request go elsewhere than its first line and its `Host` say.
const REROUTING: &[&str] =
    &["forwarded", "x-forwarded-host", "x-forwarded-server", "x-host", "x-original-url", "x-rewrite-url"];
/// The same for the method.
const OVERRIDING: &[&str] = &["x-http-method", "x-http-method-override", "x-method-override"];

/// How the guest began a connection.
pub struct Opening {
    pub scheme: Scheme,
    /// The server name that it gave in TLS.
    pub tls_name: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: u16,
    /// How events name the cause.
    pub rule: String,
}

#[derive(Debug)]
pub struct Allowed {
    pub url: Url,
    pub framing: Framing,
    /// `None` if no rule is about requests to this destination.
    pub rule: Option<String>,
}

impl Refusal {
    pub fn forbidden(rule: &str) -> Self {
        Self { status: 403, rule: rule.into() }
    }

    pub fn malformed(rule: &str) -> Self {
        Self { status: 400, rule: rule.into() }
    }
}

impl Opening {
    /// Whom the site has to prove itself to be. `None` if the guest named another than it connected to.
    pub fn site(&self, terms: &Terms) -> Option<Target> {
        let Some(name) = &self.tls_name else { return Some(terms.target.clone()) };
        Some(Target::Name(host_name(name)?, terms.target.port())).filter(|site| terms.agrees_with(site))
    }

    fn host_of(&self, request: &Request) -> Option<Target> {
        let [host] = request.fields.all("host").collect::<Vec<_>>()[..] else { return None };
        let text = str::from_utf8(host).ok()?;
        let host = self.scheme.destination(text).ok()?.single()?;
        // A rule may be spelt in more ways than a server would read alike.
        let plain = host.to_string();
        let is_plain = |it: &str| it == plain || format!("{it}:{}", self.scheme.port()) == plain;
        is_plain(text.to_ascii_lowercase().replace(".:", ":").trim_end_matches('.')).then_some(host)
    }

    /// The URL as it is recorded, whether or not the request is allowed.
    pub fn url_of(&self, target: &Target, request: &Request) -> String {
        let origin = self.scheme.origin(self.host_of(request).as_ref().unwrap_or(target));
        let (path, query) = split_target(&request.target[..request.target.floor_char_boundary(MAX_TARGET)]);
        match UrlPath::parse(path) {
            Ok(normal) => format!("{origin}{}{query}", normal.as_str()),
            Err(_) if path.starts_with('/') => format!("{origin}{path}{query}"),
            Err(_) => format!("{origin} {path}{query}"),
        }
    }

    pub fn judge(&self, terms: &Terms, request: &Request) -> Result<Allowed, Refusal> {
        let framing = request.framing().map_err(Refusal::malformed)?;
        if request.target.len() > MAX_TARGET {
            return Err(Refusal { status: 414, rule: "the URL is longer than 16 KiB".into() });
        }
        let host =
            self.host_of(request).ok_or_else(|| Refusal::malformed("a request needs one plain Host"))?;
        let is_site = |site: Target| self.scheme == Scheme::Http || site.host() == host.host();
        if !(terms.agrees_with(&host) && self.site(terms).is_some_and(is_site)) {
            return Err(Refusal::forbidden(DISAGREEMENT));
        }
        if let Some(rule) = terms.denied.iter().find(|rule| rule.matches(&host)) {
            return Err(Refusal::forbidden(&describe_denial(rule)));
        }
        if request.method == WEBSOCKET || request.method.len() > MAX_METHOD {
            return Err(Refusal::malformed("there is no such method"));
        }
        if request.method.eq_ignore_ascii_case("CONNECT") || !request.target.starts_with('/') {
            return Err(Refusal::forbidden("the site is not to be used as a proxy"));
        }
        if let Some((name, _)) = named(request, REROUTING).next() {
            return Err(Refusal::forbidden(&format!("{name} could send the request elsewhere")));
        }
        let path = UrlPath::parse(split_target(&request.target).0).map_err(Refusal::forbidden)?;
        let url = Url { scheme: self.scheme, host, path };
        if terms.rules.is_empty() {
            return Ok(Allowed { url, framing, rule: None });
        }
        let rule_for = |method: &str| {
            terms
                .rules
                .iter()
                .find(|rule| rule.allows(method, &url))
                .ok_or_else(|| Refusal::forbidden(NO_RULE))
        };
        for (_, other) in named(request, OVERRIDING) {
            rule_for(&String::from_utf8_lossy(other))?;
        }
        let rule = Some(rule_for(method_of(request))?.describe());
        Ok(Allowed { url, framing, rule })
    }
}

/// The method as rules and events have it.
pub fn method_of(request: &Request) -> &str {
    if request.opens_websocket() {
        WEBSOCKET
    } else {
        &request.method[..request.method.len().min(MAX_METHOD)]
    }
}

/// The path, and the query with its `?`.
pub fn split_target(target: &str) -> (&str, &str) {
    target.split_at(target.find('?').unwrap_or(target.len()))
}

/// The fields that have one of `names`, with `_` read as `-`.
fn named<'a>(request: &'a Request, names: &[&'static str]) -> impl Iterator<Item = (&'static str, &'a [u8])> {
    request.fields.0.iter().filter_map(move |(own, value)| {
        let own = own.to_ascii_lowercase().replace('_', "-");
        Some((*names.iter().find(|name| **name == own)?, &value[..]))
    })
}
