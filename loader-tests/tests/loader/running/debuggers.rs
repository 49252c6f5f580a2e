//! Debuggers, checkers and profilers, on programs whose PT_INTERP is the loader.

use loader_tests::{Lab, captures, host, require};

const GDB: &str = "gdb -nx -batch -iex 'set debuginfod enabled off'";

/// `./app FUNCTION` opens a plugin in a second thread and calls that function.
fn build_host(compiler: &'static str, flags: &str) -> Lab {
    let lab = Lab::new().with_compiler(compiler);
    lab.library("libplugin.so", &format!("plugin.c -g -O0 {flags}"));
    lab.program("app", &format!("host.c -g -O0 {flags}"));
    lab
}

#[test]
fn gdb_stops_in_opened_code_and_reads_thread_locals() {
    require!(host::can_trace(), "ptrace");
    let steps = "-ex 'set breakpoint pending on' -ex 'break harmless' -ex run -ex 'print in_plugin' \
                 -ex 'print in_host' -ex 'print errno' -ex backtrace -ex 'info sharedlibrary' -ex continue";
    build_host("gcc", "").command(format!("{GDB} {steps} --args ./app harmless")).without_image().check(|it| {
        it.shows(r"hit Breakpoint 1(\.\d)?, harmless")
            .shows(r"^\$1 = 12\n\$2 = 34\n\$3 = 56$")
            .shows(r"#1 .* in visit ")
            .shows("Yes +.*libplugin.so")
            .shows("exited normally")
            .lacks("Unable to find dynamic linker breakpoint")
    });
}

/// With randomization on, so that an image serves the launch.
#[test]
fn gdb_steps_through_a_librarys_first_call() {
    require!(host::can_trace(), "ptrace");
    let lab = Lab::new();
    lab.write("outer.c", "void who(void);\nvoid outer(void) { who(); }");
    lab.part("libinner.so", "-g -O0");
    lab.library("libouter.so", "outer.c -g -O0 -Wl,-z,lazy libinner.so");
    lab.program("app", "caller.c -DCALLS=outer libouter.so");
    let steps = "-ex 'set disable-randomization off' -ex 'set breakpoint pending on' -ex 'break outer' -ex run \
                 -ex step -ex backtrace";
    lab.command(format!("{GDB} {steps} ./app")).check(|it| it.shows(r"^#0 +who \(\).*\n#1 .* in outer "));
}

#[test]
fn gdb_attaches_and_reads_a_core_file() {
    require!(host::can_trace(), "ptrace");
    let lab = build_host("gcc", "");
    // Only the scripts name it, and a root without it is to skip this test.
    lab.tool("gdb --version");
    let inspect = "-ex 'thread apply all -s print in_plugin' -ex 'thread apply all backtrace'";
    lab.write("attach", format!("#!/bin/sh\nexec {GDB} {inspect} -ex 'gcore dump' -p \"$1\"\n"));
    lab.write("examine", format!("#!/bin/sh\nexec {GDB} {inspect} ./app dump\n"));
    for line in ["./app summon_debugger", "sh -c './app summon_debugger >/dev/null 2>&1 && ./examine'"] {
        lab.command(line).check(|it| it.exits(0).shows(r"^\$\d = 12$").shows(r"in summon_debugger \(\) at"));
    }
}

#[test]
fn valgrind_finds_the_bug_and_nothing_else() {
    let lab = build_host("gcc", "");
    lab.command("valgrind --leak-check=full ./app overrun")
        .uncached()
        .check(|it| it.shows("Invalid read of size 1\n.*overrun").shows("ERROR SUMMARY: 1 errors from 1 contexts"));
    // Valgrind finds fault with glibc's own reading of `$ORIGIN`.
    lab.command("valgrind ./app open_on_small_stack main")
        .uncached()
        .myld_only()
        .check(|it| it.exits(0).shows("ERROR SUMMARY: 0 errors"));
}

fn assert_address_sanitizer_works(compiler: &'static str) {
    let lab = build_host(compiler, "-fsanitize=address");
    let options = format!("ASAN_OPTIONS=detect_leaks={}", u8::from(host::can_trace()));
    lab.run(format!("{options} ./app harmless")).prints("done");
    lab.command("./app overrun")
        .check(|it| it.exits(1).shows("heap-buffer-overflow").shows("#0 .*(overrun|libplugin)"));
}

fn assert_thread_sanitizer_works(compiler: &'static str) {
    // Older runtimes cannot cope with the widest randomization of newer kernels.
    let has_usual_range = std::fs::read("/proc/sys/vm/mmap_rnd_bits").is_ok_and(|bits| bits == b"28\n");
    let layout = if has_usual_range { "" } else { "setarch -R" };
    let lab = build_host(compiler, "-fsanitize=thread");
    require!(lab.try_tool(format!("{layout} ./app harmless")).status == 0, "a kernel on which TSan runs");
    let launch = |line| match has_usual_range {
        true => lab.command(line),
        false => lab.command(line).through(layout).without_image(),
    };
    launch("./app harmless").prints("done");
    launch("./app detach_in_turn main").prints("done");
    launch("./app race").check(|it| it.exits(66).shows("data race").shows("libplugin"));
}

fn assert_leak_sanitizer_works(compiler: &'static str) {
    require!(host::can_trace(), "ptrace");
    let lab = build_host(compiler, "-fsanitize=leak");
    lab.command("./app keep_in_tls main").prints("done");
    lab.command("./app leak").check(|it| it.exits(23).shows(r"LeakSanitizer: 777 byte\(s\) leaked in 1 alloc"));
}

macro_rules! sanitizers {
    ($($name:ident: $assertion:ident($compiler:literal),)*) => {$(
        #[test]
        fn $name() {
            $assertion($compiler);
        }
    )*};
}

sanitizers! {
    asan_from_gcc: assert_address_sanitizer_works("gcc"),
    asan_from_clang: assert_address_sanitizer_works("clang"),
    tsan_from_gcc: assert_thread_sanitizer_works("gcc"),
    tsan_from_clang: assert_thread_sanitizer_works("clang"),
    lsan_from_gcc: assert_leak_sanitizer_works("gcc"),
    lsan_from_clang: assert_leak_sanitizer_works("clang"),
}

#[test]
fn perf_attributes_samples_to_an_opened_library() {
    let lab = build_host("gcc", "");
    let record = "perf record --quiet --no-buildid --no-bpf-event -e cpu-clock:u -o samples";
    require!(lab.try_tool(format!("{record} true")).status == 0, "perf events");
    lab.command(format!("sh -c '{record} ./app spin && perf report --stdio -i samples'"))
        .check(|it| it.exits(0).shows(r"libplugin.so +\[\.\] spin"));
}

#[test]
fn ltrace_sees_library_calls() {
    require!(host::can_trace(), "ptrace");
    let lab = build_host("gcc", "");
    lab.command("ltrace -e dlopen -x harmless ./app harmless main")
        .check(|it| it.exits(0).shows(r#"dlopen\("#).shows(r"harmless@libplugin.so\("));
}

fn build_rendezvous() -> Lab {
    let lab = Lab::new();
    lab.part("libinner.so", "");
    lab.part("libouter.so", "libinner.so");
    lab.part("libagent.so", "-DNOISY");
    lab.program("app", "rendezvous.c -g");
    lab
}

#[test]
fn each_stop_for_debuggers_shows_the_link_maps_that_glibcs_does() {
    require!(host::can_trace(), "ptrace");
    let (lab, script) = (build_rendezvous(), host::checkout().join("loader-tests/fixtures/debuggers/stops.gdb"));
    lab.command(format!("{GDB} -x {} ./app", script.display())).without_image().agrees(|it| {
        let stops = captures(r"^(state \d:.*)$", &it.shows("^done$").stdout);
        assert_eq!(stops.len(), 6);
        stops
    });
}

#[test]
fn an_injector_can_open_a_library_from_a_new_thread_at_the_launchs_last_stop() {
    require!(host::can_trace(), "ptrace");
    let steps = "-ex starti -ex 'break _dl_debug_state' -ex continue -ex continue -ex delete -ex 'jump *inject'";
    let lab = build_rendezvous();
    lab.command(format!("{GDB} {steps} ./app")).without_image().check(|it| it.shows(r"^\+agent$").shows("^done$"));
}

/// Crash reporters find modules by those names, and the kernel finds a USDT probe's semaphore by its file.
#[test]
fn gaps_the_dynamic_section_and_data_stay_mapped_from_the_file() {
    let lab = Lab::new();
    lab.write("data.c", "void *const table[400000] = {[0 ... 399999] = (void *)table};\nint data = 1;");
    lab.library("libdata.so", "data.c -Wl,-z,max-page-size=0x20000");
    lab.program("app", "maps.c libdata.so");
    for mode in ["off", "closure"] {
        let line = format!("MYLD_CACHE={mode} MYLD_CACHE_DIR={{dir}}/cache ./app");
        (0..3).for_each(|_| assert_eq!(lab.command(&line).once().exits(0).said(), "whole"));
    }
}
