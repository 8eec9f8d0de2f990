//! Counts what the supervisor keeps for the guest's files against the disk limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::kernel::abi::{Errno, Fail, SysResult};

/// What one name is taken to cost: more than the supervisor and the kernel spend on it together.
pub const NAME_COST: u64 = 2048;
/// Even a tiny disk has room for this much bookkeeping.
const SMALLEST: u64 = 4096 * NAME_COST;

pub struct Budget {
    pub limit: u64,
    used: AtomicU64,
    refusals: AtomicU64,
}

impl Budget {
    pub fn new(disk_limit: u64) -> Arc<Self> {
        Arc::new(Self {
            limit: disk_limit.max(SMALLEST),
            used: AtomicU64::new(0),
            refusals: AtomicU64::new(0),
        })
    }

    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    pub fn free(&self) -> u64 {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }
}

/// A share of the budget, returned when dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Charge {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: Arc::clone(budget), bytes: 0 }
    }

    pub fn of(budget: &Arc<Budget>, bytes: u64) -> SysResult<Self> {
        let mut charge = Self::new(budget);
        charge.grow(bytes).map(|()| charge)
    }

    pub fn grow(&mut self, bytes: u64) -> SysResult<()> {
        let fits = |used: u64| used.checked_add(bytes).filter(|&total| total <= self.budget.limit);
        self.budget.used.fetch_update(Relaxed, Relaxed, fits).map_err(|_| {
            self.budget.refusals.fetch_add(1, Relaxed);
            Fail::denied(Errno::ENOSPC, "disk limit")
        })?;
        self.bytes += bytes;
        Ok(())
    }

    pub fn shrink(&mut self, bytes: u64) {
        let bytes = bytes.min(self.bytes);
        self.budget.used.fetch_sub(bytes, Relaxed);
        self.bytes -= bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}
