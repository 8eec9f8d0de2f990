//! Arguments and results that are whole in their registers.

use std::borrow::Cow;

use nix::sys::signal::Signal;

use crate::kernel::abi::Errno;
use crate::kernel::table::{Kind, Returns, Row};

/// What the tracer sees of a call that a signal interrupted; the guest never does.
const RESTARTS: [(i32, &str); 4] =
    [(512, "ERESTARTSYS"), (513, "ERESTARTNOINTR"), (514, "ERESTARTNOHAND"), (516, "ERESTART_RESTARTBLOCK")];

pub fn errno_name(errno: i32) -> Cow<'static, str> {
    match (RESTARTS.iter().find(|restart| restart.0 == errno), Errno::from_raw(errno)) {
        (Some(restart), _) => restart.1.into(),
        (None, Errno::UnknownErrno) => format!("E{errno}").into(),
        (None, known) => format!("{known:?}").into(),
    }
}

pub fn signal_name(signal: i32) -> String {
    match (Signal::try_from(signal), signal) {
        (Ok(known), _) => known.to_string(),
        (_, 32) => "SIGRTMIN".into(),
        (_, 33..=64) => format!("SIGRT_{}", signal - 32),
        _ => signal.to_string(),
    }
}

pub fn result(returns: Returns, result: Option<i64>) -> String {
    match (result, returns) {
        (None, _) => "?".into(),
        (Some(error @ -516..=-512), _) => {
            format!("? {} (Interrupted by a signal)", errno_name(-error as i32))
        }
        (Some(error @ -4095..0), _) => {
            let text = std::io::Error::from_raw_os_error(-error as i32).to_string();
            format!(
                "-1 {} ({})",
                errno_name(-error as i32),
                text.split(" (os error").next().unwrap_or_default()
            )
        }
        (Some(value), Returns::Addr) => hex(value as u64),
        (Some(value), Returns::Mode) => mode(value as u64),
        (Some(value), _) => value.to_string(),
    }
}

/// Some calls ignore their last register, depending on the others.
pub fn arguments_used(row: &Row, args: &[u64; 6]) -> usize {
    let creates = |flags: u64| flags as i32 & (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) != 0;
    let ignores_last = match row.name {
        "open" => !creates(args[1]),
        "openat" => !creates(args[2]),
        "fcntl" => {
            matches!(args[1] as i32, libc::F_GETFD | libc::F_GETFL | libc::F_GETOWN | libc::F_GETPIPE_SZ)
        }
        "ioctl" => matches!(args[1], libc::FIOCLEX | libc::FIONCLEX),
        "mremap" => args[3] as i32 & libc::MREMAP_FIXED == 0,
        "futex" => match args[1] as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAKE => return 3,
            libc::FUTEX_WAIT => return 4,
            _ => false,
        },
        _ => false,
    };
    row.args.len() - usize::from(ignores_last)
}

/// The call's name with the arguments that choose what it does, such as `ioctl FIOQSIZE`.
pub fn feature_name(row: &Row, args: &[u64; 6]) -> String {
    let words = row.args.iter().enumerate().filter_map(|(index, arg)| match arg.kind {
        Kind::Flags(names) if names.set == "socket" => Some(flags(names.values, args[index] as u32 & 0xf)),
        Kind::Flags(names) if ["memfd", "rename"].contains(&names.set) => Some(register(row, args, index)),
        Kind::Enum(_) => Some(register(row, args, index)),
        _ => (arg.name == "protocol").then(|| register(row, args, index)),
    });
    words.fold(row.name.into(), |name, word| format!("{name} {word}"))
}

pub fn register(row: &Row, args: &[u64; 6], index: usize) -> String {
    let kind = row.args[index].kind;
    let value = args[index] & kind.significant_bits();
    let (low, int) = (value as u32, value as i32);
    match kind {
        Kind::Dirfd if int == libc::AT_FDCWD => "AT_FDCWD".into(),
        Kind::Int | Kind::Fd | Kind::Dirfd | Kind::Pid | Kind::Uid | Kind::Gid => int.to_string(),
        Kind::Long if row.name == "fcntl" && args[1] as i32 == libc::F_SETFD => {
            flags(&[("FD_CLOEXEC", 1)], low)
        }
        Kind::Long if value > u32::MAX.into() && value as i64 > 0 => hex(value),
        Kind::Offset if row.name == "mmap" => hex(value),
        Kind::Long | Kind::Offset => (value as i64).to_string(),
        Kind::Uint | Kind::Size => value.to_string(),
        Kind::Mode => mode(value),
        Kind::Enum(names) if names.set == "signal" => signal_name(int),
        // The names of options hold only at the socket level.
        Kind::Enum(names) if names.set == "sockopt" && args[1] as i32 != libc::SOL_SOCKET => int.to_string(),
        Kind::Enum(names) => names.name(low).map_or_else(|| hex(value), Into::into),
        Kind::Flags(names) => match (names.set, low) {
            ("open", _) if int & libc::O_ACCMODE == libc::O_RDONLY && low != 0 => {
                format!("O_RDONLY|{}", flags(names.values, low))
            }
            ("clone", _) if low & 0xff != 0 && low > 0xff => {
                format!("{}|{}", flags(names.values, low & !0xff), signal_name(int & 0xff))
            }
            ("clone", 1..=0xff) => signal_name(int),
            _ => flags(names.values, low),
        },
        Kind::Addr | Kind::Path | Kind::String | Kind::Pointer(..) => address(value),
    }
}

/// A name that covers several bits must come before the names of those bits.
pub fn flags(names: &[(&str, u32)], value: u32) -> String {
    if value == 0 {
        return names.iter().find(|named| named.1 == 0).map_or("0", |named| named.0).into();
    }
    let (mut parts, mut rest) = (Vec::new(), value);
    for &(name, bits) in names {
        if bits != 0 && rest & bits == bits {
            parts.push(name.to_owned());
            rest &= !bits;
        }
    }
    parts.extend((rest != 0).then(|| hex(rest.into())));
    parts.join("|")
}

pub fn mode(mode: u64) -> String {
    let kind = match mode as u32 & libc::S_IFMT {
        libc::S_IFREG => "S_IFREG|",
        libc::S_IFDIR => "S_IFDIR|",
        libc::S_IFLNK => "S_IFLNK|",
        libc::S_IFCHR => "S_IFCHR|",
        libc::S_IFBLK => "S_IFBLK|",
        libc::S_IFIFO => "S_IFIFO|",
        libc::S_IFSOCK => "S_IFSOCK|",
        _ => "",
    };
    format!("{kind}0{:02o}", mode & 0o7777)
}

pub fn hex(value: u64) -> String {
    if value == 0 { "0".into() } else { format!("{value:#x}") }
}

pub fn address(value: u64) -> String {
    if value == 0 { "NULL".into() } else { hex(value) }
}
