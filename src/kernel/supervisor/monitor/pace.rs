//! When to measure next: before a guest at full speed could reach a limit, and seldom while it sleeps.

use std::time::Duration;

/// About what one processor can fill.
const BYTES_PER_SECOND: f64 = 2e9;
/// More processors than this hardly fill memory faster.
const MAX_FILLING_PROCESSORS: u32 = 8;
const SHORTEST: Duration = Duration::from_millis(2);
/// Even far from every limit, samples must be frequent enough to show the peak.
const LONGEST: Duration = Duration::from_millis(100);
/// How late a guest that wakes from a long sleep close to a limit may be noticed.
const LONGEST_IDLE: Duration = Duration::from_millis(40);

/// What a measurement found.
pub struct Slack {
    /// To the nearest limit that the kernel does not enforce.
    pub bytes: u64,
    pub cpu_time: Duration,
    /// How many threads can run at once.
    pub runners: u32,
    /// How long the guest has used no processor.
    pub idle: Duration,
    /// The processor time that the measurement took.
    pub cost: Duration,
}

pub fn pause(slack: &Slack) -> Duration {
    let runners = slack.runners.max(1);
    let to_fill =
        Duration::from_secs_f64(slack.bytes as f64 / BYTES_PER_SECOND) / runners.min(MAX_FILLING_PROCESSORS);
    let safe = to_fill.min(slack.cpu_time / runners).clamp(SHORTEST, LONGEST);
    safe.max((slack.idle / 4).min(LONGEST_IDLE)).max(slack.cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_shrinks_near_a_limit_and_grows_in_sleep() {
        let far = Slack {
            bytes: u64::MAX,
            cpu_time: Duration::MAX,
            runners: 2,
            idle: Duration::ZERO,
            cost: Duration::ZERO,
        };
        assert_eq!(pause(&far), LONGEST);
        assert_eq!(pause(&Slack { bytes: 40_000_000, ..far }), Duration::from_millis(10));
        assert_eq!(pause(&Slack { cpu_time: Duration::from_millis(30), ..far }), Duration::from_millis(15));
        assert_eq!(pause(&Slack { bytes: 0, ..far }), SHORTEST);
        assert_eq!(pause(&Slack { bytes: 0, idle: Duration::from_secs(9), ..far }), LONGEST_IDLE);
    }
}
