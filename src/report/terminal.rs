//! The report as a screenful of text.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};

use super::Report;
use super::activity::{Destination, Request};
use super::findings::Attempts;
use super::processes::Process;
use crate::audit::{Level, Text, printable, shell_word};
use crate::kernel::decode::signal_name;

const HEADING: Style = Style::new().bold();
const ALARM: Style = AnsiColor::Red.on_default().bold();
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

        let processes = self.processes.in_tree_order();
        section(
            f,
            "Processes",
            processes.iter().map(|process| process_line(process)),
            self.processes.omitted,
        )?;
        let (network, files) = (&self.network.0, &self.files);
        for (title, outside) in [("Network", true), ("Sockets within the sandbox", false)] {
            let rows: Vec<_> = network.rows.iter().filter(|(_, row)| row.outside == outside).collect();
            section(f, title, rows.into_iter().map(destination_line), network.omitted)?;
        }
        let mut requests: Vec<_> = self.requests.0.rows.iter().collect();
        requests.sort_by_key(|(_, row)| (row.denied == 0, row.failure.is_none(), row.times.first));
        section(f, "Requests", requests.into_iter().map(request_line), self.requests.0.omitted)?;
        let written = files.written.rows.iter().map(|(path, written)| {
            let access: Vec<_> = written.access.iter().map(|access| access.name()).collect();
            format!("{}  {ASIDE}{}{ASIDE:#}", shorten(path), access.join(", "))
        });
        section(f, "Files written", written, files.written.omitted)?;
        section(f, "Files read", files.read.rows.keys().map(shorten), files.read.omitted)?;

        let system = counted(files.system.rows.len() as u64, "system file");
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
        if self.findings.0.is_empty() {
            return writeln!(f, "\n{CALM}No findings.{CALM:#}");
        }
        writeln!(f, "\n{HEADING}Findings{HEADING:#}")?;
        for (kind, finding) in &self.findings.0 {
            writeln!(f, "  {ALARM}{}{ALARM:#}", kind.title())?;
            let mut rows: Vec<_> = finding.subjects.rows.iter().collect();
            rows.sort_by_key(|(_, attempts)| (!attempts.succeeded, attempts.events.first()));
            list(f, "    ", rows.into_iter().map(attempts_line), finding.subjects.omitted)?;
        }
        Ok(())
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

fn attempts_line((subject, attempts): (&Text, &Attempts)) -> String {
    let style = if attempts.succeeded { ALARM } else { Style::new() };
    let (outcome, first) = (printable(&attempts.outcome), attempts.events.first().unwrap_or(&0));
    let times = if attempts.count > 1 { format!("{} times from ", attempts.count) } else { String::new() };
    format!("{:<32}  {style}{outcome}{style:#}  {ASIDE}({times}event {first}){ASIDE:#}", shorten(subject))
}

fn process_line(process: &Process) -> String {
    let programs: Vec<_> = process.programs.iter().map(|program| command_line(&program.argv)).collect();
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

fn command_line(argv: &[Text]) -> String {
    argv.iter().map(|word| shell_word(&word.to_bytes())).collect::<Vec<_>>().join(" ")
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Leaves out the middle of a long text, since a path's end says most.
fn shorten(text: impl Display) -> String {
    let text: Vec<char> = text.to_string().chars().collect();
    if text.len() <= WIDTH {
        return text.into_iter().collect();
    }
    text[..WIDTH * 2 / 3].iter().chain(&['…']).chain(&text[text.len() - WIDTH / 3..]).collect()
}
