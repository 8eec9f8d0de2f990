//! A queue of messages, System V's or POSIX's, and the threads that wait to send or receive.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::mqueue::Registration;
use super::readiness::Readiness;
use super::waiting::{Progress, Wait, Waiters};
use super::{OBJECT_COST, RECORD_COST, Stamp};
use crate::kernel::abi::{Addr, Errno, GuestMemory, Pid, SysResult};
use crate::kernel::counter::{Charge, Counter};
use crate::kernel::sync::{Mutex, MutexGuard, rank};

/// The negated priority, and then the order of arrival.
type Position = (i64, u64);

pub struct Message {
    /// System V's type, or POSIX's priority.
    pub tag: i64,
    pub bytes: Vec<u8>,
    sender: Pid,
    position: Position,
    _charge: Charge,
}

/// Which message a receiver wants.
#[derive(Clone, Copy)]
pub enum Selector {
    First,
    Tagged(i64),
    NotTagged(i64),
    /// The first of those with the lowest tag, if that is no higher than this.
    Lowest(i64),
}

#[derive(Clone, Copy)]
pub struct Receiver {
    pub pid: Pid,
    pub selector: Selector,
    /// A longer message fails the call, and stays.
    pub longest: usize,
}

pub struct Queue {
    state: Mutex<State, { rank::MESSAGES }>,
    budget: Arc<Counter>,
    _charge: Charge,
}

#[derive(Default)]
pub(super) struct State {
    messages: BTreeMap<Position, Message>,
    arrivals: u64,
    pub bytes: usize,
    pub max_bytes: usize,
    pub max_messages: usize,
    receivers: Waiters<Receiver>,
    senders: Waiters<Message>,
    pub last_send: Stamp,
    pub last_receive: Stamp,
    is_removed: bool,
    /// Only a POSIX queue has these two. Its tags are priorities.
    readiness: Option<Arc<Readiness>>,
    pub registration: Option<Registration>,
}

impl Message {
    /// Precondition: the caller has bounded `length`.
    pub fn read(
        memory: &dyn GuestMemory,
        (text, length): (Addr, usize),
        tag: i64,
        sender: Pid,
        budget: &Arc<Counter>,
    ) -> SysResult<Self> {
        let _charge = budget.charge(RECORD_COST + length as u64)?;
        Ok(Self { tag, bytes: text.read_bytes(memory, length)?, sender, position: (0, 0), _charge })
    }
}

impl Selector {
    fn accepts(self, tag: i64) -> bool {
        match self {
            Self::First => true,
            Self::Tagged(wanted) => tag == wanted,
            Self::NotTagged(unwanted) => tag != unwanted,
            Self::Lowest(highest) => tag <= highest,
        }
    }
}

impl Queue {
    pub(super) fn new(
        (max_messages, max_bytes): (usize, usize),
        readiness: Option<Arc<Readiness>>,
        budget: &Arc<Counter>,
    ) -> SysResult<Arc<Self>> {
        let state = Mutex::new(State { max_messages, max_bytes, readiness, ..State::default() });
        Ok(Arc::new(Self { state, _charge: budget.charge(OBJECT_COST)?, budget: Arc::clone(budget) }))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// `wait` is called if the queue is full. Gives the registration that the message has set off, if any.
    pub fn send(
        self: &Arc<Self>,
        message: Message,
        wait: impl FnOnce() -> SysResult<Wait>,
    ) -> SysResult<Progress<Option<Registration>>> {
        let mut state = self.lock_unless_removed()?;
        if state.room().is_none_or(|room| message.bytes.len() > room) {
            let wait = wait()?;
            return state.senders.join(&wait, message, 0, &self.budget).map(|()| Progress::Waiting(wait));
        }
        let was_empty = state.messages.is_empty();
        state.admit(message, self);
        state.show_readiness();
        let has_become_ready = was_empty && !state.messages.is_empty();
        Ok(Progress::Done(state.registration.take_if(|_| has_become_ready)))
    }

    /// `wait` is called if there is no such message.
    pub fn receive(
        self: &Arc<Self>,
        receiver: Receiver,
        wait: impl FnOnce() -> SysResult<Wait>,
    ) -> SysResult<Progress<Message>> {
        let mut state = self.lock_unless_removed()?;
        let Some(message) = state.take(receiver)? else {
            let wait = wait()?;
            return state.receivers.join(&wait, receiver, 0, &self.budget).map(|()| Progress::Waiting(wait));
        };
        while let Some(room) = state.room()
            && let Some((sender, message)) = state.senders.take_first(|message| message.bytes.len() <= room)
        {
            if sender.finish(Ok(())) {
                state.admit(message, self);
            }
        }
        state.show_readiness();
        Ok(Progress::Done(message))
    }

    /// The tag and the bytes of a message, which stays.
    pub fn copy(&self, index: usize) -> Option<(i64, Vec<u8>)> {
        self.lock().messages.values().nth(index).map(|message| (message.tag, message.bytes.clone()))
    }

    /// For a message that its receiver has not fetched. It gets its old place, whether or not there is room.
    pub(super) fn put_back(self: &Arc<Self>, message: Message) {
        let mut state = self.lock();
        state.deliver(message, self);
        state.show_readiness();
    }

    fn lock_unless_removed(&self) -> Result<MutexGuard<'_, State>, Errno> {
        Some(self.lock()).filter(|state| !state.is_removed).ok_or(Errno::EIDRM)
    }
}

impl State {
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn remove(&mut self) {
        self.is_removed = true;
        self.receivers.fail_all(Errno::EIDRM);
        self.senders.fail_all(Errno::EIDRM);
    }

    /// For a change of the permissions or the size.
    pub fn restart_waiters(&mut self) {
        self.receivers.restart_all();
        self.senders.restart_all();
    }

    /// The length of the longest message that fits, if any does.
    fn room(&self) -> Option<usize> {
        self.max_bytes.checked_sub(self.bytes).filter(|_| self.len() < self.max_messages)
    }

    fn admit(&mut self, message: Message, queue: &Arc<Queue>) {
        (self.arrivals, self.last_send) = (self.arrivals + 1, Stamp::now(message.sender));
        let priority = if self.readiness.is_some() { message.tag } else { 0 };
        self.deliver(Message { position: (-priority, self.arrivals), ..message }, queue);
    }

    /// Gives a message to the first receiver that waits for it, or else keeps it.
    fn deliver(&mut self, mut message: Message, queue: &Arc<Queue>) {
        while let Some((waiter, receiver)) = self.receivers.take_first(|it| it.selector.accepts(message.tag))
        {
            if message.bytes.len() > receiver.longest {
                waiter.finish(Err(Errno::E2BIG));
                continue;
            }
            match waiter.hand(message, queue) {
                Some(refused) => message = refused,
                None => return self.last_receive = Stamp::now(receiver.pid),
            }
        }
        self.bytes += message.bytes.len();
        self.messages.insert(message.position, message);
    }

    fn take(&mut self, Receiver { pid, selector, longest }: Receiver) -> Result<Option<Message>, Errno> {
        let mut accepted = self.messages.values().filter(|message| selector.accepts(message.tag));
        let found = match selector {
            Selector::Lowest(_) => accepted.min_by_key(|message| message.tag),
            _ => accepted.next(),
        };
        let Some((position, length)) = found.map(|it| (it.position, it.bytes.len())) else { return Ok(None) };
        if length > longest {
            return Err(Errno::E2BIG);
        }
        (self.bytes, self.last_receive) = (self.bytes - length, Stamp::now(pid));
        Ok(self.messages.remove(&position))
    }

    fn show_readiness(&self) {
        self.readiness.iter().for_each(|pipe| pipe.show(!self.messages.is_empty(), self.room().is_none()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::interrupt_timer::InterruptTimer;
    use crate::host::wait_queue::Waker;
    use crate::kernel::ipc::Ending;

    fn wait() -> SysResult<Wait> {
        Ok(Wait::new(Waker::new(&Arc::new(InterruptTimer::for_this_thread()?)), None, false))
    }

    #[test]
    fn a_message_is_neither_lost_to_a_receiver_that_has_gone_nor_overtaken() {
        let budget = Counter::new(1 << 20, Errno::ENOMEM, "");
        let queue = Queue::new((9, 9), None, &budget).unwrap();
        let send = |tag| {
            let _charge = budget.charge(1).unwrap();
            queue
                .send(Message { tag, bytes: Vec::new(), sender: 2, position: (0, 0), _charge }, wait)
                .unwrap()
        };
        let receive = || queue.receive(Receiver { pid: 2, selector: Selector::First, longest: 0 }, wait);
        let [Ok(Progress::Waiting(interrupted)), Ok(Progress::Waiting(served))] = [receive(), receive()]
        else {
            panic!("an empty queue gave a message");
        };
        assert!(matches!(interrupted.end(), Ending::Withdrawn));
        send(1);
        send(2);
        assert!(matches!((interrupted.end(), served.end()), (Ending::Withdrawn, Ending::Fetches)));
        drop((interrupted, served));
        assert_eq!([0, 1].map(|index| queue.copy(index).unwrap().0), [1, 2]);
        drop(queue);
        assert_eq!(budget.free(), budget.limit);
    }
}
