//! The sandbox's files as resources, for a client that wants one whole.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rmcp::model::{ErrorData, ReadResourceResult, Resource, ResourceContents, ResourceTemplate};

use super::present::picture_type;
use crate::audit::printable;
use crate::{Error, ErrorKind, FileKind, Policy, Result, Sandbox};

const SCHEME: &str = "file://";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');
const MAX_LISTED: usize = 500;
const MAX_DIRECTORIES: usize = 100;

/// Those whose files are listed. The first is the working directory.
pub fn directories(policy: &Policy) -> Vec<PathBuf> {
    let cwd = policy.cwd.clone().unwrap_or_else(|| crate::front::WORK.into());
    [cwd].into_iter().chain(policy.out.as_ref().map(|_| "/out".into())).collect()
}

pub fn uri_of(path: &Path) -> String {
    format!("{SCHEME}{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED))
}

pub fn template() -> ResourceTemplate {
    ResourceTemplate::new(format!("{SCHEME}/{{+path}}"), "file").with_description("Any file in the sandbox")
}

/// The files nearest to `directories`, without those whose names begin with a dot.
pub fn list(sandbox: &Sandbox, directories: &[PathBuf]) -> Vec<Resource> {
    let (mut waiting, mut found) = (VecDeque::from(directories.to_vec()), Vec::new());
    for _ in 0..MAX_DIRECTORIES {
        let Some(directory) = waiting.pop_front().filter(|_| found.len() < MAX_LISTED) else { break };
        // The guest may have removed it, or taken away the right to read it.
        let entries = sandbox.read_dir(&directory).unwrap_or_default();
        for entry in entries.into_iter().filter(|entry| !entry.name.as_bytes().starts_with(b".")) {
            let path = directory.join(&entry.name);
            match entry.kind {
                FileKind::Folder if waiting.len() < MAX_DIRECTORIES => waiting.push_back(path),
                FileKind::File if found.len() < MAX_LISTED => {
                    found.push(
                        Resource::new(uri_of(&path), printable(entry.name.as_bytes())).with_size(entry.size),
                    );
                }
                _ => {}
            }
        }
    }
    found
}

pub fn read(sandbox: &Sandbox, uri: &str) -> Result<ReadResourceResult> {
    let path = uri.strip_prefix(SCHEME).filter(|path| path.starts_with('/')).ok_or_else(|| {
        Error::new("that is not the address of a file").mend("write it like file:///work/chart.png")
    })?;
    let bytes = sandbox.read(OsStr::from_bytes(&percent_decode_str(path).collect::<Vec<_>>()))?;
    let contents = match str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => ResourceContents::text(text, uri).with_mime_type("text/plain"),
        _ => ResourceContents::blob(STANDARD.encode(&bytes), uri)
            .with_mime_type(picture_type(&bytes).unwrap_or("application/octet-stream")),
    };
    Ok(ReadResourceResult::new(vec![contents]))
}

pub fn error(error: Error) -> ErrorData {
    match error.kind() {
        ErrorKind::NotFound => ErrorData::resource_not_found(error.to_string(), None),
        _ => ErrorData::invalid_params(error.to_string(), None),
    }
}
