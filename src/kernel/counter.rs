//! Counts what the guest holds of something that is limited: bytes, threads or the supervisor's descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::kernel::abi::{Errno, Fail, SysResult};

pub struct Counter {
    pub limit: u64,
    used: AtomicU64,
    refusals: AtomicU64,
    /// The error at the limit, and the rule that the account names for it.
    refusal: (Errno, &'static str),
}

/// A part of a counter, given back when dropped.
pub struct Charge {
    counter: Arc<Counter>,
    amount: u64,
}

impl Counter {
    pub fn new(limit: u64, errno: Errno, rule: &'static str) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into(), refusals: 0.into(), refusal: (errno, rule) })
    }

    pub fn charge(self: &Arc<Self>, amount: u64) -> SysResult<Charge> {
        self.try_charge(amount, 0).ok_or_else(|| self.refuse())
    }

    /// Leaves room for `beside`, which is counted elsewhere. A failure does not count as a refusal.
    pub fn try_charge(self: &Arc<Self>, amount: u64, beside: u64) -> Option<Charge> {
        let room = self.limit.checked_sub(beside)?;
        let add = |used: u64| used.checked_add(amount).filter(|&total| total <= room);
        self.used.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { counter: Arc::clone(self), amount })
    }

    pub fn refuse(&self) -> Fail {
        self.refusals.fetch_add(1, Relaxed);
        Fail::denied(self.refusal.0, self.refusal.1)
    }

    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    pub fn free(&self) -> u64 {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }
}

impl Charge {
    /// Returns how much it had of `amount`.
    pub fn shrink(&mut self, amount: u64) -> u64 {
        let amount = amount.min(self.amount);
        self.counter.used.fetch_sub(amount, Relaxed);
        self.amount -= amount;
        amount
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_holds_its_room_until_it_is_shrunk_or_dropped() {
        let counter = Counter::new(10, Errno::ENOSPC, "disk limit");
        let mut first = counter.charge(6).unwrap();
        assert_eq!(counter.charge(5).err().map(|fail| fail.errno), Some(Errno::ENOSPC));
        assert!(counter.try_charge(4, 1).is_none() && counter.try_charge(0, 11).is_none());
        assert_eq!((first.shrink(2), counter.free(), counter.refusals()), (2, 6, 1));
        drop(first);
        assert!(counter.charge(10).is_ok() && counter.charge(u64::MAX).is_err());
    }
}
