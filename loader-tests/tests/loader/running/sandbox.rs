//! Seccomp filters that allow only what glibc's loader does. A trace needs more, so these launches go without.

use loader_tests::{Lab, captures, host, require};

fn build_plugins() -> Lab {
    let lab = Lab::new();
    lab.library("libsmall.so", "plugin.c -Wl,-z,lazy");
    lab.library("liblarge.so", "plugin.c -DROWS=400000");
    lab.part("libbroken.so", "-DCALLS=absent");
    lab
}

#[test]
fn a_launch_survives_an_inherited_filter() {
    loader_tests::require_own_kernel!();
    let lab = build_plugins();
    lab.compile("jail", "jail.c");
    lab.driver("liblarge.so -lm -lstdc++");
    let steps = "say:ran open:./libbroken.so open:./libsmall.so close:./libsmall.so";
    lab.run(format!("MYLD_TRACE= MYLD_CACHE=off ./driver {steps}")).through("./jail").uncached().prints("ran refused");

    // With nothing set: before there is a recording, and from one that was made outside the filter.
    lab.tool("mkdir -m 700 cache");
    let by_default = |wrapper: &str| {
        let line = format!("MYLD_CACHE_DIR={{dir}}/cache ./driver {steps}");
        lab.command(line).through(wrapper).once().exits(0).said()
    };
    assert_eq!(by_default("./jail"), "ran refused");
    lab.tool("sleep 0.1");
    lab.command("MYLD_CACHE_DIR={dir}/cache {loader} --warm ./driver").once().exits(0);
    assert_eq!(lab.dir().join("cache").read_dir().unwrap().count(), 1);
    assert_eq!(by_default("./jail"), "ran refused");
}

#[test]
fn a_failed_launch_is_explained_under_a_filter() {
    loader_tests::require_own_kernel!();
    let lab = Lab::new();
    lab.compile("jail", "jail.c");
    lab.part("gone/libleaf.so", "");
    lab.program("app", "caller.c gone/libleaf.so");
    let failed = lab.run("MYLD_TRACE= MYLD_CACHE=off ./app").through("./jail").uncached();
    failed.fails(127, "./app: error while loading shared libraries: libleaf.so");
}

#[test]
fn the_loader_goes_on_serving_a_program_that_confines_itself() {
    loader_tests::require_own_kernel!();
    let lab = build_plugins();
    lab.program("app", "later.c -Wl,-z,lazy");
    for threads in ["alone", "threaded"] {
        lab.run(format!("MYLD_TRACE= ./app {threads}")).uncached().prints("7 7");
    }
}

#[test]
fn lookups_and_the_first_use_of_tls_make_no_system_call() {
    loader_tests::require_own_kernel!();
    let lab = build_plugins();
    lab.program("app", "later.c -Wl,-z,lazy");
    lab.run("MYLD_TRACE= ./app quiet").uncached().myld_only().prints("");
}

#[test]
fn huge_pages_need_consent_and_a_burst_of_launches_and_are_used_up() {
    require!(host::can_trace(), "strace");
    let lab = build_plugins();
    lab.driver("liblarge.so -lm -lstdc++");
    lab.tool("mkdir -m 700 cache");
    lab.tool("sleep 0.1");
    lab.command("MYLD_CACHE_DIR={dir}/cache {loader} --warm ./driver").once().exits(0);
    let trace = |mode: &str| {
        let line = format!("LD_DEBUG=cache MYLD_CACHE_DIR={{dir}}/cache {mode} ./driver");
        lab.command(line).through("strace -e madvise,mremap").once().exits(0).shows("closure hit").stderr.clone()
    };
    let takes_none = |trace: String| !trace.contains("HUGEPAGE") && !trace.contains("mremap");
    assert!(takes_none(trace("MYLD_CACHE=closure")));
    loader_tests::pretend_burst(&lab.dir().join("cache"));
    assert!(takes_none(trace("")));
    loader_tests::pretend_burst(&lab.dir().join("cache"));
    // The table has 3.2 MB, which fill one huge page and not two.
    let advised = captures(r"^madvise\(\w+, (\d+), MADV_HUGEPAGE", &trace("MYLD_CACHE=closure"));
    assert_eq!(advised, ["2097152"]);
}
