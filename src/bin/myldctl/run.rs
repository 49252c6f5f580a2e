//! `myldctl run`: a private mount namespace in which myld is the system's loader. myldctl then becomes the command,
//! so its status, its signals and its terminal need no forwarding.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use clap::ValueHint;
use myld::glibc::profile::Provenance;
use myld::plan::CacheChoice;
use rustix::fd::AsRawFd;
use rustix::fs::{Access, CWD, Mode, OFlags, access, open};
use rustix::io::Errno;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_bind, mount_change, move_mount, open_tree,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use crate::learn;
use crate::output::{self, Name};
use crate::paths::path_of;
use crate::process::raw::unshare;
use crate::process::{become_command, os_error};
use crate::system::LoaderChoice;
use crate::target::OWN_PLAN;

/// As env(1) has it, to keep it apart from the command's own.
const CANNOT_PREPARE: u8 = 125;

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
    let prepared = prepare(&args, command.args(&args.command[1..])).inspect_err(output::complain);
    Ok(if prepared.is_ok() { become_command(&mut command) } else { ExitCode::from(CANNOT_PREPARE) })
}

fn prepare(args: &Args, command: &mut Command) -> Result<()> {
    let loader = args.loader.find()?;
    let libc = loader.judge_libc()?;
    access(loader.path.as_os_str().as_bytes(), Access::EXEC_OK)
        .map_err(os_error)
        .with_context(|| format!("cannot execute {}", Name::of_path(&loader.path)))?;
    let mut profile = OWN_PLAN.libc.profile_path.as_deref().map(|path| path_of(path).to_owned());
    let is_built_in = libc.support.as_ref().is_ok_and(|profile| matches!(profile.source, Provenance::BuiltIn(_)));
    if libc.support.is_err() || !is_built_in && profile.is_none() {
        match (learn::provide(path_of(&libc.path.0), &loader), libc.support) {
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
    let place = path_of(myld::arch::LOADER_PATH);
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
    (OWN_PLAN.cache == CacheChoice::Unset && !myld::sys::sandbox::allows_extra_calls()).then_some("closure")
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(one) == identity(other)
}

fn enter_namespaces() -> Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    if user != 0 {
        unshare(UnshareFlags::NEWUSER).context("cannot create a user namespace")?;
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
    unshare(UnshareFlags::NEWNS).context("cannot create a mount namespace")?;
    // Mounts made outside still arrive, and ours stays here.
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)
        .map_err(os_error)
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
        Ok(tree) => move_mount(&tree, "", CWD, to, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH),
        // Linux before 5.2, or a seccomp filter that is as old.
        Err(Errno::NOSYS | Errno::PERM) => cover_through_proc(to, from),
        Err(errno) => Err(errno),
    }
    .map_err(os_error)
    .with_context(|| format!("cannot mount {} on {}", Name::of_path(loader), Name::of_path(place)))
}

/// mount(2) follows symbolic links, but stops at one that a descriptor refers to.
fn cover_through_proc(place: &[u8], loader: &[u8]) -> Result<(), Errno> {
    let link = open(place, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    mount_bind(loader, format!("/proc/self/fd/{}", link.as_raw_fd()).as_str())
}
