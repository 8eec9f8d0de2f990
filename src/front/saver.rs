//! `--changes`, `--resume`, `--out` and `--snapshot` of one sandbox: what is asked of the supervisor, and when.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::snapshot::{Draft, Snapshots};
use crate::audit::printable;
use crate::changes::format::{Change, MANIFEST, Mount, State, is_directory};
use crate::changes::{Baseline, Cancel, Former, Keeper, NEVER, Out, Recorder, Saved, Store, and_more, shown};
use crate::error::Context;
use crate::policy::{Access, Hidden, Policy};
use crate::protocol::{Channel, Content, Entry, EntryStream, Layer, Passed, ToSupervisor, Transfer, View};
use crate::{Error, Result};

pub const OUT: &str = "/out";
/// How long the supervisor may take over one batch of entries.
const PATIENCE: Duration = Duration::from_secs(120);

/// The `--cow` mounts, and those of the image or snapshot.
struct Overlays {
    baselines: Vec<Baseline>,
    /// Where anything is mounted, which covers the host's file of that name.
    mount_points: Vec<PathBuf>,
    hide: Vec<String>,
    disk_limit: u64,
}

/// Lists the changes on the caller's thread, so that the session goes on keeping its timeouts.
pub struct Lister {
    overlays: Arc<Overlays>,
    channel: Arc<Channel>,
}

pub struct Saver {
    overlays: Arc<Overlays>,
    resumed: Option<Arc<Saved>>,
    store: Option<Store>,
    out: Option<Out>,
    snapshot: Option<Draft>,
}

impl Saver {
    /// Opens the directories that the policy names, and adds `/out` to the view.
    pub fn new(
        policy: &Policy,
        view: &mut View,
        former: Vec<(PathBuf, Former)>,
        snapshot: Option<Draft>,
    ) -> Result<Self> {
        let is_rootfs = |layer: &Layer| layer.at == "/" && policy.rootfs.is_some();
        let mut baselines = Vec::new();
        for layer in
            view.layers.iter().filter(|layer| layer.access == Access::CopyOnWrite && !is_rootfs(layer))
        {
            baselines.push(Baseline::new(&host_path(layer)?, layer.at.as_ref()));
        }
        // An image is only the surroundings of a `--cow` mount, as `--rootfs` is.
        let follows_base = policy.base.from.is_some() || baselines.is_empty();
        let is_uncovered = |at: &PathBuf| view.layers.iter().all(|layer| layer.at != *at);
        let former = former.into_iter().filter(|(at, _)| follows_base && is_uncovered(at));
        baselines.extend(former.map(|(at, former)| Baseline::of_base(former, &at)));
        let resumed = policy.resume.as_deref().map(|path| match_saved(path, &mut baselines)).transpose()?;
        let store = policy.changes.as_deref().map(|path| create_store(path, &baselines, view)).transpose()?;
        let mut mount_points: Vec<PathBuf> =
            view.layers.iter().map(|layer| layer.at.clone().into()).collect();
        if policy.out.is_some() {
            if mount_points.iter().any(|at| at == Path::new(OUT)) {
                return Err(
                    Error::new("two mounts at /out, one of them --out").mend("give the other another place")
                );
            }
            view.scratch.push(OUT.into());
        }
        mount_points.extend(view.base.roots.iter().map(|root| root.at.to_path_buf()));
        let out = policy.out.as_deref().map(Out::create).transpose()?;
        let (hide, disk_limit) = (policy.hide.clone(), policy.limits.disk);
        let overlays = Overlays { baselines, mount_points, hide, disk_limit };
        Ok(Self { overlays: Arc::new(overlays), resumed, store, out, snapshot })
    }

    /// Whether anything is to be brought out of the sandbox.
    pub fn saves(&self) -> bool {
        self.store.is_some() || self.out.is_some() || self.snapshot.is_some()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.resumed.as_deref().and_then(describe_dropped).into_iter().collect()
    }

    pub fn lister(&self, channel: &Arc<Channel>) -> Lister {
        Lister { overlays: Arc::clone(&self.overlays), channel: Arc::clone(channel) }
    }

    /// Puts the resumed changes into the sandbox, before its first job.
    pub fn resume(&self, channel: &Channel) -> Result<()> {
        let Some(saved) = &self.resumed else { return Ok(()) };
        let mounts = saved.mounts.iter();
        let afters = mounts.flat_map(|mount| &mount.changes).filter_map(|change| change.after.as_ref());
        let size = afters.map(|after| saved.data_size(after)).fold(0, u64::saturating_add);
        if size > self.overlays.disk_limit {
            let cause =
                format!("--resume {} holds {size} bytes, which is over the disk limit", shown(&saved.path));
            return Err(Error::new(cause).mend("raise --disk"));
        }
        for baseline in &self.overlays.baselines {
            let Some(mount) = baseline.resumed_mount() else { continue };
            let entries = mount.changes.iter().map(|change| entry(saved, mount, change));
            let sent = transfer(channel, ToSupervisor::Import, &baseline.mount.guest)
                .and_then(|stream| stream.send(entries));
            sent.context(format_args!("--resume {}", shown(&saved.path)))?;
        }
        Ok(())
    }

    /// Saves all that it can. Gives a line for each sort of thing that was left out, and fails if work was lost.
    pub fn save(mut self, channel: &Channel, snapshots: &Snapshots, cancel: Cancel) -> Result<Vec<String>> {
        let saved = self.store.as_ref().map_or(Ok(None), |store| self.save_changes(store, channel, cancel));
        let copied = self.out.as_ref().map_or(Ok(None), |out| {
            let mut delivery = out.delivery(self.store.as_ref(), self.overlays.disk_limit, cancel);
            export(channel, OUT.as_ref(), cancel, |entry| delivery.copy(entry)).context("--out")?;
            delivery.finish()
        });
        let mut lines = self.warnings();
        let snapshot = self.snapshot.take().map_or(Ok(Vec::new()), |draft| snapshots.save(draft, cancel));
        let results = [saved.map(Vec::from_iter), copied.map(Vec::from_iter), snapshot];
        let has_failed = results.iter().any(Result::is_err);
        lines.extend(results.into_iter().flat_map(|it| it.unwrap_or_else(|error| vec![error.to_string()])));
        if has_failed { Err(Error::new(lines.join("; "))) } else { Ok(lines) }
    }

    fn save_changes(&self, store: &Store, channel: &Channel, cancel: Cancel) -> Result<Option<String>> {
        let what = format!("--changes {} was not saved", shown(&store.path));
        let mut transaction = store.begin().context(&what)?;
        let keeper = &mut Keeper::new(Some(&mut transaction), self.overlays.disk_limit, cancel);
        let mut mounts = self.overlays.compare(channel, keeper).context(&what)?;
        let lost = describe_unsaved(&mounts);
        self.overlays.inherit_unsaved(&mut mounts);
        let inherited = describe_unsaved(&mounts);
        // A save that lacks only what its own predecessor lacked may take that one's place.
        let continues =
            self.resumed.as_ref().is_some_and(|saved| saved.manifest == store.path.join(MANIFEST));
        let has_lost = lost.is_some();
        let is_complete = !has_lost && (inherited.is_none() || continues);
        let beside = transaction.commit(mounts, is_complete).context(&what)?;
        let Some(mut line) = lost.or(inherited) else { return Ok(None) };
        if let Some(name) = beside {
            line += &format!(
                "; the earlier save stays, and the rest of this one is in {}",
                shown(&store.path.join(name))
            );
        }
        if has_lost { Err(Error::new(line)) } else { Ok(Some(line)) }
    }
}

fn describe_dropped(saved: &Saved) -> Option<String> {
    let dropped =
        || saved.mounts.iter().filter_map(|mount| Some((mount, mount.dropped_attributes.as_ref()?)));
    let (mount, first) = dropped().next()?;
    let count = dropped().fold(0_usize, |sum, (_, it)| sum.saturating_add(it.count));
    let (path, more) = (shown(&mount.guest_path(&first.first)), and_more(count.saturating_sub(1)));
    Some(format!(
        "warning: --resume dropped the owner, or a set-id or sticky bit, of {path}{more}; --snapshot keeps them"
    ))
}

fn describe_unsaved(mounts: &[Mount]) -> Option<String> {
    let mut unsaved =
        mounts.iter().flat_map(|mount| mount.unsaved.iter().map(move |unsaved| (mount, unsaved)));
    let (mount, first) = unsaved.next()?;
    let (path, reason) = (shown(&mount.guest_path(&first.path)), printable(&first.reason));
    Some(format!("--changes did not save {path} ({reason}){}", and_more(unsaved.count())))
}

impl Lister {
    /// What differs from the host now, by guest path.
    pub fn list(&self) -> Result<Vec<crate::Change>> {
        let mut listed = Vec::new();
        let keeper = &mut Keeper::new(None, self.overlays.disk_limit, NEVER);
        let mut mounts = self.overlays.compare(&self.channel, keeper)?;
        self.overlays.inherit_unsaved(&mut mounts);
        for mount in mounts {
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
    fn compare(&self, channel: &Channel, keeper: &mut Keeper) -> Result<Vec<Mount>> {
        let hidden = Hidden::new(&self.hide)?;
        let compare = |baseline: &Baseline| {
            let guest = &baseline.mount.guest;
            let is_covered = |path: &Path| path != guest && self.mount_points.iter().any(|at| at == path);
            let is_hidden = |path: &Path| hidden.matches(path.as_os_str().as_bytes()) || is_covered(path);
            let mut recorder = Recorder::new(baseline, &is_hidden);
            export(channel, guest, keeper.cancel, |entry| recorder.record(entry, keeper))?;
            Ok(recorder.finish(keeper)?)
        };
        self.baselines.iter().map(compare).collect()
    }

    fn inherit_unsaved(&self, mounts: &mut [Mount]) {
        self.baselines.iter().zip(mounts).for_each(|(baseline, mount)| baseline.inherit_unsaved(mount));
    }
}

pub fn host_path(layer: &Layer) -> Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", layer.source.0.as_raw_fd()))
        .context("cannot locate a mount")
}

/// Opens the directory of `--resume`, and gives each mount its changes.
fn match_saved(path: &Path, baselines: &mut [Baseline]) -> Result<Arc<Saved>> {
    let saved = Arc::new(Saved::open(path).context("--resume")?);
    for (number, mount) in saved.mounts.iter().enumerate() {
        if mount.changes.is_empty() && mount.unsaved.is_empty() {
            continue;
        }
        let free = baselines
            .iter_mut()
            .filter(|baseline| baseline.is_source_of(mount) && baseline.resumed.is_none());
        let Some(baseline) = free.max_by_key(|baseline| baseline.mount.guest == mount.guest) else {
            if mount.base.is_some() {
                let cause = format!("--resume {} holds changes to another image or snapshot", shown(path));
                return Err(Error::new(cause).mend("give the --image or --from that they were saved with"));
            }
            let host = mount.file_name().map_or(mount.host.clone(), |name| mount.host.join(name));
            let cause =
                format!("--resume {} holds changes to {}, which is not mounted", shown(path), shown(&host));
            return Err(Error::new(cause).mend(format_args!(
                "add --cow {}:{}",
                shown(&host),
                shown(&mount.guest)
            )));
        };
        baseline.resumed = Some((Arc::clone(&saved), number));
    }
    Ok(saved)
}

fn create_store(path: &Path, baselines: &[Baseline], view: &View) -> Result<Store> {
    if baselines.is_empty() {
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
        Some(State::Directory { mode }) => Content::Directory { mode: *mode, whole: false },
        Some(State::Symlink { target }) => Content::Symlink { target: target.as_path().into() },
        Some(State::File { digest: None, .. }) => return Err(io::Error::other("a file has no digest")),
        Some(State::File { mode, size, digest: Some(digest) }) => {
            let file = saved.verify(digest, *size, None).and_then(|()| saved.contents(digest, *size));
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
        loses_attributes: false,
    })
}

fn export(channel: &Channel, at: &Path, cancel: Cancel, mut take: impl FnMut(Entry)) -> io::Result<()> {
    transfer(channel, ToSupervisor::Export, at)?.receive(|entry| {
        take(entry);
        cancel().map_err(|error| error.to_string())
    })
}

fn transfer(channel: &Channel, request: fn(Transfer) -> ToSupervisor, at: &Path) -> io::Result<EntryStream> {
    open_stream(channel, |socket| request(Transfer { at: at.into(), socket }))
}

/// Sends the supervisor a request with the other end of the stream.
pub fn open_stream(
    channel: &Channel,
    request: impl FnOnce(Passed) -> ToSupervisor,
) -> io::Result<EntryStream> {
    let (near, far) = UnixStream::pair()?;
    near.set_read_timeout(Some(PATIENCE))?;
    near.set_write_timeout(Some(PATIENCE))?;
    channel.send(&request(Passed(far.into())))?;
    Ok(EntryStream::new(near))
}
