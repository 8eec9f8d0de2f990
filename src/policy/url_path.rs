//! The path of a URL: its normal form, and patterns for it.
//!
//! Servers disagree about what a path means. So a path is read twice, as RFC 3986 has it and as the most lenient
//! server might, and a pattern has to match both readings.

use percent_encoding::{percent_decode, percent_encode_byte};

/// How often a chain of servers is assumed to decode.
const MAX_DECODINGS: usize = 4;

/// A path whose readings lead to the same directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UrlPath {
    normal: String,
    lenient: Vec<u8>,
}

impl UrlPath {
    /// The error is what is wrong with the path.
    pub fn parse(path: &str) -> Result<Self, &'static str> {
        let segments = path.strip_prefix('/').ok_or("the path does not start with /")?;
        let normal = without_dot_segments(&with_normal_escapes(segments));
        Ok(Self { lenient: read_leniently(&normal)?, normal })
    }

    pub fn as_str(&self) -> &str {
        &self.normal
    }

    /// In this pattern, `*` stands for any text within a segment, and `**` for any text.
    pub fn matches(&self, path: &Self) -> bool {
        // An escaped `*` would become a wildcard in the lenient reading, but not in the other.
        glob(self.normal.as_bytes(), path.normal.as_bytes()) && glob(&self.lenient, &path.lenient)
    }

    pub fn has_wildcard(&self) -> bool {
        self.normal.contains('*')
    }
}

/// Unescapes what needs no escape, and escapes what a URL cannot hold.
fn with_normal_escapes(text: &str) -> String {
    let (mut rest, mut normal) = (text.as_bytes(), String::new());
    while let Some(&first) = rest.first() {
        let escaped = rest.get(..3).filter(|it| first == b'%' && it[1..].iter().all(u8::is_ascii_hexdigit));
        let byte = escaped.and_then(|escape| percent_decode(escape).next()).unwrap_or(first);
        let is_unreserved = byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        if is_unreserved || (escaped.is_none() && byte.is_ascii_graphic() && !b"%\\#?".contains(&byte)) {
            normal.push(byte.into());
        } else {
            normal.push_str(percent_encode_byte(byte));
        }
        rest = &rest[escaped.map_or(1, <[u8]>::len)..];
    }
    normal
}

fn without_dot_segments(segments: &str) -> String {
    let mut kept = Vec::new();
    for segment in segments.split('/') {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    kept.extend(matches!(segments.rsplit('/').next(), Some("." | "..")).then_some(""));
    format!("/{}", kept.join("/"))
}

/// Decodes repeatedly, takes `\` for `/`, and drops empty segments, `;parameters` and what follows `?` or `#`.
fn read_leniently(normal: &str) -> Result<Vec<u8>, &'static str> {
    let decode = |bytes: Vec<u8>| percent_decode(&bytes).collect::<Vec<_>>();
    let decoded = (0..MAX_DECODINGS).fold(normal.as_bytes().to_vec(), |bytes, _| decode(bytes));
    if decode(decoded.clone()) != decoded {
        return Err("the path is escaped too many times over");
    }
    if decoded.iter().any(u8::is_ascii_control) {
        return Err("the path holds a control character");
    }
    let names = || decoded.split(|byte| b"/\\".contains(byte)).skip(1);
    // Windows ignores the dots and spaces at a name's end.
    let climbs = |name: &[u8]| name.starts_with(b"..") && name.iter().all(|byte| b". ".contains(byte));
    if names().any(|name| climbs(before(name, b";?#"))) {
        return Err("the path hides a .. segment");
    }
    let mut lenient = Vec::new();
    for name in names() {
        lenient.extend((lenient.last() != Some(&b'/')).then_some(b'/'));
        lenient.extend(Some(before(name, b";?#")).filter(|name| *name != b".").unwrap_or_default());
        if name.iter().any(|byte| b"?#".contains(byte)) {
            break;
        }
    }
    Ok(lenient)
}

fn before<'a>(text: &'a [u8], ends: &[u8]) -> &'a [u8] {
    text.split(|byte| ends.contains(byte)).next().unwrap_or_default()
}

/// Takes time in proportion to the product of the lengths, whatever the pattern.
fn glob(pattern: &[u8], text: &[u8]) -> bool {
    let literal = before(pattern, b"*");
    let (pattern, Some(text)) = (&pattern[literal.len()..], text.strip_prefix(literal)) else { return false };
    // Whether the pattern so far matches the text up to each offset.
    let mut reached: Vec<bool> = (0..=text.len()).map(|offset| offset == 0).collect();
    for (index, &symbol) in pattern.iter().enumerate() {
        if symbol == b'*' {
            let crosses_segments = pattern.get(index + 1) == Some(&b'*');
            for (offset, &byte) in text.iter().enumerate() {
                reached[offset + 1] |= reached[offset] && (crosses_segments || byte != b'/');
            }
        } else {
            for (offset, &byte) in text.iter().enumerate().rev() {
                reached[offset + 1] = reached[offset] && byte == symbol;
            }
            reached[0] = false;
        }
    }
    reached[text.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_normal_form() {
        for (given, normal) in [
            ("/", "/"),
            ("/a/./b/../c", "/a/c"),
            ("/../../a/..", "/"),
            ("/a/%2e%2E/b/.", "/b/"),
            ("/%61%7e/@s%2fn", "/a~/@s%2Fn"),
            ("/a//b", "/a//b"),
            ("/caf\u{e9} 100%", "/caf%C3%A9%20100%25"),
            ("/a\\b", "/a%5Cb"),
            ("/v1...v2/..a", "/v1...v2/..a"),
        ] {
            assert_eq!(UrlPath::parse(given).unwrap().as_str(), normal);
            assert_eq!(UrlPath::parse(normal).unwrap().as_str(), normal);
        }
    }

    #[test]
    fn a_path_that_some_server_would_climb_is_refused() {
        let paths = "/a/..%2fb /a%2f../b /a/%252e%252e/b /a/..;/b /a/..\\b /a/..%5cb /a/..%20/b /a/..%3f \
                     /a/%%32%65%%32%65/b /a%00.txt /a%0d%0a /%25252525252e a";
        for path in paths.split_whitespace() {
            assert!(UrlPath::parse(path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_pattern_has_to_match_both_readings() {
        for (pattern, matched, unmatched) in [
            ("/a", "/a /%61 /b/../a", "/a/ /A /ab //a /a;b /a%3Fb"),
            ("/a/**", "/a/ /a/b/c /a/b%2Fc /a//b", "/a /ab /a/../b /a%2Fb"),
            ("/a/*/c", "/a/b/c", "/a/b/b/c /a/b%2Fb/c /a//c /a/;/c /a/b%3F/c /a/%252e/c"),
            ("/**.whl", "/a.whl /a/b.whl", "/a.whl/b /a.key;.whl /a.key%23.whl"),
            ("/a%2fb", "/a%2Fb", "/a/b"),
            ("/a%2A", "/a%2a", "/ab"),
        ] {
            let matches = |path| UrlPath::parse(pattern).unwrap().matches(&UrlPath::parse(path).unwrap());
            matched.split(' ').for_each(|path| assert!(matches(path), "{pattern} {path}"));
            unmatched.split(' ').for_each(|path| assert!(!matches(path), "{pattern} {path}"));
        }
    }
}
