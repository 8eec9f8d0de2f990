//! How long the poller goes on with one buffer, and when it leaves its processor to others.

use std::time::{Duration, Instant};

/// How much polling a call earns for its buffer. Calls that are further apart do not wake the poller.
pub const PATIENCE: Duration = Duration::from_micros(200);
/// How much can be saved up. That bridges the gaps between a program's bursts of calls.
const LONGEST_PATIENCE: Duration = Duration::from_millis(2);
/// The processor is not spare if other threads take more than a quarter of this.
const WINDOW: Duration = Duration::from_millis(2);
/// The poller then sleeps, twice as long each time until it has a window to itself.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(128);

/// How long a buffer is still to be polled.
pub struct Credit {
    until: Instant,
    /// Since the clock was last read.
    calls: u32,
}

/// Notices when other threads want the poller's processor.
pub struct Contention {
    window_start: Instant,
    lost: Duration,
    next_rest: Duration,
}

impl Credit {
    /// Enough for a process that has just been given its buffer to patch its code.
    pub fn new(now: Instant) -> Self {
        Self { until: now, calls: 2 }
    }

    pub fn note_call(&mut self) {
        self.calls += 1;
    }

    pub fn lasts_past(&mut self, now: Instant) -> bool {
        let earned = PATIENCE * std::mem::take(&mut self.calls);
        self.until = (self.until.max(now) + earned).min(now + LONGEST_PATIENCE);
        now < self.until
    }
}

impl Contention {
    pub fn new(now: Instant) -> Self {
        Self { window_start: now, lost: Duration::ZERO, next_rest: SHORTEST_REST }
    }

    /// Call after each yield. Returns how long to sleep, if the processor is not spare.
    pub fn note_absence(&mut self, from: Instant, to: Instant) -> Option<Duration> {
        self.lost += to - from;
        if self.lost > WINDOW / 4 {
            let rest = self.next_rest;
            *self = Self { next_rest: LONGEST_REST.min(2 * rest), ..Self::new(to + rest) };
            return Some(rest);
        }
        if to > self.window_start + WINDOW {
            *self = Self::new(to);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_calls_earns_a_bounded_time_that_slow_ones_use_up() {
        let start = Instant::now();
        let polled_for = |burst: u32, gap: u64| {
            let mut credit = Credit { calls: burst, ..Credit::new(start) };
            (0..100_000).step_by(100).find(|&micros| {
                credit.calls += u32::from(micros > 0 && micros % gap == 0);
                !credit.lasts_past(start + Duration::from_micros(micros))
            })
        };
        assert_eq!([1, 3, 5000].map(|burst| polled_for(burst, u64::MAX)), [200, 600, 2000].map(Some));
        assert_eq!(polled_for(5000, 1000), Some(2400));
        assert_eq!(polled_for(1, 200), None);
    }

    #[test]
    fn rests_grow_while_the_processor_is_wanted_and_end_once_it_is_not() {
        let mut now = Instant::now();
        let mut contention = Contention::new(now);
        let mut yield_for = |spun: u64, lost: u64| {
            let from = now + Duration::from_micros(spun);
            now = from + Duration::from_micros(lost);
            let rest = contention.note_absence(from, now);
            now += rest.unwrap_or_default();
            rest.map(|rest| rest.as_millis())
        };
        assert!((0..1000).all(|_| yield_for(40, 5).is_none()));
        assert_eq!([(); 8].map(|()| yield_for(40, 3000).unwrap()), [2, 4, 8, 16, 32, 64, 128, 128]);
        assert!((0..100).all(|_| yield_for(40, 1).is_none()));
        assert_eq!((0..100).find_map(|_| yield_for(40, 40)), Some(2));
    }
}
