//! Programs that were linked before a library made its symbols protected.

use loader_tests::processor::{IS_X86_64, either};
use loader_tests::{Lab, Outcome, host, require, require_x86_64};

/// On AArch64 only a program with a fixed address has COPY relocations.
const COPY: &str = either("-DDATA", "-DDATA -fno-pie -no-pie");
const CANONICAL_PLT: &str = "-DADDRESS -fno-pie -no-pie";
const COPY_WARNING: &str = "warning: copy relocation against non-copyable protected symbol `count' in `";
const PLT_WARNING: &str = "warning: direct reference to protected function `bump' in `";
const REFUSAL: &str = r"libcounter.so: error due to GNU_PROPERTY_1_NEEDED_INDIRECT_EXTERN_ACCESS$";

fn build(program_flags: &str, library_flags: &str) -> Lab {
    let lab = Lab::new();
    lab.library("libcounter.so", "counter.c");
    lab.program("app", &format!("counter_user.c libcounter.so {program_flags}"));
    lab.library("libcounter.so", &format!("counter.c -fvisibility=protected {library_flags}"));
    lab
}

/// The library has the property that `-mno-direct-extern-access` gives, which older compilers lack.
fn build_strict(program_flags: &str) -> Lab {
    build(program_flags, "indirect_access.S")
}

/// glibc's messages have these words from 2.36.
fn compare(lab: &Lab, line: &str, assertions: impl Fn(&Outcome) -> &Outcome) {
    lab.run(line).compared_since(36).uncached().check(assertions);
}

#[test]
fn a_copy_is_warned_of_in_every_launch() {
    compare(&build(COPY, ""), "./app", |it| it.exits(0).shows("^count=1$").complains(COPY_WARNING));
}

#[test]
fn a_copy_is_refused_if_the_library_needs_indirect_access() {
    if !IS_X86_64 {
        // There glibc's loader does not read the property.
        return compare(&build_strict(COPY), "./app", |it| it.exits(0).complains(COPY_WARNING));
    }
    compare(&build_strict(COPY), "./app", |it| {
        it.exits(127).lacks("started").complains(COPY_WARNING).complains("./app: count: ").shows(REFUSAL)
    });
}

#[test]
fn a_canonical_plt_entry_is_warned_of_when_it_is_bound() {
    let lab = build(CANONICAL_PLT, "");
    let warns = |it: &Outcome| {
        it.exits(0).shows("^equal=0$").complains(PLT_WARNING).shows("' may break pointer equality$");
        it.stderr.lines().count()
    };
    // A lazy launch is recorded before it warns, so this one comes from the cache too.
    assert!(lab.run("./app").compared_since(36).agrees(warns).iter().all(|&lines| lines == 1));
    lab.run("MYLD_PLT=direct ./app").compared_since(36).agrees(warns);
    lab.run("LD_BIND_NOW=1 ./app").compared_since(36).uncached().agrees(warns);
}

#[test]
fn a_canonical_plt_entry_is_refused_when_it_is_bound() {
    require_x86_64!();
    let lab = build_strict(CANONICAL_PLT);
    fn refuses(it: &Outcome) -> &Outcome {
        it.exits(127).complains(PLT_WARNING).complains("./app: bump: ").shows(REFUSAL)
    }
    lab.run("./app").compared_since(36).check(|it| refuses(it).shows("^started$"));
    compare(&lab, "LD_BIND_NOW=1 ./app", |it| refuses(it).lacks("started"));
}

#[test]
fn indirect_access_gets_no_complaint() {
    let lab = build_strict("-DDATA -fPIC");
    lab.run("./app").check(|it| it.exits(0).shows("^count=2$").lacks("warning"));
    lab.run("LD_BIND_NOW=1 ./app").check(|it| it.exits(0).shows("^count=2$").lacks("warning"));
}

#[test]
fn ldd_r_refuses_it_too() {
    require_x86_64!();
    compare(&build_strict(COPY), "LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 ./app", |it| {
        it.exits(127).complains(COPY_WARNING).shows(REFUSAL)
    });
}

#[test]
fn myldctl_check_reports_it() {
    require!(host::testing_myld(), "myld as the loader under test");
    let check = format!("{} check --json app", host::myldctl().display());
    build(COPY, "").try_tool(&check).exits(0).shows("\"direct-access\"");
    if IS_X86_64 {
        build_strict(COPY).try_tool(&check).exits(1).shows("INDIRECT_EXTERN_ACCESS").shows("-fPIC");
    }
}
