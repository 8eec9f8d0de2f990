//! Builds the tree that a guest starts with. No host folder is read until the guest looks there.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::budget::Budget;
use super::devices::{Device, Ptys, device_node};
use super::folder::Folder;
use super::host_layer::{HostLayer, Owners};
use super::lookup::{body_for, host_node};
use super::node::{Body, Generate, Kind, Node};
use super::open_files::OpenFiles;
use super::procfs;
use super::store::Store;
use super::volume::{Source, Volume};
use super::{Caller, Vfs, Walk, etc};
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, ResolveFlags, SysResult, path};
use crate::policy::{Access, Hidden, Policy, User};
use crate::protocol::{Devices, Layer, View};

const ROOT: User = User { uid: 0, gid: 0 };

/// Adds nodes to a tree that no guest sees yet.
pub(super) struct Builder {
    vfs: Vfs,
    skeleton: Arc<Volume>,
    owners: Owners,
}

impl Vfs {
    /// `invoker` is the host user whose files appear as the guest's own. An error is a line for that user.
    pub fn new(
        policy: &Policy,
        mut view: View,
        invoker: User,
        store: OwnedFd,
        proc: &Arc<ProcDir>,
    ) -> Result<Self, String> {
        let hidden = Hidden::new(&policy.hide).map_err(|error| error.to_string())?;
        let store = Store::new(store).map_err(|errno| format!("cannot use the store: {}", errno.desc()))?;
        let mut builder = Builder::new(policy, invoker, hidden, store, proc);
        let image =
            view.layers.iter().position(|layer| layer.at == "/").map(|index| view.layers.remove(index));
        let has_image = image.is_some();
        image.map_or(Ok(()), |layer| builder.add_layer(layer))?;
        let layers = std::mem::take(&mut view.layers);
        let added = builder.add_defaults(policy, view, has_image);
        added.map_err(|fail| format!("cannot lay out the guest's folders: {}", fail.errno.desc()))?;
        layers.into_iter().try_for_each(|layer| builder.add_layer(layer))?;
        Ok(builder.vfs)
    }
}

impl Builder {
    fn new(policy: &Policy, invoker: User, hidden: Hidden, store: Arc<Store>, proc: &Arc<ProcDir>) -> Self {
        let skeleton = Volume::new(0, b"/", Source::Skeleton, Access::ReadOnly);
        let scratch = Volume::new(1, b"/tmp", Source::Memory, Access::CopyOnWrite);
        let ptys = Volume::new(2, b"/dev/pts", Source::Ptys, Access::CopyOnWrite);
        let owners = Owners { invoker, guest: policy.user, store: store.id };
        let vfs = Vfs {
            root: Node::fresh(&skeleton, Kind::Folder, 0o755, (0, 0), Folder::empty()),
            volumes: vec![Arc::clone(&skeleton), Arc::clone(&scratch), Arc::clone(&ptys)],
            mount_roots: Vec::new(),
            scratch,
            store,
            proc: Arc::clone(proc),
            open_files: OpenFiles::new(policy.user),
            ptys: Ptys::new(ptys),
            inotify: Default::default(),
            hidden,
            budget: Budget::new(policy.limits.disk),
            socket_tables: Default::default(),
            cached_names: 0.into(),
        };
        Self { vfs, skeleton, owners }
    }

    fn add_defaults(&mut self, policy: &Policy, view: View, has_image: bool) -> SysResult<()> {
        if has_image {
            self.add_skeleton_folder("/dev")?;
            self.add_skeleton_folder("/sys")?;
        } else {
            etc::system_files(policy.user).into_iter().try_for_each(|(at, text)| self.add_text(at, text))?;
            self.add_link("/etc/mtab", "/proc/self/mounts")?;
        }
        etc::network_files(&policy.network).into_iter().try_for_each(|(at, text)| self.add_text(at, text))?;
        for at in ["/tmp", "/var/tmp", "/dev/shm"] {
            self.add_scratch(at.as_bytes(), 0o1777, ROOT)?;
        }
        for at in [&b"/work"[..], etc::HOME.as_bytes()]
            .into_iter()
            .chain(view.scratch.iter().map(|at| at.as_bytes()))
        {
            self.add_scratch(at, 0o755, policy.user)?;
        }
        self.add_devices(view.devices)?;
        procfs::add_to(self, &policy.limits, view.host_proc.0)?;
        view.links.iter().try_for_each(|(at, target)| self.add_link(at.as_bytes(), target.as_bytes()))
    }

    fn add_devices(&self, devices: Devices) -> SysResult<()> {
        let mut list = vec![
            ("/dev/null", Device::Host(devices.null.0), (1, 3)),
            ("/dev/zero", Device::Host(devices.zero.0), (1, 5)),
            ("/dev/full", Device::Host(devices.full.0), (1, 7)),
            ("/dev/random", Device::Host(devices.urandom.0.try_clone()?), (1, 8)),
            ("/dev/urandom", Device::Host(devices.urandom.0), (1, 9)),
            ("/dev/tty", Device::ControllingTerminal, (5, 0)),
        ];
        list.extend(
            devices.ptys.map(|(maker, slaves)| ("/dev/ptmx", Device::PtyMaker(maker.0, slaves.0), (5, 2))),
        );
        for (at, device, numbers) in list {
            self.add(at, device_node(&self.skeleton, device, numbers))?;
        }
        let ptys = &self.vfs.ptys;
        self.add(
            "/dev/pts",
            Node::fresh(&ptys.volume, Kind::Folder, 0o755, (0, 0), Folder::generated(Arc::clone(ptys))),
        )?;
        [("/dev/fd", ""), ("/dev/stdin", "/0"), ("/dev/stdout", "/1"), ("/dev/stderr", "/2")]
            .into_iter()
            .try_for_each(|(at, number)| self.add_link(at, format!("/proc/self/fd{number}")))
    }

    fn add_layer(&mut self, layer: Layer) -> Result<(), String> {
        let Layer { at, source, access, public_only, .. } = layer;
        let added =
            HostLayer::new(source.0, public_only, self.owners, &self.vfs.proc).and_then(|(layer, stat)| {
                let body = body_for(&layer, b"", &stat)?;
                let volume = self.new_volume(at.as_bytes(), Source::Host(layer), access);
                let node = host_node(&volume, b"", &stat, body);
                self.vfs.mount_roots.push((at.as_bytes().into(), Arc::clone(&node)));
                if at == "/" {
                    node.folder()?;
                    self.vfs.root = node;
                    return Ok(());
                }
                self.add(at.as_bytes(), node)
            });
        added.map_err(|fail| {
            let cause = match fail.errno {
                Errno::ENOENT => "the host's /proc, /sys and their like cannot be shared",
                Errno::ENODEV => "only regular files and folders can be mounted",
                Errno::ENOTDIR => "a file is in the way",
                errno => errno.desc(),
            };
            format!("cannot mount at {}: {cause}", at.display())
        })
    }

    pub fn new_volume(&mut self, at: &[u8], source: Source, access: Access) -> Arc<Volume> {
        let volume = Volume::new(self.vfs.volumes.len(), at, source, access);
        self.vfs.volumes.push(Arc::clone(&volume));
        volume
    }

    fn add_scratch(&mut self, at: &[u8], mode: u32, owner: User) -> SysResult<()> {
        let node =
            Node::fresh(&self.vfs.scratch, Kind::Folder, mode, (owner.uid, owner.gid), Folder::empty());
        self.vfs.mount_roots.push((at.into(), Arc::clone(&node)));
        self.add(at, node)
    }

    fn add_skeleton_folder(&self, at: &str) -> SysResult<()> {
        self.add(at, Node::fresh(&self.skeleton, Kind::Folder, 0o755, (0, 0), Folder::empty()))
    }

    pub fn add_text(&self, at: &str, text: impl Into<Vec<u8>>) -> SysResult<()> {
        let text = text.into();
        let size = text.len() as i64;
        self.add_generated(at, Box::new(move |_, _| Ok(text.clone())))
            .map(|node| node.meta.lock().stat.size = size)
    }

    pub fn add_generated(&self, at: &str, generate: Generate<Vec<u8>>) -> SysResult<Arc<Node>> {
        self.add_made_up(at.as_bytes(), Kind::File, 0o444, Body::GeneratedFile(generate))
    }

    pub fn add_link(&self, at: impl AsRef<[u8]>, target: impl AsRef<[u8]>) -> SysResult<()> {
        self.add_made_up(at.as_ref(), Kind::Link, 0o777, Body::Link(target.as_ref().into())).map(drop)
    }

    pub fn add_made_up(&self, at: &[u8], kind: Kind, mode: u32, body: Body) -> SysResult<Arc<Node>> {
        let folder = self.folder_for(at)?;
        let node = Node::fresh(self.volume_inside(&folder), kind, mode, (0, 0), body);
        graft(&folder, path::file_name(at), &node).map(|()| node)
    }

    /// Puts `node` at a path, in place of whatever was there.
    pub fn add(&self, at: impl AsRef<[u8]>, node: Arc<Node>) -> SysResult<()> {
        graft(&self.folder_for(at.as_ref())?, path::file_name(at.as_ref()), &node)
    }

    /// The folder that is to hold `at`, with any that are missing on the way made up.
    fn folder_for(&self, at: &[u8]) -> SysResult<Arc<Node>> {
        let caller = Caller::supervisor();
        let mut names = path::components(at);
        names.next_back();
        names.try_fold(Arc::clone(&self.vfs.root), |folder, name| {
            let own = folder.folder()?.entries.lock().own(name).and_then(|own| own.node.clone());
            if let Some(own) = own.filter(|own| own.is_folder()) {
                return Ok(own);
            }
            if let Ok(found) =
                Walk::new(&self.vfs, &caller, Arc::clone(&folder), ResolveFlags::empty()).resolve(name, true)
            {
                return Ok(found.node);
            }
            let volume = self.volume_inside(&folder);
            let owner = if volume.access == Access::ReadOnly { ROOT } else { self.owners.guest };
            let made = Node::fresh(volume, Kind::Folder, 0o755, (owner.uid, owner.gid), Folder::empty());
            graft(&folder, name, &made).map(|()| made)
        })
    }

    /// What is made up inside a host layer must not pass for a change to it.
    fn volume_inside<'a>(&'a self, folder: &'a Node) -> &'a Arc<Volume> {
        if folder.volume.layer().is_some() { &self.skeleton } else { &folder.volume }
    }
}

fn graft(folder: &Arc<Node>, name: &[u8], node: &Arc<Node>) -> SysResult<()> {
    folder.folder()?.entries.lock().put(name, Arc::clone(node));
    node.set_place(folder, name);
    folder.keep_in_tree();
    if node.is_folder() {
        folder.meta.lock().stat.nlink += 1;
    }
    Ok(())
}
