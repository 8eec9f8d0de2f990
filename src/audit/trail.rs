//! Where all events of a sandbox meet, in the front.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io;

use parking_lot::Mutex;
use percent_encoding::percent_decode;

use super::{Event, Level, Recorder, Secrets, Text};
use crate::protocol::now_ns;

/// Takes events as they happen. It runs under the trail's lock, so it must not record events itself.
pub trait Sink: Send {
    fn event(&mut self, event: &Event);

    /// Called after each batch.
    fn flush(&mut self) {}
}

impl<F: FnMut(&Event) + Send> Sink for F {
    fn event(&mut self, event: &Event) {
        self(event);
    }
}

impl Recorder {
    /// Keeps a sink that may block off the caller's thread.
    pub fn before(mut sink: impl Sink + 'static) -> io::Result<Self> {
        Self::start(move |events| {
            events.iter().for_each(|event| sink.event(event));
            sink.flush();
        })
    }
}

/// Numbers events, masks their secrets and hands them to the sinks. Shared between threads.
pub struct Trail {
    started_ns: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_seq: u64,
    secrets: Secrets,
    sinks: Vec<(Level, Box<dyn Sink>)>,
}

impl Default for Trail {
    fn default() -> Self {
        Self { started_ns: now_ns(), state: Mutex::default() }
    }
}

impl Trail {
    /// Adds a sink for the events up to `level`.
    pub fn listen(&self, level: Level, sink: impl Sink + 'static) {
        self.state.lock().sinks.push((level, Box::new(sink)));
    }

    /// The most detail that any sink wants; `None` when nobody listens.
    pub fn level(&self) -> Option<Level> {
        self.state.lock().sinks.iter().map(|(level, _)| *level).max()
    }

    /// From now on, masks the values that the variables called `names` have in a job's environment.
    pub fn keep_secret(&self, names: &[String], env: &[OsString]) {
        self.state.lock().secrets.add_from_env(names, env);
    }

    /// The same for a value that no job has.
    pub fn mask(&self, value: &[u8]) {
        self.state.lock().secrets.add(value);
    }

    pub fn secrets(&self) -> Secrets {
        self.state.lock().secrets.clone()
    }

    /// Records events made with [`Event::now`], in this process or the supervisor.
    pub fn record(&self, events: impl IntoIterator<Item = Event>) {
        let state = &mut *self.state.lock();
        // Those who want most come first, so that detail can be stripped on the way to the others.
        state.sinks.sort_by_key(|(level, _)| std::cmp::Reverse(*level));
        for mut event in events {
            state.last_seq += 1;
            event.seq = state.last_seq;
            event.time_ns = event.time_ns.saturating_sub(self.started_ns);
            state.secrets.mask_event(&mut event);
            event.url.iter_mut().chain(&mut event.data).for_each(|text| mask_escaped(&state.secrets, text));
            let needed = event.level();
            for (level, sink) in state.sinks.iter_mut().filter(|(level, _)| *level >= needed) {
                event.decoded.take_if(|_| *level < Level::Trace);
                if *level < Level::Calls {
                    event.args.clear();
                }
                sink.event(&event);
            }
        }
        state.sinks.iter_mut().for_each(|(_, sink)| sink.flush());
    }
}

/// A client escapes a secret that it puts in a URL or a form.
fn mask_escaped(secrets: &Secrets, text: &mut Text) {
    if let Cow::Owned(masked) = secrets.mask(&Cow::from(percent_decode(&text.to_bytes()))) {
        *text = masked[..].into();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::audit::{EventKind, Verdict};

    #[test]
    fn each_sink_gets_its_own_level_without_secrets() {
        let trail = Trail::default();
        let [denials, traced] = [Level::Denials, Level::Trace].map(|level| {
            let (sender, receiver) = mpsc::channel();
            trail.listen(level, move |event: &Event| sender.send(event.clone()).unwrap());
            receiver
        });
        trail.keep_secret(&["KEY".into()], &["KEY=sesame".into()]);
        let call = Event { decoded: Some("data".into()), ..Event::now(EventKind::Call, 2) };
        trail.record([call.clone(), Event { verdict: Verdict::Deny, path: Some("/sesame".into()), ..call }]);

        assert_eq!(traced.try_iter().filter(|event| event.decoded.is_some()).count(), 2);
        let denials: Vec<_> =
            denials.try_iter().map(|event| (event.seq, event.path, event.decoded)).collect();
        assert_eq!(denials, [(2, Some("/[secret]".into()), None)]);
    }
}
