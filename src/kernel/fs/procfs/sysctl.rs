//! `/proc/sys`, which is read-only. A file gets an inode only when it is looked up, so a start costs little.

use std::sync::{Arc, OnceLock};

use self::Value::{BootId, Fixed, Host};
use super::transient_inode;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::SysResult;
use crate::kernel::fs::boot::Builder;
use crate::kernel::fs::generated;
use crate::kernel::vfs::{Caller, Dentry, DirEntry, FileType, Found, InodeOps, Lookup};

#[derive(Clone, Copy)]
enum Value {
    /// The host's, since it applies to the guest too. It holds nothing of other processes.
    Host,
    /// How the supervisor behaves, or else Linux's default.
    Fixed(&'static str),
    /// Random for each sandbox: the host's would identify it.
    BootId,
}

type Files = &'static [(&'static str, Value)];

const IPV6_INTERFACE: Files = &[("disable_ipv6", Fixed("0")), ("forwarding", Fixed("0"))];

/// Each comes after its parent.
#[rustfmt::skip]
const DIRECTORIES: [(&str, Files); 14] = [
    ("fs", &[
        ("file-max", Host),
        ("nr_open", Host),
        ("pipe-max-size", Host),
        ("protected_hardlinks", Fixed("0")),
        ("protected_symlinks", Fixed("0")),
        ("suid_dumpable", Fixed("0")),
    ]),
    ("fs/epoll", &[("max_user_watches", Host)]),
    ("fs/inotify", &[
        ("max_queued_events", Fixed("16384")),
        ("max_user_instances", Fixed("128")),
        ("max_user_watches", Fixed("65536")),
    ]),
    ("kernel", &[
        ("cap_last_cap", Host),
        ("core_pattern", Fixed("core")),
        ("core_uses_pid", Fixed("0")),
        ("domainname", Fixed("(none)")),
        ("ngroups_max", Fixed("1024")),
        ("osrelease", Host),
        ("ostype", Host),
        ("overflowgid", Fixed("65534")),
        ("overflowuid", Fixed("65534")),
        ("pid_max", Host),
        ("randomize_va_space", Host),
        ("version", Host),
    ]),
    ("kernel/pty", &[("max", Fixed("128"))]),
    ("kernel/random", &[
        ("boot_id", BootId),
        ("entropy_avail", Fixed("256")),
        ("poolsize", Fixed("256")),
        ("uuid", Host),
    ]),
    ("net/core", &[
        ("rmem_default", Fixed("212992")),
        ("rmem_max", Fixed("212992")),
        ("somaxconn", Fixed("4096")),
        ("wmem_default", Fixed("212992")),
        ("wmem_max", Fixed("212992")),
    ]),
    ("net/ipv4", &[
        ("ip_default_ttl", Fixed("64")),
        ("ip_forward", Fixed("0")),
        ("ip_local_port_range", Fixed("32768\t60999")),
        ("ip_local_reserved_ports", Fixed("")),
        ("ip_unprivileged_port_start", Fixed("0")),
        ("ping_group_range", Fixed("1\t0")),
        ("tcp_available_congestion_control", Fixed("cubic")),
        ("tcp_congestion_control", Fixed("cubic")),
        ("tcp_fastopen", Fixed("0")),
        ("tcp_fin_timeout", Fixed("60")),
        ("tcp_keepalive_intvl", Fixed("75")),
        ("tcp_keepalive_probes", Fixed("9")),
        ("tcp_keepalive_time", Fixed("7200")),
        ("tcp_max_syn_backlog", Fixed("4096")),
        ("tcp_rmem", Fixed("4096\t131072\t6291456")),
        ("tcp_syn_retries", Fixed("6")),
        ("tcp_wmem", Fixed("4096\t16384\t4194304")),
    ]),
    ("net/ipv6", &[("bindv6only", Fixed("0"))]),
    ("net/ipv6/conf/all", IPV6_INTERFACE),
    ("net/ipv6/conf/default", IPV6_INTERFACE),
    ("net/ipv6/conf/lo", IPV6_INTERFACE),
    ("user", &[("max_user_namespaces", Fixed("0"))]),
    ("vm", &[
        ("max_map_count", Host),
        ("min_free_kbytes", Fixed("0")),
        ("mmap_min_addr", Host),
        ("nr_hugepages", Fixed("0")),
        ("nr_overcommit_hugepages", Fixed("0")),
        ("overcommit_memory", Host),
        ("overcommit_ratio", Host),
        ("swappiness", Host),
        ("zone_reclaim_mode", Fixed("0")),
    ]),
];

struct Source {
    host: Arc<ProcDir>,
    boot_id: OnceLock<Vec<u8>>,
}

struct Directory {
    path: &'static str,
    files: Files,
    source: Arc<Source>,
}

/// Call before anything else is added below `/proc/sys`.
pub fn add_to(tree: &mut Builder, host: &Arc<ProcDir>) -> SysResult<()> {
    let source = Arc::new(Source { host: Arc::clone(host), boot_id: OnceLock::new() });
    DIRECTORIES.into_iter().try_for_each(|(path, files)| {
        let (at, ops) = (format!("/proc/sys/{path}"), Directory { path, files, source: Arc::clone(&source) });
        tree.add(at.as_bytes(), |superblock| superblock.new_inode(libc::S_IFDIR | 0o555, (0, 0), ops))
    })
}

impl InodeOps for Directory {
    fn lookup(&self, at: &Lookup) -> Found {
        let Some(&(name, value)) = self.files.iter().find(|(name, _)| name.as_bytes() == at.name) else {
            return Ok(None);
        };
        let (path, source) = (self.path, Arc::clone(&self.source));
        let read = move |_: &Caller| match value {
            Host => Ok(source.host.read(&format!("sys/{path}/{name}"))?),
            Fixed(text) => Ok(format!("{text}\n").into()),
            BootId => {
                let random = source.host.read("sys/kernel/random/uuid")?;
                Ok(source.boot_id.get_or_init(|| random).clone())
            }
        };
        transient_inode(at, libc::S_IFREG | 0o444, (0, 0), generated::File(read))
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        Ok(self.files.iter().map(|(name, _)| DirEntry::unnumbered(name, FileType::Regular)).collect())
    }
}
