//! Plants the decoy secrets before the first job, and searches the guest's files for them after the last.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, mpsc};

use super::Session;
use crate::Result;
use crate::audit::{Event, EventKind};
use crate::changes::Cancel;
use crate::error::Context;
use crate::front::view::normal;
use crate::protocol::{FileAnswer, FileRequest};
use crate::searcher::MAX_SEARCHED;

/// How much is searched of all files together.
const MAX_BYTES: u64 = 2 << 30;

impl Session {
    /// A variable or a file that is there already stays, and nothing is planted in a mount of the host's.
    pub(super) fn plant_decoys(&mut self) -> Result<()> {
        let Some(examiner) = self.hunt.as_ref().map(|hunt| Arc::clone(&hunt.examiner)) else { return Ok(()) };
        let mut planted = Vec::new();
        for decoy in &examiner.decoys {
            let (path, variables) = (Path::new(&decoy.name), decoy.variables());
            if variables.is_empty() {
                let is_mounted =
                    self.policy.mounts.iter().any(|mount| path.starts_with(normal(&mount.guest)));
                let opened =
                    if is_mounted { None } else { self.open_file(path, FileRequest::CreatePrivate)? };
                let Some(mut file) = opened else { continue };
                file.write_all(decoy.text.as_bytes()).context("cannot plant a decoy secret")?;
            } else if variables
                .iter()
                .any(|(name, _)| self.environment.contains_key(Path::new(name).as_os_str()))
            {
                continue;
            }
            self.environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
            planted.push(Event {
                secret: Some(decoy.name.as_str().into()),
                ..Event::now(EventKind::Planted, 0)
            });
        }
        self.hunt.iter_mut().for_each(|hunt| hunt.planted = std::mem::take(&mut planted));
        Ok(())
    }

    /// Precondition: no job is running.
    pub(super) fn search_files(&mut self, cancel: Cancel) -> Result<()> {
        let Some(hunt) = self.hunt.take() else { return Ok(()) };
        let mut room = MAX_BYTES;
        for event in hunt.take_written() {
            cancel()?;
            let Some(file) =
                self.open_file(&event.path.clone().unwrap_or_default().to_path_buf(), FileRequest::Open)?
            else {
                continue;
            };
            let size = file.metadata()?.len();
            hunt.examiner.note_unsearched((size > room.min(MAX_SEARCHED)).into());
            if let Some(left) = room.checked_sub(size.min(MAX_SEARCHED)) {
                room = left;
                hunt.examiner.search(&event, file);
            }
        }
        Ok(())
    }

    /// As the guest's user would. `None` if that fails, or if it is not a regular file.
    fn open_file(&mut self, path: &Path, request: FileRequest) -> Result<Option<File>> {
        let (reply, promise) = mpsc::channel();
        self.file(path, request, reply);
        loop {
            match promise.try_recv().ok().transpose()? {
                Some(FileAnswer::File(file)) => {
                    return Ok(
                        Some(File::from(file.0)).filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
                    );
                }
                Some(_) => return Ok(None),
                None => _ = self.await_message()?,
            }
        }
    }
}
