//! The HTTP proxy through which connections leave.

use std::fmt;
use std::str::FromStr;

use super::http::Scheme;
use super::text::serde_as_text;
use crate::protocol::Target;
use crate::{Error, Result};

/// `http://[USER[:PASSWORD]@]HOST[:PORT]`. The password is never written back.
#[derive(Clone, PartialEq, Eq)]
pub struct Proxy {
    pub at: Target,
    /// Escaped as in the URL, as is the next.
    pub user: Option<String>,
    pub password: Option<String>,
}

serde_as_text!(Proxy);

impl FromStr for Proxy {
    type Err = Error;

    /// No error quotes the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::new("a proxy is http://[USER[:PASSWORD]@]HOST[:PORT]; no other scheme is supported")
                .mend("write it like http://proxy.example.org:3128")
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let (login, authority) = rest.rsplit_once('@').map_or((None, rest), |(login, at)| (Some(login), at));
        let destination = Scheme::Http.destination(authority.trim_end_matches('/')).ok();
        let at = destination.and_then(|it| it.single()).filter(|_| scheme.eq_ignore_ascii_case("http"));
        let mut login = login.into_iter().flat_map(|login| login.splitn(2, ':')).map(String::from);
        Ok(Self { at: at.ok_or_else(malformed)?, user: login.next(), password: login.next() })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        write!(f, "http://{user}{}", self.at)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_read_and_never_shown() {
        let proxy: Proxy = "HTTP://me:se:s@me@Proxy.test:3128/".parse().unwrap();
        assert_eq!(proxy.password.as_deref(), Some("se:s@me"));
        assert_eq!(format!("{proxy} {proxy:?}"), "http://me@proxy.test:3128 http://me@proxy.test:3128");
        assert_eq!("[::1]".parse::<Proxy>().unwrap().to_string(), "http://[::1]:80");
        for text in ["socks5://me:sesame@a.test:1", "http://me:sesame@*:1", "http://a.test/sesame", ""] {
            assert!(!text.parse::<Proxy>().unwrap_err().to_string().contains("sesame"), "{text}");
        }
    }
}
