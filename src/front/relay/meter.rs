//! The limits on a sandbox's traffic with the outside, which all its connections share.

use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};

use crate::kernel::net::rules;
use crate::policy::Network;
use crate::protocol::MAX_OUTGOING;

/// The most that is read at once, in one direction of one connection.
pub const CHUNK: usize = 128 << 10;
/// A little under the supervisor's limit on sockets.
const MAX_CLIENTS: u64 = 16_000;
/// What a server needs besides a descriptor for each client.
const OTHER_DESCRIPTORS: u64 = 256;
/// Under a rate, a chunk lasts about this fraction of a second.
const CHUNKS_A_SECOND: u64 = 50;
/// Time that went unused counts for this long, which makes up for late wake-ups.
const CREDIT: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Bytes,
    Connections,
    Open,
}

impl Limit {
    /// As the option is called, if there is one.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Bytes => Some("net-bytes"),
            Self::Connections => Some("net-connections"),
            Self::Open => None,
        }
    }

    pub fn rule(self) -> &'static str {
        match self {
            Self::Bytes => "--net-bytes limit",
            Self::Connections => "--net-connections limit",
            Self::Open => rules::TOO_MANY,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    Outgoing,
    Incoming,
}

/// How many clients the published ports of one sandbox serve at once.
pub fn max_clients() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    limit.saturating_sub(OTHER_DESCRIPTORS).clamp(OTHER_DESCRIPTORS, MAX_CLIENTS) as usize
}

pub struct Meter {
    rate: Option<u64>,
    bytes_left: u64,
    connections_left: u64,
    /// By [`Direction`], as is the next.
    open: [usize; 2],
    max_open: [usize; 2],
    /// When the rate will have paid for all that was granted.
    paid_until: Option<Instant>,
}

impl Meter {
    pub fn new(policy: &Network) -> Self {
        Self {
            rate: policy.rate.map(|rate| rate.max(1)),
            bytes_left: policy.bytes.unwrap_or(u64::MAX),
            connections_left: policy.connections.unwrap_or(u64::MAX),
            open: [0, 0],
            max_open: [MAX_OUTGOING, max_clients()],
            paid_until: None,
        }
    }

    pub fn admit(&mut self, direction: Direction) -> Result<(), Limit> {
        match self {
            Self { connections_left: 0, .. } => return Err(Limit::Connections),
            Self { bytes_left: 0, .. } => return Err(Limit::Bytes),
            _ if !self.has_room(direction) => return Err(Limit::Open),
            _ => {}
        }
        self.connections_left -= 1;
        self.open[direction as usize] += 1;
        Ok(())
    }

    pub fn has_room(&self, direction: Direction) -> bool {
        self.open[direction as usize] < self.max_open[direction as usize]
    }

    pub fn release(&mut self, direction: Direction) {
        self.open[direction as usize] -= 1;
    }

    pub fn has_open(&self) -> bool {
        self.open != [0, 0]
    }

    pub fn chunk(&self) -> usize {
        self.rate.map_or(CHUNK, |rate| (rate / CHUNKS_A_SECOND).clamp(1, CHUNK as u64) as usize)
    }

    /// How long the rate takes to carry `bytes`.
    pub fn time_for(&self, bytes: usize) -> Duration {
        self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(bytes as f64 / rate as f64))
    }

    /// How many of `wanted` bytes may pass, and from when.
    pub fn grant(&mut self, wanted: usize, now: Instant) -> (usize, Instant) {
        let granted = self.bytes_left.min(wanted as u64) as usize;
        self.bytes_left -= granted as u64;
        let start = self.paid_until.map_or(now, |until| until.max(now.checked_sub(CREDIT).unwrap_or(now)));
        (granted, *self.paid_until.insert(start + self.time_for(granted)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_wake_ups_do_not_lower_the_rate_and_idle_time_is_not_saved_up() {
        let mut meter = Meter::new(&Network { rate: Some(100_000), ..Network::default() });
        let (start, chunk) = (Instant::now(), meter.chunk());
        let late = Duration::from_millis(5);
        let end = (0..300_000 / chunk).fold(start, |now, _| meter.grant(chunk, now).1 + late);
        assert_eq!(end - start, Duration::from_secs(3) + late);
        let later = end + Duration::from_secs(60);
        assert_eq!(meter.grant(100_000, later).1 - later, Duration::from_secs(1) - CREDIT);
    }

    #[test]
    fn totals_are_exact() {
        let mut meter = Meter::new(&Network { bytes: Some(10), ..Network::default() });
        assert_eq!([7, 7, 7].map(|wanted| meter.grant(wanted, Instant::now()).0), [7, 3, 0]);
        assert_eq!(meter.admit(Direction::Outgoing), Err(Limit::Bytes));
        let mut meter = Meter::new(&Network { connections: Some(2), ..Network::default() });
        assert_eq!(
            [(); 3].map(|()| meter.admit(Direction::Outgoing)),
            [Ok(()), Ok(()), Err(Limit::Connections)]
        );
        let mut meter = Meter::new(&Network::default());
        assert_eq!(
            std::iter::repeat_with(|| meter.admit(Direction::Outgoing))
                .position(|admitted| admitted.is_err()),
            Some(MAX_OUTGOING)
        );
        assert_eq!(meter.admit(Direction::Incoming), Ok(()));
    }
}
