//! The one place where the harness starts a process, be it a compiler, a tool or a fixture.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use crate::{host, report_skip};

const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const LIBRARY_FOLDERS: [&str; 2] = [crate::processor::MULTIARCH_FOLDER, "/usr/lib64"];

/// What scripts/setup installs on the host, and a root from scripts/helpers/make-root may lack.
const OPTIONAL_TOOLS: &str = "clang clang++ dot dpkg gdb git ld.gold ld.lld ld.mold libjemalloc.so.2 ltrace make man \
                              musl-gcc patchelf perf perl python3 setpriv strace valgrind";

const DEFAULT_SECONDS: &str = "60";

/// How `timeout` reports that the limit was reached.
pub(crate) const TIMED_OUT: i32 = 124;

/// A command with a time limit and an environment that does not depend on the user's.
pub(crate) fn command(words: &[impl AsRef<OsStr>]) -> Command {
    if host::root_under_test().is_some() {
        words.iter().for_each(|word| skip_if_absent(&word.as_ref().to_string_lossy()));
    }
    let seconds = env::var_os("MYLD_TEST_SECONDS").unwrap_or_else(|| DEFAULT_SECONDS.into());
    let mut command = Command::new("timeout");
    command.arg("--kill-after=5s").arg(seconds).args(words).stdin(Stdio::null());
    command.env_clear().env("PATH", PATH).env("MYLD_STRICT", "1");
    // A launch has no cache unless its test gives it one. The machine's own, in /dev/shm, is not the tests'.
    command.env("XDG_RUNTIME_DIR", "/nonexistent");
    command
}

/// Ends the process, which in a root runs one test only, if `word` names a tool that is not installed.
fn skip_if_absent(word: &str) {
    let name = word.trim_start_matches("/usr/bin/").replace("-fuse-ld=", "ld.");
    let name = name.trim_start_matches("LD_PRELOAD=");
    let is_installed = || PATH.split(':').chain(LIBRARY_FOLDERS).any(|folder| Path::new(folder).join(name).exists());
    if name == "strace" && !host::has_own_kernel() {
        report_skip("a real kernel");
        std::process::exit(0);
    }
    if OPTIONAL_TOOLS.split(' ').any(|tool| tool == name) && !is_installed() {
        report_skip(name);
        std::process::exit(0);
    }
}

/// The status as a shell gives it: a signal counts as 128 plus its number.
pub(crate) fn shell_status(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap()
}
