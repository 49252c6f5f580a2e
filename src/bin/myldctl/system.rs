//! The loader that goes with this myldctl, and whether it supports this system's libc.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueHint;
use myld::error::Cause;
use myld::glibc::library::{self, Sources};
use myld::glibc::loader::is_myld;
use myld::glibc::profile::learned::Reader;
use myld::glibc::profile::{Profile, Provenance};
use myld::graph::inspect_file;
use myld::object::{Identity, Object, Role};
use myld::sys::file::FileSystem;
use myld::text;

use crate::commands;
use crate::inspect::Inspection;
use crate::output::Name;
use crate::target::{OWN_PLAN, Target};

#[derive(clap::Args)]
pub struct LoaderChoice {
    /// The myld to use [default: the one beside myldctl, or else in PATH]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    loader: Option<PathBuf>,
}

pub struct Loader {
    pub path: PathBuf,
    object: Object,
}

pub struct Libc {
    pub path: Name,
    /// The profile that describes it, or why none does.
    pub support: Result<&'static Profile, Name>,
}

impl LoaderChoice {
    pub fn find(&self) -> Result<Loader> {
        let beside = || Some(env::current_exe().ok()?.with_file_name("myld")).filter(|path| path.is_file());
        let path = self.loader.clone().or_else(beside).or_else(|| commands::find(Path::new("myld")).ok());
        Loader::open(&path.context("myld is neither beside myldctl nor in PATH; name it with --loader")?)
    }
}

impl Loader {
    /// Fails unless the file is a myld.
    pub fn open(path: &Path) -> Result<Loader> {
        let object = map_file(path, Role::Loader)?;
        ensure!(is_myld(&object), "{} is not myld", Name::of_path(path));
        Ok(Loader { path: path.canonicalize()?, object })
    }

    pub fn is_at(path: &Path) -> bool {
        map_file(path, Role::Loader).is_ok_and(|object| is_myld(&object))
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.object.build_id()
    }

    fn identify(&self, libc: &Object, sources: &Sources) -> Result<&'static Profile, Name> {
        library::identify(libc, Some(&self.object), sources).map_err(|error| match error.cause {
            Cause::UnsupportedLibc(why) => Name(why),
            other => Name(text![other]),
        })
    }

    /// Fails unless the loader would run `libc` by this profile, if MYLD_PROFILE named it.
    pub fn check_that_it_picks(&self, profile: &'static Profile, libc: &Object) -> Result<()> {
        let sources = Sources { extra: Some(profile), learned: reader(), sets_tunables: true };
        let picked = self.identify(libc, &sources).map_err(|why| anyhow!("{why}"))?;
        ensure!(std::ptr::eq(picked, profile), "its code does not bear out the profile");
        Ok(())
    }

    /// The profile by which the loader would run `libc`, or why it has none.
    pub fn profile_of(&self, libc: &Object) -> Result<Result<&'static Profile, Name>> {
        Ok(self.identify(libc, &sources()?))
    }

    pub fn built_in_profile(&self, libc: &Object) -> Option<&'static Profile> {
        let profile = self.identify(libc, &Sources { extra: None, learned: reader(), sets_tunables: true }).ok();
        profile.filter(|profile| matches!(profile.source, Provenance::BuiltIn(_)))
    }

    /// Whether it runs `libc` without any user's variables or files.
    pub fn serves_every_user(&self, libc: &Object) -> bool {
        let learned = Reader { secure: true, ..Reader::default() };
        self.identify(libc, &Sources { extra: None, learned, sets_tunables: true }).is_ok()
    }

    /// The libc that the system's shell gets or, if that has none, the one that myldctl gets.
    pub fn judge_libc(&self) -> Result<Libc> {
        let sources = sources()?;
        let judge = |inspection: &Inspection| {
            let libc = inspection.libc()?;
            let support = self.identify(libc, &sources);
            Some(Libc { path: Name::of(libc.path()), support })
        };
        let inspect = |program: &str| Target::default().inspect(&fs::canonicalize(program)?);
        if let Some(libc) = inspect("/bin/sh").ok().as_ref().and_then(judge) {
            return Ok(libc);
        }
        let own = inspect("/proc/self/exe").context("cannot look for this system's libc")?;
        match (judge(&own), own.survey.missing.first()) {
            (Some(libc), _) => Ok(libc),
            (None, Some(missing)) => bail!("cannot look for this system's libc: {}", Name(missing.error.headline())),
            (None, None) => {
                Ok(Libc { path: Name::of(library::SONAME), support: Err(Name::of("this system has no glibc")) })
            }
        }
    }
}

/// Maps a file by itself, to be read.
pub fn map_file(path: &Path, role: Role) -> Result<Object> {
    inspect_file(&FileSystem::OWN, path.as_os_str().as_bytes(), Identity::apart(role))
        .map_err(|error| anyhow!("{}", Name(error.headline())))
}

/// Where the loader would look for learned profiles.
pub fn reader() -> Reader<'static> {
    OWN_PLAN.profile_sources().learned
}

/// Where the loader would take profiles from, for a launch that sets tunables.
fn sources() -> Result<Sources<'static>> {
    let plan = Box::leak(Box::new(Target::default().plan(&FileSystem::OWN, None)));
    plan.read_profile(&FileSystem::OWN).map_err(|why| anyhow!("{}", Name(why)))?;
    Ok(Sources { sets_tunables: true, ..plan.profile_sources() })
}
