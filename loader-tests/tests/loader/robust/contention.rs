//! All that can touch the loader, at once and for long.

use loader_tests::processor::{TLS_CALLS, TLS_DESCRIPTORS};
use loader_tests::{Lab, Outcome, captures, host, require_own_kernel};

use super::{execute, is_long, myld, report, short_or_long};

fn build_libraries() -> Lab {
    let lab = Lab::new();
    lab.library("libtls.so", "tls.c");
    lab.part("libbroken.so", "-DCALLS=absent tls.c");
    lab
}

fn growth_in_kib(outcome: &Outcome) -> i64 {
    println!("{outcome}");
    captures(r"grew by (-?\d+) KiB", &outcome.exits(0).stdout)[0].parse().unwrap()
}

#[test]
fn cycles_race_exceptions_threads_forks_and_signals() {
    require_own_kernel!();
    let lab = build_libraries();
    lab.library("libadd.so", "add_one.c");
    for (number, dialect) in [TLS_CALLS, TLS_DESCRIPTORS].repeat(2).into_iter().enumerate() {
        let sibling = if number == 3 { "libplugin0.so -Wl,-Bsymbolic" } else { "" };
        let arguments = format!("plugin.cc -DNUMBER={number} {dialect} {sibling} libadd.so -lstdc++");
        lab.library(&format!("libplugin{number}.so"), &arguments);
    }
    lab.program("app", "contention.cc libadd.so -lstdc++");
    let cycles = short_or_long(4000, 100_000);
    let run = |loader, seconds| {
        execute(&lab.dir(), seconds, &format!("LD_BIND_NOT=1 MALLOC_ARENA_MAX=1 {loader} ./app {cycles}"))
    };
    let outcome = run(myld(), short_or_long(120, 900));
    // What threads hold at one time varies. A leak of the smallest block in each cycle would be 1.2 MB.
    assert!(growth_in_kib(&outcome) < 512);
    if is_long() {
        let glibc = run(host::SYSTEM_LOADER, 120);
        report(&format!("{cycles} racing cycles: myld: {}; glibc:\n{glibc}", outcome.said()));
    }
}

#[test]
fn memory_does_not_grow_with_the_cycles() {
    require_own_kernel!();
    let lab = build_libraries();
    lab.program("app", "cycles.c");
    assert!(growth_in_kib(&execute(&lab.dir(), 120, &format!("{} ./app", myld()))) <= 8);
}
