//! What the tests know about the machine and the checkout.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};

use crate::processor::either;

/// glibc's loader: the reference for every comparison.
pub const SYSTEM_LOADER: &str = either("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1");

/// A wrapper with which root runs a command as an unprivileged user.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The loader under test.
pub fn loader() -> &'static Path {
    static LOADER: LazyLock<PathBuf> = LazyLock::new(|| named_or_built("MYLD_TEST_LOADER", "myld"));
    &LOADER
}

/// The myldctl under test.
pub fn myldctl() -> &'static Path {
    static MYLDCTL: LazyLock<PathBuf> = LazyLock::new(|| named_or_built("MYLD_TEST_CTL", "myldctl"));
    &MYLDCTL
}

fn named_or_built(variable: &str, binary: &str) -> PathBuf {
    if let Some(path) = env::var_os(variable) {
        return fs::canonicalize(path).unwrap_or_else(|error| panic!("{variable}: {error}"));
    }
    let target = checkout().join("target");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--quiet", "--bin", binary, "--target-dir"]).arg(&target);
    assert!(cargo.current_dir(checkout()).status().unwrap().success(), "{binary} does not build");
    target.join("release").join(binary)
}

/// False when the suite itself is being checked, with glibc's loader as the loader under test.
pub fn testing_myld() -> bool {
    fs::canonicalize(SYSTEM_LOADER).unwrap() != loader()
}

/// The name of the root in which scripts/test-root runs the suite.
pub fn root_under_test() -> Option<String> {
    env::var("MYLD_TEST_ROOT").ok()
}

/// The libc that programs run with. A cross compiler links against another.
pub fn libc() -> String {
    let listing = crate::process::command(&[SYSTEM_LOADER, "--list", "/bin/sh"]).output().unwrap().stdout;
    crate::captures(r"libc\.so\.6 => (\S+)", &String::from_utf8(listing).unwrap()).remove(0)
}

/// The N of this system's glibc 2.N.
pub fn glibc_release() -> u32 {
    let answer = crate::process::command(&["getconf", "GNU_LIBC_VERSION"]).output().unwrap().stdout;
    String::from_utf8(answer).unwrap().trim().split('.').nth(1).unwrap().parse().unwrap()
}

/// False under qemu-user. It makes up /proc/self, and has no ptrace, seccomp, robust futexes or limits on memory, and
/// only part of mmap and madvise. In secure mode its own libc removes the loader's variables.
pub fn has_own_kernel() -> bool {
    env::var_os("MYLD_TEST_QEMU_USER").is_none()
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Whether /proc/cpuinfo lists this flag.
pub fn cpu_has(flag: &str) -> bool {
    fs::read_to_string("/proc/cpuinfo").unwrap().split_whitespace().any(|word| word == flag)
}

pub fn randomizes_addresses() -> bool {
    has_own_kernel() && fs::read_to_string("/proc/sys/kernel/randomize_va_space").unwrap().trim() != "0"
}

pub fn can_unshare_mounts() -> bool {
    succeeds(&[unshare_mounts(), &["true"]].concat())
}

pub fn can_trace() -> bool {
    has_own_kernel() && succeeds(&["strace", "-o", "/dev/null", "true"])
}

/// The prefix that gives a command a private mount namespace.
pub(crate) fn unshare_mounts() -> &'static [&'static str] {
    if is_root() { &["unshare", "--mount"] } else { &["unshare", "--mount", "--map-root-user"] }
}

fn succeeds(words: &[impl AsRef<OsStr>]) -> bool {
    crate::process::command(words).output().unwrap().status.success()
}

/// `group::topic::test`, which the test runner makes the name of the test's thread.
pub(crate) fn test_name() -> String {
    thread::current().name().expect("called outside a test's own thread").to_owned()
}
