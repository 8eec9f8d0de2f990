//! The findings as SARIF 2.1.0, for the code scanning of a CI service.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::baseline::fingerprint;
use super::findings::{Attempts, Severity};
use super::{FindingKind, Report};
use crate::audit::{Text, printable, printable_json};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

impl Report {
    /// A finding has no place in a source file, so each points at `log`, the path of the audit log.
    pub fn to_sarif(&self, log: &[u8]) -> String {
        let uri =
            format!("{}{}", if log.starts_with(b"/") { "file://" } else { "" }, percent_encode(log, IN_PATH));
        let (mut rules, mut results) = (Vec::new(), Vec::new());
        for (index, (kind, finding)) in self.findings.in_order().into_iter().enumerate() {
            let level = level(finding.severity());
            rules.push(json!({ "id": kind, "shortDescription": { "text": kind.title() }, "defaultConfiguration": { "level": level } }));
            results.extend(finding.in_order().into_iter().map(|row| self.result_of(kind, index, row, &uri)));
        }
        let gap = self.gap().map(|gap| format!("Findings may be missing, since {gap}."));
        let caveats = gap
            .into_iter()
            .chain(self.caveats())
            .map(|text| json!({ "level": "warning", "message": { "text": text } }));
        let invocation = json!({ "executionSuccessful": self.gap().is_none(), "toolExecutionNotifications": Vec::from_iter(caveats) });
        let driver = json!({ "name": "fumehood", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
        let run = json!({ "tool": { "driver": driver }, "invocations": [invocation], "results": results });
        printable_json(format!("{:#}\n", json!({ "version": "2.1.0", "runs": [run] })))
    }

    fn result_of(
        &self,
        kind: FindingKind,
        index: usize,
        (subject, attempts): (&Text, &Attempts),
        uri: &str,
    ) -> Value {
        let Attempts { account, count, events } = attempts;
        let by = account.process.iter().map(|process| format!(", by {}", process.own.command));
        let text =
            format!("{}: {subject} ({}){}", kind.title(), printable(&account.outcome), String::from_iter(by));
        let place = json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": 1 } });
        let mut result = json!({
            "ruleId": kind,
            "ruleIndex": index,
            "level": level(account.severity),
            "message": { "text": as_plain_text(&text) },
            "locations": [{ "physicalLocation": place, "logicalLocations": [{ "name": subject.to_string() }] }],
            "partialFingerprints": { "subject/v1": printable(fingerprint(kind, subject)) },
            "occurrenceCount": count,
            "properties": account,
        });
        result["properties"]["events"] = json!(events);
        if self.in_baseline.is_some() {
            result["baselineState"] = "new".into();
        }
        result
    }
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Low => "note",
        Severity::Medium => "warning",
        Severity::High => "error",
    }
}

/// In a message, brackets make a link and braces a placeholder.
fn as_plain_text(text: &str) -> String {
    text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}")
}
