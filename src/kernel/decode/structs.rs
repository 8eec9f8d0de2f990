//! Structures that arguments point to, abridged as strace abridges them.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::numbers::{address, flags, hex, mode, signal_name};
use super::strings::{PATH_SHOWN, SHOWN, quoted};
use super::{Decoder, Pointee};
use crate::kernel::abi::GuestStat;
use crate::kernel::table::{Row, Shape};

const POLL_EVENTS: &[(&str, u32)] =
    &[("POLLIN", 1), ("POLLPRI", 2), ("POLLOUT", 4), ("POLLERR", 8), ("POLLHUP", 0x10)];

const ACTION_FLAGS: &[(&str, u32)] = &[
    ("SA_RESTORER", 0x0400_0000),
    ("SA_ONSTACK", 0x0800_0000),
    ("SA_RESTART", 0x1000_0000),
    ("SA_NODEFER", 0x4000_0000),
    ("SA_RESETHAND", 0x8000_0000),
    ("SA_SIGINFO", 4),
    ("SA_NOCLDSTOP", 1),
    ("SA_NOCLDWAIT", 2),
];

impl Decoder<'_> {
    /// `None` leaves the pointer as an address.
    pub(super) fn pointee(
        &self,
        row: &Row,
        args: &[u64; 6],
        shape: Shape,
        pointee: Pointee,
    ) -> Option<String> {
        let Pointee { address: at, next, filled } = pointee;
        let length = filled.map_or(next, |filled| filled.min(next));
        match shape {
            Shape::Bytes if row.name == "getcwd" => self.c_string(at, PATH_SHOWN),
            Shape::Bytes => self.buffer(
                at,
                length,
                if row.name.starts_with("readlink") { PATH_SHOWN } else { self.shown },
            ),
            Shape::Strings => self.strings(at),
            Shape::Iovecs => self.iovecs(at, next, filled),
            Shape::Msghdr => self.message(at, row.name == "sendmsg"),
            Shape::Sockaddr if filled.is_some() => self.socket_address(at, self.read::<u32>(next)?.into()),
            Shape::Sockaddr => self.socket_address(at, next),
            Shape::Pollfds => array(at, next, 8, |at| {
                let [fd, events] = self.read::<[u32; 2]>(at)?;
                Some(format!("{{fd={}, events={}}}", fd as i32, flags(POLL_EVENTS, events & 0xffff)))
            }),
            Shape::FdSet => self.descriptor_set(at, args[0] as u32),
            Shape::FdPair => self.read(at).map(|[read, write]: [i32; 2]| format!("[{read}, {write}]")),
            Shape::Int if row.name == "clone" => None,
            Shape::Int => self.read(at).map(|value: i32| format!("[{value}]")),
            Shape::Long => self.read(at).map(|value: i64| format!("[{value}]")),
            Shape::OpenHow => self.read(at).map(|[open, permissions, resolve]: [u64; 3]| {
                format!("{{flags={}, mode={}, resolve={}}}", hex(open), mode(permissions), hex(resolve))
            }),
            Shape::Rlimit => self.read(at).map(|[soft, hard]: [u64; 2]| {
                format!("{{rlim_cur={}, rlim_max={}}}", limit(soft), limit(hard))
            }),
            Shape::Rusage => Some(format!(
                "{{ru_utime={}, ru_stime={}, ...}}",
                self.time(at, "usec")?,
                self.time(at + 16, "usec")?
            )),
            Shape::Sigaction => self.read(at).map(action),
            Shape::Siginfo => self.read(at).map(|[signal, _, code]: [i32; 3]| {
                format!("{{si_signo={}, si_code={code}, ...}}", signal_name(signal))
            }),
            Shape::Sigset => self.read(at).map(signal_set),
            Shape::Stat => self.read(at).map(|stat: GuestStat| {
                format!("{{st_mode={}, st_size={}, ...}}", mode(stat.mode.into()), stat.size)
            }),
            Shape::Statx => self.read(at).map(|stat: [u64; 6]| {
                format!("{{stx_mode={}, stx_size={}, ...}}", mode(stat[3] >> 32), stat[5])
            }),
            Shape::Statfs => self
                .read(at)
                .map(|[kind, block]: [u64; 2]| format!("{{f_type={}, f_bsize={block}, ...}}", hex(kind))),
            // A sleep that succeeds leaves its remaining time unwritten.
            Shape::Timespec if filled.is_some() && row.name.ends_with("nanosleep") => None,
            Shape::Timespec => self.time(at, "nsec"),
            Shape::Timeval => self.time(at, "usec"),
            Shape::TimePair => {
                let unit =
                    if row.name == "utimensat" || row.name.starts_with("timer") { "nsec" } else { "usec" };
                array(at, 2, 16, |at| self.time(at, unit))
            }
            Shape::Utsname => Some(format!(
                "{{sysname={}, nodename={}, ...}}",
                self.c_string(at, 64)?,
                self.c_string(at + 65, 64)?
            )),
            Shape::WaitStatus if filled == Some(0) => None,
            Shape::WaitStatus => self.read(at).map(wait_status),
            Shape::Dirents | Shape::Opaque => None,
        }
    }

    fn time(&self, at: u64, unit: &str) -> Option<String> {
        self.read(at)
            .map(|[seconds, fraction]: [i64; 2]| format!("{{tv_sec={seconds}, tv_{unit}={fraction}}}"))
    }

    fn iovecs(&self, at: u64, count: u64, filled: Option<u64>) -> Option<String> {
        let mut left = filled.unwrap_or(u64::MAX);
        array(at, count, 16, |at| {
            let [base, length] = self.read::<[u64; 2]>(at)?;
            let data = self.buffer(base, length.min(left), self.shown).unwrap_or_else(|| address(base));
            left = left.saturating_sub(length);
            Some(format!("{{iov_base={data}, iov_len={length}}}"))
        })
    }

    fn message(&self, at: u64, is_sent: bool) -> Option<String> {
        let [name, name_length, data, count, _, control_length] = self.read::<[u64; 6]>(at)?;
        let name = is_sent
            .then(|| self.socket_address(name, name_length))
            .flatten()
            .unwrap_or_else(|| address(name));
        let data = is_sent.then(|| self.iovecs(data, count, None)).flatten().unwrap_or_else(|| address(data));
        Some(format!(
            "{{msg_name={name}, msg_iov={data}, msg_iovlen={count}, msg_controllen={control_length}, ...}}"
        ))
    }

    fn socket_address(&self, at: u64, length: u64) -> Option<String> {
        let (mut bytes, length) = ([0; 110], length.min(110) as usize);
        self.memory.read(at, Some(&mut bytes[..length]).filter(|bytes| bytes.len() >= 2)?).ok()?;
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        Some(match u16::from_ne_bytes([bytes[0], bytes[1]]).into() {
            libc::AF_INET => {
                let host = Ipv4Addr::from(*bytes[4..].first_chunk::<4>()?);
                format!("{{sa_family=AF_INET, sin_port=htons({port}), sin_addr=inet_addr(\"{host}\")}}")
            }
            libc::AF_INET6 => {
                let host = Ipv6Addr::from(*bytes[8..].first_chunk::<16>()?);
                format!("{{sa_family=AF_INET6, sin6_port=htons({port}), sin6_addr=\"{host}\"}}")
            }
            libc::AF_UNIX => match &bytes[2..length] {
                [] => "{sa_family=AF_UNIX}".into(),
                [0, name @ ..] => {
                    format!("{{sa_family=AF_UNIX, sun_path=@{}}}", quoted(name, PATH_SHOWN, self.secrets))
                }
                path => {
                    let path = path.split(|&byte| byte == 0).next()?;
                    format!("{{sa_family=AF_UNIX, sun_path={}}}", quoted(path, PATH_SHOWN, self.secrets))
                }
            },
            family => format!("{{sa_family={family}, ...}}"),
        })
    }

    fn descriptor_set(&self, at: u64, count: u32) -> Option<String> {
        let count = (count as usize).min(libc::FD_SETSIZE);
        let mut bits = vec![0; count.div_ceil(8)];
        self.memory.read(at, &mut bits).ok()?;
        let members: Vec<_> =
            (0..count).filter(|fd| bits[fd / 8] >> (fd % 8) & 1 == 1).map(|fd| fd.to_string()).collect();
        Some(format!("[{}]", members.join(" ")))
    }
}

fn array(at: u64, count: u64, size: u64, mut item: impl FnMut(u64) -> Option<String>) -> Option<String> {
    let items = (0..count.min(SHOWN as u64)).map(|index| item(at.checked_add(index * size)?));
    let more = if count > SHOWN as u64 { ", ..." } else { "" };
    Some(format!("[{}{more}]", items.collect::<Option<Vec<_>>>()?.join(", ")))
}

fn limit(value: u64) -> String {
    match value {
        u64::MAX => "RLIM64_INFINITY".into(),
        1025.. if value.is_multiple_of(1024) => format!("{}*1024", value / 1024),
        _ => value.to_string(),
    }
}

/// A set that is mostly full is shown by what it lacks.
fn signal_set(set: u64) -> String {
    let (prefix, shown) = if set.count_ones() > 42 { ("~", !set) } else { ("", set) };
    let members = (1..=64).filter(|signal| shown >> (signal - 1) & 1 == 1);
    let names: Vec<_> = members.map(|signal| signal_name(signal).replacen("SIG", "", 1)).collect();
    format!("{prefix}[{}]", names.join(" "))
}

fn action([handler, options, restorer, mask]: [u64; 4]) -> String {
    let handler = match handler as usize {
        libc::SIG_DFL => "SIG_DFL".into(),
        libc::SIG_IGN => "SIG_IGN".into(),
        _ => hex(handler),
    };
    let restorer = if options as u32 & ACTION_FLAGS[0].1 == 0 {
        String::new()
    } else {
        format!(", sa_restorer={}", address(restorer))
    };
    format!(
        "{{sa_handler={handler}, sa_mask={}, sa_flags={}{restorer}}}",
        signal_set(mask),
        flags(ACTION_FLAGS, options as u32)
    )
}

fn wait_status(status: i32) -> String {
    if libc::WIFEXITED(status) {
        format!("[{{WIFEXITED(s) && WEXITSTATUS(s) == {}}}]", libc::WEXITSTATUS(status))
    } else if libc::WIFSTOPPED(status) {
        format!("[{{WIFSTOPPED(s) && WSTOPSIG(s) == {}}}]", signal_name(libc::WSTOPSIG(status)))
    } else if libc::WIFCONTINUED(status) {
        "[{WIFCONTINUED(s)}]".into()
    } else {
        format!("[{{WIFSIGNALED(s) && WTERMSIG(s) == {}}}]", signal_name(libc::WTERMSIG(status)))
    }
}
