//! The paths of an installation, and what is there now.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use myld::arch::{LOADER_PATH, LOADER_SONAME};
use myld::glibc::library;
use myld::glibc::loader::{DIVERTED, is_myld};
use myld::glibc::profile::{LibcFingerprint, OwnLoader};
use myld::object::Role;
use myld::sys::file::FileSystem;
use myld::sys::trust::{ROOT, is_private};
use rustix::fs::{FileType, StatVfsMountFlags, statvfs};

use crate::output::Name;
use crate::paths::{path_of, relative_path};
use crate::process::os_error;
use crate::system::{self, Loader};
use crate::target::Target;

/// Sandboxes allow code in /usr/lib: systemd's ExecPaths= by the folder, and AppArmor's base rules by the `.so`.
pub const FOLDER: &str = "/usr/lib/myld";
/// Tools such as PyInstaller know a loader by a name of this form.
pub const LOADER: &str = "/usr/lib/myld/ld-myld.so.1";
/// Where release 0.2 has it.
pub const FORMER_LOADER: &str = "/usr/lib/myld/ld-myld.so";
/// No longer than any system loader's path, so that the self-test can write it into a program.
pub const CANDIDATE: &str = "/usr/lib/myld/ld-new.so";
pub const PREVIOUS: &str = "/usr/lib/myld/ld-old.so";
pub const TOOL: &str = "/usr/lib/myld/myldctl";
/// The profiles that `install` has learned, one path to a line.
pub const LEARNED: &str = "/usr/lib/myld/learned";
pub const SHELL: &str = "/bin/sh";

/// The interpreter that programs name.
pub fn link() -> &'static Path {
    path_of(LOADER_PATH)
}

pub fn link_folder() -> &'static Path {
    link().parent().unwrap_or(Path::new("/"))
}

/// Where dpkg puts a file that is diverted, and where myld looks for glibc's loader.
pub fn diverted(path: &Path) -> PathBuf {
    OsString::from_iter([path.as_os_str(), DIVERTED.as_ref()]).into()
}

pub fn is_installed() -> bool {
    let folder = |target: PathBuf| link_folder().join(target).parent()?.canonicalize().ok();
    fs::read_link(link()).ok().and_then(folder).is_some_and(|it| Path::new(FOLDER).canonicalize().ok() == Some(it))
}

/// What the link is to say. It stays relative if it was, so that the root still works from outside, as a sysroot.
pub fn installed_target(original: &Path) -> Result<PathBuf> {
    if original.is_absolute() {
        return Ok(LOADER.into());
    }
    Ok(relative_path(&link_folder().canonicalize()?, Path::new(LOADER)))
}

/// Whether it was installed or put there by hand.
pub fn has_myld() -> bool {
    is_installed() || Loader::open(link()).is_ok()
}

pub fn is_glibcs(path: &Path) -> bool {
    system::map_file(path, Role::Loader).is_ok_and(|it| it.soname() == Some(LOADER_SONAME) && !is_myld(&it))
}

/// The shell's.
pub fn libc() -> Result<PathBuf> {
    let shell = Target::default().inspect(&fs::canonicalize(SHELL).context(SHELL)?)?;
    Ok(path_of(shell.libc().with_context(|| format!("{SHELL} does not use glibc"))?.path()).into())
}

/// The loader beside libc, which gets the programs that myld hands over.
pub fn own_loader(libc: &Path) -> Result<PathBuf> {
    let own = OwnLoader::of(libc.as_os_str().as_bytes());
    let own = own.with_context(|| format!("glibc's own loader is not beside {}", Name::of_path(libc)))?;
    Ok(path_of(&own.path).into())
}

/// What the link says where myld is not installed.
pub fn original_target() -> Result<PathBuf> {
    let known = [link().to_owned(), diverted(link())].into_iter().filter(|path| is_glibcs(path));
    known.filter_map(|path| fs::read_link(path).ok()).next().map_or_else(|| own_loader(&libc()?), Ok)
}

/// Fails with the reason why the loader cannot be switched safely here.
pub fn check(libc: &Path) -> Result<()> {
    let (shown, object) = (Name::of_path(link()), system::map_file(libc, Role::Library)?);
    let fingerprint = LibcFingerprint::of_libc(&|name| library::symbol_bytes(&object, name));
    ensure!(fingerprint.is_some(), "{} is older than glibc 2.34", Name::of_path(libc));
    if !link().is_symlink() {
        ensure!(!has_myld(), "{shown} is a myld, and no symbolic link, as it is inside `myldctl run`");
    }
    ensure!(link().is_symlink(), "{shown} is no symbolic link, and glibc's own file cannot be replaced safely");
    ensure!(has_myld() || is_glibcs(link()), "{shown} leads neither to glibc's loader nor to myld");
    let folder = link_folder().canonicalize()?;
    ensure!(libc.canonicalize()?.parent() != Some(&folder), "{shown} lies beside libc, where ldconfig would reset it");
    own_loader(libc)?;

    let parent = Path::new(FOLDER).parent().context("the folder has no parent")?;
    let is_mounted_with_it = parent.metadata()?.dev() == folder.metadata()?.dev();
    ensure!(is_mounted_with_it, "{FOLDER} would be on another file system than {shown}, which may be mounted later");
    ensure!(
        !statvfs(parent.as_os_str().as_bytes()).map_err(os_error)?.f_flag.contains(StatVfsMountFlags::RDONLY),
        "its file system is read-only"
    );
    let status = FileSystem::OWN.link_status(FOLDER.as_bytes());
    let is_open = status.is_ok_and(|it| it.kind != FileType::Directory || !is_private(&it, ROOT));
    ensure!(!is_open, "{FOLDER} is not a folder that only root can write to");
    let is_enforcing = fs::read("/sys/fs/selinux/enforce").is_ok_and(|mode| mode.starts_with(b"1"));
    ensure!(!is_enforcing, "SELinux is enforcing, and its policy does not know myld");
    Ok(())
}
