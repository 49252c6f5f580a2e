//! The harness of the end-to-end tests: build small programs, launch them under glibc's loader and under myld, and
//! compare.
//!
//! ```no_run
//! let lab = loader_tests::Lab::new();
//! lab.part("liba.so", "");
//! lab.program("app", "caller.c liba.so");
//! lab.run("LD_BIND_NOW=1 ./app").prints("a");
//! ```
//!
//! Command lines are split as a shell would split them. In them, and in all output, `{dir}` stands for the test's
//! folder, `{loader}` for the loader in use and `{interp}` for the PT_INTERP of the test's programs.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `MYLD_TEST_LOADER` | The loader under test. Default: the release build of this checkout, built on demand |
//! | `MYLD_TEST_CTL` | The myldctl under test, with the same default |
//! | `MYLD_TEST_CACHE` | `default`, which sets only `MYLD_STRICT`; `off`; or `closure`, `image` or `prebuilt`, which demand hits |
//! | `MYLD_TEST_SECONDS` | How long a command may take before it counts as hung. Default: 60 |
//! | `MYLD_TEST_TOOLCHAIN` | Names the compiler, for a machine that has none and reuses another's fixtures |
//! | `MYLD_TEST_QEMU_USER` | Set where qemu-user stands between the tests and the kernel |
//! | `MYLD_TEST_MAY_SKIP` | A file with lines `TEST: needs WHAT`, where TEST may be `*`. Any other skip is a failure |
//!
//! A test's folder stays in `target/labs/GROUP/TOPIC/TEST/work`, and a failed test prints every command that it ran.

mod build;
mod cache;
pub mod elf;
pub mod host;
mod lab;
mod launch;
mod outcome;
mod process;
pub mod processor;
mod skip;

pub use cache::{CacheMode, pretend_burst};
pub use lab::Lab;
pub use launch::Launch;
pub use outcome::{Outcome, captures};
pub use skip::report_skip;

/// Ends the test early, saying why, unless the machine has what it needs.
#[macro_export]
macro_rules! require {
    ($condition:expr, $need:expr) => {
        if !$condition {
            return $crate::report_skip($need);
        }
    };
}

/// For a test of what qemu-user lacks: see [`host::has_own_kernel`].
#[macro_export]
macro_rules! require_own_kernel {
    () => {
        $crate::require!($crate::host::has_own_kernel(), "a real kernel")
    };
}

/// For a test of what only x86-64 has.
#[macro_export]
macro_rules! require_x86_64 {
    () => {
        $crate::require!($crate::processor::IS_X86_64, "x86-64")
    };
}
