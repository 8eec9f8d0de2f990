//! Hints after a failed run, for a person at a terminal.

use std::io::{IsTerminal, stderr};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::say;
use crate::Policy;
use crate::lab::hints::{Hints, Surroundings};

pub struct Adviser(Arc<Mutex<Hints>>);

impl Adviser {
    /// Listens only if standard error is a terminal: a script pays nothing, and sees nothing unexpected.
    pub fn listen(policy: &mut Policy) -> Self {
        let hints = Arc::<Mutex<Hints>>::default();
        if stderr().is_terminal() {
            let hints = Arc::clone(&hints);
            *policy = std::mem::take(policy).on_event(Hints::LEVEL, move |event| hints.lock().note(event));
        }
        Self(hints)
    }

    pub fn advise(&self, policy: &Policy) {
        let mounts = policy.mounts.iter().map(|mount| (&*mount.host, &*mount.guest)).collect();
        for line in self.0.lock().lines(&Surroundings { directory: Path::new("."), mounts }) {
            say(format_args!("hint: {line}"));
        }
    }
}
