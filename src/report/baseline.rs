//! Leaves out of a report what an earlier run did too.

use std::collections::{HashMap, HashSet};

use super::findings::{Account, Detail, Severity};
use super::{FindingKind, Report, Tally, places};
use crate::audit::Text;

impl Report {
    /// A finding stays if it is new, graver than it was, or about a dropped file with other contents.
    pub fn subtract(&mut self, mut earlier: Self) {
        let mut known = HashMap::new();
        for (kind, subject, account) in earlier.findings.accounts() {
            let severity =
                known.entry((fingerprint(kind, subject), contents(account))).or_insert(account.severity);
            *severity = account.severity.max(*severity);
        }
        let mut left_out = 0;
        self.findings.retain(|kind, subject, account| {
            let is_new = known
                .get(&(fingerprint(kind, subject), contents(account)))
                .is_none_or(|was| *was < account.severity);
            left_out += u64::from(!is_new);
            is_new
        });
        self.in_baseline = Some(left_out);
        subtract(&mut self.files.written, &earlier.files.written);
        subtract(&mut self.files.read, &earlier.files.read);
        subtract(&mut self.network.0, &earlier.network.0);
        subtract(&mut self.requests.0, &earlier.requests.0);
        subtract(&mut self.missing_programs.names, &earlier.missing_programs.names);
        // The same name with other contents is news.
        let kept: HashSet<_> = earlier.captures.0.rows.values().filter_map(|it| it.sha256.as_ref()).collect();
        self.captures.0.rows.retain(|_, it| it.sha256.as_ref().is_none_or(|name| !kept.contains(name)));
    }
}

/// What was installed differs between any two versions, and is no news.
fn contents(account: &Account) -> Option<String> {
    match &account.detail {
        Some(Detail::Dropped { sha256, .. }) if account.severity > Severity::Low => sha256.clone(),
        _ => None,
    }
}

fn subtract<V, const BYTES: usize>(tally: &mut Tally<V, BYTES>, earlier: &Tally<V, BYTES>) {
    let known: HashSet<_> = earlier.rows.keys().map(|name| steady(name.as_str())).collect();
    tally.rows.retain(|name, _| !known.contains(&steady(name.as_str())));
}

/// What stays the same about a finding from one run to the next.
pub fn fingerprint(kind: FindingKind, subject: &Text) -> String {
    format!("{kind:?} {}", steady(subject.as_str()))
}

/// Without pids, ports, queries, versions and temporary names.
fn steady(name: &str) -> String {
    let word = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.split('?').next().unwrap_or_default();
            let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            format!("{scheme}://{}{}", without_port(host), steady_path(path))
        }
        None if word.contains('/') => steady_path(word),
        None if word.bytes().all(|byte| byte.is_ascii_digit()) => "#".into(),
        None => without_port(word).into(),
    };
    name.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(host, _)| host)
}

fn steady_path(path: &str) -> String {
    let is_temporary = places::is_within_any(path.trim_start_matches("unix:"), places::TEMPORARY);
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let (mut steady, mut before) = (String::new(), "");
    for piece in path.split_inclusive(|character| !is_word(character)) {
        let (word, after) = piece.split_at(piece.trim_end_matches(|character| !is_word(character)).len());
        let has = |test: fn(&u8) -> bool| word.as_bytes().iter().any(test);
        let is_number = !word.is_empty() && !has(|byte| !byte.is_ascii_digit());
        let is_mixed =
            has(u8::is_ascii_digit) || (has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase));
        // Python's are eight characters, which now and then are all small letters.
        let is_pythons = word.len() == 8 && before == "-" || word.len() == 11 && word.starts_with("tmp");
        let is_digest = word.len() >= 8 && !has(|byte| !byte.is_ascii_hexdigit());
        let varies = is_number || is_digest || is_temporary && (word.len() >= 6 && is_mixed || is_pythons);
        steady.extend([if varies { "#" } else { word }, after]);
        before = after;
    }
    steady
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_varies_by_chance_is_ignored_and_nothing_else() {
        for (one, other) in [
            ("/proc/12/environ", "/proc/345/environ"),
            ("process 12", "process 345"),
            ("127.0.0.1:41234", "127.0.0.1:39999"),
            ("/tmp/tmp.Ab3dEfGhIj/run.sh", "/tmp/tmp.zZyYxXwWvV/run.sh"),
            ("/tmp/pip-install-k2_x9a1b/a/setup.py", "/tmp/pip-install-qwertyui/a/setup.py"),
            ("sh /tmp/tmpabcdefgh.sh", "sh /tmp/tmp_1b2c3d4.sh"),
            ("/work/pkg-1.2.3/install.js", "/work/pkg-1.10.0/install.js"),
            ("GET https://a.test:81/x?id=1", "GET https://a.test:82/x?id=b"),
        ] {
            assert_eq!(steady(one), steady(other));
        }
        for (one, other) in [
            ("192.0.2.1:443", "192.0.2.2:443"),
            ("a1.test:443", "a2.test:443"),
            ("/tmp/build.sh", "/tmp/payload.sh"),
            ("/work/install1.js", "/work/Payload.js"),
            ("GET https://a.test/x", "POST https://a.test/x"),
            ("GET https://192.0.2.1/", "GET https://192.0.2.2/"),
        ] {
            assert_ne!(steady(one), steady(other));
        }
    }
}
