//! A hit behaves as the launch that was recorded. The other topics show most of that when they run in a cached mode.

use std::collections::HashSet;

use loader_tests::{host, require};

use super::{FOLDER, files, mode, watch, with_app};

#[test]
fn resolvers_run_once_in_every_launch_and_may_change_their_answer() {
    let lab = lab!();
    lab.library("libx.so", "resolver.c");
    lab.program("app", "caller.c libx.so");
    for line in ["./app", "{loader} ./app"] {
        let app = watch(&lab, line);
        lab.tool(format!("rm -rf {FOLDER}"));
        app.records("usual 1");
        lab.write("switch", "");
        app.hits("switched 1");
        lab.tool("rm switch");
        app.hits("usual 1");
    }
}

#[test]
fn dlopen_after_a_hit_knows_the_unique_symbols() {
    let lab = lab!();
    let source = host::checkout().join("loader-tests/fixtures/symbols/unique.cc");
    lab.library("liba.so", &format!("'{}'", source.display()));
    lab.library("libb.so", &format!("'{}'", source.display()));
    lab.driver("liba.so");
    watch(&lab, "./driver open:libb.so:deepbind call:default:count call:libb.so:count").records("1 2");
}

#[test]
fn dlopen_after_a_hit_knows_each_objects_names_and_that_it_stays() {
    let lab = lab!();
    lab.part("one/libx.so", "-DNOISY");
    lab.tool("ln -s libx.so one/libalias.so");
    lab.driver("");
    let steps = "open:libalias.so:noload open:libx.so:noload close:libalias.so close:libx.so mapped:libx.so";
    let line = format!("LD_PRELOAD=libalias.so LD_LIBRARY_PATH={{dir}}/one ./driver {steps}");
    watch(&lab, &line).records("+one/x mapped -one/x");
}

#[test]
fn dlopen_after_a_hit_searches_the_rpath_of_whoever_loaded_the_caller() {
    let lab = lab!();
    lab.part("hidden/libplugin.so", "");
    lab.compile("libopener.so", "opener.c -shared -fPIC -Wl,-soname,libopener.so");
    lab.part("libx.so", "-DCALLS=open_plugin libopener.so -Wl,--disable-new-dtags,-rpath,{dir}/hidden");
    lab.program("app", "caller.c libx.so");
    watch(&lab, "./app").records("x hidden/plugin");
}

#[test]
fn a_hit_does_not_search_or_read_a_library() {
    require!(host::can_trace(), "ptrace");
    let lab = with_app(lab!());
    let app = watch(&lab, "./app").through("strace -y -o calls");
    app.prints("x");
    let searching = r"mmap.*ld\.so\.cache|open.*libc\.so.*ENOENT|pread64\(\d+<[^>]*libx\.so";
    let own_calls = || lab.tool(r#"sed -n '/^execve(".\/app"/,$p' calls"#);
    own_calls().shows(searching);
    app.hits("x");
    own_calls().shows("libx.so").lacks(searching);
}

#[test]
fn a_closure_gives_each_object_a_new_address() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = lab!();
    lab.program("app", "addresses.c -lm");
    let app = watch(&lab, "./app").in_mode("closure");
    app.launch();
    let distances: HashSet<i64> = (0..8)
        .map(|_| {
            let outcome = app.launch();
            let addresses: Vec<i64> =
                outcome.shows("closure hit").stdout.lines().map(|it| it.parse().unwrap()).collect();
            addresses[0] - addresses[1]
        })
        .collect();
    assert!(distances.len() > 4, "{distances:?}");
}

#[test]
fn launches_that_must_see_each_step_bypass_the_cache() {
    let lab = with_app(lab!());
    lab.library("libauditor.so", "auditor.c");
    lab.program("audited", "caller.c libx.so -Wl,--audit={dir}/libauditor.so");
    watch(&lab, "./app").records("x");
    for line in [
        "LD_AUDIT={dir}/libauditor.so ./app",
        "./audited",
        "LD_PROFILE=libx.so LD_PROFILE_OUTPUT={dir} ./app",
        "LD_TRACE_LOADED_OBJECTS=1 ./app",
        "{loader} --list ./app",
        "LD_DEBUG=cache,libs ./app",
    ] {
        watch(&lab, line).launch().exits(0).shows("skipped").lacks(r"cache: \w+ (hit|recorded)");
    }
    assert_eq!(files(&lab).len(), 1);
    watch(&lab, "LD_DEBUG=cache,statistics ./app").launch().shows(&format!("{} hit", mode()));
    watch(&lab, "MYLD_TRACE={dir}/trace ./app").hits("x");
}

#[test]
fn a_launch_that_warns_does_so_every_time() {
    let lab = with_app(lab!());
    for _ in 0..3 {
        watch(&lab, "LD_PRELOAD=libabsent.so ./app").launch().exits(0).shows("cannot be preloaded");
    }
}

#[test]
fn gdb_debugs_a_hit() {
    require!(host::can_trace(), "ptrace");
    let lab = lab!();
    lab.part("libx.so", "-g");
    lab.program("app", "caller.c libx.so -g");
    watch(&lab, "./app").records("x");
    let gdb = "gdb -nx -batch -iex 'set debuginfod enabled off' -ex 'set breakpoint pending on' -ex 'break who' \
               -ex 'set disable-randomization off' -ex run -ex backtrace -ex continue ./app";
    let outcome = watch(&lab, gdb).launch();
    outcome
        .shows(&format!("{} hit$", mode()))
        .shows(r"^#0 +who .*part\.c")
        .shows("^#1 .* main")
        .shows("exited normally");
}

#[test]
fn valgrind_checks_a_hit() {
    let lab = lab!();
    lab.library("libx.so", "overrun.c -g -O0");
    lab.program("app", "caller.c libx.so");
    let checked = watch(&lab, "valgrind {loader} ./app");
    checked.launch().shows("recorded$");
    checked.launch().shows(r"cache: \w+ hit").shows("Invalid read of size 1\n.*who").shows("SUMMARY: 1 errors");
}
