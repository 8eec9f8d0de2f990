//! Shows saved changes: as a patch, as a table of counts, or as JSON.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::disk::shown;
use super::format::{Change, Mount, State, is_directory};
pub use super::patch::Page;
use super::patch::{BOLD, GREEN, Lines, MAX_TEXT, RED, is_binary, quote};
use super::saved::Saved;
use super::select::Exclusions;
use crate::Error;
use crate::audit::{Text, printable};

const BAR_WIDTH: u32 = 40;

/// The saved changes that are not excluded.
pub struct Review<'a> {
    pub(super) saved: &'a Saved,
    exclusions: &'a Exclusions,
    /// The host directory that names are relative to.
    pub(super) root: PathBuf,
    /// A guest directory to which the changes are narrowed, and that names are relative to instead.
    pub within: Option<PathBuf>,
    /// Further host paths to leave out.
    pub(super) omitted: HashSet<PathBuf>,
}

/// One version of a file or symlink, under the name to show.
type Side<'a> = Option<(PathBuf, &'a State)>;
/// The old version and the new.
pub(super) type Pair<'a> = (Side<'a>, Side<'a>);

impl<'a> Review<'a> {
    /// Names are relative to the deepest host directory that holds all the changed mounts.
    pub fn new(saved: &'a Saved, exclusions: &'a Exclusions) -> Self {
        let mounts = || saved.mounts.iter().filter(|mount| !mount.changes.is_empty());
        let holds_all = |directory: &&Path| mounts().all(|mount| mount.host.starts_with(directory));
        let root = mounts().next().and_then(|first| first.host.ancestors().find(holds_all));
        Self {
            saved,
            exclusions,
            root: root.unwrap_or("/".as_ref()).into(),
            within: None,
            omitted: HashSet::new(),
        }
    }

    /// What a reviewer should know beside the diff: where it applies, what it lacks, and what conflicts.
    pub fn notes(&self) -> Vec<String> {
        let changed = self.saved.mounts.iter().filter(|mount| self.changes(mount).next().is_some());
        let raced = self.named_changes().filter(|(_, change)| change.raced);
        changed
            .map(|mount| match mount.base {
                Some(_) => format!("changes to {} in the image or snapshot", shown(&mount.guest)),
                None => format!("changes to {}", shown(&mount.host)),
            })
            .chain(self.unsaved_lines())
            .chain(raced.map(|(name, _)| format!("{} was changed on the host during the run", shown(&name))))
            .collect()
    }

    pub(super) fn unsaved_lines(&self) -> impl Iterator<Item = String> {
        self.saved.mounts.iter().flat_map(|mount| {
            let unsaved = mount.unsaved.iter().filter(|lost| !self.exclusions.cover(mount, &lost.path));
            unsaved.map(|lost| {
                format!("{} was not saved ({})", shown(&mount.host.join(&lost.path)), printable(&lost.reason))
            })
        })
    }

    pub fn write_patch(&self, page: &mut Page) -> io::Result<()> {
        self.directory_lines().into_iter().try_for_each(|line| page.line(BOLD, line))?;
        for pair in self.pairs() {
            write_header(page, &pair, full_mode)?;
            let [old, new] = labels(&pair);
            match self.texts(states(&pair))? {
                Some([before, after]) => write_text(page, &pair, [&before, &after])?,
                None => page.line("", format!("Binary files {old} and {new} differ"))?,
            }
        }
        Ok(())
    }

    pub fn write_stat(&self, page: &mut Page) -> io::Result<()> {
        let mut rows = Vec::new();
        for pair in self.pairs() {
            let mut names: Vec<String> =
                [&pair.0, &pair.1].into_iter().flatten().map(|side| quote("", &side.0)).collect();
            names.dedup();
            let states = states(&pair);
            rows.push((
                names.join(" => "),
                self.counts(states)?,
                states.map(|state| state.map_or(0, State::size)),
            ));
        }
        let name_width = rows.iter().map(|row| row.0.chars().count()).max().unwrap_or(0).min(60);
        let counts = || rows.iter().filter_map(|row| row.1);
        let most = counts().map(|(added, removed)| added + removed).max().unwrap_or(0);
        let width = most.to_string().len().max(if counts().count() < rows.len() { 3 } else { 0 });
        let bar =
            |sign: &str, count: u32| sign.repeat((count * BAR_WIDTH).div_ceil(most.max(BAR_WIDTH)) as usize);
        for (name, counts, [before, after]) in &rows {
            write!(page.out, " {name:name_width$} | ")?;
            let Some((added, removed)) = *counts else {
                writeln!(page.out, "Bin {before} -> {after} bytes")?;
                continue;
            };
            write!(page.out, "{:>width$}{}", added + removed, if added + removed > 0 { " " } else { "" })?;
            page.paint(GREEN, bar("+", added))?;
            page.line(RED, bar("-", removed))?;
        }
        self.directory_lines().iter().try_for_each(|line| writeln!(page.out, " {line}"))?;
        let added = counted(counts().map(|count| u64::from(count.0)).sum(), "insertion");
        let removed = counted(counts().map(|count| u64::from(count.1)).sum(), "deletion");
        writeln!(page.out, " {} changed, {added}(+), {removed}(-)", counted(rows.len() as u64, "file"))
    }

    pub fn write_json(&self, page: &mut Page) -> io::Result<()> {
        let (mut changes, mut unsaved) = (Vec::new(), Vec::new());
        for mount in &self.saved.mounts {
            let text = |path: &Path| Text::from(path);
            for change @ Change { path, before, after, raced, .. } in self.changes(mount) {
                let (insertions, deletions) = self.counts([before.as_ref(), after.as_ref()])?.unzip();
                changes.push(json!({
                    "path": text(path), "host": text(&mount.host.join(path)), "guest": text(&mount.guest_path(path)),
                    "status": change.kind().to_string(), "before": before, "after": after, "raced": raced,
                    "insertions": insertions, "deletions": deletions,
                }));
            }
            for lost in mount.unsaved.iter().filter(|lost| !self.exclusions.cover(mount, &lost.path)) {
                let host = text(&mount.host.join(&lost.path));
                unsaved.push(json!({ "path": text(&lost.path), "host": host, "reason": lost.reason }));
            }
        }
        let document = json!({ "version": self.saved.version, "changes": changes, "unsaved": unsaved });
        writeln!(page.out, "{}", ascii(&document.to_string()))
    }

    pub(super) fn changes(&self, mount: &'a Mount) -> impl Iterator<Item = &'a Change> {
        mount.changes.iter().filter(|change| {
            !self.saved.leaves_out(mount, &change.path, self.exclusions)
                && self.within.as_ref().is_none_or(|it| {
                    mount.guest_path(&change.path).parent().is_some_and(|above| above.starts_with(it))
                })
                && !self.omitted.contains(&mount.host.join(&change.path))
        })
    }

    /// Every change, named relative to the root.
    fn named_changes(&self) -> impl Iterator<Item = (PathBuf, &'a Change)> {
        self.saved.mounts.iter().flat_map(|mount| {
            let below = mount.host.strip_prefix(&self.root).unwrap_or(&mount.host);
            self.changes(mount).map(|change| {
                let guest = mount.guest_path(&change.path);
                let within = self.within.as_ref().and_then(|within| guest.strip_prefix(within).ok());
                (within.map_or_else(|| below.join(&change.path), Into::into), change)
            })
        })
    }

    /// Git has no notation for directories. Those that no file accounts for get a line of their own.
    pub(super) fn directory_lines(&self) -> Vec<String> {
        let parents: HashSet<PathBuf> =
            self.named_changes().filter_map(|(path, _)| Some(path.parent()?.into())).collect();
        let line = |(path, change): (PathBuf, &Change)| {
            let name = quote("", &path.join(""));
            match (&change.before, &change.after) {
                (Some(State::Directory { mode: old }), Some(State::Directory { mode: new })) => {
                    (old != new).then(|| format!("folder {name} changes mode from {old:03o} to {new:03o}"))
                }
                (_, Some(State::Directory { mode })) if !parents.contains(&path) || mode & 0o002 != 0 => {
                    Some(format!("folder {name} is new, with mode {mode:03o}"))
                }
                (Some(State::Directory { .. }), _) if !parents.contains(&path) => {
                    Some(format!("folder {name} is deleted"))
                }
                _ => None,
            }
        };
        self.named_changes().filter_map(line).collect()
    }

    /// The old and new side of each file. A change of type is two pairs, and an exact rename is one.
    pub(super) fn pairs(&self) -> Vec<Pair<'a>> {
        let mut pairs = Vec::new();
        for (path, change) in self.named_changes() {
            let side = |state: &'a Option<State>| {
                Some((path.clone(), state.as_ref().filter(|s| !is_directory(Some(s)))?))
            };
            match (side(&change.before), side(&change.after)) {
                (None, None) => {}
                (Some(old), Some(new)) if old.1.is_file() != new.1.is_file() => {
                    pairs.extend([(Some(old), None), (None, Some(new))]);
                }
                pair => pairs.push(pair),
            }
        }
        let digest = |side: &Side<'a>| side.as_ref().filter(|side| side.1.size() > 0)?.1.digest();
        let mut deleted: HashMap<_, Vec<usize>> = HashMap::new();
        for (at, (old, _)) in pairs.iter().enumerate().rev().filter(|(_, pair)| pair.1.is_none()) {
            deleted.entry(digest(old)).or_default().push(at);
        }
        deleted.remove(&None);
        for at in 0..pairs.len() {
            if pairs[at].0.is_none()
                && let Some(source) = deleted.get_mut(&digest(&pairs[at].1)).and_then(Vec::pop)
            {
                pairs[at].0 = pairs[source].0.take();
            }
        }
        pairs.retain(|(old, new)| old.is_some() || new.is_some());
        pairs
    }

    /// Lines added and removed; `None` for a binary file.
    fn counts(&self, states: [Option<&State>; 2]) -> io::Result<Option<(u32, u32)>> {
        Ok(self.texts(states)?.map(|[before, after]| Lines::compare(&before, &after).counts()))
    }

    /// Both texts, empty if they are the same; `None` for a binary file.
    fn texts(&self, [before, after]: [Option<&State>; 2]) -> io::Result<Option<[Vec<u8>; 2]>> {
        if before.and_then(State::digest).is_some_and(|digest| Some(digest) == after.and_then(State::digest))
        {
            return Ok(Some(Default::default()));
        }
        let damaged = |error: io::Error| {
            io::Error::other(format!("saved contents are damaged: {}", Error::from(error)))
        };
        let after = self.text(after).map_err(damaged)?;
        let before = match self.text(before) {
            // Former contents are kept only while there is room. The new text is still worth reading.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Some(b"(the former contents were not kept)\n".into())
            }
            other => other.map_err(damaged)?,
        };
        Ok(before.zip(after).map(Into::into))
    }

    fn text(&self, state: Option<&State>) -> io::Result<Option<Vec<u8>>> {
        Ok(match state {
            Some(State::File { size, .. }) if *size > MAX_TEXT => None,
            Some(file @ State::File { .. }) => Some(self.saved.read(file)?).filter(|text| !is_binary(text)),
            Some(State::Symlink { target }) => Some(target.as_os_str().as_bytes().into()),
            _ => Some(Vec::new()),
        })
    }
}

pub(super) fn states<'a>((old, new): &Pair<'a>) -> [Option<&'a State>; 2] {
    [old, new].map(|side| side.as_ref().map(|side| side.1))
}

/// Writes the names, the modes as `mode` gives them, and a rename.
pub(super) fn write_header(page: &mut Page, pair: &Pair, mode: fn(&State) -> u32) -> io::Result<()> {
    let (old, new) = (pair.0.as_ref(), pair.1.as_ref());
    let Some(((from, _), (to, _))) = old.or(new).zip(new.or(old)) else { return Ok(()) };
    page.line(BOLD, format!("diff --git {} {}", quote("a/", from), quote("b/", to)))?;
    match states(pair).map(|state| state.map(mode)) {
        [None, Some(mode)] => page.line(BOLD, format!("new file mode {mode:06o}"))?,
        [Some(mode), None] => page.line(BOLD, format!("deleted file mode {mode:06o}"))?,
        [Some(old), Some(new)] if old != new => {
            page.line(BOLD, format!("old mode {old:06o}\nnew mode {new:06o}"))?
        }
        _ => {}
    }
    if from != to {
        let (from, to) = (quote("", from), quote("", to));
        page.line(BOLD, format!("similarity index 100%\nrename from {from}\nrename to {to}"))?;
    }
    Ok(())
}

pub(super) fn write_text(page: &mut Page, pair: &Pair, [before, after]: [&[u8]; 2]) -> io::Result<()> {
    if before == after {
        return Ok(());
    }
    // The tab tells `patch` where a name with spaces ends.
    let [old, new] = labels(pair).map(|label| if label.contains(' ') { label + "\t" } else { label });
    page.line(BOLD, format!("--- {old}\n+++ {new}"))?;
    Lines::compare(before, after).write_hunks(page)
}

fn labels((old, new): &Pair) -> [String; 2] {
    [("a/", old), ("b/", new)]
        .map(|(prefix, side)| side.as_ref().map_or("/dev/null".into(), |side| quote(prefix, &side.0)))
}

/// The type and all permission bits.
fn full_mode(state: &State) -> u32 {
    match state {
        State::File { mode, .. } => libc::S_IFREG | mode,
        State::Directory { mode } => libc::S_IFDIR | mode,
        State::Symlink { .. } => libc::S_IFLNK,
    }
}

/// A number with its noun.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Respells JSON in printable ASCII, which no terminal acts on.
fn ascii(json: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(spell).collect()
}
