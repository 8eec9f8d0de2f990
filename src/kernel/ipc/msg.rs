//! System V message queues.

use std::sync::Arc;

use super::queue::Queue;
use super::registry::{Lookup, Object, Registry};
use crate::kernel::abi::{Errno, MsgInfo, MsgStatus, Permission, SysResult};
use crate::kernel::counter::Counter;
use crate::kernel::sync::{Mutex, rank};
use crate::kernel::vfs::Credentials;

// Linux's defaults.
pub const MSGMNI: usize = 32_000;
pub const MSGMAX: usize = 8192;
pub const MSGMNB: usize = 16_384;

pub struct Queues {
    registry: Mutex<Registry<Arc<Queue>, MSGMNI>, { rank::IPC }>,
    budget: Arc<Counter>,
}

impl Queues {
    pub(super) fn new(budget: &Arc<Counter>) -> Self {
        Self { registry: Mutex::default(), budget: Arc::clone(budget) }
    }

    pub fn get(&self, credentials: &Credentials, key: i32, flags: i32) -> SysResult<i32> {
        let create = |_| Queue::new((MSGMNB, MSGMNB), None, &self.budget);
        self.registry.lock().get(credentials, (key, flags), |_| true, create)
    }

    pub fn access(&self, credentials: &Credentials, id: i32, wanted: Permission) -> SysResult<Arc<Queue>> {
        Ok(Arc::clone(&self.registry.lock().access(credentials, id, wanted)?.body))
    }

    pub fn status(&self, credentials: &Credentials, lookup: Lookup) -> SysResult<(i32, MsgStatus)> {
        self.registry.lock().look_up(credentials, lookup).map(status)
    }

    pub fn list(&self) -> Vec<(i32, MsgStatus)> {
        self.registry.lock().iter().map(status).collect()
    }

    pub fn set(&self, credentials: &Credentials, id: i32, new: &MsgStatus) -> SysResult<()> {
        let mut registry = self.registry.lock();
        let object = registry.control(credentials, id)?;
        // Linux takes it as an int.
        let size = new.max_bytes as i32 as usize;
        if size > MSGMNB && credentials.user.effective != 0 {
            return Err(Errno::EPERM.into());
        }
        object.set(&new.perm)?;
        let mut state = object.body.lock();
        (state.max_messages, state.max_bytes) = (size, size);
        state.restart_waiters();
        Ok(())
    }

    pub fn remove(&self, credentials: &Credentials, id: i32) -> SysResult<()> {
        let mut registry = self.registry.lock();
        registry.control(credentials, id)?.body.lock().remove();
        let queue = registry.remove(id);
        drop(registry);
        queue.map(drop)
    }

    /// `IPC_INFO`, or `MSG_INFO` if it `shows_usage`. Also gives the highest index.
    pub fn info(&self, shows_usage: bool) -> (i32, MsgInfo) {
        let [msgmax, msgmnb, msgmni] = [MSGMAX, MSGMNB, MSGMNI].map(|limit| limit as i32);
        let (msgpool, msgmap, msgtql) = if shows_usage {
            let all = self.list();
            let sum = |of: fn(&MsgStatus) -> u64| all.iter().map(|(_, it)| of(it)).sum::<u64>();
            let clamp = |total: u64| total.try_into().unwrap_or(i32::MAX);
            (all.len() as i32, clamp(sum(|it| it.messages)), clamp(sum(|it| it.bytes)))
        } else {
            (msgmni * msgmnb / 1024, msgmnb, msgmnb)
        };
        let info = MsgInfo { msgpool, msgmap, msgmax, msgmnb, msgmni, msgssz: 16, msgtql, msgseg: 0xffff };
        (self.registry.lock().highest_index(), info)
    }
}

fn status(object: &mut Object<Arc<Queue>>) -> (i32, MsgStatus) {
    let state = object.body.lock();
    let status = MsgStatus {
        perm: object.perm,
        send_time: state.last_send.time,
        receive_time: state.last_receive.time,
        change_time: object.change_time,
        bytes: state.bytes as u64,
        messages: state.len() as u64,
        max_bytes: state.max_bytes as u64,
        last_sender: state.last_send.pid,
        last_receiver: state.last_receive.pid,
        ..MsgStatus::default()
    };
    (object.id, status)
}
