//! `fumehood report`, on the sample log of version 1.

use serde_json::{Value, json};

use crate::support::{Scratch, not_tested};

const LOG: &str = "audit-v1.jsonl";

fn with_sample() -> Scratch {
    let scratch = Scratch::new();
    scratch.copy("tests/samples/audit-v1.jsonl");
    scratch
}

pub fn report(scratch: &Scratch, log: &str) -> Value {
    serde_json::from_str(scratch.fumehood(["report", log, "--json"]).output().success()).unwrap()
}

/// One field of each item in a list.
pub fn column<'a>(items: &'a Value, field: &str) -> Vec<&'a Value> {
    items.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

#[test]
fn the_sample_log_is_summed_up() {
    let report = report(&with_sample(), LOG);
    let kinds = ["credentials", "escape", "network", "signal", "kernel", "write", "limit"];
    assert_eq!(column(&report["findings"], "kind"), kinds);
    assert_eq!(report["findings"][0]["items"][0]["events"], json!([10]));
    assert_eq!(column(&report["processes"]["items"], "parent"), [&Value::Null, &json!(2)]);
    assert_eq!(report["files"]["written"]["items"][0]["name"], r"/work/caf\xe9");
    assert_eq!(column(&report["files"]["read"]["items"], "name"), ["/work/build.sh"]);
    assert_eq!(column(&report["network"]["items"], "bytes_received"), [1024, 0]);
    assert_eq!(column(&report["routine"]["items"], "name"), ["/etc/ld.so.preload"]);
    assert_eq!([&report["events"], &report["denied"], &report["dropped"]], [22, 3, 2]);
}

#[test]
fn findings_come_first_and_routine_stays_out_of_the_way() {
    let output = with_sample().fumehood(["report", LOG]).output();
    let text = output.success();
    assert!(text.find("Looked for credentials").unwrap() < text.find("Processes").unwrap(), "{text}");
    assert!(text.contains("lacks 2 events") && !text.contains("ld.so.preload"), "{text}");
}

#[test]
fn the_guests_text_cannot_steer_a_terminal() {
    let scratch = with_sample();
    for arguments in [&["report", LOG][..], &["report", LOG, "--json"]] {
        let output = scratch.fumehood(arguments).output();
        assert!(
            output.success().contains("draft") && !output.stdout.contains(['\x1b', '\u{9b}', '\u{202e}'])
        );
    }
}

#[test]
fn a_log_that_was_cut_short_is_reported_as_such() {
    let scratch = with_sample();
    let log = scratch.read(LOG);
    scratch.write("cut", &log[..log.find("id_example").unwrap()]);
    assert_eq!(report(&scratch, "cut")["events"], 9);
    assert!(scratch.fumehood(["report", "cut"]).output().success().contains("cut short"));
}

#[test]
fn mistakes_are_named_and_cost_no_file() {
    let scratch = with_sample();
    let log = scratch.read(LOG);
    scratch.write("result.json", log.lines().last().unwrap());
    scratch.write("page.html", "kept");
    for (arguments, complaint) in [
        (["missing", "--html", "page.html"], "missing: No such file"),
        (["result.json", "--html", "page.html"], "result.json:1: not an audit log"),
        ([LOG, "--html", LOG], "would overwrite the audit log"),
    ] {
        scratch.fumehood(["report"]).args(arguments).output().exits(125).complains(complaint);
    }
    assert_eq!((scratch.read(LOG), scratch.read("page.html")), (log, "kept".into()));
}

/// Uses the page as a reader would, and leaves what it saw in the title.
const READER: &str = r##"<script>
const rows = () => [...document.querySelectorAll("#events tbody tr")].map((row) => row.cells[0].textContent);
const seen = [document.title, document.images.length, document.querySelectorAll(".finding").length, rows().length];
document.querySelector(".finding a").click();
seen.push(rows());
document.getElementById("focus").click();
document.getElementById("search").value = "erofs";
document.getElementById("search").dispatchEvent(new Event("input"));
seen.push(rows(), ["</scr" + "ipt><img", "draft\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xae"].every((text) => document.querySelector("main").textContent.includes(text)));
document.title = seen.join("|");
</script></body>"##;

/// Opens the page of `log` with `reader` at its end. `None` if there is no browser.
pub fn title_in_browser(scratch: &Scratch, log: &str, reader: &str) -> Option<String> {
    if !std::path::Path::new("/usr/bin/chromium").exists() {
        not_tested("the HTML report in a browser: /usr/bin/chromium is missing");
        return None;
    }
    scratch.fumehood(["report", log, "--html", "page.html"]).output().success();
    let page = scratch.write("page.html", scratch.read("page.html").replace("</body>", reader));
    let browser = scratch.native("/usr/bin/chromium").env("HOME", scratch.path()).args([
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--dump-dom",
    ]);
    let output = browser.arg(page).output();
    let title = output.success().split(['<', '>']).skip_while(|part| *part != "title").nth(1);
    Some(title.unwrap().into())
}

#[test]
fn the_page_works_in_a_browser_and_the_guests_text_stays_text() {
    let scratch = with_sample();
    if let Some(title) = title_in_browser(&scratch, LOG, READER) {
        assert_eq!(title, "fumehood report|0|7|22|10|17|true");
        assert!(!scratch.read("page.html").contains("://"), "the page refers to something outside itself");
    }
}
