//! The heads of requests and responses, and what they say about their bodies.

use tokio::io::sink;

use super::peer::{Broken, Reader, read_line};

pub const MAX_HEAD: usize = 64 << 10;
const MAX_FIELDS: usize = 256;

const LENGTH: &str = "content-length";
const CODING: &str = "transfer-encoding";

/// In their order, and with their names as they were spelt.
#[derive(Clone, Debug, Default)]
pub struct Fields(pub Vec<(String, Vec<u8>)>);

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// The 1 of HTTP/1.1.
    pub minor: u8,
    pub fields: Fields,
}

pub struct Response {
    pub status: u16,
    pub reason: String,
    pub minor: u8,
    pub fields: Fields,
}

/// How a body ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// Reads up to the first empty line that follows another. `head` keeps what has been read even if that fails.
pub async fn read_head(from: &mut Reader, head: &mut Vec<u8>) -> Result<(), Broken> {
    let mut has_begun = false;
    loop {
        let is_empty = matches!(read_line(from, &mut sink(), head, MAX_HEAD).await?, b"\r\n" | b"\n");
        if is_empty && has_begun {
            return Ok(());
        }
        has_begun |= !is_empty;
    }
}

async fn read(from: &mut Reader) -> Result<Vec<u8>, Broken> {
    let mut head = Vec::new();
    read_head(from, &mut head).await.map(|()| head)
}

fn parsed(result: httparse::Result<usize>) -> Result<(), Broken> {
    match result {
        Ok(httparse::Status::Complete(_)) => Ok(()),
        Err(httparse::Error::TooManyHeaders) => Err(Broken::TooLong),
        Err(httparse::Error::Version) => Err(Broken::Malformed("only HTTP/1.1 and HTTP/1.0 are spoken")),
        _ => Err(Broken::Malformed("the head is malformed")),
    }
}

impl Request {
    pub async fn read(from: &mut Reader) -> Result<Self, Broken> {
        let head = read(from).await?;
        if !head.split_inclusive(|byte| *byte == b'\n').all(|line| line.ends_with(b"\r\n")) {
            return Err(Broken::Malformed("a line does not end with CRLF"));
        }
        Self::parse(&head)
    }

    pub fn parse(head: &[u8]) -> Result<Self, Broken> {
        let mut fields = vec![httparse::EMPTY_HEADER; MAX_FIELDS];
        let mut request = httparse::Request::new(&mut fields);
        parsed(request.parse(head))?;
        Ok(Self {
            method: request.method.unwrap_or_default().into(),
            target: request.path.unwrap_or_default().into(),
            minor: request.version.unwrap_or_default(),
            fields: Fields::of(request.headers),
        })
    }

    /// Fails for whatever two servers might read differently.
    pub fn framing(&self) -> Result<Framing, &'static str> {
        // CGI and its heirs take `_` for `-`.
        let is_disguised = |name: &str| name.contains('_') && is_framing(&name.replace('_', "-"));
        if self.fields.all(LENGTH).count() > 1 || self.fields.0.iter().any(|(name, _)| is_disguised(name)) {
            return Err("the request's framing is ambiguous");
        }
        match self.fields.framing().ok_or("the request's framing is ambiguous")? {
            Framing::UntilClose | Framing::Length(0) => Ok(Framing::Length(0)),
            Framing::Chunked if self.minor == 0 => Err("HTTP/1.0 has no chunks"),
            // A server that expects no body would read it as the next request.
            _ if ["GET", "HEAD", "OPTIONS", "TRACE"].contains(&&*self.method) => {
                Err("this method takes no body")
            }
            framing => Ok(framing),
        }
    }

    pub fn opens_websocket(&self) -> bool {
        self.method == "GET" && self.minor == 1 && self.fields.lists("upgrade", "websocket")
    }

    pub fn is_last(&self) -> bool {
        self.minor == 0 || self.fields.lists("connection", "close")
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.fields.after(format!("{} {} HTTP/1.{}", self.method, self.target, self.minor))
    }
}

impl Response {
    pub async fn read(from: &mut Reader) -> Result<Self, Broken> {
        let (head, mut fields) = (read(from).await?, vec![httparse::EMPTY_HEADER; MAX_FIELDS]);
        let mut response = httparse::Response::new(&mut fields);
        // As clients do. Its fields are written anew, so the guest cannot read them otherwise.
        let mut lenient = httparse::ParserConfig::default();
        lenient
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true);
        parsed(lenient.parse_response(&mut response, &head))?;
        Ok(Self {
            status: response.code.unwrap_or_default(),
            reason: response.reason.unwrap_or_default().into(),
            minor: response.version.unwrap_or_default(),
            fields: Fields::of(response.headers),
        })
    }

    /// `None` if it is ambiguous.
    pub fn framing(&self, request: &Request) -> Option<Framing> {
        let has_body = request.method != "HEAD" && !matches!(self.status, 100..200 | 204 | 304);
        if has_body { self.fields.framing() } else { Some(Framing::Length(0)) }
    }

    pub fn is_last(&self) -> bool {
        self.minor == 0 || self.fields.lists("connection", "close")
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.fields.after(format!("HTTP/1.{} {:03} {}", self.minor, self.status, self.reason))
    }
}

pub fn is_framing(name: &str) -> bool {
    name.eq_ignore_ascii_case(LENGTH) || name.eq_ignore_ascii_case(CODING)
}

impl Fields {
    fn of(parsed: &[httparse::Header]) -> Self {
        let unfolded = |value: &[u8]| value.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
        Self(parsed.iter().map(|field| (field.name.into(), unfolded(field.value))).collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| &value[..])
    }

    /// Whether a field that is a list has `item` in it.
    pub fn lists(&self, name: &str, item: &str) -> bool {
        let mut items = self.all(name).flat_map(|value| value.split(|byte| *byte == b','));
        items.any(|own| own.trim_ascii().eq_ignore_ascii_case(item.as_bytes()))
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
    }

    pub fn set(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.remove(name);
        self.0.push((name.into(), value.into()));
    }

    /// `None` if it is ambiguous.
    fn framing(&self) -> Option<Framing> {
        let (lengths, codings): (Vec<_>, Vec<_>) = (self.all(LENGTH).collect(), self.all(CODING).collect());
        match (&lengths[..], &codings[..]) {
            ([], []) => Some(Framing::UntilClose),
            ([], [only]) if only.eq_ignore_ascii_case(b"chunked") => Some(Framing::Chunked),
            ([first, ..], [])
                if lengths.iter().all(|it| it == first) && first.iter().all(u8::is_ascii_digit) =>
            {
                // Some servers keep a length in a signed number.
                let length: i64 = str::from_utf8(first).ok()?.parse().ok()?;
                Some(Framing::Length(length.unsigned_abs()))
            }
            _ => None,
        }
    }

    fn after(&self, first_line: String) -> Vec<u8> {
        let mut head = first_line.into_bytes();
        for (name, value) in &self.0 {
            head.extend([b"\r\n", name.as_bytes(), b": ", value].into_iter().flatten());
        }
        head.extend(b"\r\n\r\n");
        head
    }
}
