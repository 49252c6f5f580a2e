//! A program has as much of each stack as under glibc's loader.

use loader_tests::processor::{TLS_CALLS, TLS_DESCRIPTORS};
use loader_tests::{Lab, Outcome, host};

#[test]
fn static_tls_takes_as_much_of_a_threads_stack_as_under_glibc() {
    let lab = Lab::new();
    for (name, size, alignment) in [("a", 8, 8), ("b", 40, 512), ("d", 100, 16)] {
        lab.library(&format!("lib{name}.so"), &format!("../tls/variables.c -DSIZE={size} -DALIGNMENT={alignment}"));
    }
    lab.program("plain", "room.c");
    lab.program("padded", "room.c liba.so libb.so libd.so");
    for line in ["./plain", "./padded", "GLIBC_TUNABLES=glibc.rtld.nns=1:glibc.rtld.optional_static_tls=9000 ./plain"] {
        lab.run(line).agrees(|it| it.exits(0).shows(r"\A\d+\n\d+ \d+\n\z").said());
    }
}

/// Compares the bytes of a coroutine's stack that each step of `depth.c` takes. `steps` have what they may add.
fn assert_no_deeper(lab: &Lab, steps: &[(&str, usize)]) {
    let depths = |outcome: &Outcome| -> Vec<usize> {
        outcome.exits(0).stdout.lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    };
    lab.program("app", "depth.c -Wl,-z,now");
    for variables in ["", "THREADED=1", "THREADED=1 LOCAL=1", "THREADED=1 LOCAL=1 SIGNAL=1"] {
        let arguments: Vec<&str> = steps.iter().map(|(step, _)| *step).collect();
        let line = format!("{variables} GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0 ./app {}", arguments.join(" "));
        let glibc = depths(&lab.tool(format!("env {line}")));
        assert_eq!(glibc.len(), steps.len());
        for outcome in lab.run(format!("MYLD_TRACE= {line}")).uncached().outcomes() {
            for ((&(step, allowance), ours), glibc) in steps.iter().zip(depths(&outcome)).zip(&glibc) {
                assert!(ours <= glibc + allowance, "{step} takes {ours} bytes, and {glibc} under glibc");
            }
        }
    }
}

#[test]
fn loading_takes_no_more_of_a_coroutines_stack() {
    let lab = Lab::new();
    lab.library("libplugin.so", "plugin.c");
    let steps = ["open:libplugin.so", "find:use_tls", "close", "refuse:libabsent.so", "refuse:./app"];
    let by_libc = ["backtrace", "iconv:ISO-8859-2"];
    assert_no_deeper(&lab, &steps.into_iter().chain(by_libc).map(|step| (step, 0)).collect::<Vec<_>>());
}

#[test]
fn a_first_use_takes_no_more_of_a_coroutines_stack() {
    /// Dynamic TLS takes so little that one frame which the compiler lays out differently shows.
    const FRAME: usize = 128;
    loader_tests::require_x86_64!();
    let lab = Lab::new();
    lab.library("liblazy.so", "plugin.c -Wl,-z,lazy");
    lab.library("libcalls.so", &format!("plugin.c {TLS_CALLS}"));
    lab.library("libdescriptors.so", &format!("plugin.c {TLS_DESCRIPTORS}"));
    assert_no_deeper(&lab, &[("open:liblazy.so", 0), ("find:bind_lazily", 0), ("call", 0)]);
    assert_no_deeper(&lab, &[("bind:libcalls.so", 0), ("find:use_tls", 0), ("call", FRAME)]);
    // Before 2.40, glibc does not save the xmm registers, as a descriptor's function must.
    let saved = if host::glibc_release() < 40 { 384 + FRAME } else { 0 };
    assert_no_deeper(&lab, &[("bind:libdescriptors.so", 0), ("find:use_tls", 0), ("call", saved)]);
}

#[test]
fn a_collector_finds_a_loading_thread_on_its_own_stack() {
    let lab = Lab::new();
    lab.library("libplugin.so", "plugin.c");
    lab.program("app", "collector.c");
    lab.run("./app").prints("always on its own");
}

#[test]
fn a_launch_fits_the_least_stack_that_glibcs_does() {
    loader_tests::require_own_kernel!();
    loader_tests::require_x86_64!();
    let lab = Lab::new();
    lab.write("empty.c", "int main(void) { return 7; }");
    lab.program("app", "empty.c");
    lab.run("./app").through("prlimit --stack=24576").check(|it| it.exits(7));
}
