//! The harness's own rule: under `MYLD_TEST_MAY_SKIP`, only a listed test may skip.

use std::env;

use loader_tests::{Lab, host, require};

/// It skips in image mode.
const TEST: &str = "launching::mapping::libraries_get_new_addresses_at_every_launch";
const NEED: &str = "a mode other than image";

#[test]
fn a_skip_fails_unless_the_test_and_its_need_are_listed() {
    require!(host::randomizes_addresses(), "address randomization");
    let (lab, suite) = (Lab::new(), env::current_exe().unwrap());
    let run = |variable| lab.try_tool(format!("env MYLD_TEST_CACHE=image {variable} '{}' {TEST}", suite.display()));
    let run_with = |list: String| {
        lab.write("list", list);
        run("MYLD_TEST_MAY_SKIP={dir}/list")
    };
    let skipped = format!("^skipped {TEST}: needs {NEED}$");
    run("").exits(0).shows(&skipped);
    run("MYLD_TEST_MAY_SKIP={dir}/absent").exits(101).shows("absent: No such file");
    for list in [format!("# A comment.\n{TEST}: needs {NEED}\n"), format!("*: needs {NEED}")] {
        run_with(list).exits(0).shows(&skipped);
    }
    for list in [String::new(), format!("{TEST}: needs root"), format!("other::test: needs {NEED}")] {
        run_with(list).exits(101).shows(&format!("has no line \"{TEST}: needs {NEED}\"")).lacks(&skipped);
    }
}
