//! Which requests runs made, and the `allow-http` rules that follow.

use std::collections::{BTreeMap, BTreeSet};

use crate::audit::{Event, EventKind, Verdict};
use crate::gateway::Terms;
use crate::kernel::net::rules::DECOY;
use crate::policy::{HttpRule, Network, Url};
use crate::protocol::Target;

/// A guest can invent URLs without end.
const MOST_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Requests {
    /// The methods that were used on each URL.
    seen: BTreeMap<String, BTreeSet<String>>,
    bytes: usize,
    /// Rules that are needed as they stand.
    kept: Vec<HttpRule>,
    /// How events name the rules that allowed something.
    used: BTreeSet<String>,
}

impl Requests {
    pub fn add(&mut self, event: &Event, bound: &Network) {
        // A rule would make a request to the decoy a real one.
        if event.kind != EventKind::Request
            || event.verdict != Verdict::Allow
            || event.rule == Some(DECOY.into())
        {
            return;
        }
        let (Some(method), Some(url), Some(rule)) = (&event.method, &event.url, &event.rule) else { return };
        let (method, url) = (method.as_str(), url.as_str().split('?').next().unwrap_or_default());
        let by = bound.allow_http.iter().find(|given| given.describe() == rule.as_str());
        self.used.extend(by.map(HttpRule::describe));
        // A path may hold a wildcard, or a secret that has been masked.
        let exact = format!("{method} {url}").parse::<HttpRule>().ok().filter(|rule| {
            rule.methods == [method] && !rule.path.has_wildcard() && !url.contains("[secret]")
        });
        if exact.is_some() && self.bytes < MOST_BYTES {
            let methods = self.seen.entry(url.into()).or_default();
            self.bytes += if methods.insert(method.into()) { method.len() + url.len() } else { 0 };
        } else {
            // With no rule to fall back on, the destination was open to every request.
            let whole_site =
                || format!("{}/**", url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/")).parse().ok();
            let wider: Option<HttpRule> = by.cloned().or_else(whole_site);
            let only_method =
                format!("{method} https://*").parse::<HttpRule>().ok().filter(|it| it.methods == [method]);
            if let Some(wider) = wider {
                self.keep(HttpRule {
                    methods: only_method.map_or(wider.methods.clone(), |it| it.methods),
                    ..wider
                });
            }
        }
    }

    pub fn keep(&mut self, rule: HttpRule) {
        if !self.kept.contains(&rule) {
            self.kept.push(rule);
        }
    }

    pub fn was_used(&self, rule: &HttpRule) -> bool {
        self.used.contains(&rule.describe())
    }

    pub fn rules(&self) -> Vec<HttpRule> {
        let exact = self.seen.iter().filter_map(|(url, methods)| {
            format!("{} {url}", Vec::from_iter(methods.iter().cloned()).join(",")).parse().ok()
        });
        let mut rules: Vec<_> =
            exact.filter(|rule| !self.kept.iter().any(|kept| includes(kept, rule))).collect();
        rules.extend(self.kept.iter().cloned());
        rules
    }
}

/// Whether `bound` is known to allow all that `narrow` does.
pub fn is_within(narrow: &HttpRule, bound: &Network) -> bool {
    let terms = narrow.destination.single().and_then(|target| Terms::of(bound, &target, false));
    terms.is_some_and(|terms| terms.rules.is_empty())
        || bound.allow_http.iter().any(|rule| includes(rule, narrow))
}

fn includes(rule: &HttpRule, narrow: &HttpRule) -> bool {
    let is_exact = !narrow.methods.is_empty() && !narrow.path.has_wildcard();
    let url = narrow.destination.single().map(|host| Url {
        scheme: narrow.scheme,
        host,
        path: narrow.path.clone(),
    });
    rule == narrow || url.is_some_and(|url| is_exact && narrow.methods.iter().all(|it| rule.allows(it, &url)))
}

/// A destination that loses its last rule is open to every request, if something else allows it. So this puts back
/// the rules of `bound` that such a destination had.
pub fn keep_closed(network: &mut Network, bound: &Network) {
    let rules_for =
        |network: &Network, target: &Target| Terms::of(network, target, false).map(|terms| terms.rules);
    let open = network.allow.iter().chain(network.credentials.iter().map(|it| &it.destination));
    let lost = open.flat_map(|destination| match destination.single() {
        Some(target) if rules_for(network, &target).is_some_and(|rules| !rules.is_empty()) => Vec::new(),
        Some(target) => rules_for(bound, &target).unwrap_or_default(),
        None => bound.allow_http.clone(),
    });
    for rule in lost.collect::<Vec<_>>() {
        if !network.allow_http.contains(&rule) {
            network.allow_http.push(rule);
        }
    }
}
