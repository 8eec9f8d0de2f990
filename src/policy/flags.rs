//! The options as flags of a command.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};

use super::setting::{Arity, Form, Setting};
use super::{Policy, mount, options};
use crate::Result;

/// The options that a command line gives.
#[derive(Clone, Debug, Default)]
pub struct Flags(ArgMatches);

impl Flags {
    /// Extends the policy's lists and overrides its values. The result has yet to be validated.
    pub fn apply(&self, policy: &mut Policy) -> Result<()> {
        let earlier_mounts = policy.mounts.len();
        for Setting { name, form, .. } in options::all() {
            match form {
                Form::Text(set, _) => self.given::<String>(name).try_for_each(|text| set(policy, text))?,
                Form::Path(set, _) => {
                    self.given::<PathBuf>(name).try_for_each(|path| set(policy, path, Path::new("")))?;
                }
            }
        }
        mount::drop_repeats(&mut policy.mounts, earlier_mounts);
        Ok(())
    }

    fn given<T: Clone + Send + Sync + 'static>(&self, name: &str) -> impl Iterator<Item = &T> {
        // The default value of `Flags` knows no names, and for it `get_many` would panic.
        self.0.try_get_many(name).into_iter().flatten().flatten()
    }
}

fn flag(setting: &Setting) -> Arg {
    let flag = Arg::new(setting.name).long(setting.name).value_name(setting.value_name).help(setting.help);
    let flag = match setting.arity {
        Arity::One => flag.action(ArgAction::Set),
        Arity::List => flag.action(ArgAction::Append),
        // `--service=false` overrides a policy file.
        Arity::Switch => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
    };
    match setting.form {
        Form::Text(..) if setting.is_sensitive => flag,
        // A trial on an empty policy lets clap name the flag whose value is malformed.
        Form::Text(set, _) => {
            flag.value_parser(move |text: &str| set(&mut Policy::new(), text).map(|()| text.to_owned()))
        }
        Form::Path(..) => flag.value_parser(value_parser!(PathBuf)),
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        options::SECTIONS.iter().fold(command, |command, (heading, settings)| {
            command.args(settings.iter().map(|setting| flag(setting).help_heading(heading)))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}
