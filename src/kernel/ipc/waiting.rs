//! Threads that wait for a semaphore or a queue.
//!
//! As on Linux, the thread that makes a waiter's operation possible also carries it out, so no third one can come
//! between. A wait has one outcome, set once. So a signal or a timeout either comes in time to prevent the
//! operation, or does not affect it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::RECORD_COST;
use super::queue::{Message, Queue};
use crate::host::wait_queue::Waker;
use crate::kernel::abi::{Errno, SysResult};
use crate::kernel::counter::{Charge, Counter};
use crate::kernel::sync::Mutex;

pub enum Progress<T> {
    Done(T),
    Waiting(Wait),
}

/// The sleeping thread's side. Dropping it withdraws the request. Precondition for that: no lock is held.
pub struct Wait {
    waiter: Arc<Waiter>,
    /// When the call gives up, and with what.
    pub timeout: Option<(Instant, Errno)>,
    /// Whether `SA_RESTART` applies. It never does to System V's calls.
    pub is_restartable: bool,
}

/// What becomes of a call whose sleep has ended.
pub enum Ending {
    /// It is complete.
    Returns(Result<(), Errno>),
    /// It has been given a message, and must be made again to fetch that.
    Fetches,
    /// Nothing has been done.
    Withdrawn,
}

pub(super) struct Waiter {
    waker: Arc<Waker>,
    outcome: OnceLock<Outcome>,
}

enum Outcome {
    Done(Result<(), Errno>),
    /// The message goes back to the queue unless the thread fetches it.
    Received(Mutex<Option<Message>>, Arc<Queue>),
    Withdrawn,
}

impl Wait {
    pub fn new(waker: Arc<Waker>, timeout: Option<(Instant, Errno)>, is_restartable: bool) -> Self {
        Self { waiter: Arc::new(Waiter { waker, outcome: OnceLock::new() }), timeout, is_restartable }
    }

    pub fn waker(&self) -> Arc<Waker> {
        Arc::clone(&self.waiter.waker)
    }

    /// Call when the sleep ends, for whatever reason. It takes no lock.
    pub fn end(&self) -> Ending {
        let unserved = || match self.timeout {
            Some((deadline, errno)) if deadline <= Instant::now() => Outcome::Done(Err(errno)),
            _ => Outcome::Withdrawn,
        };
        match self.waiter.outcome.get_or_init(unserved) {
            Outcome::Done(result) => Ending::Returns(*result),
            Outcome::Received(..) => Ending::Fetches,
            Outcome::Withdrawn => Ending::Withdrawn,
        }
    }

    pub fn fetch(&self) -> Option<Message> {
        let Some(Outcome::Received(message, _)) = self.waiter.outcome.get() else { return None };
        message.lock().take()
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Outcome::Received(_, queue) = self.waiter.outcome.get_or_init(|| Outcome::Withdrawn)
            && let Some(message) = self.fetch()
        {
            queue.put_back(message);
        }
    }
}

impl Waiter {
    /// Returns false if it has stopped waiting. Its operation must then not be carried out.
    pub fn finish(&self, result: Result<(), Errno>) -> bool {
        self.settle(Outcome::Done(result)).is_ok()
    }

    /// Returns the message if it has stopped waiting.
    pub fn hand(&self, message: Message, from: &Arc<Queue>) -> Option<Message> {
        match self.settle(Outcome::Received(Mutex::new(Some(message)), Arc::clone(from))) {
            Err(Outcome::Received(mut message, _)) => message.get_mut().take(),
            _ => None,
        }
    }

    fn settle(&self, outcome: Outcome) -> Result<(), Outcome> {
        self.outcome.set(outcome).map(|()| self.waker.wake())
    }
}

/// The requests that wait for one object, oldest first.
pub(super) struct Waiters<R>(Vec<(Arc<Waiter>, R, Charge)>);

impl<R> Default for Waiters<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<R> Waiters<R> {
    /// `size` is what the request holds that has not been charged for.
    pub fn join(&mut self, wait: &Wait, request: R, size: usize, budget: &Arc<Counter>) -> SysResult<()> {
        self.0.retain(|(waiter, ..)| waiter.outcome.get().is_none());
        self.0.push((Arc::clone(&wait.waiter), request, budget.charge(RECORD_COST + size as u64)?));
        self.trim();
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &R> {
        self.0.iter().filter(|(waiter, ..)| waiter.outcome.get().is_none()).map(|(_, request, _)| request)
    }

    pub fn take_first(&mut self, is_ready: impl Fn(&R) -> bool) -> Option<(Arc<Waiter>, R)> {
        let (waiter, request, _) =
            self.0.remove(self.0.iter().position(|(_, request, _)| is_ready(request))?);
        self.trim();
        Some((waiter, request))
    }

    pub fn fail_all(&mut self, errno: Errno) {
        std::mem::take(&mut self.0).into_iter().for_each(|(waiter, ..)| _ = waiter.finish(Err(errno)));
    }

    /// Has each thread make its call again.
    pub fn restart_all(&mut self) {
        std::mem::take(&mut self.0)
            .into_iter()
            .for_each(|(waiter, ..)| _ = waiter.settle(Outcome::Withdrawn));
    }

    /// Spare room is not charged for.
    fn trim(&mut self) {
        self.0.shrink_to(2 * self.0.len() + 1);
    }
}
