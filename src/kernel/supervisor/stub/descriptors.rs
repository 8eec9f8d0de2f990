//! Hands in the files that the poller has opened. Each function returns the call if there is no file for it.

use std::os::fd::AsFd;

use crate::host::notify::{Listener, Notification};
use crate::kernel::supervisor::engine::Engine;
use crate::kernel::task::{Delivery, OpenedFile, Task};

pub fn deliver_latest(engine: &Engine, task: &Task, call: Notification) -> Option<Notification> {
    let Some(latest) = task.stub.opened.lock().latest.clone() else { return Some(call) };
    engine.kernel.tasks.placement.try_hold(task.tid);
    let (listener, mut delivery) = (engine.listener.wait(), latest.lock_spinning());
    let result = match std::mem::take(&mut *delivery) {
        Delivery::Quick(file) => {
            let handing_over = engine.kernel.handing_over.read();
            *delivery = match listener.answer_with_descriptor_or_zero(call, file.fd.as_fd(), file.cloexec) {
                Some(fd) => {
                    drop((file, handing_over));
                    Delivery::Done(fd.into())
                }
                None => Delivery::Careful(file),
            };
            return None;
        }
        Delivery::Careful(file) => install(listener, &call, &file),
        Delivery::Done(result) => result,
    };
    *delivery = Delivery::Done(result);
    drop(delivery);
    listener.answer(call, result);
    None
}

pub fn deliver_kept(engine: &Engine, task: &Task, call: Notification) -> Option<Notification> {
    let kept = task.stub.opened.lock().take_kept((call.instruction_pointer, call.args));
    let listener = engine.listener.wait();
    let Some(result) = kept.map(|file| install(listener, &call, &file)) else { return Some(call) };
    listener.answer(call, result);
    None
}

fn install(listener: &Listener, call: &Notification, file: &OpenedFile) -> i64 {
    listener
        .install(call, file.fd.as_fd(), None, file.cloexec)
        .map_or_else(|errno| -(errno as i64), i64::from)
}
