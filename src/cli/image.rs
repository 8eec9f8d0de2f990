//! `fumehood image`: the cache of container images.

use std::io::{IsTerminal, stderr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::{print, say};
use crate::Result;
use crate::image::{self, Cache, Listed};
use crate::policy::local_image;

#[derive(Subcommand)]
pub enum Command {
    /// Fetch an image, verify it and unpack it, and print its digest
    Pull {
        /// An OCI layout (DIR[:TAG]), an OCI or `docker save` archive, or a registry's name
        #[arg(value_name = "REF")]
        reference: PathBuf,
    },
    /// List the images in the cache
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a name, and with the last one its image and the layers that no other image has
    Remove {
        /// A name, or the start of a digest
        #[arg(value_name = "REF", required = true)]
        references: Vec<PathBuf>,
    },
}

pub fn execute(command: Command) -> Result<ExitCode> {
    let cache = Cache::locate()?;
    match command {
        Command::Pull { reference } => {
            let image =
                image::pull(&cache, &reference, &|what, size| progress(&reference, what, size, true))?;
            print(|out| writeln!(out, "{}", image.digest))
        }
        Command::List { json } => list(&cache.list()?, json),
        Command::Remove { references } => {
            references.iter().try_for_each(|reference| image::remove(&cache, reference))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Fills the cache before a sandbox needs it, so that progress shows and a signal can end the wait.
pub fn fetch(reference: &Path) -> Result<()> {
    let is_download = || local_image(reference).is_none();
    image::find(&Cache::locate()?, reference, &|what, size| progress(reference, what, size, is_download()))
        .map(drop)
}

/// A bar on a terminal. Elsewhere there is one line, if `is_logged`.
fn progress(reference: &Path, what: &str, size: u64, is_logged: bool) -> ProgressBar {
    if is_logged && !stderr().is_terminal() {
        say(format_args!("pulling {}: {what}, {}", reference.display(), HumanBytes(size)));
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::new(size).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(what.to_owned()).with_finish(ProgressFinish::AndClear)
}

fn list(images: &[Listed], as_json: bool) -> Result<ExitCode> {
    if as_json {
        let describe = |Listed { image, names }: &Listed| json!({ "digest": image.digest, "names": names, "layers": image.layers, "bytes": image.bytes });
        return print(|out| writeln!(out, "{}", images.iter().map(describe).collect::<serde_json::Value>()));
    }
    print(|out| {
        writeln!(out, "{:12}  {:>6}  {:>10}  NAME", "DIGEST", "LAYERS", "SIZE")?;
        for Listed { image, names } in images {
            let (size, names) = (HumanBytes(image.bytes).to_string(), names.iter().map(ToString::to_string));
            for name in names.clone().chain((names.len() == 0).then(|| "-".into())) {
                writeln!(out, "{}  {:6}  {size:>10}  {name}", image.digest.short(), image.layers.len())?;
            }
        }
        Ok(())
    })
}
