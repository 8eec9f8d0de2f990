//! The limits on a sandbox's traffic with the outside, which all its connections share.

use std::time::{Duration, Instant};

use crate::kernel::net::rules;
use crate::policy::Network;
use crate::protocol::MAX_OPEN;

/// The most that is read at once, in one direction of one connection.
const CHUNK: usize = 128 << 10;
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

pub struct Meter {
    rate: Option<u64>,
    bytes_left: u64,
    connections_left: u64,
    pub open: usize,
    /// When the rate will have paid for all that was granted.
    paid_until: Option<Instant>,
}

impl Meter {
    pub fn new(policy: &Network) -> Self {
        Self {
            rate: policy.rate.map(|rate| rate.max(1)),
            bytes_left: policy.bytes.unwrap_or(u64::MAX),
            connections_left: policy.connections.unwrap_or(u64::MAX),
            open: 0,
            paid_until: None,
        }
    }

    pub fn admit(&mut self) -> Result<(), Limit> {
        match self {
            Self { connections_left: 0, .. } => return Err(Limit::Connections),
            Self { bytes_left: 0, .. } => return Err(Limit::Bytes),
            Self { open: MAX_OPEN.., .. } => return Err(Limit::Open),
            _ => {}
        }
        self.connections_left -= 1;
        self.open += 1;
        Ok(())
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
        assert_eq!(meter.admit(), Err(Limit::Bytes));
        let mut meter = Meter::new(&Network { connections: Some(2), ..Network::default() });
        assert_eq!([(); 3].map(|()| meter.admit()), [Ok(()), Ok(()), Err(Limit::Connections)]);
        let mut meter = Meter::new(&Network::default());
        assert_eq!(
            std::iter::repeat_with(|| meter.admit()).position(|admitted| admitted.is_err()),
            Some(MAX_OPEN)
        );
    }
}
