//! `/proc/net`, and the interface in `/sys`. The tables of sockets come from whoever keeps those.

use std::sync::Arc;

use crate::kernel::abi::SysResult;
use crate::kernel::fs::boot::Builder;

/// Gives the text of the file of that name.
pub type SocketTables = Arc<dyn Fn(&str) -> SysResult<String> + Send + Sync>;

const DEVICES: &str = "\
Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo:       0       0    0    0    0     0          0         0        0       0    0    0    0     0       0          0
";

const FIXED: [(&str, &str); 5] = [
    ("/proc/net/dev", DEVICES),
    ("/proc/net/if_inet6", "00000000000000000000000000000001 01 80 10 80       lo\n"),
    (
        "/proc/net/route",
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n",
    ),
    ("/proc/sys/net/core/somaxconn", "4096\n"),
    ("/sys/class/net/lo/address", "00:00:00:00:00:00\n"),
];

pub fn add_to(tree: &mut Builder, sockets: SocketTables) -> SysResult<()> {
    for name in ["tcp", "tcp6", "udp", "udp6", "unix"] {
        let sockets = Arc::clone(&sockets);
        tree.add_generated(&format!("/proc/net/{name}"), move || Ok(sockets(name)?.into()))?;
    }
    FIXED.into_iter().try_for_each(|(at, text)| tree.add_text(at, text))
}
