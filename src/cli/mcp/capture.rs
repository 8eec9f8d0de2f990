//! Follows a command to its end, and keeps only as much of its output as is shown.

use std::io::{self, PipeReader, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use super::present::Excerpt;
use crate::error::Context;
use crate::front::remote::JobRemote;
use crate::{Child, Error, Outcome, Result, Status};

/// Returns the excerpts of standard output and standard error, which must be piped.
///
/// The command is killed once it has written more than `limit` bytes to the two together.
pub fn follow(mut child: Child, limit: u64) -> Result<(Status, [Excerpt; 2])> {
    let (job, written) = (child.job.clone(), AtomicU64::new(0));
    let read = |pipe: Option<PipeReader>| -> io::Result<Excerpt> {
        let mut sink = Sink { excerpt: Excerpt::default(), written: &written, limit, job: &job };
        pipe.map(|mut pipe| io::copy(&mut pipe, &mut sink)).transpose()?;
        Ok(sink.excerpt)
    };
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let excerpts = thread::scope(|scope| -> Result<_> {
        let other = thread::Builder::new().spawn_scoped(scope, || read(stderr));
        let other = other.context("cannot start a thread")?;
        Ok([read(stdout)?, other.join().map_err(|_| Error::new("a reader panicked"))??])
    })?;
    let mut status = child.wait()?;
    if written.into_inner() > limit {
        status.outcome = Outcome::Output;
    }
    Ok((status, excerpts))
}

struct Sink<'a> {
    excerpt: Excerpt,
    written: &'a AtomicU64,
    limit: u64,
    job: &'a JobRemote,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.excerpt.extend(bytes);
        if self.written.fetch_add(bytes.len() as u64, Relaxed) + bytes.len() as u64 > self.limit {
            self.job.kill();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
