//! Tests that end early because the machine lacks something, and the list of those that may.

use std::cell::Cell;
use std::io::Write;
use std::{env, fs, io};

use crate::host;

/// Says that the running test skips, or fails it if `MYLD_TEST_MAY_SKIP` names a list without it.
#[track_caller]
pub fn report_skip(need: &str) {
    let entry = format!("{}: needs {need}", host::test_name());
    if let Some(name) = env::var_os("MYLD_TEST_MAY_SKIP") {
        let path = host::checkout().join(name);
        let list = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let for_any_test = format!("*: needs {need}");
        let is_listed = list.lines().any(|line| line == entry || line == for_any_test);
        assert!(is_listed, "the test would skip, and {} has no line \"{entry}\"", path.display());
    }
    thread_local!(static REPORTED: Cell<bool> = const { Cell::new(false) });
    if !REPORTED.replace(true) {
        // Past the test runner's capture, which would hide it.
        io::stderr().write_all(format!("skipped {entry}\n").as_bytes()).unwrap();
    }
}
