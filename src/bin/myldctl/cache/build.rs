//! `cache build`: has the loader make prebuilt closures.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use clap::ValueHint;
use myld::cache::{Folder, SYSTEM_FOLDER};
use myld::object::Role;
use myld::text;
use rustix::fs::{Access, access};

use super::folder::prebuilt_store;
use super::recorder::{self, Recorded};
use crate::commands;
use crate::inspect::Inspection;
use crate::output::{self, Format, Name, count, with_progress};
use crate::process::{in_parallel, os_error};
use crate::target::Target;

/// Where `--all` looks, besides PATH.
const PROGRAM_FOLDERS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// `--all` takes the programs with this many libraries.
const WORTH_LIBRARIES: usize = 4;

#[derive(clap::Args)]
pub struct Destination {
    /// The folder to write to, for launches to name in MYLD_PREBUILT [default: /var/cache/myld, which all read]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    into: Option<PathBuf>,
    /// Let the closures move together with the folder that holds DIR and the programs
    #[arg(long, requires = "into")]
    relocatable: bool,
}

/// Makes closures in a folder that exists and that launches trust.
pub struct Builder<'a> {
    pub loader: &'a Path,
    pub path: PathBuf,
    relocatable: bool,
}

pub fn system_folder() -> &'static Path {
    Path::new(OsStr::from_bytes(SYSTEM_FOLDER))
}

/// Everyone may read it, whatever the umask.
fn create(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create)?;
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

impl<'a> Builder<'a> {
    pub fn new(loader: &'a Path, destination: &Destination) -> Result<Self> {
        let path = std::path::absolute(destination.into.as_deref().unwrap_or(system_folder()))?;
        let advice = if destination.into.is_none() { " (run as root, or name another folder with --into)" } else { "" };
        let writable =
            create(&path).and_then(|()| access(path.as_os_str().as_bytes(), Access::WRITE_OK).map_err(os_error));
        writable.with_context(|| format!("cannot write to {}{advice}", Name::of_path(&path)))?;
        let builder = Builder { loader, path, relocatable: destination.relocatable };
        builder.open().map(|_| builder)
    }

    pub fn open(&self) -> Result<Folder> {
        let folder = prebuilt_store(&self.path).open();
        let trusted = folder.and_then(|folder| folder.check_trust().map(|_| folder));
        trusted.map_err(|why| anyhow!("launches would not use {}: {}", Name::of_path(&self.path), Name(text![why])))
    }

    /// The loader's command, short of its other options and the program.
    pub fn command(&self) -> Command {
        let mut command = recorder::command(self.loader);
        command.arg("--prebuild").arg(&self.path).args(self.relocatable.then_some("--relocatable"));
        command
    }

    fn build(&self, program: &Path) -> Result<Recorded> {
        recorder::run(self.command().arg(commands::find(program)?.canonicalize()?))
    }

    fn build_each(&self, programs: &[PathBuf]) -> Vec<Recorded> {
        in_parallel("building", programs, |program| Recorded::of(program, self.build(program)))
    }

    /// Returns whether each program now has a closure.
    pub fn build_named(&self, programs: &[PathBuf], format: Format) -> Result<bool> {
        let report = self.build_each(programs);
        format.print(&report, |out, report| report.iter().try_for_each(|recorded| recorded.write(out)))?;
        Ok(report.iter().all(Recorded::is_ready))
    }

    /// A system has some programs that cannot start as they stand, so these are only reported.
    pub fn build_all(&self, format: Format) -> Result<()> {
        let installed = installed_programs();
        let gaining: Vec<_> = with_progress("examining", &installed).filter(|path| gains(path)).cloned().collect();
        let report = self.build_each(&gaining);
        if format.json {
            return format.print(&report, |_, _| Ok(()));
        }
        output::print(|out| {
            report.iter().filter(|recorded| !recorded.is_ready()).try_for_each(|recorded| recorded.write(out))?;
            let built = count(report.iter().filter(|recorded| recorded.is_ready()).count(), "closure");
            writeln!(out, "built {built} in {}, of {}", Name::of_path(&self.path), count(installed.len(), "program"))
        })
    }
}

/// Without those that gain privileges, which read no closure.
fn installed_programs() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|it| it.is_absolute()).chain(PROGRAM_FOLDERS.map(PathBuf::from));
    let folders: BTreeSet<PathBuf> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    let files = folders.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let is_ordinary = |path: &PathBuf| {
        let privileged = libc::S_ISUID | libc::S_ISGID;
        fs::metadata(path).is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0 && it.mode() & privileged == 0)
    };
    let programs: BTreeSet<_> = files.filter_map(|file| file.path().canonicalize().ok()).filter(is_ordinary).collect();
    programs.into_iter().collect()
}

fn gains(program: &Path) -> bool {
    let libraries = |found: Inspection| found.graph().nodes().filter(|node| node.object.role == Role::Library).count();
    Target::default().inspect(program).map_or(0, libraries) >= WORTH_LIBRARIES
}
