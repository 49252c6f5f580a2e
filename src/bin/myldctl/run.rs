//! `myldctl run`: a private mount namespace in which myld is the system's loader. myldctl then becomes the command,
//! so its status, its signals and its terminal need no forwarding.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use clap::ValueHint;
use myld::glibc::profile::Source;
use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access, getegid, geteuid};
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::learn;
use crate::output::{self, Name};
use crate::system::{self, LoaderChoice};

// As env(1) and shells have them, to keep them apart from the command's own.
const CANNOT_PREPARE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

const ALTERNATIVE: &str = "Where namespaces are forbidden, start one program with `myld PROGRAM`, make myld a \
    program's interpreter with `patchelf --set-interpreter`, or run `myldctl install` in the container's image.";

/// Run a command, and all that it starts, with myld as the system's loader. No file of the system is replaced
///
/// If no profile fits the system's libc, it first does what `myldctl learn` does.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  myldctl run -- make -j8")]
pub struct Args {
    /// Set MYLD_CACHE for the command
    #[arg(long, value_name = "MODE", value_parser = ["off", "closure", "image"])]
    cache: Option<String>,
    /// Have dlerror say why a library cannot be opened, and what to do
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    loader: LoaderChoice,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut command = Command::new(&args.command[0]);
    let (error, status) = match prepare(&args, command.args(&args.command[1..])) {
        Err(error) => (error, CANNOT_PREPARE),
        Ok(()) => {
            let error = command.exec();
            let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
            (anyhow!("{}: {error}", Name::of_path(&args.command[0])), status)
        }
    };
    output::complain(&error);
    Ok(ExitCode::from(status))
}

fn prepare(args: &Args, command: &mut Command) -> Result<()> {
    let loader = args.loader.find()?;
    let libc = loader.judge_libc()?;
    access(&loader.path, AccessFlags::X_OK)
        .with_context(|| format!("cannot execute {}", Name::of_path(&loader.path)))?;
    let mut profile = system::extra_profile_path();
    let is_built_in = libc.support.as_ref().is_ok_and(|profile| matches!(profile.source, Source::BuiltIn(_)));
    if libc.support.is_err() || !is_built_in && profile.is_none() {
        match (learn::provide(Path::new(OsStr::from_bytes(&libc.path.0)), &loader), libc.support) {
            (Ok(learned), _) => profile = profile.or((!learned.is_always_found).then_some(learned.path)),
            (Err(error), Err(why)) => {
                log::warn!("{}: {why}; {error:#}; running the command without myld", libc.path);
                return Ok(());
            }
            (Err(error), Ok(_)) => return Err(error),
        }
    }
    // What is run this way is mostly a build, which launches the same large libraries again and again.
    command.envs(env::var_os("MYLD_HUGE_CODE").is_none().then_some(("MYLD_HUGE_CODE", "1")));
    let place = Path::new(OsStr::from_bytes(myld::arch::LOADER_PATH));
    if !is_same_file(&loader.path, place) {
        let covered = enter_namespaces().and_then(|()| keep_reachable(place)).and_then(|()| cover(place, &loader.path));
        covered.map_err(|error| anyhow!("{error:#}\n{ALTERNATIVE}"))?;
    }
    command.envs(args.cache.as_deref().or(default_cache_mode()).map(|mode| ("MYLD_CACHE", mode)));
    command.envs(args.explain.then_some(("MYLD_EXPLAIN", "1")));
    if let Some(profile) = profile {
        // The command's descendants will be in other folders.
        command.env("MYLD_PROFILE", std::path::absolute(profile)?);
    }
    Ok(())
}

/// Under a seccomp filter, as in most containers, the loader records nothing unless it is asked to.
fn default_cache_mode() -> Option<&'static str> {
    let is_unset = env::var_os("MYLD_CACHE").is_none_or(|mode| mode.is_empty());
    (is_unset && !myld::sys::sandbox::allows_extra_calls()).then_some("closure")
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(one) == identity(other)
}

fn enter_namespaces() -> Result<()> {
    let (user, group) = (geteuid(), getegid());
    if !user.is_root() {
        unshare(CloneFlags::CLONE_NEWUSER).context("cannot create a user namespace")?;
        // The kernel takes a group map from an ordinary user only once setgroups is denied.
        let maps = [
            ("setgroups", "deny"),
            ("uid_map", &format!("{user} {user} 1")),
            ("gid_map", &format!("{group} {group} 1")),
        ];
        for (file, contents) in maps {
            fs::write(Path::new("/proc/self").join(file), contents).context("cannot set up the user namespace")?;
        }
    }
    unshare(CloneFlags::CLONE_NEWNS).context("cannot create a mount namespace")?;
    // Mounts made outside still arrive, and ours stays here.
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)
        .context("cannot make the mount namespace private")
}

/// Static programs need glibc's loader for dlopen. If `place` is its only file, it moves to glibc's other name for it.
fn keep_reachable(place: &Path) -> Result<()> {
    let alias = Path::new("/usr/bin/ld.so");
    if !place.is_symlink() && alias.is_symlink() && is_same_file(alias, place) { cover(alias, place) } else { Ok(()) }
}

/// Mounts `loader` on `place` itself. Where that is a symbolic link, glibc's loader stays reachable at its target.
fn cover(place: &Path, loader: &Path) -> Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let [from, to] = [loader, place].map(|path| path.as_os_str().as_bytes());
    match open_tree(CWD, from, flags) {
        Ok(tree) => move_mount(&tree, "", CWD, to, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).map_err(os_error),
        // Linux before 5.2, or a seccomp filter that is as old.
        Err(Errno::NOSYS | Errno::PERM) => cover_through_proc(place, loader),
        Err(errno) => Err(os_error(errno)),
    }
    .with_context(|| format!("cannot mount {} on {}", Name::of_path(loader), Name::of_path(place)))
}

/// The loader links rustix too, so it is built without std's traits.
fn os_error(errno: Errno) -> anyhow::Error {
    nix::Error::from_raw(errno.raw_os_error()).into()
}

/// mount(2) follows symbolic links, but stops at one that a descriptor refers to.
fn cover_through_proc(place: &Path, loader: &Path) -> Result<()> {
    let link = open(place, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    let target = format!("/proc/self/fd/{}", link.as_raw_fd());
    Ok(mount(Some(loader), target.as_str(), None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
}
