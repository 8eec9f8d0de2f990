//! `--changes`, `--resume` and `--out` of one sandbox: what is asked of the supervisor, and when.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::audit::printable;
use crate::changes::format::{Change, Mount, State, is_directory};
use crate::changes::{Baseline, Keeper, Out, Recorder, Saved, Store, and_more, shown};
use crate::error::Context;
use crate::policy::{Access, Hidden, Policy};
use crate::protocol::{Channel, Content, Entry, EntryStream, Layer, Passed, ToSupervisor, Transfer, View};
use crate::{Error, Result};

const OUT: &str = "/out";
/// How long the supervisor may take over one batch of entries.
const PATIENCE: Duration = Duration::from_secs(120);

/// A `--cow` mount.
struct Overlay {
    /// Free of symlinks.
    host: PathBuf,
    guest: PathBuf,
    resumed: Option<Mount>,
}

struct Overlays {
    overlays: Vec<Overlay>,
    /// Where anything is mounted, which covers the host's file of that name.
    mount_points: Vec<PathBuf>,
    hide: Vec<String>,
    disk_limit: u64,
    started: SystemTime,
}

/// Lists the changes on the caller's thread, so that the session goes on keeping its timeouts.
pub struct Lister {
    overlays: Arc<Overlays>,
    channel: Arc<Channel>,
}

pub struct Saver {
    overlays: Arc<Overlays>,
    resumed: Option<Saved>,
    store: Option<Store>,
    out: Option<Out>,
}

impl Saver {
    /// Opens the directories that the policy names, and adds `/out` to the view.
    pub fn new(policy: &Policy, view: &mut View) -> Result<Self> {
        let is_rootfs = |layer: &Layer| layer.at == "/" && policy.rootfs.is_some();
        let mut overlays = Vec::new();
        for layer in
            view.layers.iter().filter(|layer| layer.access == Access::CopyOnWrite && !is_rootfs(layer))
        {
            overlays.push(Overlay { host: host_path(layer)?, guest: layer.at.clone().into(), resumed: None });
        }
        let resumed = policy.resume.as_deref().map(|path| match_saved(path, &mut overlays)).transpose()?;
        let store = policy.changes.as_deref().map(|path| create_store(path, &overlays, view)).transpose()?;
        let mount_points: Vec<PathBuf> = view.layers.iter().map(|layer| layer.at.clone().into()).collect();
        if policy.out.is_some() {
            if mount_points.iter().any(|at| at == Path::new(OUT)) {
                return Err(
                    Error::new("two mounts at /out, one of them --out").mend("give the other another place")
                );
            }
            view.scratch.push(OUT.into());
        }
        let out = policy.out.as_deref().map(Out::create).transpose()?;
        let (hide, disk_limit) = (policy.hide.clone(), policy.limits.disk);
        let overlays = Overlays { overlays, mount_points, hide, disk_limit, started: SystemTime::now() };
        Ok(Self { overlays: Arc::new(overlays), resumed, store, out })
    }

    /// Whether anything is to be brought out of the sandbox.
    pub fn saves(&self) -> bool {
        self.store.is_some() || self.out.is_some()
    }

    pub fn lister(&self, channel: &Arc<Channel>) -> Lister {
        Lister { overlays: Arc::clone(&self.overlays), channel: Arc::clone(channel) }
    }

    /// Puts the resumed changes into the sandbox, before its first job.
    pub fn resume(&self, channel: &Channel) -> Result<()> {
        let Some(saved) = &self.resumed else { return Ok(()) };
        let mounts = self.overlays.overlays.iter().filter_map(|overlay| overlay.resumed.as_ref());
        let afters = mounts.flat_map(|mount| &mount.changes).filter_map(|change| change.after.as_ref());
        let size = afters.map(State::size).fold(0, u64::saturating_add);
        if size > self.overlays.disk_limit {
            let cause =
                format!("--resume {} holds {size} bytes, which is over the disk limit", shown(&saved.path));
            return Err(Error::new(cause).mend("raise --disk"));
        }
        for overlay in &self.overlays.overlays {
            let Some(mount) = &overlay.resumed else { continue };
            let entries = mount.changes.iter().map(|change| entry(saved, mount, change));
            let sent = transfer(channel, ToSupervisor::Import, &overlay.guest)
                .and_then(|stream| stream.send(entries));
            sent.context(format_args!("--resume {}", shown(&saved.path)))?;
        }
        Ok(())
    }

    /// Saves all that it can, and gives a line for each sort of thing that was left out.
    pub fn save(&self, channel: &Channel) -> Result<Vec<String>> {
        let saved = self
            .store
            .as_ref()
            .map(|store| self.save_changes(store, channel).context("--changes"))
            .transpose();
        let copied = self.out.as_ref().map(|out| {
            let mut delivery = out.delivery(self.overlays.disk_limit);
            export(channel, OUT.as_ref(), |entry| delivery.copy(entry)).context("--out")?;
            delivery.finish()
        });
        Ok([saved?, copied.transpose()?].into_iter().flatten().flatten().collect())
    }

    fn save_changes(&self, store: &Store, channel: &Channel) -> Result<Option<String>> {
        let mounts = self.overlays.compare(channel, Some(store))?;
        let mut unsaved =
            mounts.iter().flat_map(|mount| mount.unsaved.iter().map(move |unsaved| (mount, unsaved)));
        let notice = unsaved.next().map(|(mount, first)| {
            let (path, reason) = (shown(&mount.guest_path(&first.path)), printable(&first.reason));
            format!("--changes did not save {path} ({reason}){}", and_more(unsaved.count()))
        });
        store.commit(mounts)?;
        Ok(notice)
    }
}

impl Lister {
    /// What differs from the host now, by guest path.
    pub fn list(&self) -> Result<Vec<crate::Change>> {
        let mut listed = Vec::new();
        for mount in self.overlays.compare(&self.channel, None)? {
            listed.extend(mount.changes.iter().map(|change| crate::Change {
                path: mount.guest_path(&change.path),
                kind: change.kind(),
                is_folder: is_directory(change.after.as_ref().or(change.before.as_ref())),
            }));
            listed.extend(mount.unsaved.iter().map(|unsaved| crate::Change {
                path: mount.guest_path(&unsaved.path),
                kind: crate::ChangeKind::Modified,
                is_folder: false,
            }));
        }
        Ok(listed)
    }
}

impl Overlays {
    fn compare(&self, channel: &Channel, store: Option<&Store>) -> Result<Vec<Mount>> {
        let hidden = Hidden::new(&self.hide)?;
        let keeper = &mut Keeper::new(store, self.disk_limit);
        let compare = |Overlay { host, guest, resumed }: &Overlay| {
            let mut recorder = Recorder::new(host, guest);
            export(channel, guest, |entry| recorder.record(entry, keeper))?;
            let is_covered = |path: &Path| path != guest && self.mount_points.iter().any(|at| at == path);
            let is_hidden = &|path: &Path| hidden.matches(path.as_os_str().as_bytes()) || is_covered(path);
            Ok(recorder
                .finish(&Baseline { started: self.started, resumed: resumed.as_ref(), is_hidden }, keeper))
        };
        self.overlays.iter().map(compare).collect()
    }
}

fn host_path(layer: &Layer) -> Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", layer.source.0.as_raw_fd()))
        .context("cannot locate a mount")
}

/// Opens the directory of `--resume`, and gives each mount its changes.
fn match_saved(path: &Path, overlays: &mut [Overlay]) -> Result<Saved> {
    let mut saved = Saved::open(path).context("--resume")?;
    for mut mount in saved.mounts.drain(..) {
        mount.changes.sort_by(|a, b| a.path.cmp(&b.path));
        let Some(first) = mount.changes.first() else { continue };
        let host = if mount.single_file { mount.host.join(&first.path) } else { mount.host.clone() };
        let free = overlays.iter_mut().filter(|overlay| overlay.host == host && overlay.resumed.is_none());
        let Some(overlay) = free.max_by_key(|overlay| overlay.guest == mount.guest) else {
            let cause =
                format!("--resume {} holds changes to {}, which is not mounted", shown(path), shown(&host));
            return Err(Error::new(cause).mend(format_args!(
                "add --cow {}:{}",
                shown(&host),
                shown(&mount.guest)
            )));
        };
        overlay.resumed = Some(mount);
    }
    Ok(saved)
}

fn create_store(path: &Path, overlays: &[Overlay], view: &View) -> Result<Store> {
    if overlays.is_empty() {
        return Err(Error::new("--changes saves what is written to --cow mounts, and there is none")
            .mend("add --cow"));
    }
    let absolute = std::path::absolute(path).context("--changes")?;
    let nearest =
        absolute.ancestors().find_map(|directory| directory.canonicalize().ok()).unwrap_or_default();
    for layer in view.layers.iter().filter(|layer| layer.access == Access::ReadWrite) {
        if nearest.starts_with(host_path(layer)?) {
            let cause =
                format!("--changes {} is inside an --rw mount, where the guest could forge it", shown(path));
            return Err(Error::new(cause).mend("name a directory outside"));
        }
    }
    Store::create(path)
}

fn entry(saved: &Saved, mount: &Mount, change: &Change) -> io::Result<Entry> {
    let content = match &change.after {
        None => Content::Gone,
        Some(State::Directory { mode }) => Content::Folder { mode: *mode, whole: false },
        Some(State::Symlink { target }) => Content::Symlink { target: target.as_path().into() },
        Some(State::File { mode, size, sha256 }) => {
            let file = saved.verify(sha256, *size, None).and_then(|()| saved.contents(sha256, *size));
            let file = file
                .context(format_args!("the contents of {}", shown(&change.path)))
                .map_err(io::Error::other)?;
            let modified = change.modified.unwrap_or_else(SystemTime::now);
            Content::File { mode: *mode, modified, bytes: Passed(file.into()) }
        }
    };
    Ok(Entry {
        path: if mount.single_file { "".into() } else { change.path.as_path().into() },
        content,
        seen: Default::default(),
    })
}

fn export(channel: &Channel, at: &Path, mut take: impl FnMut(Entry)) -> io::Result<()> {
    transfer(channel, ToSupervisor::Export, at)?.receive(|entry| {
        take(entry);
        Ok(())
    })
}

fn transfer(channel: &Channel, request: fn(Transfer) -> ToSupervisor, at: &Path) -> io::Result<EntryStream> {
    let (near, far) = UnixStream::pair()?;
    near.set_read_timeout(Some(PATIENCE))?;
    near.set_write_timeout(Some(PATIENCE))?;
    channel.send(&request(Transfer { at: at.into(), socket: Passed(far.into()) }))?;
    Ok(EntryStream::new(near))
}
