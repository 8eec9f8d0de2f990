//! The tables of sockets in `/proc/net`. Queues and timers read as zero.

use super::socket::Socket;
use super::{Address, Family, Kind, SocketId, Sockets};
use crate::kernel::abi::SysResult;

const V4_ADDRESSES: &str = "local_address rem_address  ";
/// lsof tells the family by these names.
const V6_ADDRESSES: &str = "local_address                         remote_address                       ";
const COLUMNS: &str = "st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode";
const UNIX_HEADING: &str = "Num       RefCount Protocol Flags    Type St Inode Path\n";
const ACCEPTS_CONNECTIONS: u32 = 0x1_0000;

impl Sockets {
    /// `name` is `tcp`, `tcp6`, `udp`, `udp6` or `unix`.
    pub fn proc_table(&self, name: &str) -> SysResult<String> {
        let living = self.table.living()?;
        let sockets = self.table.iter().filter(|(id, _)| living.contains(id));
        if name == "unix" {
            let lines = sockets.filter(|(_, socket)| socket.shape.family == Family::Unix).map(unix_line);
            return Ok([UNIX_HEADING.to_owned()].into_iter().chain(lines).collect());
        }
        let family = if name.ends_with('6') { Family::V6 } else { Family::V4 };
        let kind = if name.starts_with("tcp") { Kind::Stream } else { Kind::Datagram };
        let is_shown = |socket: &Socket| {
            let is_in_use = socket.peer.is_some() || socket.is_listening();
            (socket.shape.family, socket.shape.kind) == (family, kind)
                && (is_in_use || kind == Kind::Datagram && socket.local.is_some())
        };
        let (heading, width) = match (kind, family) {
            (Kind::Stream, Family::V4) => (format!("  sl  {V4_ADDRESSES} {COLUMNS}"), 149),
            (Kind::Stream, _) => (format!("  sl  {V6_ADDRESSES} {COLUMNS}"), 0),
            (_, Family::V4) => (format!("   sl  {V4_ADDRESSES} {COLUMNS} ref pointer drops"), 127),
            _ => (format!("  sl  {V6_ADDRESSES} {COLUMNS} ref pointer drops"), 0),
        };
        let lines = sockets.filter(|(_, socket)| is_shown(socket)).enumerate().map(ip_line);
        Ok([heading].into_iter().chain(lines).map(|line| format!("{line:width$}\n")).collect())
    }
}

fn ip_line((slot, (SocketId(inode), socket)): (usize, (SocketId, &Socket))) -> String {
    let family = socket.shape.family;
    let [local, peer] = [&socket.local, &socket.peer].map(|address| {
        let raw = address.clone().unwrap_or(family.unbound()).encode(family);
        let (words, _) = raw[if family == Family::V4 { 4..8 } else { 8..24 }].as_chunks();
        let ip: String = words.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))).collect();
        format!("{ip}:{:02X}{:02X}", raw[2], raw[3])
    });
    let (state, uid) = (socket.tcp_state(), socket.owner.uid);
    // TCP's timers and windows, or the count of dropped datagrams.
    let (width, tail) = if socket.shape.is_tcp() { (4, "100 0 0 10 0") } else { (5, "0") };
    format!(
        "{slot:width$}: {local} {peer} {state:02X} 00000000:00000000 00:00000000 00000000 {uid:5}        0 {inode} 1 0000000000000000 {tail}"
    )
}

fn unix_line((SocketId(inode), socket): (SocketId, &Socket)) -> String {
    let flags = if socket.is_listening() { ACCEPTS_CONNECTIONS } else { 0 };
    let (kind, state) = (socket.shape.kind as i32, if socket.peer.is_some() { 3 } else { 1 });
    let name = socket.local.as_ref().and_then(Address::text).unwrap_or_default();
    let name = name.replacen("unix:", " ", 1).replace('\0', "@");
    format!("0000000000000000: 00000002 00000000 {flags:08X} {kind:04X} {state:02X} {inode:5}{name}\n")
}
