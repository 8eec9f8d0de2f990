//! What one job may choose for itself, within what the operator allows.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::Context;
use crate::policy::{Size, Time, local_image};
use crate::protocol::Globs;
use crate::{Error, Policy, Result};

#[derive(clap::Args)]
pub struct Allowed {
    /// Let a job name an `image` or a snapshot (`from`) beneath DIR
    #[arg(long, value_name = "DIR")]
    inputs: Option<PathBuf>,
    /// Let a job name `out` and `changes` directories beneath DIR
    #[arg(long, value_name = "DIR")]
    outputs: Option<PathBuf>,
    /// Let a job name a registry's `image` that matches
    #[arg(long, value_name = "GLOB")]
    allow_image: Vec<String>,
    #[arg(skip)]
    image_globs: Globs,
}

#[derive(Deserialize)]
pub struct Overrides {
    image: Option<PathBuf>,
    from: Option<PathBuf>,
    out: Option<PathBuf>,
    changes: Option<PathBuf>,
    memory: Option<Size>,
    cpu_time: Option<Time>,
}

impl Overrides {
    pub fn take_from(job: &mut Map<String, Value>) -> Result<Self> {
        let names = ["image", "from", "out", "changes", "memory", "cpu_time"];
        let own: Map<_, _> = names.into_iter().filter_map(|name| job.remove_entry(name)).collect();
        Self::deserialize(Value::from(own)).context("bad job")
    }

    pub fn apply(self, mut policy: Policy, allowed: &Allowed) -> Result<Policy> {
        let Self { image, from, out, changes, memory, cpu_time } = self;
        if image.is_some() || from.is_some() {
            policy.base.image = image.map(|image| allowed.image(&image)).transpose()?;
            policy.base.from =
                from.map(|from| beneath(&allowed.inputs, "inputs", &from).context("from")).transpose()?;
        }
        policy.out = out.map(|out| beneath(&allowed.outputs, "outputs", &out).context("out")).transpose()?;
        policy.changes =
            changes.map(|it| beneath(&allowed.outputs, "outputs", &it).context("changes")).transpose()?;
        let limits = &mut policy.limits;
        if memory.as_ref().is_some_and(|own| own.0 > limits.memory) {
            return Err(Error::new("the job's memory is more than --memory"));
        }
        if cpu_time.as_ref().zip(limits.cpu_time).is_some_and(|(own, limit)| own.0 > limit) {
            return Err(Error::new("the job's cpu_time is longer than --cpu-time"));
        }
        limits.memory = memory.map_or(limits.memory, |own| own.0);
        limits.cpu_time = cpu_time.map(|own| own.0).or(limits.cpu_time);
        Ok(policy)
    }
}

impl Allowed {
    /// Finds the operator's mistakes before any job runs.
    pub fn prepare(&mut self) -> Result<()> {
        self.image_globs = Globs::new(&self.allow_image).context("--allow-image")?;
        if let Some(outputs) = &self.outputs {
            std::fs::create_dir_all(outputs).context(format_args!("--outputs {}", outputs.display()))?;
        }
        for directory in [&mut self.inputs, &mut self.outputs].into_iter().flatten() {
            *directory = directory.canonicalize().context(directory.display())?;
        }
        Ok(())
    }

    fn image(&self, reference: &Path) -> Result<PathBuf> {
        let is_listed = self.image_globs.matches(reference.as_os_str().as_encoded_bytes());
        if is_listed && local_image(reference).is_none() {
            return Ok(reference.into());
        }
        let path = beneath(&self.inputs, "inputs", reference).ok();
        let is_inside = |path: &PathBuf| {
            local_image(path)
                .is_some_and(|(file, _)| file.exists() && beneath(&self.inputs, "", file).is_ok())
        };
        path.filter(is_inside).ok_or_else(|| {
            let cause =
                format!("the image {} is neither beneath --inputs nor allowed by name", reference.display());
            Error::new(cause).mend("give batch --inputs DIR or --allow-image GLOB")
        })
    }
}

/// `path` as it is from `directory`, which the flag `option` named. It passes no symlink there, since an earlier
/// job may have left one.
fn beneath(directory: &Option<PathBuf>, option: &str, path: &Path) -> Result<PathBuf> {
    let Some(directory) = directory else {
        return Err(Error::new("a job may name a directory only beneath one of the operator's")
            .mend(format_args!("give batch --{option} DIR")));
    };
    let joined: PathBuf = directory.join(path).components().collect();
    let is_plain = |rest: &Path| rest.components().all(|it| matches!(it, Component::Normal(_)));
    let is_inside = joined != *directory && joined.strip_prefix(directory).is_ok_and(is_plain);
    if !is_inside || joined.ancestors().any(Path::is_symlink) {
        return Err(Error::new(format_args!(
            "{} is not beneath --{option}, or passes a symlink",
            path.display()
        )));
    }
    Ok(joined)
}
