//! The options of the HTTP gateway: which requests pass, and which credentials are added to them.

use std::fmt;
use std::str::FromStr;

use super::text::serde_as_text;
use super::url_path::UrlPath;
use super::values::check_variable;
use crate::protocol::{Destination, HostPattern, Target};
use crate::{Error, Result};

/// The longest request target, and so the longest pattern for one.
pub const MAX_TARGET: usize = 16 << 10;
/// The method under which the opening of a WebSocket is judged and recorded.
pub const WEBSOCKET: &str = "WEBSOCKET";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

/// What a request asks for, without its query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    pub host: Target,
    pub path: UrlPath,
}

/// `[METHOD[,…] ]URL-GLOB`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRule {
    /// Empty for all.
    pub methods: Vec<String>,
    pub scheme: Scheme,
    pub destination: Destination,
    pub path: UrlPath,
}

/// `NAME=HOST[:PORT]`. The value is not part of a policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub name: String,
    pub destination: Destination,
}

serde_as_text!(HttpRule);
serde_as_text!(Credential);

impl Scheme {
    pub fn port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }

    /// Reads `HOST[:PORT]`, as in a URL of this scheme.
    pub fn destination(self, authority: &str) -> Result<Destination> {
        let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        if has_port { authority.parse() } else { format!("{authority}:{}", self.port()).parse() }
    }

    /// Writes a URL up to its path. `authority` is `HOST:PORT`.
    pub fn origin(self, authority: impl fmt::Display) -> String {
        let (name, authority) = (if self == Self::Http { "http" } else { "https" }, authority.to_string());
        format!("{name}://{}", authority.strip_suffix(&format!(":{}", self.port())).unwrap_or(&authority))
    }
}

impl HttpRule {
    pub fn allows(&self, method: &str, url: &Url) -> bool {
        (self.methods.is_empty() || self.methods.iter().any(|own| own == method))
            && self.scheme == url.scheme
            && self.destination.matches(&url.host)
            && self.path.matches(&url.path)
    }

    /// How events name it.
    pub fn describe(&self) -> String {
        format!("--allow-http {self}")
    }
}

impl FromStr for HttpRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |why: &str| {
            Error::new(format_args!("`{:.200}` is not [METHOD[,...] ]URL: {why}", text.trim()))
                .mend("write it like 'GET,HEAD https://example.org/simple/**'")
        };
        let (before, rest) = text.trim().split_once("://").ok_or_else(|| wrong("it has no https://"))?;
        let mut words: Vec<_> = before.split([',', ' ', '\t']).filter(|word| !word.is_empty()).collect();
        let scheme = match words.pop().map(str::to_ascii_lowercase).as_deref() {
            Some("http") => Scheme::Http,
            Some("https") => Scheme::Https,
            Some("ws" | "wss") => return Err(wrong("a WebSocket is the method WEBSOCKET of https or http")),
            _ => return Err(wrong("its scheme is neither https nor http")),
        };
        let is_method = |word: &&str| {
            word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
                && !["any", "all"].contains(&&*word.to_ascii_lowercase())
        };
        if !words.iter().all(is_method) {
            return Err(wrong("a method is a word, and a rule with none allows all"));
        }
        if rest.contains(['?', '#']) {
            return Err(wrong("rules do not see the query"));
        }
        if rest.contains(char::is_whitespace) || rest.len() > MAX_TARGET {
            return Err(wrong("its URL holds a space, or is longer than 16 KiB"));
        }
        let (authority, path) = rest.find('/').map_or((rest, "/**"), |slash| rest.split_at(slash));
        if authority.contains('@') {
            // The text may hold a password.
            return Err(Error::new("a rule's URL has no user or password").mend("see --credential"));
        }
        let destination =
            scheme.destination(authority).map_err(|_| wrong("its host or port is malformed"))?;
        let methods = words.into_iter().map(str::to_ascii_uppercase).collect();
        Ok(Self { methods, scheme, destination, path: UrlPath::parse(path).map_err(wrong)? })
    }
}

impl fmt::Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let space = if self.methods.is_empty() { "" } else { " " };
        let origin = self.scheme.origin(&self.destination);
        write!(f, "{}{space}{origin}{}", self.methods.join(","), self.path.as_str())
    }
}

impl FromStr for Credential {
    type Err = Error;

    /// No error quotes the text, which may be a value that was given by mistake.
    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::new("a credential is NAME=HOST[:PORT], and its value comes from the variable NAME")
                .mend("write it like API_KEY=api.example.org")
        };
        let (name, host) = text.split_once('=').ok_or_else(malformed)?;
        let (name, host) = (name.trim(), host.trim());
        check_variable(name, None).map_err(|_| malformed())?;
        let destination = Scheme::Https.destination(host).map_err(|_| malformed())?;
        match &destination.host {
            HostPattern::Any => {}
            HostPattern::Block(block) if block.prefix_len() < block.max_prefix_len() => {}
            // Many a token reads as a host name without a dot.
            HostPattern::Name(bare) if !host.contains(['.', ':']) && bare != "localhost" => {
                return Err(malformed().mend("a host name without a dot needs its port"));
            }
            _ => return Ok(Self { name: name.into(), destination }),
        }
        Err(Error::new("a credential for any host, or for a block of them, could be sent to a stranger")
            .mend("name its host"))
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.name, self.destination)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_written_in_its_normal_form() {
        for (given, normal) in [
            (" get, Head  HTTPS://Example.org.:443/a/../b/** ", "GET,HEAD https://example.org/b/**"),
            ("https://*.example.org", "https://*.example.org/**"),
            ("http://*:*/", "http://*:*/"),
            ("POST http://[::1]:443/%7e", "POST http://[::1]:443/~"),
            ("https://[::1]/a://b", "https://[::1]/a://b"),
        ] {
            assert_eq!(given.parse::<HttpRule>().unwrap().to_string(), normal);
            assert_eq!(normal.parse::<HttpRule>().unwrap(), given.parse().unwrap());
        }
    }

    #[test]
    fn a_bad_rule_says_what_is_wrong() {
        for (text, expected) in [
            ("example.org/a", "it has no https://"),
            ("ftp://example.org/", "neither https nor http"),
            ("wss://example.org/", "the method WEBSOCKET"),
            ("* https://example.org/", "a method is a word"),
            ("ANY https://example.org/", "a rule with none allows all"),
            ("https://example.org/a?b=*", "do not see the query"),
            ("https://example.org:0/", "host or port"),
            ("https://a.test/ https://b.test/", "holds a space"),
            ("https://me:sesame@example.org/", "no user or password"),
            ("https://example.org/..%2f", "hides a .. segment"),
        ] {
            let error = text.parse::<HttpRule>().unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("sesame"), "{error}");
        }
    }

    #[test]
    fn a_credential_names_a_host_and_no_error_shows_a_value() {
        for (given, normal) in
            [("A=a.test", "A=a.test:443"), ("A = [::1]", "A=[::1]:443"), ("A=b:*", "A=b:*")]
        {
            assert_eq!(given.parse::<Credential>().unwrap().to_string(), normal);
        }
        for text in
            ["sesame", "A=sesame", "A=se/same", "=a.test", "A=*", "A=10.0.0.0/8:443", "A=https://a.test"]
        {
            assert!(!text.parse::<Credential>().unwrap_err().to_string().contains("same"), "{text}");
        }
    }
}
