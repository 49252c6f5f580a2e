//! Loading and unloading while the rest of the process is busy. qemu-user itself can deadlock when it forks then.

use loader_tests::processor::{TLS_CALLS, TLS_DESCRIPTORS};
use loader_tests::{Lab, host, require, require_own_kernel};

fn build_race() -> Lab {
    let lab = Lab::new();
    lab.part("libshared.so", "");
    for (index, flags) in [TLS_CALLS, TLS_DESCRIPTORS].into_iter().enumerate() {
        lab.library(&format!("libplugin{index}.so"), &format!("plugin.cc libshared.so -lstdc++ {flags}"));
    }
    // Without __cxa_finalize, whose lock in libc a child can inherit held under any loader.
    lab.part("libquiet.so", "-nostartfiles");
    lab.program("app", "race.cc -lstdc++");
    lab
}

/// libtls.so's `use` touches its dynamic TLS.
fn with_tls_library() -> Lab {
    let lab = Lab::new();
    lab.write("tls.c", "__thread int count; void use(void) { count++; }");
    lab.library("libtls.so", &format!("tls.c {TLS_CALLS}"));
    lab
}

#[test]
fn dlopen_and_dlclose_race_threads_exceptions_and_fork() {
    build_race().run("./app").prints("finished");
}

/// Under glibc such a child can inherit a held lock or a half-edited list.
#[test]
fn a_child_forked_in_the_midst_of_it_can_use_the_loader() {
    build_race().run("./app load-in-child").myld_only().prints("finished");
}

#[test]
fn fork_closes_no_cycle_of_waits() {
    require_own_kernel!();
    let lab = with_tls_library();
    lab.part("libquiet.so", "");
    lab.program("app", "fork_cycles.c");
    for scenario in ["open", "close", "stream-tls", "stream-thread", "stream-open"] {
        lab.run(format!("./app {scenario}")).prints("finished");
        lab.run(format!("./app {scenario} load-in-child")).myld_only().prints("finished");
    }

    lab.library("libcycles.so", "fork_cycles.c");
    lab.program("apart", "in_namespace.c");
    lab.run("./apart stream-tls").prints("finished");
}

/// Under glibc a child that goes on finds the loader's lock held by its parent's thread.
#[test]
fn a_signal_handler_can_fork_while_its_thread_is_in_the_loader() {
    let lab = Lab::new();
    ["libquiet.so", "libother.so"].iter().for_each(|name| lab.part(name, ""));
    lab.program("app", "fork_in_handler.c");
    lab.run("./app").myld_only().prints("finished");
    lab.run("./app after-a-thread").myld_only().prints("finished");
}

#[test]
fn a_signal_handler_can_fork_while_its_thread_starts_another() {
    require_own_kernel!();
    let lab = Lab::new();
    lab.library("libstatic.so", "../tls/variables.c -ftls-model=initial-exec");
    lab.program("app", "fork_in_creator.c");
    lab.run("./app").myld_only().prints("finished");
}

#[test]
fn a_child_does_not_wait_for_a_constructor_that_the_fork_left_behind() {
    let lab = Lab::new();
    lab.library("libslow.so", "fork_while_waiting.c -DLIBRARY");
    lab.program("app", "fork_while_waiting.c -rdynamic");
    lab.run("./app").prints("finished");
}

#[test]
fn fork_gets_on_with_a_leak_checker_whether_or_not_that_locks_for_it() {
    let lab = with_tls_library();
    lab.program("app", "leak_checker.c -rdynamic");
    lab.run("./app").myld_only().prints("1 region");
    lab.program("app", "old_leak_checker.c -rdynamic");
    lab.run("./app").myld_only().prints("finished");
}

#[test]
fn a_jump_out_of_a_lookup_stalls_no_later_load() {
    require!(host::glibc_release() >= 35, "_dl_find_object");
    let lab = Lab::new();
    ["libplugin.so", "libother.so"].iter().for_each(|name| lab.part(name, ""));
    lab.program("app", "jump_out.c -Wl,-z,now");
    lab.run("./app unwinder").prints("finished");
    // glibc's dlsym would keep its lock.
    lab.run("./app dlsym").myld_only().prints("finished");
}
