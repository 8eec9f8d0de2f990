//! No content that either side had is gone without a refusal, whatever both do and wherever a write fails.
//!
//! Each write adds a line that no other does, so a set of lines says which contents exist. The guest reports the
//! lines that it destroys on purpose.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{RESUME, SAVE, describe, failing, host, project, run_while, seeds};
use crate::support::{Cmd, Output, Scratch};

const PATHS: [&str; 14] =
    ["a", "b", "c", "e", "f", "g", "n", "a/deep", "a/1", "b/3", "b/deep", "a/deep/2", "n/a", "c/n"];
const FAILURES: [&str; 3] = ["error", "full", "kill"];
/// `destroying PATH COMMAND...` prints the lines beneath PATH if the command succeeds.
const PRELUDE: &str = r#"destroying() { lines=$(grep -rh . "$1"); shift; "$@" && echo "$lines" | sed 's/^/destroyed /'; }
    put() { echo "$1" >"$2"; };"#;
const REPORT: &str = "grep -rh . . | sed 's/^/has /';";

type Lines = BTreeSet<String>;

struct Trial {
    scratch: Scratch,
    random: Rng,
    writes: u32,
    /// What the guest wrote and still had at the end of the last run that was saved.
    saved: Option<Lines>,
    /// What the saved runs destroyed on purpose.
    destroyed: Lines,
    history: String,
}

fn lines(text: &str, prefix: &str) -> Lines {
    text.lines().filter_map(|line| line.strip_prefix(prefix)).map(String::from).collect()
}

impl Trial {
    fn new(seed: u64) -> Self {
        let (scratch, random, history) = (project(), Rng::with_seed(seed), format!("seed {seed}"));
        Self { scratch, random, writes: 0, saved: None, destroyed: Lines::new(), history }
    }

    fn edits(&mut self, side: &str, count: usize) -> String {
        let mut script = String::new();
        for _ in 0..count {
            let [one, other] = [(); 2].map(|()| PATHS[self.random.usize(..PATHS.len())]);
            self.writes += 1;
            let line = format!("{side}{}", self.writes);
            script += &match self.random.u8(..10) {
                0..3 => format!("destroying {other} mv -T {one} {other};"),
                3 => format!("destroying {one} rm -r {one};"),
                4 => format!("mkdir {one};"),
                5 => format!("chmod 750 {one};"),
                6 => format!("destroying {one} put {line} {one};"),
                _ => format!("echo {line} >>{one};"),
            };
        }
        self.history += &format!("\n{side}: {script}");
        format!("set +e; {PRELUDE} {script} true;")
    }

    /// Some swap in a directory that was made before the run, so that only its own ctime is new.
    fn host_edits(&mut self) -> String {
        if self.random.u8(..4) > 0 {
            let count = self.random.usize(..2);
            return self.edits("host", count);
        }
        self.writes += 1;
        let (spare, path) = (format!("spare{}", self.writes), PATHS[self.random.usize(..2)]);
        let fill = format!("for f in 1 3 deep/2; do echo {spare}/$f >../{spare}/$f; done");
        host(&self.scratch, &format!("mkdir -p ../{spare}/deep; {fill}"));
        let swap = format!("rm -rf {path}; mv ../{spare} {path}");
        self.history += &format!("\nhost: {swap}");
        swap
    }

    fn command(&self, script: &str) -> Cmd {
        self.scratch.sh(if self.saved.is_some() { &RESUME[..] } else { &SAVE }, script)
    }

    /// What a resumed guest finds, or `None` if resuming is refused.
    fn resumed(&self) -> Option<Lines> {
        let output = self.scratch.sh(["--cow", "p:/work", "--resume", "saved"], REPORT).output();
        (output.code == Some(0)).then(|| lines(&output.stdout, "has guest"))
    }

    /// One run, with the host's edits during it and after it.
    fn round(&mut self) {
        let (guest, during) = (self.edits("guest", 6), self.host_edits());
        let script = format!("{guest} {REPORT} echo ready; read line");
        if self.saved.is_some() && self.resumed().is_none() {
            return;
        }
        let output = run_while(&self.scratch, self.command(&script), &during);
        if self.saved.is_none() || output.code == Some(0) {
            self.accept(&output);
        }
        let after = self.host_edits();
        host(&self.scratch, &after);
    }

    fn accept(&mut self, output: &Output) {
        self.saved = Some(lines(&output.stdout, "has guest"));
        self.destroyed.extend(lines(&output.stdout, "destroyed "));
    }

    /// One more run, repeated with a failure at each write of its save.
    fn fail_each_write_of_a_save(&mut self, by: &str) {
        let script = self.edits("guest", 4) + REPORT;
        let Some(earlier) = self.resumed() else { return };
        host(&self.scratch, "cp -a ../saved ../earlier");
        for at in 1.. {
            let output = failing(&self.scratch, self.command(&script), "saved", by, at).output();
            let (found, new) = (self.resumed(), lines(&output.stdout, "has guest"));
            let is_whole = found == Some(new) || output.code != Some(0) && found.as_ref() == Some(&earlier);
            assert!(is_whole, "{by} at {at}: {found:?} {output:?}\n{}", self.history);
            if !output.stderr.contains("injected") {
                assert!(at > 5);
                return self.accept(&output);
            }
            host(&self.scratch, "rm -r ../saved; cp -a ../earlier ../saved");
        }
    }

    /// Applies, with a failure at each write if `by` names one. False if that is refused.
    fn apply(&self, by: Option<&str>) -> bool {
        let (scratch, history) = (&self.scratch, &self.history);
        let (untouched, had) = (describe(scratch), lines(&host(scratch, REPORT), "has "));
        let apply = || scratch.fumehood(["apply", "saved"]);
        host(scratch, "cp -a . ../pristine");
        for at in 1.. {
            let first = by.map(|by| failing(scratch, apply(), "p", by, at).output());
            let output = apply().output();
            if output.code != Some(0) {
                output.exits(125).complains("nothing was applied");
                assert_eq!((at, describe(scratch)), (1, untouched), "{history}");
                return false;
            }
            let now = host(scratch, &format!("{REPORT} find . -name '.fumehood*'"));
            let kept = &(&had - &self.destroyed) - &lines(&now, "has ");
            let saved = self.saved.as_ref().unwrap() - &lines(&now, "has guest");
            assert!(kept.is_empty() && saved.is_empty(), "{by:?} at {at} lost {kept:?} {saved:?}\n{history}");
            assert!(!now.contains(".fumehood"), "{by:?} at {at}: {now}");
            if first.is_none_or(|first| !first.stderr.contains("injected")) {
                break;
            }
            host(scratch, "cd ..; rm -r p; cp -a pristine p");
        }
        true
    }
}

#[test]
fn no_content_is_lost_to_edits_on_both_sides() {
    let outcomes = seeds(16).map(|seed| {
        let mut trial = Trial::new(seed);
        (0..=seed % 3).for_each(|_| trial.round());
        trial.apply(None)
    });
    assert_eq!(outcomes.collect::<BTreeSet<_>>(), [false, true].into(), "some apply, and some are refused");
}

#[test]
fn no_content_is_lost_to_a_failure_at_any_write() {
    let outcomes = seeds(3).map(|seed| {
        let (mut trial, by) = (Trial::new(seed), FAILURES[seed as usize % FAILURES.len()]);
        trial.round();
        trial.fail_each_write_of_a_save(by);
        trial.apply(Some(by))
    });
    assert!(outcomes.filter(|applied| *applied).count() > 0);
}
