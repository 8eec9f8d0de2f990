//! The report as a screenful of text.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};

use super::activity::{Capture, Destination, Request};
use super::findings::{Attempts, Detail, Severity};
use super::processes::{Lineage, Process, command_line};
use super::{Report, places};
use crate::audit::{FileAccess, Level, Text, printable};
use crate::kernel::decode::signal_name;

const HEADING: Style = Style::new().bold();
const ALARM: Style = AnsiColor::Red.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const CALM: Style = AnsiColor::Green.on_default();
const ASIDE: Style = Style::new().dimmed();

/// How many lines each list gets.
const LINES: usize = 12;
const WIDTH: usize = 100;

/// Holds styles, which `anstream` strips where they are not wanted.
impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}{}{HEADING:#}", shorten(command_line(&self.command)))?;
        writeln!(f, "{}; {}, {} denied", self.ending(), counted(self.events, "event"), self.denied)?;
        self.caveats().iter().try_for_each(|caveat| writeln!(f, "{ALARM}{caveat}{ALARM:#}"))?;
        self.write_findings(f)?;
        section(f, "Hints", self.hints().into_iter(), 0)?;
        section(
            f,
            "Not implemented",
            self.unimplemented.rows.keys().map(shorten),
            self.unimplemented.omitted,
        )?;
        self.write_processes(f)?;
        self.write_network(f)?;
        self.write_files(f)?;

        let system = counted(self.files.system.rows.len() as u64, "system file");
        let routine = counted(self.routine.rows.len() as u64, "routine probe");
        writeln!(f, "\n{ASIDE}Not shown: {system} and {routine}. --html and --json list them.{ASIDE:#}")
    }
}

impl Report {
    /// How the run ended, in a few words.
    pub(super) fn ending(&self) -> String {
        let Some(result) = &self.result else { return "The end of the run is not in the log".into() };
        let how = match result["outcome"].as_str().unwrap_or_default() {
            "exited" => format!("Exited with status {}", result["exit_code"]),
            "signaled" => format!("Killed by {}", signal_name(result["signal"].as_i64().unwrap_or(0) as i32)),
            "timeout" => "Stopped by the timeout".into(),
            "policy" => "Stopped by the policy".into(),
            "error" => format!("Failed ({})", result["message"].as_str().unwrap_or_default()),
            limit => format!("Stopped by the {limit} limit"),
        };
        let after = result["wall_ms"].as_u64().map(|ms| match ms {
            ..1000 => format!(" after {ms} ms"),
            _ => format!(" after {:.1} s", ms as f64 / 1000.0),
        });
        printable(how + &after.unwrap_or_default())
    }

    /// Those that the run itself gave, which knew what its host had.
    pub(super) fn hints(&self) -> Vec<String> {
        let hints = self.result.as_ref().and_then(|result| result["hints"].as_array());
        hints.into_iter().flatten().filter_map(|hint| hint.as_str().map(printable)).collect()
    }

    /// Reasons why the report may not be the whole story.
    pub(super) fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if self.result.is_none() {
            caveats.push("The log was cut short, or the run is still going.".into());
        }
        if self.runs.count > 1 {
            let (count, cut_short) = (self.runs.count, self.runs.cut_short);
            caveats.push(format!(
                "The log holds {count} runs, with the first one's command and the last one's ending above."
            ));
            caveats
                .extend((cut_short > 0).then(|| format!("Earlier runs that were cut short: {cut_short}.")));
        }
        if self.dropped > 0 {
            caveats.push(format!("The log lacks {} that had to be dropped.", counted(self.dropped, "event")));
        }
        if self.level < Level::Access {
            caveats.push("At this --audit-level, what the program was allowed to do is not recorded.".into());
        }
        caveats
    }

    fn write_findings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (new, known) = match self.in_baseline {
            Some(0) => ("new ", String::new()),
            Some(count) => ("new ", format!(" {ASIDE}(and {count} that the baseline has too){ASIDE:#}")),
            None => Default::default(),
        };
        if self.findings.0.is_empty() {
            return writeln!(f, "\n{CALM}No {new}findings.{CALM:#}{known}");
        }
        writeln!(f, "\n{HEADING}Findings{HEADING:#}{known}")?;
        for (kind, finding) in self.findings.in_order() {
            let style = style_of(finding.severity());
            writeln!(f, "  {style}{}{style:#}", kind.title())?;
            let mut earlier = Vec::new();
            let lines = finding.in_order().into_iter().map(|(subject, attempts)| {
                // Who did it is said once for a run of subjects.
                let before = std::mem::replace(&mut earlier, actors(attempts));
                let actors = earlier.iter().filter(|line| !before.contains(line));
                actors.fold(attempts_line(subject, attempts), |lines, line| {
                    format!("{lines}\n{:14}{ASIDE}{line}{ASIDE:#}", "")
                })
            });
            list(f, "    ", lines, finding.subjects.omitted)?;
        }
        Ok(())
    }

    /// Where there are too many, those that findings name come before the others, with their ancestors.
    fn write_processes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let accounts =
            self.findings.0.values().flat_map(|it| it.subjects.rows.values()).map(|it| &it.account);
        let grave = accounts.filter(|it| it.severity > Severity::Low).filter_map(|it| it.process.as_ref());
        let named: HashSet<_> =
            grave.flat_map(|it| it.ancestry.iter().chain([&it.own])).map(|it| it.pid).collect();
        let mut processes: Vec<_> = self.processes.in_tree_order().into_iter().enumerate().collect();
        processes.sort_by_key(|(_, it)| {
            (!named.contains(&it.pid), it.programs.is_empty() && it.failed_exec.is_none())
        });
        let shown = LINES.min(processes.len());
        processes[..shown].sort_by_key(|(place, _)| *place);
        section(
            f,
            "Processes",
            processes.iter().map(|(_, process)| process_line(process)),
            self.processes.omitted,
        )?;
        let missing = &self.missing_programs.names;
        let names: Vec<_> = missing.rows.keys().map(Text::to_string).collect();
        section(
            f,
            "Programs that were not found",
            names.chunks(8).map(|line| shorten(line.join(", "))),
            missing.omitted,
        )
    }

    fn write_network(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let network = &self.network.0;
        for (title, outside) in [("Network", true), ("Sockets within the sandbox", false)] {
            let mut rows: Vec<_> = network.rows.iter().filter(|(_, row)| row.outside == outside).collect();
            rows.sort_by_key(|(_, row)| (row.denied == 0 && !row.decoy, std::cmp::Reverse(row.bytes_sent)));
            section(f, title, rows.into_iter().map(destination_line), network.omitted)?;
        }
        let mut requests: Vec<_> = self.requests.0.rows.iter().collect();
        requests.sort_by_key(|(name, row)| (!self.is_grave(name), row.failure.is_none(), row.times.first));
        section(f, "Requests", requests.into_iter().map(request_line), self.requests.0.omitted)?;
        let mut captures: Vec<_> = self.captures.0.rows.iter().collect();
        captures.sort_by_key(|(name, row)| (!self.is_grave(name), row.times.first));
        section(f, "Captured", captures.into_iter().map(capture_line), self.captures.0.omitted)
    }

    fn write_files(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (files, rank) =
            (&self.files, |path: &Text| (!self.is_grave(path), places::is_bulk(path.as_str())));
        let mut written: Vec<_> = files.written.rows.iter().collect();
        written
            .sort_by_cached_key(|(path, written)| (rank(path), written.access.contains(&FileAccess::Delete)));
        let written = written.into_iter().map(|(path, written)| {
            let access: Vec<_> = written.access.iter().map(|access| access.name()).collect();
            format!("{}  {ASIDE}{}{ASIDE:#}", shorten(path), access.join(", "))
        });
        section(f, "Files written", written, files.written.omitted)?;
        let mut read: Vec<_> = files.read.rows.keys().collect();
        read.sort_by_cached_key(|path| rank(path));
        section(f, "Files read", read.into_iter().map(shorten), files.read.omitted)
    }

    /// Whether it is the subject of a finding above the lowest severity.
    fn is_grave(&self, name: &Text) -> bool {
        self.findings
            .0
            .values()
            .filter_map(|it| it.subjects.rows.get(name))
            .any(|it| it.account.severity > Severity::Low)
    }
}

fn section(
    f: &mut Formatter<'_>,
    title: &str,
    lines: impl ExactSizeIterator<Item = String>,
    omitted: u64,
) -> fmt::Result {
    if lines.len() == 0 {
        return Ok(());
    }
    writeln!(f, "\n{HEADING}{title}{HEADING:#}")?;
    list(f, "  ", lines, omitted)
}

fn list(
    f: &mut Formatter<'_>,
    indent: &str,
    lines: impl ExactSizeIterator<Item = String>,
    omitted: u64,
) -> fmt::Result {
    let more = lines.len().saturating_sub(LINES);
    lines.take(LINES).try_for_each(|line| writeln!(f, "{indent}{line}"))?;
    match (more, omitted) {
        (0, 0) => Ok(()),
        (_, 0) => writeln!(f, "{indent}{ASIDE}and {more} more{ASIDE:#}"),
        _ => writeln!(f, "{indent}{ASIDE}and over {more} more{ASIDE:#}"),
    }
}

fn style_of(severity: Severity) -> Style {
    match severity {
        Severity::Low => HEADING,
        Severity::Medium => WARNING,
        Severity::High => ALARM,
    }
}

fn attempts_line(subject: &Text, Attempts { account, count, events }: &Attempts) -> String {
    let (style, severity) = (style_of(account.severity), account.severity.name());
    let (outcome, first) = (printable(&account.outcome), events.first().unwrap_or(&0));
    let times = if *count > 1 { format!("{count} times from ") } else { String::new() };
    format!(
        "{style}{severity:<6}{style:#}  {:<32}  {outcome}  {ASIDE}({times}event {first}){ASIDE:#}",
        shorten(subject)
    )
}

/// A line for each process that had a part in it.
fn actors(Attempts { account, .. }: &Attempts) -> Vec<String> {
    let line = |verb: &str, Lineage { own, ancestry }: &Lineage, is_whole: bool| {
        let ancestors =
            ancestry.iter().filter(|_| is_whole).map(|it| format!(" ← {}", start_of(&it.command, 24)));
        start_of(
            &format!(
                "{verb} {} (pid {}){}",
                start_of(&own.command, 48),
                own.pid,
                String::from_iter(ancestors)
            ),
            140,
        )
    };
    let other = match &account.detail {
        Some(Detail::Leak { read_by: Some(reader), .. }) => Some(line("read by", reader, false)),
        Some(Detail::Dropped { written_by: Some(writer), .. }) => Some(line("written by", writer, false)),
        _ => None,
    };
    other.into_iter().chain(account.process.iter().map(|process| line("by", process, true))).collect()
}

fn capture_line((name, row): (&Text, &Capture)) -> String {
    let kept = row.sha256.as_ref().map_or("not kept", |name| &name[..12]);
    format!("{:<34}  {}, {kept}", shorten(name), counted(row.size, "byte"))
}

fn process_line(process: &Process) -> String {
    let mut programs: Vec<_> = process.programs.iter().map(|program| command_line(&program.argv)).collect();
    programs.extend(
        process.failed_exec.iter().map(|it| format!("{} failed with {}", it.path, printable(&it.errno))),
    );
    let what =
        if programs.is_empty() { "(a copy of its parent)".into() } else { shorten(programs.join(" → ")) };
    let end = match (process.exit_code, process.signal) {
        (_, Some(signal)) => format!(", killed by {}", signal_name(signal)),
        (Some(code @ 1..), _) => format!(", status {code}"),
        _ => String::new(),
    };
    format!("{}{what}  {ASIDE}(pid {}{end}){ASIDE:#}", "  ".repeat(process.depth), process.pid)
}

fn destination_line((name, row): (&Text, &Destination)) -> String {
    let mut facts = vec![counted(row.attempts.count, "call")];
    facts.extend(row.decoy.then(|| "decoy".into()));
    facts.extend(those_above_zero([
        (row.denied, "refused"),
        (row.failed, "failed"),
        (row.bytes_sent, "bytes sent"),
        (row.bytes_received, "bytes received"),
    ]));
    format!("{:<34}  {}", shorten(name), facts.join(", "))
}

fn request_line((name, row): (&Text, &Request)) -> String {
    let mut facts: Vec<_> = row.statuses.iter().map(u16::to_string).collect();
    facts.extend((row.times.count > 1).then(|| format!("{} times", row.times.count)));
    let counts =
        [(row.denied, "refused"), (row.bytes_sent, "bytes sent"), (row.bytes_received, "bytes received")];
    facts.extend(those_above_zero(counts).chain(row.failure.iter().map(printable)));
    format!("{:<34}  {}", shorten(name), facts.join(", "))
}

fn those_above_zero<const N: usize>(counts: [(u64, &str); N]) -> impl Iterator<Item = String> {
    counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn start_of(text: &str, width: usize) -> String {
    if text.chars().count() <= width { text.into() } else { format!("{text:.width$}…") }
}

/// Leaves out the middle of a long text, since a path's end says most.
fn shorten(text: impl Display) -> String {
    let text: Vec<char> = text.to_string().chars().collect();
    if text.len() <= WIDTH {
        return text.into_iter().collect();
    }
    text[..WIDTH * 2 / 3].iter().chain(&['…']).chain(&text[text.len() - WIDTH / 3..]).collect()
}
