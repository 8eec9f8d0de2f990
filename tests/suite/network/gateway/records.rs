//! Requests in the audit log, the report, hints and learned policies.

use serde_json::{Value, json};

use super::Site;

const CREDENTIAL: &str = "--credential=TOKEN=localhost:$S";

#[test]
fn the_log_the_report_and_a_hint_show_each_request() {
    let site = Site::new();
    let script = "fetch https://localhost:$S/page?q=1; fetch -f -d four https://localhost:$S/other?q=2";
    let output = site.sh(&[CREDENTIAL, "--allow-http=GET https://localhost:$S/p*"], script).output();
    output.exits(22);
    let hint = site.expand("--allow-http 'POST https://localhost:$S/other' would allow it");
    assert!(site.scratch.read("result").contains(&hint));
    let fields = ["method", "url", "status", "bytes_received", "verdict", "rule", "credentials"];
    let expected = r#"[
        ["GET", "https://localhost:$S/page?q=1", 200, 6, "allow", "--allow-http GET https://localhost:$S/p*", ["TOKEN"]],
        ["POST", "https://localhost:$S/other?q=2", 403, 0, "deny", "no --allow-http rule", null]]"#;
    assert_eq!(site.requests(&fields), serde_json::from_str::<Value>(&site.expand(expected)).unwrap());

    let report = site.scratch.fumehood(["report", "audit"]).output();
    let expected = "Requests\n  POST https://localhost:$S/other?q=2  403, 1 refused\n  GET https://localhost:$S/page?q=1  200, 6 bytes received\n";
    assert!(report.success().contains(&site.expand(expected)), "{}", report.stdout);
    let report: Value =
        serde_json::from_str(site.scratch.fumehood(["report", "--json", "audit"]).output().success())
            .unwrap();
    assert_eq!(report["requests"]["items"][0]["statuses"], json!([200]));
}

#[test]
fn a_secret_is_masked_in_a_url_however_a_client_escapes_it() {
    let site = Site::new();
    let script =
        r#"curl -sG --data-urlencode "key=$TOKEN" https://localhost:$S/page https://localhost:$S/refused"#;
    site.sh(&["--secret=TOKEN", "--allow-http=https://localhost:$S/page"], script).output().success();
    let urls =
        ["page", "refused"].map(|path| [site.expand(&format!("https://localhost:$S/{path}?key=[secret]"))]);
    assert_eq!(site.requests(&["url"]), json!(urls));
}

#[test]
fn a_learned_policy_allows_the_requests_that_were_made_and_no_others() {
    let mut site = Site::new();
    let script =
        "fetch -f https://localhost:$S/page?q=$1; fetch -o /dev/null -X PUT https://localhost:$S/page";
    for bound in [&["--allow-http=https://localhost:$S"][..], &[]] {
        let learned = site
            .command(&[&["policy", "learn", "--net-ca=site.pem", CREDENTIAL], bound].concat(), script)
            .output();
        let rule = site.expand(r#"allow-http = ["GET,PUT https://localhost:$S/page"]"#);
        assert!(learned.success().contains(&rule), "{}", learned.stdout);
        site.scratch.write("learned.toml", &learned.stdout);
        let again = format!("{script}; fetch -o /dev/null -w '%{{http_code}}' https://localhost:$S/page.py");
        assert_eq!(site.command(&["run", "--policy=learned.toml"], &again).output().success(), "hello\n403");
    }
    assert!(site.visits().iter().all(|visit| visit.ends_with(" real") && !visit.contains(".py")));
}

#[test]
fn learning_never_opens_a_destination_by_dropping_its_last_rule() {
    let site = Site::new();
    let bound = [
        "policy",
        "learn",
        CREDENTIAL,
        "--allow-http=GET https://localhost:$S/a",
        "--allow-http=https://localhost:$P/",
    ];
    let learned = site.command(&bound, "true").output();
    assert!(
        learned.success().contains(&site.expand(r#"allow-http = ["GET https://localhost:$S/a"]"#)),
        "{}",
        learned.stdout
    );
}
