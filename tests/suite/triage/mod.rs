//! `--net decoy`, `--decoy-secrets`, `--capture`, `inspect` and the verdict of `report`.

mod captures;
mod decoy;
mod findings;
mod secrets;
mod stand_ins;
mod verdict;

use serde_json::Value;

use crate::support::{Cmd, Scratch};

impl Scratch {
    /// `fumehood inspect`, with its evidence here and its report as JSON.
    fn inspect(&self, options: &[&str], script: &str) -> Cmd {
        let inspect = self.fumehood(["inspect", "--json", "--audit=audit", "--capture=captures"]);
        inspect.args(options).args(["--", "sh", "-ec", script])
    }

    /// The events of one kind in the log, in the order of time.
    fn events_of(&self, kind: &str) -> Vec<Value> {
        let mut events: Vec<Value> =
            self.read("audit").lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        events.retain(|event| event["kind"] == kind);
        events.sort_by_key(|event| event["time_ns"].as_u64());
        events
    }
}

#[track_caller]
fn report_of(inspect: Cmd) -> Value {
    let output = inspect.output();
    let report: Value = serde_json::from_str(output.success()).unwrap();
    assert!(
        report["result"]["exit_code"] == 0 || report["result"]["outcome"] == "timeout",
        "{}",
        output.stderr
    );
    report
}

/// The items of one kind of finding.
fn items<'a>(report: &'a Value, kind: &str) -> Vec<&'a Value> {
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["kind"] == kind);
    findings.flat_map(|finding| finding["items"].as_array().unwrap()).collect()
}

/// `SEVERITY KIND NAME` for each item at medium or above.
fn grave(report: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in report["findings"].as_array().unwrap() {
        for item in finding["items"].as_array().unwrap().iter().filter(|item| item["severity"] != "low") {
            lines.push(
                [&item["severity"], &finding["kind"], &item["name"]].map(|it| it.as_str().unwrap()).join(" "),
            );
        }
    }
    lines
}

/// The given fields of each value, as text.
fn lines<'a>(values: impl IntoIterator<Item = &'a Value>, fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let line = |value: &Value| {
        Vec::from_iter(fields.iter().filter_map(|it| value.pointer(&format!("/{it}"))).map(text))
    };
    values.into_iter().map(|value| line(value).join(" ")).collect()
}
