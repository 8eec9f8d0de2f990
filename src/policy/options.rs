//! The table of options. An entry gives the flag of `run`, the key of a policy file, the way in which the
//! option is written back, and its checks.
//!
//! A new option also needs a builder method and a Python keyword. A test fails until it has each.

use super::setting::{Setting, list, path, paths, switch, value};
use super::values::{self, add, choice, count, name_of, number, set, texts, truth};
use super::{Access, Fallback, Policy, Proxy, Size, Time, base, check_name, globs, mount};
use crate::{Error, Result};

/// The options under their headings in `--help`.
pub static SECTIONS: &[(&str, &[Setting])] = &[
    ("Files", FILES),
    ("Images and snapshots", IMAGES),
    ("The guest", GUEST),
    ("Services", SERVICES),
    ("Limits", LIMITS),
    ("Network", NETWORK),
    ("Syscalls", SYSCALLS),
    ("Audit", AUDIT),
    ("Triage", TRIAGE),
];

pub fn all() -> impl Iterator<Item = &'static Setting> {
    SECTIONS.iter().flat_map(|(_, settings)| *settings)
}

#[rustfmt::skip]
const FILES: &[Setting] = &[
    paths("ro", "HOST[:GUEST]", "Show a file or directory, read-only; a relative HOST appears under /work",
        |p, spec, base| mount::add(p, spec, Access::ReadOnly, base),
        |p, host| mount::specs(p, Access::ReadOnly, host))
        .check(|p| mount::check_distinct(&p.mounts)),
    paths("cow", "HOST[:GUEST]", "Show a file or directory; writes stay in the sandbox",
        |p, spec, base| mount::add(p, spec, Access::CopyOnWrite, base),
        |p, host| mount::specs(p, Access::CopyOnWrite, host)),
    paths("rw", "HOST[:GUEST]", "Show a file or directory; writes reach the host",
        |p, spec, base| mount::add(p, spec, Access::ReadWrite, base),
        |p, host| mount::specs(p, Access::ReadWrite, host)),
    paths("tool", "PROGRAM", "Show a program from outside the default view with what it needs, and put it on PATH",
        |p, tool, base| add(&mut p.tools, values::tool(tool, |path| base.join(path))),
        |p, host| texts(p.tools.iter().map(|tool| values::tool(tool, host).display().to_string()))),
    path("out", "DIR", "Copy what the guest leaves in /out to DIR",
        |p, dir, base| set(&mut p.out, base.join(dir)),
        |p, host| values::host_path(&p.out, host)),
    list("hide", "GLOB", "Matching guest paths do not exist; a bare name matches at any depth",
        |p, glob| globs::hidden(glob).and_then(|_| add(&mut p.hide, glob.into())),
        |p| texts(&p.hide))
        .check(|p| globs::each(&p.hide, globs::hidden).map(drop)),
    path("rootfs", "DIR", "Use an unpacked image, copy-on-write, instead of the default view",
        |p, dir, base| set(&mut p.rootfs, base.join(dir)),
        |p, host| values::host_path(&p.rootfs, host)),
    path("changes", "DIR", "Save what was written to --cow mounts, or what differs from the image or snapshot",
        |p, dir, base| set(&mut p.changes, base.join(dir)),
        |p, host| values::host_path(&p.changes, host)),
    path("resume", "DIR", "Start from saved changes",
        |p, dir, base| set(&mut p.resume, base.join(dir)),
        |p, host| values::host_path(&p.resume, host)),
];

#[rustfmt::skip]
const IMAGES: &[Setting] = &[
    path("image", "REF", "Run a container image: an OCI layout (DIR[:TAG]), an OCI or `docker save` archive, or a registry's name",
        |p, reference, directory| set(&mut p.base.image, base::image_in(directory, reference)),
        |p, host| texts(p.base.image.iter().map(|image| base::image_with(image, host).display().to_string()))),
    value("entrypoint", "PROGRAM", "Replace the image's entrypoint and drop its command; '' for none",
        |p, program| set(&mut p.base.entrypoint, program.to_owned()),
        |p| texts(&p.base.entrypoint)),
    path("snapshot", "DIR", "Save the guest's whole writable filesystem at the end: files, not processes",
        |p, dir, base| set(&mut p.base.snapshot, base.join(dir)),
        |p, host| values::host_path(&p.base.snapshot, host)),
    path("from", "DIR", "Start from a snapshot",
        |p, dir, base| set(&mut p.base.from, base.join(dir)),
        |p, host| values::host_path(&p.base.from, host)),
];

#[rustfmt::skip]
const GUEST: &[Setting] = &[
    path("cwd", "PATH", "The working directory [default: the image's, or /work]",
        |p, dir, _| set(&mut p.cwd, mount::guest_path(dir)),
        |p, _| texts(p.cwd.iter().map(|dir| dir.display()))),
    list("env", "NAME[=VALUE]", "Set a variable, or pass on the host's",
        |p, text| values::variable(text).map(|(name, value)| p.set_variable(name, value)),
        values::variables)
        .check(|p| p.env.iter().try_for_each(|(name, value)| values::check_variable(name, value.as_deref()))),
    // Checked only afterwards: the error for a bad flag would quote a value that was given by mistake.
    list("secret", "NAME", "Pass on a variable whose value never shows in a log, report or policy",
        |p, name| add(&mut p.secrets, name.into()),
        |p| texts(&p.secrets))
        .check(|p| p.secrets.iter().try_for_each(|name| values::check_variable(name, None))),
    value("user", "UID[:GID]", "The virtual user, in an image also by name; 0 is a virtual root [default: the image's, or 1000:1000]",
        base::set_user,
        |p| texts(p.user_text()))
        .check(base::check_user),
    value("hostname", "NAME", "The machine's name, as the guest sees it [default: fumehood]",
        |p, text| values::check_hostname(text).map(|()| p.hostname = Some(text.into())),
        |p| texts(&p.hostname))
        .check(|p| values::check_hostname(p.guest_hostname())),
];

#[rustfmt::skip]
const SERVICES: &[Setting] = &[
    value("name", "NAME", "Let yourself reach the sandbox with `fumehood ps`, `exec` and `kill`",
        |p, text| check_name(text).map(|()| p.lifetime.name = Some(text.into())),
        |p| texts(&p.lifetime.name))
        .check(|p| p.lifetime.name.as_deref().map_or(Ok(()), check_name)),
    switch("service", "Pass signals to the main process alone; only INT, TERM and QUIT ask it to stop",
        |p, text| set(&mut p.lifetime.is_service, truth(text)?),
        |p| texts([p.lifetime.is_service])),
    value("stop-timeout", "TIME", "Kill the command this long after a signal has asked it to stop [default: 3s]",
        |p, text| set(&mut p.lifetime.stop_timeout, Time::parse_allowing_zero(text)?.0),
        |p| texts([Time(p.lifetime.stop_timeout)])),
    value("wait", "command|all", "End the run with the command's own process, or with its last descendant [default: command]",
        |p, text| choice(text).map(|wait| p.lifetime.wait = wait),
        |p| texts([name_of(&p.lifetime.wait)])),
];

#[rustfmt::skip]
const LIMITS: &[Setting] = &[
    value("timeout", "TIME", "End the run after this long, such as 500ms, 30s or 2m",
        |p, text| set(&mut p.limits.timeout, text.parse::<Time>()?.0),
        |p| texts(p.limits.timeout.map(Time))),
    value("cpu-time", "TIME", "End the run after this much processor time",
        |p, text| set(&mut p.limits.cpu_time, text.parse::<Time>()?.0),
        |p| texts(p.limits.cpu_time.map(Time))),
    value("max-output", "SIZE", "End the run after this much output, both streams together",
        |p, text| set(&mut p.limits.max_output, text.parse::<Size>()?.0),
        |p| texts(p.limits.max_output.map(Size))),
    value("cpus", "N", "How many processors the guest runs on",
        |p, text| set(&mut p.limits.cpus, count(text)?),
        |p| texts(p.limits.cpus))
        .check(|p| refuse_if(p.limits.cpus == Some(0), "`cpus` must be more than 0")),
    value("memory", "SIZE", "Resident memory, such as 256M or 1.5G [default: 2G]",
        |p, text| set(&mut p.limits.memory, text.parse::<Size>()?.0),
        |p| texts([Size(p.limits.memory)]))
        .check(|p| refuse_if(p.limits.memory == 0, ZERO_SIZE)),
    value("disk", "SIZE", "Space for the files that the guest writes [default: 1G]",
        |p, text| set(&mut p.limits.disk, text.parse::<Size>()?.0),
        |p| texts([Size(p.limits.disk)])),
    value("pids", "N", "Processes and threads at one time [default: 512]",
        |p, text| set(&mut p.limits.pids, count(text)?),
        |p| texts([p.limits.pids]))
        .check(|p| refuse_if(p.limits.pids == 0, "`pids` must be more than 0")),
];

#[rustfmt::skip]
const NETWORK: &[Setting] = &[
    value("net", "none|loopback|unbuffered|decoy", "No IP sockets, a private loopback interface, one with quicker and less exact TCP, or one with a made-up internet [default: loopback]",
        |p, text| choice(text).map(|mode| p.network.mode = mode),
        |p| texts([name_of(&p.network.mode)]))
        .check(|p| p.network.validate()),
    list("allow-net", "HOST:PORT", "Allow TCP to a name, *.name, address, CIDR block or, with *, any public host; PORT may be *",
        |p, text| add(&mut p.network.allow, text.parse()?),
        |p| texts(&p.network.allow)),
    list("deny-net", "HOST:PORT", "Refuse TCP to a destination, whatever allows it",
        |p, text| add(&mut p.network.deny, text.parse()?),
        |p| texts(&p.network.deny)),
    list("allow-http", "RULE", "Allow only such requests to a site, as in 'GET,HEAD https://example.org/simple/**'",
        |p, text| add(&mut p.network.allow_http, text.parse()?),
        |p| texts(&p.network.allow_http))
        .sensitive(),
    list("credential", "NAME=HOST[:PORT]", "Give the guest a placeholder for a variable, and put in its value in requests to HOST",
        |p, text| add(&mut p.network.credentials, text.parse()?),
        |p| texts(&p.network.credentials))
        .sensitive()
        .check(check_credentials_stay_outside),
    value("net-proxy", "URL", "Connect through this HTTP proxy",
        |p, text| set(&mut p.network.proxy, text.parse::<Proxy>()?),
        |p| texts(&p.network.proxy))
        .sensitive(),
    paths("net-ca", "FILE", "Trust these authorities too, for the sites of --allow-http and --credential",
        |p, file, base| add(&mut p.network.authorities, base.join(file)),
        |p, host| texts(p.network.authorities.iter().map(|file| host(file).display().to_string()))),
    list("publish", "[ADDR:]PORT:GUESTPORT", "Let the host reach a listener of the guest's; PORT 0 picks a free one",
        |p, text| add(&mut p.network.publish, text.parse()?),
        |p| texts(&p.network.publish)),
    value("net-rate", "SIZE", "Bytes a second",
        |p, text| set(&mut p.network.rate, text.parse::<Size>()?.0),
        |p| texts(p.network.rate.map(Size)))
        .check(|p| refuse_if(p.network.rate == Some(0), ZERO_SIZE)),
    value("net-bytes", "SIZE", "Bytes in all",
        |p, text| set(&mut p.network.bytes, text.parse::<Size>()?.0),
        |p| texts(p.network.bytes.map(Size))),
    value("net-connections", "N", "Connections in all",
        |p, text| set(&mut p.network.connections, number(text)?),
        |p| texts(p.network.connections)),
];

#[rustfmt::skip]
const SYSCALLS: &[Setting] = &[
    list("allow-exec", "GLOB", "Execute only the command itself and programs whose resolved path matches",
        |p, glob| globs::program(glob).and_then(|_| add(&mut p.allow_exec, glob.into())),
        |p| texts(&p.allow_exec))
        .check(|p| globs::each(&p.allow_exec, globs::program).map(drop)),
    list("deny", "SYSCALL[,...][=ERRNO]", "Refuse syscalls or @groups, with EPERM unless given; `if CONDITION` may follow",
        |p, text| add(&mut p.syscalls.deny, text.parse()?),
        |p| texts(&p.syscalls.deny)),
    value("default", "allow|deny[=ERRNO]", "What becomes of a syscall that no rule names [default: allow]",
        |p, text| set(&mut p.syscalls.default, text.parse::<Fallback>()?),
        |p| texts([p.syscalls.default])),
    list("allow", "SYSCALL[,...]", "Exempt syscalls or @groups from --default deny",
        |p, text| add(&mut p.syscalls.allow, values::allowance(text)?),
        |p| texts(&p.syscalls.allow))
        .check(check_allow_has_effect),
    list("fault", "FAULT", "Make calls fail: SYSCALL=ERRNO[,nth=N][,rate=P][,path=GLOB]",
        |p, text| add(&mut p.faults, text.parse()?),
        |p| texts(&p.faults)),
    value("seed", "N", "Fixes which calls a fault's rate picks [default: 0]",
        |p, text| set(&mut p.seed, number(text)?),
        |p| texts([p.seed])),
    value("on-deny", "errno|kill", "Whether a denial fails the call or ends the run [default: errno]",
        |p, text| choice(text).map(|action| p.on_deny = action),
        |p| texts([name_of(&p.on_deny)])),
    value("trap", "named|all", "`all` sends the direct calls through the supervisor too [default: named]",
        |p, text| choice(text).map(|trap| p.trap = trap),
        |p| texts([name_of(&p.trap)])),
    switch("fast-calls", "Patch a busy process's C library in memory, so that most of its calls need no trap [default: true]",
        |p, text| truth(text).map(|is_on| p.no_fast_calls = !is_on),
        |p| texts([!p.no_fast_calls])),
    value("walls", "auto|none|required", "The outer walls, namespaces and Landlock [default: auto]",
        |p, text| choice(text).map(|walls| p.walls = walls),
        |p| texts([name_of(&p.walls)])),
];

#[rustfmt::skip]
const AUDIT: &[Setting] = &[
    path("audit", "FILE", "Log what the guest does and tries to FILE, as JSON Lines",
        |p, file, base| set(&mut p.account.log, base.join(file)),
        |p, host| values::host_path(&p.account.log, host)),
    value("audit-level", "LEVEL",
        "How much is logged: denials, failures, access, calls or trace [default: access; with --trap all, calls]",
        |p, text| choice(text).map(|level| p.account.level = Some(level)),
        |p| texts(p.account.level.as_ref().map(name_of))),
    value("audit-max", "SIZE", "Cap the log; events that do not fit are counted [default: 256M]",
        |p, text| set(&mut p.account.max_bytes, text.parse::<Size>()?.0),
        |p| texts(p.account.max_bytes.map(Size))),
    switch("audit-append", "Add to the log, and keep the runs that it holds",
        |p, text| set(&mut p.account.appends, truth(text)?),
        |p| texts([p.account.appends])),
];

#[rustfmt::skip]
const TRIAGE: &[Setting] = &[
    switch("decoy-secrets", "Plant made-up keys and tokens, and record where they turn up",
        |p, text| set(&mut p.triage.decoy_secrets, truth(text)?),
        |p| texts([p.triage.decoy_secrets])),
    path("capture", "DIR", "Keep what the guest wrote and then ran, and what it sent to the decoy",
        |p, dir, base| set(&mut p.triage.capture, base.join(dir)),
        |p, host| values::host_path(&p.triage.capture, host)),
    value("capture-max", "SIZE", "Cap what is captured [default: 256M]",
        |p, text| set(&mut p.triage.capture_max, text.parse::<Size>()?.0),
        |p| texts(p.triage.capture_max.map(Size))),
];

const ZERO_SIZE: &str = "`memory` and `net-rate` must be more than 0";

fn refuse_if(is_wrong: bool, message: &str) -> Result<()> {
    if is_wrong { Err(Error::new(message)) } else { Ok(()) }
}

fn check_allow_has_effect(policy: &Policy) -> Result<()> {
    let is_idle = policy.syscalls.default == Fallback::Allow && !policy.syscalls.allow.is_empty();
    refuse_if(is_idle, "`allow` has no effect while syscalls are allowed by default")
        .map_err(|error| error.mend("set `default` to \"deny\""))
}

fn check_credentials_stay_outside(policy: &Policy) -> Result<()> {
    let mut passed = policy.env.iter().map(|(name, _)| name).chain(&policy.secrets);
    match passed.find(|name| policy.network.credentials.iter().any(|credential| credential.name == **name)) {
        Some(name) => Err(Error::new(format_args!("{name} is a credential, so it cannot be passed on too"))
            .mend("leave out its --env or --secret")),
        None => Ok(()),
    }
}
