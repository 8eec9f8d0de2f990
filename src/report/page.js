"use strict";
const byId = (id) => document.getElementById(id);
const { report, events, ending, caveats, hints } = JSON.parse(byId("data").textContent);

/** Spells out control characters, invisible ones and those that reorder text. */
const printable = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
    Array.from(new TextEncoder().encode(character), (byte) => "\\x" + byte.toString(16).padStart(2, "0")).join(""));

/** Makes "tag.class". Children that are not nodes become text, and never markup. */
function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat()) node.append(child instanceof Node ? child : printable(child ?? ""));
  return node;
}

function styled(spec, style) {
  const node = make(spec);
  Object.assign(node.style, style);
  return node;
}

const code = (text) => make("code", text);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const duration = (ns) => (ns < 1e9 ? `${(ns / 1e6).toFixed(1)} ms` : `${(ns / 1e9).toFixed(3)} s`);
const quoted = (word) => (/^[\w%+,./:=@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const commandLine = (argv) => argv.map(quoted).join(" ");
const omittedNote = (count) => (count ? make("p.aside", `${counted(count, "further event")} did not fit this list.`) : "");

/** A table that shows `first` rows, and more on request. */
function table(headings, items, cells, first) {
  const body = make("tbody");
  const more = make("button");
  function show(count) {
    const shown = body.rows.length;
    for (const item of items.slice(shown, shown + count)) body.append(make("tr", cells(item).map((cell) => make("td", cell))));
    more.hidden = body.rows.length === items.length;
    more.textContent = `Show more (${number(items.length - body.rows.length)} left)`;
  }
  more.onclick = () => show(500);
  show(first);
  return make("div", make("table", make("thead", make("tr", headings.map((heading) => make("th", heading)))), body), more);
}

/** A link that narrows the table of events to those that pass `test`. */
function eventLink(label, about, test) {
  const link = make("a", label);
  link.href = "#events-section";
  link.onclick = () => focusEvents({ about, test });
  return link;
}

function showHeader() {
  const started = report.started_unix_ms ? ` · ${new Date(report.started_unix_ms).toLocaleString()}` : "";
  byId("command").append(printable(commandLine(report.command)));
  byId("ending").append(`${ending} · ${counted(report.events, "event")} · ${number(report.denied)} denied${started}`);
  byId("caveats").append(...caveats.map((caveat) => make("p.alarm", caveat)), ...hints.map((hint) => make("p", "Hint: ", code(hint))));
}

const SEVERITIES = ["low", "medium", "high"];
const graver = (a, b) => SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity);
const grave = new Set(report.findings.flatMap((finding) => finding.items).filter((item) => item.severity !== "low").map((item) => item.name));
const graveFirst = (items) => items.toSorted((a, b) => grave.has(b.name) - grave.has(a.name));

/** A process, and on request its ancestors. */
function actor(verb, process) {
  if (!process) return [];
  const line = (named) => [code(named.command), ` (pid ${named.pid})`];
  const ancestors = process.ancestry.map((named) => make("div", "← ", line(named)));
  return ancestors.length ? make("details.actor", make("summary", `${verb} `, line(process)), ancestors) : make("div.actor", `${verb} `, line(process));
}

function showFindings() {
  const row = (item) => [
    make(`span.severity.${item.severity}`, item.severity),
    make("div", code(item.name), " ", make("span.aside", item.outcome), actor("read by", item.read_by), actor("written by", item.written_by), actor("by", item.process)),
    eventLink(counted(item.count, "event"), item.name, (event) => item.events.includes(event.seq) || subjects(event).includes(item.name)),
  ];
  for (const finding of report.findings.toSorted(graver)) {
    const items = finding.items.toSorted((a, b) => graver(a, b) || b.succeeded - a.succeeded || a.events[0] - b.events[0]);
    byId("findings").append(make(`div.panel.finding.${finding.severity}`, make("h3", finding.title), table([], items, row, 4), omittedNote(finding.omitted)));
  }
  const hasBaseline = report.in_baseline != null;
  if (!report.findings.length) {
    const title = make("h3.calm", hasBaseline ? "No new findings" : "No findings");
    byId("findings").append(make("div.panel", title, "Nothing in the log stands out. That is no proof that the program is harmless."));
  }
  if (hasBaseline) byId("caveats").append(make("p", `Only what is new is listed. ${counted(report.in_baseline, "finding")} of the baseline's came up again.`));
}

function showTimeline() {
  const { bucket_ns, events: counts, findings } = report.timeline;
  const total = bucket_ns * counts.length;
  const percent = (ns) => `${(100 * ns) / total}%`;
  const tallest = Math.max(...counts);
  const columns = counts.map((count, index) => {
    const column = styled(findings[index] ? "div.mark" : "div", { height: `${100 * Math.sqrt(count / tallest)}%` });
    column.title = `${duration(index * bucket_ns)}: ${counted(count, "event")}`;
    return column;
  });
  const chart = make("div", make("div.histogram", columns), make("div.axis", make("span", "0"), "events; findings in red", make("span", duration(total))));
  const marks = Map.groupBy(events.filter((event) => linked.has(event.seq)), (event) => event.pid);

  function row(process) {
    const end = process.end_ns ?? total;
    const alive = (event) => event.pid === process.pid && event.time_ns >= process.start_ns && event.time_ns <= end;
    const failed = process.failed_exec ? [`${process.failed_exec.path} failed with ${process.failed_exec.errno}`] : [];
    const programs = [...process.programs.map((program) => commandLine(program.argv)), ...failed].join(" → ");
    const name = code("  ".repeat(Math.min(Math.max(process.depth - 1, 0), 16)) + (process.depth ? "└ " : "") + (programs || "(a copy of its parent)"));
    name.title = printable(programs);
    const life = styled("div", { left: percent(process.start_ns), width: percent(end - process.start_ns) });
    const ticks = (marks.get(process.pid) ?? []).filter(alive).map((event) => styled("div.mark", { left: percent(event.time_ns) }));
    return [name, eventLink(process.pid, `process ${process.pid}`, alive), processEnd(process), make("div.track", life, ticks)];
  }
  byId("timeline").append(table(["Command", "Pid", "End", chart], report.processes.items, row, 25), omittedNote(report.processes.omitted));
}

const processEnd = ({ signal, exit_code }) => (signal ? `signal ${signal}` : exit_code == null ? "" : `status ${exit_code}`);
const requestLine = (event) => event.url && `${event.method} ${event.url}`;
const subjects = (event) => [requestLine(event), event.path, event.new_path, event.host, event.address, event.path ? null : event.syscall];
const subjectLink = (item) => eventLink(counted(item.count, "event"), item.name, (event) => subjects(event).includes(item.name));

function showFiles() {
  const row = (item) => [code(item.name), make("span.aside", item.access?.join(", ")), subjectLink(item)];
  for (const [title, tally, open] of [
    ["Written", report.files.written, true],
    ["Read", report.files.read, true],
    ["Programs that were not found", report.missing_programs, false],
    ["System files", report.files.system, false],
    ["Routine probes that found nothing or were refused", report.routine, false],
  ]) {
    const summary = make("summary", `${title} `, make("span.aside", number(tally.items.length)));
    const details = make("details", summary, table([], graveFirst(tally.items), row, 10), omittedNote(tally.omitted));
    details.open = open;
    byId("files").append(details);
  }
}

function showNetwork() {
  const items = graveFirst(report.network.items.toSorted((a, b) => b.outside - a.outside));
  const row = (item) => [[code(item.name), make("span.aside", item.decoy ? " decoy" : item.outside ? "" : " within the sandbox")], subjectLink(item), ...[item.denied, item.failed, item.bytes_sent, item.bytes_received].map(number)];
  const headings = ["Address", "Calls", "Refused", "Failed", "Bytes out", "Bytes in"];
  byId("network").append(items.length ? table(headings, items, row, 10) : make("p.aside", "No attempts recorded."), omittedNote(report.network.omitted));
}

function showRequests() {
  const items = graveFirst(report.requests.items.toSorted((a, b) => a.first - b.first));
  const status = (item) => make(item.denied ? "span.alarm" : "span", [...item.statuses, item.denied && "refused", item.failure].filter(Boolean).join(", "));
  const row = (item) => [code(item.name), status(item), subjectLink(item), number(item.bytes_sent), number(item.bytes_received)];
  byId("requests-section").hidden = !items.length;
  byId("requests").append(table(["Request", "Status", "Times", "Bytes out", "Bytes in"], items, row, 15), omittedNote(report.requests.omitted));
}

function showCaptures() {
  const items = graveFirst(report.captures.items.toSorted((a, b) => a.first - b.first));
  const lines = (text) => text.split(/\r?\n/).map((line) => make("div", line || " "));
  const row = (item) => [
    make("details", make("summary", code(item.name)), make("pre", lines(item.data))),
    item.is_program ? "written and run" : "sent", number(item.size), item.sha256 ? code(item.sha256) : make("span.aside", "not kept"),
  ];
  byId("captures-section").hidden = !items.length;
  byId("captures").append(table(["Its first bytes", "What", "Bytes", "SHA-256"], items, row, 15), omittedNote(report.captures.omitted));
}

const linked = new Set(report.findings.flatMap((finding) => finding.items.flatMap((item) => item.events)));
const CLASSES = {
  "All events": () => true,
  Findings: (event) => linked.has(event.seq),
  Denied: (event) => event.verdict === "deny",
  Failed: (event) => event.errno || event.failure,
  "Outside the view": (event) => event.outside_view,
  "Not implemented": (event) => event.unimplemented,
  Writes: (event) => event.access && !["inspect", "read", "execute"].includes(event.access),
  Network: (event) => event.host || event.address,
  Requests: (event) => event.kind === "request",
  Processes: (event) => event.argv || event.kind === "spawn" || event.kind === "exit",
};
let focused = null;

function details(event) {
  return event.decoded ?? [
    event.path, event.new_path && `→ ${event.new_path}`, event.access && `(${event.access})`,
    event.asked && `asked for as ${event.asked}`, event.argv && commandLine(event.argv), requestLine(event) ?? event.host, event.address,
    event.secret && [event.secret, event.encoding].filter(Boolean).join(" as "), event.size != null && counted(event.size, "byte"),
    event.credentials && `with ${event.credentials.join(", ")}`,
    event.parent && `child of ${event.parent}`, event.target != null && `to process ${event.target}`, processEnd(event),
    event.bytes_sent != null && `${event.bytes_sent} bytes out, ${event.bytes_received} in`, event.count && counted(event.count, "event"),
  ].filter(Boolean).join(" ");
}

const verdict = (event) =>
  [event.verdict !== "allow" && event.verdict, event.status, event.errno, event.failure, event.outside_view && "outside the view", event.rule,
    event.unimplemented && `${event.unimplemented} is not implemented`].filter(Boolean).join(" · ") || "ok";

function showEvents() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const mentions = (event, word) =>
    (event.text ??= printable(`${event.syscall ?? event.kind} ${details(event)} ${verdict(event)}`).toLowerCase()).includes(word);
  const inClass = CLASSES[byId("class").value];
  const matches = events.filter((event) => inClass(event) && (!focused || focused.test(event)) && words.every((word) => mentions(event, word)));
  const row = (event) => [
    event.seq, duration(event.time_ns), event.pid, code(event.syscall ?? event.kind), code(details(event)),
    make(event.verdict === "allow" && !linked.has(event.seq) ? "span.aside" : "span.alarm", verdict(event)),
  ];
  byId("events").replaceChildren(table(["#", "Time", "Pid", "Call", "Details", "Result"], matches, row, 100));
  const absent = report.events - events.length;
  byId("matches").textContent = `${number(matches.length)} of ${number(events.length)}` + (absent ? `; ${number(absent)} more are only in the log` : "");
}

function focusEvents(focus) {
  focused = focus;
  byId("search").value = "";
  byId("class").selectedIndex = 0;
  byId("focus").hidden = !focus;
  byId("focus").textContent = focus ? `${printable(focus.about).slice(0, 60)} ✕` : "";
  showEvents();
}

byId("class").append(...Object.keys(CLASSES).map((name) => make("option", name)));
byId("search").oninput = byId("class").onchange = showEvents;
byId("focus").onclick = () => focusEvents(null);
for (const show of [showHeader, showFindings, showTimeline, showFiles, showNetwork, showRequests, showCaptures, showEvents]) show();
