//! Resolves a program through its `#!` lines and its dynamic linker, and writes the loader's plan.
//!
//! Every error that Linux gives before an exec's point of no return is found here.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::sys::statfs::fstatfs;
use nix::sys::statvfs::FsFlags;
use zerocopy::FromZeros;

use super::engine::Engine;
use super::scripts;
use crate::kernel::abi::elf::{Extent, Header, Layout};
use crate::kernel::abi::plan::{MAX_SCRIPT_DEPTH, Plan};
use crate::kernel::abi::{Errno, Fail, OpenFlags, Pid, SysResult, page_size, path, shebang, with_retries};
use crate::kernel::task::Load;
use crate::kernel::vfs::{Caller, Dentry, Handle};
use crate::protocol::{Event, EventKind, JobId};

/// Holds the program headers and the linker's path of nearly every program, so one read will do.
const HEAD_SIZE: usize = 1024;

pub struct Resolver<'a> {
    pub engine: &'a Engine,
    pub caller: &'a Caller<'a>,
    pub cwd: &'a Arc<Dentry>,
    /// The command that the user gave, which `--allow-exec` need not name.
    pub is_command: bool,
    /// The process that asks, or 0, and its job.
    pub by: (Pid, JobId),
}

pub struct Refused {
    pub fail: Fail,
    /// The interpreter, if the fault is its and not the program's.
    pub interpreter: Option<Vec<u8>>,
}

impl<T: Into<Fail>> From<T> for Refused {
    fn from(fail: T) -> Self {
        Self { fail: fail.into(), interpreter: None }
    }
}

pub struct Opened {
    dentry: Arc<Dentry>,
    file: File,
    head: Vec<u8>,
}

impl Opened {
    pub fn is_script(&self) -> bool {
        self.head.starts_with(b"#!")
    }

    fn read(&self, Extent { offset, length }: Extent) -> Result<Vec<u8>, Errno> {
        if let Some(bytes) = self.head.get(offset as usize..).and_then(|rest| rest.get(..length)) {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes).map_err(|_| Errno::ENOEXEC)
    }

    fn layout(&self) -> Result<Layout, Errno> {
        let header = Header::parse(&self.head)?;
        header.layout(&self.read(header.table())?)
    }
}

impl Resolver<'_> {
    pub fn load_path(&self, path: &[u8]) -> Result<Load, Refused> {
        self.load(self.open_path(path)?, path)
    }

    /// Opens what `find` gives, which it may be asked for again after a race.
    pub fn open(&self, find: impl Fn() -> SysResult<Handle>) -> SysResult<Opened> {
        let (dentry, file) = with_retries(|| {
            let handle = find()?;
            let file = handle.open_program(self.caller)?;
            Ok((handle.dentry, File::from(file)))
        })?;
        // The loader could not map it.
        if fstatfs(&file)?.flags().contains(FsFlags::ST_NOEXEC) {
            return Err(Errno::EACCES.into());
        }
        let mut head = vec![0; HEAD_SIZE];
        let length = file.read_at(&mut head, 0)?;
        head.truncate(length);
        Ok(Opened { dentry, file, head })
    }

    fn open_path(&self, path: &[u8]) -> SysResult<Opened> {
        self.open(|| self.caller.walk_from(self.cwd).resolve(path, true))
    }

    /// `path` is the name by which the program was asked for.
    pub fn load(&self, mut program: Opened, path: &[u8]) -> Result<Load, Refused> {
        let mut words: Vec<Vec<u8>> = Vec::new();
        let mut files = Vec::new();
        for depth in 0.. {
            files.push(Arc::clone(&program.dentry));
            self.offer_sample(&program.file, &program.dentry);
            self.check_allowed(&program.dentry)?;
            let Some(line) = shebang::parse(&program.head)? else { break };
            if depth == MAX_SCRIPT_DEPTH {
                return Err(Errno::ELOOP.into());
            }
            words.splice(..0, [line.interpreter].into_iter().chain(line.argument).map(<[u8]>::to_vec));
            let blame = |fail| Refused { fail, interpreter: Some(words[0].clone()) };
            program = self.open_path(&words[0]).map_err(blame)?;
        }
        let layout = program.layout()?;
        let mut plan = self.plan(&layout, &words, path)?;
        let (mut segments, mut interpreter) = (layout.segments, None);
        if let Some(extent) = layout.interpreter {
            let (opened, layout) = self.open_interpreter(&program.read(extent)?)?;
            plan.interpreter = layout.image;
            segments.extend(layout.segments);
            files.push(opened.dentry);
            interpreter = Some(opened.file.into());
        }
        let Opened { dentry, file, .. } = program;
        Ok(Load {
            plan,
            segments,
            program: file.into(),
            interpreter,
            files,
            dentry,
            argv: Vec::new(),
            script: None,
        })
    }

    /// Gives `load` what the account shows of its arguments.
    pub fn with_arguments(&self, load: Load, argv: Vec<u8>) -> Load {
        let caller = self.caller_without_trail();
        // A `#!` script is the program itself.
        let is_wanted = self.engine.account.shows_argument_at(0) && load.script_words().is_empty();
        let script = is_wanted.then(|| scripts::find(&caller, self.cwd, &load.dentry, &argv)).flatten();
        if let Some((word, script)) = script.as_ref().filter(|_| self.engine.samples.is_some())
            && let Ok(file) =
                caller.walk_from(self.cwd).open(word, OpenFlags::RDONLY, 0).and_then(|opened| opened.file())
        {
            self.offer_sample(&file.into(), script);
        }
        let script = script.and_then(|(_, script)| script.path());
        Load { argv, script, ..load }
    }

    fn offer_sample(&self, file: &File, dentry: &Arc<Dentry>) {
        let ((pid, job), Some(samples)) = (self.by, &self.engine.samples) else { return };
        let path = || dentry.path().map(|path| path[..].into());
        samples.offer(file, || Event { job, path: path(), ..Event::now(EventKind::Capture, pid) });
    }

    /// For lookups that are not the guest's own.
    fn caller_without_trail(&self) -> Caller<'_> {
        Caller { trail: None, credentials: Arc::clone(&self.caller.credentials), ..*self.caller }
    }

    fn check_allowed(&self, dentry: &Arc<Dentry>) -> SysResult<()> {
        let rules = &self.engine.rules;
        let resolve = |path: &[u8]| {
            self.caller_without_trail().walk_from(self.cwd).resolve(path, true).ok()?.dentry.path()
        };
        match self.is_command || rules.may_exec_resolving(&dentry.path().unwrap_or_default(), resolve) {
            true => Ok(()),
            false => Err(Fail::denied(Errno::EACCES, "not in allow-exec")),
        }
    }

    fn open_interpreter(&self, terminated_path: &[u8]) -> Result<(Opened, Layout), Refused> {
        let path = terminated_path.strip_suffix(&[0]).ok_or(Errno::ENOEXEC)?;
        let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
        let blame = |fail| Refused { fail, interpreter: Some(path.to_vec()) };
        let interpreter = self.open_path(path).map_err(blame)?;
        let layout = interpreter.layout().map_err(|_| blame(Errno::ELIBBAD.into()))?;
        Ok((interpreter, layout))
    }

    fn plan(&self, layout: &Layout, script_words: &[Vec<u8>], path: &[u8]) -> Result<Plan, Errno> {
        let mut plan = Plan::new_zeroed();
        let credentials = &self.caller.credentials;
        let (user, group) = (credentials.user, credentials.group);
        plan.program = layout.image.clone();
        plan.ids = [user.real, user.effective, group.real, group.effective].map(u64::from);
        plan.page_size = page_size();
        plan.executable_stack = layout.executable_stack.into();
        plan.report_done = self.engine.rules.watches_direct_calls().into();
        let last_of_name = plan.name.len() - 1;
        plan.name[..last_of_name].iter_mut().zip(path::file_name(path)).for_each(|(to, from)| *to = *from);

        let mut strings: Vec<u8> =
            script_words.iter().flat_map(|word| word.iter().copied().chain([0])).collect();
        plan.path_offset = strings.len() as u64;
        strings.extend(path.iter().chain(&[0]));
        plan.strings.get_mut(..strings.len()).ok_or(Errno::ENAMETOOLONG)?.copy_from_slice(&strings);
        plan.strings_length = strings.len() as u64;
        plan.script_words = if script_words.is_empty() { 0 } else { script_words.len() as u64 + 1 };
        Ok(plan)
    }
}
