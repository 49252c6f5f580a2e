//! Symbol versions, across releases of one library.

use loader_tests::Lab;

const UNVERSIONED: &str = "part.c -DLABEL=unversioned";
const RELEASE_1: &str = "part.c -DLABEL=only -Wl,--version-script=release1.map";
const RELEASE_2: &str = "release2.c -Wl,--version-script=release2.map";

/// A program linked against one release, with another one installed.
fn linked_then_installed(linked: &str, installed: &str) -> Lab {
    let lab = Lab::new();
    lab.library("libv.so", linked);
    lab.program("app", "caller.c libv.so");
    lab.library("libv.so", installed);
    lab
}

fn assert_calls(lab: &Lab, expected: &str) {
    lab.run("./app").prints(expected);
    lab.run("LD_BIND_NOW=1 ./app").prints(expected);
}

#[test]
fn an_old_program_keeps_the_old_version() {
    assert_calls(&linked_then_installed(RELEASE_1, RELEASE_2), "old");
}

#[test]
fn a_new_program_gets_the_default_version() {
    assert_calls(&linked_then_installed(RELEASE_2, RELEASE_2), "new");
}

#[test]
fn an_unversioned_reference_gets_the_base_version() {
    assert_calls(&linked_then_installed(UNVERSIONED, RELEASE_2), "old");
}

#[test]
fn versions_work_with_a_sysv_hash_table() {
    assert_calls(&linked_then_installed(RELEASE_1, &format!("{RELEASE_2} -Wl,--hash-style=sysv")), "old");
}

#[test]
fn an_unversioned_preload_interposes_and_another_version_does_not() {
    let lab = linked_then_installed(RELEASE_2, RELEASE_2);
    lab.library("libplain.so", UNVERSIONED);
    lab.library("libother.so", RELEASE_1);
    lab.run("LD_PRELOAD=libplain.so ./app").prints("unversioned");
    lab.run("LD_PRELOAD=libother.so ./app").prints("new");
}

#[test]
fn a_missing_version_stops_the_launch() {
    let lab = linked_then_installed(RELEASE_2, RELEASE_1);
    lab.run("LD_LIBRARY_PATH={dir} ./app").fails(1, "./app: {dir}/libv.so: version `V2' not found (required by ./app)");
}

#[test]
fn a_library_that_lost_its_versions_earns_a_warning() {
    let lab = linked_then_installed(RELEASE_1, UNVERSIONED);
    let warning = "./app: {dir}/libv.so: no version information available (required by ./app)";
    lab.run("LD_LIBRARY_PATH={dir} ./app").uncached().check(|it| it.exits(0).shows("^unversioned$").complains(warning));
}

#[test]
fn a_symbol_missing_from_its_version_is_named_with_it() {
    let lab = linked_then_installed(RELEASE_1, &format!("{RELEASE_1} -DDEFINES=other"));
    lab.run("./app").fails(127, "./app: symbol lookup error: ./app: undefined symbol: who, version V1");
}

#[test]
fn dlsym_takes_the_default_version_and_dlvsym_the_named_one() {
    let lab = Lab::new();
    lab.library("libv.so", RELEASE_2);
    lab.driver("");
    lab.run("./driver open:libv.so call:libv.so:who call:libv.so:who:V1 call:libv.so:who:V2 call:libv.so:who:V3")
        .prints("new old new absent");
    lab.run("./driver open:libv.so call:libv.so:retired call:libv.so:retired:V1").prints("absent retired");
}

#[test]
fn dlopen_refuses_a_library_that_needs_a_missing_version() {
    let lab = Lab::new();
    lab.library("libv.so", RELEASE_2);
    lab.part("libuser.so", "-DDEFINES=user -DCALLS=who libv.so");
    lab.library("libv.so", RELEASE_1);
    lab.driver("");
    let message = "{dir}/libv.so: version `V2' not found (required by {dir}/libuser.so)";
    lab.run("./driver open:{dir}/libuser.so:lazy mapped:libv.so")
        .check(|it| it.shows("refused\nunmapped").complains(message));
}
