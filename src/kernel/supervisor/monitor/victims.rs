//! Chooses the jobs that are killed when the sandbox holds too much memory: the biggest, until the rest fit.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::protocol::JobId;

/// An excess that no process shows may be that of one which is exiting. It counts once it has lasted this long.
const UNEXPLAINED_PATIENCE: Duration = Duration::from_millis(10);

pub struct Victims {
    limit: u64,
    /// The jobs that have been killed and have not ended yet, with what each held. That memory is on its way
    /// back, so no other job has to die for it.
    dying: HashMap<JobId, u64>,
    unexplained_since: Option<Instant>,
    cpu_times: HashMap<JobId, Duration>,
    /// The job that ran most when any last did.
    busiest: Option<JobId>,
}

impl Victims {
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            dying: HashMap::new(),
            unexplained_since: None,
            cpu_times: HashMap::new(),
            busiest: None,
        }
    }

    /// If not, the memory has to be measured again even if the guest is idle.
    pub fn is_settled(&self) -> bool {
        self.dying.is_empty() && self.unexplained_since.is_none()
    }

    pub fn note_cpu_times(&mut self, times: HashMap<JobId, Duration>) {
        let gain = |(job, time): (&JobId, &Duration)| {
            (time.saturating_sub(self.cpu_times.get(job).copied().unwrap_or_default()), *job)
        };
        let most = times.iter().map(gain).max().filter(|(gain, _)| !gain.is_zero());
        (self.busiest, self.cpu_times) = (most.map(|(_, job)| job).or(self.busiest), times);
    }

    pub fn note_within_limit(&mut self) {
        self.unexplained_since = None;
    }

    /// Returns whether any has ended, which makes every earlier measurement too high.
    pub fn forget_ended(&mut self, is_running: impl Fn(JobId) -> bool) -> bool {
        self.dying.extract_if(|&job, _| !is_running(job)).count() > 0
    }

    /// The further jobs that must die, given what the whole sandbox and each job's processes hold.
    pub fn choose(&mut self, used: u64, sizes: HashMap<JobId, u64>, now: Instant) -> Vec<JobId> {
        let mut excess = used.saturating_sub(self.limit).saturating_sub(self.dying.values().sum());
        let mut others: Vec<_> = sizes.into_iter().filter(|(job, _)| !self.dying.contains_key(job)).collect();
        let shown: u64 = others.iter().map(|(_, size)| size).sum();
        let is_explained = shown > self.limit;
        if excess == 0
            || !is_explained && now < *self.unexplained_since.get_or_insert(now) + UNEXPLAINED_PATIENCE
        {
            return Vec::new();
        }
        self.unexplained_since = None;
        // Whoever fills a memfd is running, though none of its processes grows.
        let unshown = |job| if self.busiest == Some(job) { used.saturating_sub(shown) } else { 0 };
        others.sort_by_key(|&(job, size)| (size + unshown(job), job));
        let mut chosen = Vec::new();
        while excess > 0
            && let Some((job, size)) = others.pop()
        {
            // What no process shows, such as a memfd, may be this job's. So it dies alone at first.
            let expected = size.clamp(if is_explained { 0 } else { excess }, used);
            self.dying.insert(job, expected);
            excess = excess.saturating_sub(expected);
            chosen.push(job);
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_biggest_job_dies_and_another_only_if_the_rest_do_not_fit() {
        let (mut victims, now) = (Victims::new(100), Instant::now());
        assert_eq!(victims.choose(110, [(0, 30), (1, 75), (2, 5)].into(), now), [1]);
        assert_eq!(victims.choose(170, [(0, 90), (1, 0), (2, 5)].into(), now), [0; 0]);
        assert_eq!(victims.choose(180, [(0, 100), (1, 0), (2, 5)].into(), now), [0]);
        assert!(!victims.forget_ended(|_| true) && !victims.is_settled());
        assert!(victims.forget_ended(|job| job == 2) && victims.is_settled());
        assert_eq!(victims.choose(180, [(2, 59), (3, 60), (4, 61)].into(), now), [4, 3]);
    }

    #[test]
    fn memory_that_no_process_shows_costs_one_job_and_only_if_it_lasts() {
        let (mut victims, now, sizes) = (Victims::new(100), Instant::now(), || [(0, 1), (1, 2)].into());
        assert_eq!(victims.choose(500, sizes(), now), [0; 0]);
        victims.note_within_limit();
        assert_eq!(victims.choose(500, sizes(), now + UNEXPLAINED_PATIENCE), [0; 0]);
        assert_eq!(victims.choose(500, sizes(), now + 2 * UNEXPLAINED_PATIENCE), [1]);

        let mut victims = Victims::new(100);
        for times in [[1, 50], [9, 51], [9, 51]] {
            victims.note_cpu_times((0..).zip(times.map(Duration::from_millis)).collect());
        }
        victims.choose(500, sizes(), now);
        assert_eq!(victims.choose(500, sizes(), now + UNEXPLAINED_PATIENCE), [0]);
    }
}
