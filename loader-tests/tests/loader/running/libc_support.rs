//! What libc and the C++ runtime expect the loader to have set up.

use loader_tests::processor::either;
use loader_tests::{Lab, captures, host, require};

fn lab_with(arguments: &str) -> Lab {
    let lab = Lab::new();
    lab.program("app", arguments);
    lab
}

#[test]
fn the_main_thread_is_a_full_thread() {
    loader_tests::require_own_kernel!();
    lab_with("main_thread.c").run("./app").prints("locks stack robust joined");
}

#[test]
fn a_change_of_group_reaches_every_thread() {
    require!(host::is_root(), "root");
    lab_with("set_group.c").run("./app").prints("main thread has group 1");
}

#[test]
fn a_fork_child_can_start_threads_and_load_libraries() {
    lab_with("fork.c").run("./app").prints("child ok child ok");
}

#[test]
fn exceptions_cross_libraries() {
    let lab = lab_with("catcher.cc -lstdc++");
    lab.library("libthrower.so", "thrower.cc -lstdc++");
    lab.run("./app").prints("unwound caught thrown unwound caught thrown");
    lab.program("app", "catcher.cc -lstdc++ libthrower.so -fno-pie -no-pie -static-libgcc");
    lab.run("./app").prints("unwound caught thrown unwound caught thrown");
}

/// libc loads libgcc_s for both by its internal dlopen.
#[test]
fn cancellation_and_backtraces_unwind() {
    lab_with("unwind.c -rdynamic").run("./app").prints("cleaned cancelled main is in the backtrace");
}

#[test]
fn nss_and_iconv_modules_load() {
    lab_with("modules.c").run("./app").prints("root a4 gconv=1 nss=1");
}

#[test]
fn libc_picks_the_same_string_functions_and_sees_the_same_processor() {
    let lab = lab_with("processor.c -lm");
    let masks = ["hwcaps=", "hwcaps=-AVX512F,-AVX512VL", "hwcaps=-AVX2,-FMA,-AVX512F,-AVX512VL,-ERMS"];
    for mask in either(masks, ["name=", "name=a64fx", "name=emag"]) {
        let launch = lab.run(format!("GLIBC_TUNABLES=glibc.cpu.{mask} ./app"));
        launch.agrees(|it| it.exits(0).shows("^memcpy 0x").shows(either("^SSE2 1", "^getauxval")).stdout.clone());
    }
}

#[test]
fn copies_of_every_size_are_right() {
    lab_with("copies.c").run("./app").prints("copied");
}

#[test]
fn clocks_make_no_system_calls() {
    require!(host::can_trace(), "ptrace");
    let lab = lab_with("clocks.c");
    let strace = "strace -e trace=clock_gettime,clock_getres,gettimeofday,time,getcpu";
    let native = lab.tool(format!("{strace} ./app"));
    require!(captures(r"^(\w+)\(", &native.stderr).is_empty(), "a clock source that the vDSO can read");
    // Before main, the loader reads the clock for its cache and its trace.
    let launch = lab.run("./app").through(strace);
    launch.check(|it| it.exits(0).shows("^clocks agree$").shows("^main$").lacks(r"^main\n\w+\("));
}

#[test]
fn restartable_sequences_are_registered_unless_turned_off() {
    let lab = lab_with("rseq.c");
    require!(lab.tool("./app").said() != "unregistered", "a kernel with rseq");
    lab.run("./app").prints("registered in both threads");
    lab.run("GLIBC_TUNABLES=glibc.pthread.rseq=0 ./app").prints("unregistered");
}

#[test]
fn the_rseq_area_grows_with_the_kernels_from_glibc_2_41() {
    require!(host::can_trace(), "ptrace");
    let lab = lab_with("rseq_area.c");
    lab.compile("later_kernel", "later_kernel.c");
    let auxv = lab.tool("env LD_SHOW_AUXV=1 true").stdout;
    require!(auxv.contains("AT_RSEQ_ALIGN") || auxv.contains("(0x1c)"), "a kernel with AT_RSEQ_ALIGN");
    for (size, align) in [(33, 64), (200, 256)] {
        let launch = lab.run("./app").through(&format!("./later_kernel {size} {align}"));
        let sizes = launch.agrees(|it| it.exits(0).said());
        assert_eq!(sizes[0] == size.to_string(), host::glibc_release() >= 41);
    }
}
