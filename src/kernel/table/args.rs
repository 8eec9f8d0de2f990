//! The types of syscall arguments and results.

use std::fmt;

#[derive(Debug)]
pub struct Arg {
    pub name: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Uint,
    Long,
    Size,
    Offset,
    Fd,
    /// A descriptor or `AT_FDCWD`, against which the path after it is resolved.
    Dirfd,
    Pid,
    Uid,
    Gid,
    Mode,
    /// An address that is of interest as a number.
    Addr,
    Path,
    /// A C string that is not looked up as a path.
    String,
    Enum(&'static Names),
    Flags(&'static Names),
    Pointer(Flow, Shape),
}

impl Kind {
    /// A value's name if it has one, and else its digits.
    pub fn describe(self, value: u64) -> String {
        let name = match (self, u32::try_from(value)) {
            (Self::Enum(names) | Self::Flags(names), Ok(value)) => names.name(value),
            _ => None,
        };
        name.map_or_else(|| if value < 1024 { value.to_string() } else { format!("{value:#x}") }, Into::into)
    }

    /// The bits of the register that the kernel heeds. Comparing any others would let a caller dodge a rule.
    pub fn significant_bits(self) -> u64 {
        match self {
            Self::Mode => u16::MAX.into(),
            Self::Int | Self::Uint | Self::Fd | Self::Dirfd | Self::Pid | Self::Uid | Self::Gid => {
                u32::MAX.into()
            }
            Self::Enum(_) | Self::Flags(_) => u32::MAX.into(),
            Self::Long | Self::Size | Self::Offset | Self::Addr => u64::MAX,
            Self::Path | Self::String | Self::Pointer(..) => u64::MAX,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = match self {
            Self::Enum(names) => format!("enum.{}", names.set),
            Self::Flags(names) => format!("flags.{}", names.set),
            Self::Pointer(flow, shape) => format!("{flow:?}.{shape:?}"),
            plain => format!("{plain:?}"),
        };
        f.write_str(&name.to_lowercase())
    }
}

/// Whether the kernel reads what a pointer points to, writes it, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    In,
    Out,
    Inout,
}

/// What a pointer points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The next argument is the buffer's size. The call's result says how much of it was filled.
    Bytes,
    /// The next argument counts them, as for `Pollfds`.
    Iovecs,
    Pollfds,
    /// The next argument is its length, or points to it.
    Sockaddr,
    /// Pointers to C strings, up to a null one.
    Strings,
    Dirents,
    FdPair,
    FdSet,
    Int,
    Long,
    Msghdr,
    OpenHow,
    Rlimit,
    Rusage,
    Sigaction,
    Siginfo,
    Sigset,
    Stat,
    Statfs,
    Statx,
    /// Two `timespec`s or two `timeval`s.
    TimePair,
    Timespec,
    Timeval,
    Utsname,
    WaitStatus,
    /// A structure that nothing here looks into.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Int,
    Size,
    Fd,
    Pid,
    Addr,
    Mode,
    Never,
}

/// One set of `constants.toml`.
#[derive(Debug, PartialEq, Eq)]
pub struct Names {
    pub set: &'static str,
    pub values: &'static [(&'static str, u32)],
}

impl Names {
    pub fn name(&self, value: u32) -> Option<&'static str> {
        self.values.iter().find(|named| named.1 == value).map(|named| named.0)
    }

    /// Looks a name up in either letter case.
    pub fn value(&self, name: &str) -> Option<u32> {
        self.values.iter().find(|named| named.0.eq_ignore_ascii_case(name)).map(|named| named.1)
    }
}
