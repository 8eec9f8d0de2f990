//! Diagnostics for those who work on fumehood itself.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Holds a level or a list of targets, such as `debug` or `fumehood::kernel::vfs=trace,info`.
pub const VARIABLE: &str = "FUMEHOOD_LOG";

/// Sends `tracing` events to standard error if [`VARIABLE`] asks for them.
pub fn init() {
    let Some(setting) = std::env::var(VARIABLE).ok().filter(|setting| !setting.is_empty()) else { return };
    match setting.parse::<Targets>() {
        Ok(targets) => {
            let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
            // A subscriber that is already there stays.
            let _ = tracing_subscriber::registry().with(lines).with(targets).try_init();
        }
        Err(error) => eprintln!("fumehood: ignoring {VARIABLE}: {error}"),
    }
}
