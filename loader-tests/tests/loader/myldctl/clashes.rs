//! Symbol clashes in `myldctl check`, and clashes and crashes in `myldctl why --failures`.

use loader_tests::{Lab, Outcome, captures, host, require};
use serde_json::{Value, json};

fn myldctl(lab: &Lab, arguments: &str) -> Outcome {
    lab.try_tool(format!("{} {arguments}", host::myldctl().display()))
}

fn why(lab: &Lab, arguments: &str) -> Outcome {
    myldctl(lab, &format!("why --failures --loader {} {arguments}", host::loader().display()))
}

/// The kinds of the clashes that `check` finds, with MYLD_ISOLATE set to `isolated`.
fn clashes(lab: &Lab, isolated: &str, arguments: &str) -> Vec<String> {
    let report =
        lab.tool(format!("env MYLD_ISOLATE={isolated} {} check --json {arguments}", host::myldctl().display()));
    captures(r#""kind": "(split-interface|duplicate-variable|two-runtimes)""#, &report.stdout)
}

/// Expects one clash, and none once the isolation that its fix names is in force.
#[track_caller]
fn assert_curable(lab: &Lab, kind: &str, arguments: &str) -> Outcome {
    assert_eq!(clashes(lab, "", arguments), [kind]);
    let outcome = myldctl(lab, &format!("check {arguments}"));
    let patterns = captures("fix: .*MYLD_ISOLATE=([^;]*);", &outcome.stdout);
    assert_eq!(clashes(lab, &patterns[0], arguments), [""; 0]);
    outcome
}

/// `./driver` has the old release inside, and libplugin.so needs the new one.
fn with_two_releases() -> Lab {
    let lab = Lab::new();
    lab.library("libtls.so.3", "tls.c -DNEW");
    lab.library("libplugin.so", "tls_user.c libtls.so.3");
    lab.driver("tls.c -rdynamic");
    lab
}

const CRASHING: &str = "./driver open:libplugin.so call:libplugin.so:start";

#[test]
fn a_copy_inside_the_host_splits_an_interface() {
    let lab = with_two_releases();
    let arguments = "--host ./driver libplugin.so";
    assert_curable(&lab, "split-interface", arguments).exits(0).shows(
        "^warning: ./driver and .*libtls.so.3 have copies.*\n  driver serves libplugin.so with SSL_new\n  \
         but libtls.so.3 still serves SSL_initial\n  effect: .*\n  fix: .*MYLD_ISOLATE=libplugin.so;.* hide the copy in driver",
    );
    myldctl(&lab, &format!("check --strict {arguments}")).exits(1);
    lab.run(format!("MYLD_ISOLATE=libplugin.so {CRASHING}")).myld_only().prints("n");
    // To drop a library whose place the host has taken would be no cure.
    lab.library("libplugin.so", "tls_user.c -DWHOLLY libtls.so.3");
    assert_curable(&lab, "split-interface", arguments).shows("takes the place of").lacks("libtls.so.3 is unused");
}

#[test]
fn two_releases_clash_under_any_names() {
    for (old, flags) in [("libtls.so.1", "-DWHOLLY"), ("libtls.so.1", ""), ("libother.so", "")] {
        let lab = with_two_releases();
        lab.library(old, "tls.c");
        lab.library("libplugin.so", &format!("tls_user.c {flags} libtls.so.3"));
        lab.driver(&format!("{old} libplugin.so"));
        assert_curable(&lab, "split-interface", "./driver");
        // The program itself cannot be isolated.
        lab.driver(&format!("tls_user.c {old} libtls.so.3"));
        myldctl(&lab, "check ./driver").shows("references are split").lacks("MYLD_ISOLATE");
    }
}

#[test]
fn a_plugins_own_copy_is_cured_by_hiding_it() {
    let lab = with_two_releases();
    lab.library("libplugin.so", "tls_user.c tls.c -DNEW");
    let arguments = "--host ./driver libplugin.so";
    assert_curable(&lab, "split-interface", arguments).shows("hide the copy in libplugin.so with -Wl,--exclude-libs");
    lab.compile("tls.o", "tls.c -DNEW -c -fPIC");
    lab.tool("ar rc libtls.a tls.o");
    lab.library("libplugin.so", "tls_user.c {dir}/libtls.a -Wl,--exclude-libs,ALL");
    assert_eq!(clashes(&lab, "", arguments), [""; 0]);
    lab.run(CRASHING).prints("n");
}

#[test]
fn a_plugins_own_copy_may_be_replaced_wholly() {
    let lab = with_two_releases();
    let arguments = "--host ./driver libplugin.so";
    lab.library("libplugin.so", "tls_user.c -DWHOLLY tls.c -DPATCHED");
    assert_curable(&lab, "split-interface", arguments).shows("takes the place of");
    lab.library("libplugin.so", "tls_user.c -DWHOLLY tls.c");
    assert_eq!(clashes(&lab, "", arguments), [""; 0]);
}

#[test]
fn a_programs_own_library_is_not_to_be_isolated() {
    let lab = with_two_releases();
    lab.tool("cp driver tls3.1");
    myldctl(&lab, "check --host ./tls3.1 libplugin.so").shows("fix: link no plug-in to libtls.so.3").lacks("ISOLATE");
}

#[test]
fn one_fix_cures_every_plugin_of_a_clash() {
    let lab = with_two_releases();
    lab.library("libsecond.so", "tls_user.c libtls.so.3");
    why(&lab, "-- ./driver open:libplugin.so open:libsecond.so")
        .shows("MYLD_ISOLATE=libplugin.so:libsecond.so;")
        .shows("^1 clash;");
}

#[test]
fn a_dispatcher_has_the_names_of_the_layer_that_it_opens() {
    let lab = Lab::new();
    lab.library("libtls_core.so", "tls.c -DNEW");
    lab.library("libplugin.so", "tls_user.c libtls_core.so");
    for (opener, found) in [("", 1), ("../isolation/opener.c", 0)] {
        lab.library("libtls_rt.so", &format!("tls.c {opener}"));
        lab.driver("libtls_rt.so libplugin.so");
        assert_eq!(clashes(&lab, "", "./driver").len(), found);
    }
}

#[test]
fn a_variable_clashes_if_both_files_construct_it() {
    let lab = Lab::new();
    for (source, name) in [("units.cc -O0", "unit_names"), ("units.cc -O2", "unit_names"), ("registry.c", "registry")] {
        ["libone.so", "libtwo.so"].iter().for_each(|name| lab.library(name, &format!("{source} -lstdc++ -s")));
        for program in ["libone.so libtwo.so", &format!("{source} libtwo.so -lstdc++")] {
            lab.driver(program);
            assert_curable(&lab, "duplicate-variable", "./driver").shows(&format!("of both use {name}"));
        }
    }
    ["one", "two"]
        .iter()
        .for_each(|it| lab.library(&format!("lib{it}.so"), &format!("units.cc -DPLAIN -DNAME={it} -lstdc++")));
    lab.driver("libone.so libtwo.so");
    assert_eq!(clashes(&lab, "", "./driver"), [""; 0]);
}

#[test]
fn two_openmp_runtimes_clash_if_both_are_used() {
    let lab = Lab::new();
    lab.library("libgomp-1a.so", "openmp.c");
    lab.library("libomp.so", "openmp.c -DLLVM");
    lab.library("libgcc_built.so", "parallel.c -DFORK=GOMP_parallel libgomp-1a.so");
    lab.library("libclang_built.so", "parallel.c -DFORK=__kmpc_fork_call libomp.so");
    lab.driver("libgcc_built.so");
    assert_curable(&lab, "two-runtimes", "--host ./driver libclang_built.so").shows("two OpenMP runtimes");
    lab.driver("libclang_built.so");
    assert_eq!(clashes(&lab, "", "--host ./driver libgcc_built.so"), [""; 0]);
    lab.driver("");
    let both = "libgcc_built.so libclang_built.so";
    assert_eq!(clashes(&lab, "", &format!("--host ./driver {both}")), ["two-runtimes"]);
    assert_eq!(clashes(&lab, "", both), [""; 0]);
    why(&lab, "-- ./driver open:libgcc_built.so open:libclang_built.so").shows("two OpenMP runtimes").lacks("ISOLATE");
    why(&lab, "-- ./driver open:libgcc_built.so:global open:libclang_built.so").shows("MYLD_ISOLATE=libclang_built.so");
    why(&lab, "-- ./driver open:libgcc_built.so close:libgcc_built.so open:libclang_built.so").shows("^no load failed");
}

#[test]
fn a_static_cxx_runtime_shares_unique_symbols_with_the_other() {
    let lab = Lab::new().with_compiler("g++");
    lab.library("libstatic.so", "stream.cc -static-libstdc++");
    lab.library("libhidden.so", "stream.cc -static-libstdc++ -Wl,--exclude-libs,ALL");
    lab.program("host", "stream.cc -Wl,--defsym=main=format");
    assert_curable(&lab, "two-runtimes", "--host ./host libstatic.so")
        .shows("two C.. runtimes")
        .shows("unique symbols");
    assert_eq!(clashes(&lab, "", "--host ./host libhidden.so"), [""; 0]);
}

#[test]
fn deliberate_interposition_is_no_clash() {
    let lab = with_two_releases();
    lab.library("libold.so", "tls.c");
    lab.library("liballoc.so", "allocator.c");
    for name in ["one", "two"] {
        lab.library(&format!("lib{name}.so"), &format!("shared_code.cc -std=c++17 -DNAME={name} liballoc.so -lstdc++"));
    }
    lab.part("libhook.so", "-DDEFINES=SSL_new");
    lab.driver("allocator.c -rdynamic libhook.so libone.so libtwo.so libplugin.so");
    assert_eq!(clashes(&lab, "", "./driver"), [""; 0]);
    let check = format!("{} check ./driver", host::myldctl().display());
    lab.tool(format!("env LD_PRELOAD={{dir}}/libold.so {check}")).lacks("copies of");
}

#[test]
fn a_crash_is_traced_to_its_clash() {
    require!(host::can_trace(), "ptrace");
    let lab = with_two_releases();
    why(&lab, &format!("-- {CRASHING}")).exits(139).lacks("no load failed").shows(
        "^crashed: {dir}/driver died of SIGSEGV at address 0x0\n  it was in SSL_initial of {dir}/libtls.so.3\n  \
         libtls.so.3 is involved in the clash of .*driver and .*libtls.so.3\n  fix: .*MYLD_ISOLATE=libplugin.so",
    );
    let report: Value =
        serde_json::from_str(&why(&lab, &format!("--json -- sh -c '{CRASHING}; true'")).stdout).unwrap();
    assert_eq!((&report["status"], &report["crashes"][0]["signal"]), (&json!(0), &json!(libc::SIGSEGV)));
    assert_eq!(report["crashes"][0]["clashes"], json!([report["clashes"][0]["cause"]]));
    assert_eq!(report["clashes"][0]["symbols"][0]["name"], "SSL_new");
    why(&lab, &format!("-- env MYLD_ISOLATE=libplugin.so {CRASHING}")).exits(0).shows("^no load failed");
    why(&lab, "-- ./driver open:libplugin.so:deepbind").exits(0).shows("^no load failed");
    why(&lab, &format!("-- sh -c '{CRASHING}; rm libtls.so.3'")).shows("libtls.so.3 is involved in the clash");
}

#[test]
fn a_crash_names_a_closed_or_overwritten_library() {
    require!(host::can_trace(), "ptrace");
    let lab = Lab::new();
    lab.library("libvictim.so", "leaves_callback.c");
    lab.program("app", "victim.c");
    for way in ["closed", "handled", "given-up", "forked", "forked-twice", "closed-in-child"] {
        why(&lab, &format!("-- ./app {way}"))
            .shows("^  it jumped to on_signal of {dir}/libvictim.so, which dlclose had");
    }
    why(&lab, "--no-ptrace -- ./app closed").exits(139).shows("SIGSEGV\n.*dlclose had unloaded {dir}/libvictim.so");
    why(&lab, "-- ./app aborts").exits(134).shows("its stack has .*{dir}/app.*\n  the loader knows of no clash");
    why(&lab, "-- ./app overwritten").shows("SIGBUS").shows("^  {dir}/libvictim.so was overwritten in place");
    why(&lab, "-- sh -c 'kill $$'").exits(143).shows("died of SIGTERM").lacks("no load failed");
}

#[test]
fn a_debugger_can_still_trace() {
    require!(host::can_trace(), "ptrace");
    let lab = Lab::new();
    lab.program("debugger", "traces.c");
    assert_eq!(why(&lab, "-- sh -c './debugger; true'").exits(0).stderr, "0\n");
}

#[test]
fn a_missing_interpreter_is_named() {
    let lab = Lab::new();
    lab.compile("stranded", "driver.c -Wl,--dynamic-linker=/absent/ld.so");
    lab.compile("foreign", "driver.c -Wl,--dynamic-linker=/absent/ld-musl-x.so.1");
    lab.write("script", "#!/absent/python\n");
    for (program, start) in [("stranded", "myld has stood in"), ("foreign", "the kernel"), ("script", "the kernel")] {
        for command in [format!("./{program}"), format!("sh -c './{program}; true'")] {
            let words = format!("^error: the interpreter of .*{program} is missing: /absent/.*\n  {start}");
            why(&lab, &format!("-- {command}")).shows(&words).lacks("no load failed");
        }
    }
}
