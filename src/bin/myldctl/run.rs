//! `myldctl run`: myld is mounted as the system's loader in a private mount namespace, or else carries itself from each
//! process to its children. myldctl becomes the command, so its status, its signals and its terminal need no forwarding.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::ValueHint;
use myld::glibc::profile::Provenance;
use myld::plan::CacheChoice;
use myld::release::Release;
use myld::runtime::ChildProgram;
use myld::text;
use rustix::fd::AsRawFd;
use rustix::fs::{Access, CWD, Mode, OFlags, access, open};
use rustix::io::Errno;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_bind, mount_change, move_mount, open_tree,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use crate::output::{self, Name};
use crate::paths::path_of;
use crate::process::raw::unshare;
use crate::process::{become_command, os_error};
use crate::system::LoaderChoice;
use crate::target::{OWN_PLAN, Target, parse_release};
use crate::{commands, learn};

/// As env(1) has it, to keep it apart from the command's own.
const CANNOT_PREPARE: u8 = 125;

/// Run a command, and all that it starts, with myld as the system's loader. No file of the system is replaced
///
/// If no profile fits the system's libc, it first does what `myldctl learn` does.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  myldctl run -- make -j8")]
pub struct Args {
    /// Set MYLD_CACHE for the command
    #[arg(long, value_name = "MODE", value_parser = ["off", "closure", "image"])]
    cache: Option<String>,
    /// Set MYLD_LIBC for the command: run it on this glibc, which `myldctl libc add` has stored
    #[arg(long, value_name = "RELEASE", value_parser = parse_release)]
    libc: Option<Release>,
    /// Set MYLD_ISOLATE for the command: bind the matching libraries to their own dependencies first
    #[arg(long, value_name = "PATTERN[:...]")]
    isolate: Vec<OsString>,
    /// Have dlerror say why a library cannot be opened, and what to do
    #[arg(long)]
    explain: bool,
    /// Without the right to mount, get it in a user namespace. That reaches the children of static and Go programs too,
    /// but breaks sudo and ssh, and other users' files seem to be nobody's
    #[arg(long)]
    namespace: bool,
    /// Start each child through myld, as without the right to mount, even where it is mounted
    #[arg(long)]
    carry: bool,
    #[command(flatten)]
    loader: LoaderChoice,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

struct Prepared {
    loader: PathBuf,
    carries: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut command = Command::new(&args.command[0]);
    let Ok(prepared) = prepare(&args, command.args(&args.command[1..])).inspect_err(output::complain) else {
        return Ok(ExitCode::from(CANNOT_PREPARE));
    };
    Ok(match prepared.and_then(|prepared| carried(&command, prepared)) {
        Some((mut carried, _child)) => become_command(&mut carried),
        None => become_command(&mut command),
    })
}

/// `None` if the command has to do without myld.
fn prepare(args: &Args, command: &mut Command) -> Result<Option<Prepared>> {
    let loader = args.loader.find()?;
    let (libc, target) = (loader.judge_libc()?, Target::on_libc(args.libc));
    if let Some(release) = args.libc {
        // A release that has not been added is refused here, rather than by each process.
        target.settings(None)?;
        command.env("MYLD_LIBC", path_of(&text![release]));
    }
    let has_added_libc = || {
        let moves = || target.inspect(Path::new(&args.command[0])).is_ok_and(|it| it.settings.added_libc().is_some());
        target.settings(None).is_ok_and(|settings| settings.added_libc().is_some()) || moves()
    };
    access(loader.path.as_os_str().as_bytes(), Access::EXEC_OK)
        .map_err(os_error)
        .with_context(|| format!("cannot execute {}", Name::of_path(&loader.path)))?;
    let mut profile = OWN_PLAN.libc.profile_path.as_deref().map(|path| path_of(path).to_owned());
    let is_built_in = libc.support.as_ref().is_ok_and(|profile| matches!(profile.source, Provenance::BuiltIn(_)));
    if libc.support.is_err() || !is_built_in && profile.is_none() {
        match (learn::provide(path_of(&libc.path.0), &loader), libc.support) {
            (Ok(learned), _) => profile = profile.or((!learned.is_always_found).then_some(learned.path)),
            (Err(_), Err(_)) if has_added_libc() => {}
            (Err(error), Err(why)) => {
                log::warn!("{}: {why}; {error:#}; running the command without myld", libc.path);
                return Ok(None);
            }
            (Err(error), Ok(_)) => return Err(error),
        }
    }
    // What is run this way is mostly a build, which launches the same large libraries again and again.
    command.envs(env::var_os("MYLD_HUGE_CODE").is_none().then_some(("MYLD_HUGE_CODE", "1")));
    let place = path_of(myld::arch::LOADER_PATH);
    // Only glibc's loader can refuse a built-in profile. With it hidden, a process that lost MYLD_PROFILE would take one.
    let may_cover = place.is_symlink() || (place.exists() && profile.is_none());
    let is_mounted = is_same_file(&loader.path, place) || (may_cover && mount(&loader.path, place, args.namespace)?);
    command.envs(args.cache.as_deref().or(default_cache_mode()).map(|mode| ("MYLD_CACHE", mode)));
    command.envs(args.explain.then_some(("MYLD_EXPLAIN", "1")));
    command.envs((!args.isolate.is_empty()).then(|| ("MYLD_ISOLATE", args.isolate.join(":".as_ref()))));
    if let Some(profile) = profile {
        // The command's descendants will be in other folders.
        command.env("MYLD_PROFILE", std::path::absolute(profile)?);
    }
    Ok(Some(Prepared { loader: loader.path, carries: args.carry || !is_mounted }))
}

/// The same command through `myld --carry`, if it is to start that way and can. The child holds a descriptor for it.
fn carried(command: &Command, Prepared { loader, carries }: Prepared) -> Option<(Command, ChildProgram)> {
    let path = commands::find(command.get_program().as_ref()).ok()?.into_os_string().into_encoded_bytes();
    let mut child = ChildProgram::at(&path).filter(|child| carries || child.lacks_interpreter)?;
    let (words, replaced) = child.command_line(loader.as_os_str().as_bytes(), path)?;
    let mut carried = Command::new(loader);
    carried.args(words[1..].iter().map(|word| path_of(word)));
    carried.args([command.get_program()].into_iter().chain(command.get_args()).skip(replaced));
    carried.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Some((carried, child))
}

/// Under a seccomp filter, as in most containers, the loader records nothing unless it is asked to.
fn default_cache_mode() -> Option<&'static str> {
    (OWN_PLAN.cache == CacheChoice::Unset && !myld::sys::sandbox::allows_extra_calls()).then_some("closure")
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(one) == identity(other)
}

/// Whether `loader` is at `place` now. A refusal is an error only for a user who has asked for a namespace.
fn mount(loader: &Path, place: &Path, may_add_user_namespace: bool) -> Result<bool> {
    let covered = enter_mount_namespace(may_add_user_namespace)
        .and_then(|()| keep_reachable(place))
        .and_then(|()| cover(place, loader));
    match covered {
        Err(error) if may_add_user_namespace => Err(error.context("--namespace does not work here; run without it")),
        _ => Ok(covered.inspect_err(|error| log::info!("{error:#}; myld carries itself to each child")).is_ok()),
    }
}

fn enter_mount_namespace(may_add_user_namespace: bool) -> Result<()> {
    match unshare(UnshareFlags::NEWNS) {
        Err(_) if may_add_user_namespace => enter_user_namespace().and_then(|()| Ok(unshare(UnshareFlags::NEWNS)?)),
        result => result.context("cannot create a mount namespace"),
    }?;
    // Mounts made outside still arrive, and ours stays here.
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)
        .map_err(os_error)
        .context("cannot make the mount namespace private")
}

fn enter_user_namespace() -> Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER).context("cannot create a user namespace")?;
    // The kernel takes a group map from an ordinary user only once setgroups is denied.
    let maps =
        [("setgroups", "deny"), ("uid_map", &format!("{user} {user} 1")), ("gid_map", &format!("{group} {group} 1"))];
    let write = |(file, contents)| fs::write(Path::new("/proc/self").join(file), contents);
    maps.into_iter().try_for_each(write).context("cannot set up the user namespace")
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
