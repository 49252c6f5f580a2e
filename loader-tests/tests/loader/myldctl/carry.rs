//! `myldctl run` without the right to mount, where myld carries itself to each child.

use loader_tests::host::{AS_NOBODY, SYSTEM_LOADER};
use loader_tests::{Lab, Outcome, host, require};

use crate::launching::handover::install_strange_glibc;
use crate::myldctl::run::install;

const ABSENT_INTERPRETER: &str = "-Wl,--dynamic-linker=/absent/ld.so";

macro_rules! lab {
    () => {{
        loader_tests::require_own_kernel!();
        require!(host::testing_myld(), "myld as the loader under test");
        let lab = install();
        lab.compile("show", "show.c");
        lab.compile("start", "start.c");
        lab.tool("chmod 777 .");
        lab
    }};
}

fn as_user(lab: &Lab, line: &str) -> Outcome {
    lab.tool(format!("{} {line}", if host::is_root() { AS_NOBODY } else { "" }))
}

fn carried(lab: &Lab, line: &str) -> Outcome {
    as_user(lab, &format!("./myldctl run -- {line}"))
}

/// The command prints what it does natively, and each `show` in it has this loader.
#[track_caller]
fn assert_native_result(lab: &Lab, line: &str, loader: &str) {
    let (native, carried) = (as_user(lab, line), carried(lab, line));
    assert_eq!(carried.stdout, native.stdout, "{line}");
    assert!(native.stderr.contains("glibc "), "{line}: {native:?}");
    assert_eq!(carried.stderr, native.stderr.replace("glibc ", &format!("{loader} ")), "{line}");
}

#[test]
fn a_child_is_itself_under_myld_however_libc_starts_it() {
    let lab = lab!();
    let ways =
        "execve execv execvp execvpe execl execlp execle execveat fexecve syscall spawn spawnp system popen wordexp";
    lab.tool("ln -s show a-link-with-a-long-name");
    lab.compile("fixed", "show.c -O2 -D_FORTIFY_SOURCE=2 -fno-pie -no-pie -Wl,-z,now");
    for file in ["./show", "./a-link-with-a-long-name", "./fixed"] {
        assert_native_result(&lab, &format!("./start {file} {ways}"), "myld");
        assert_native_result(&lab, file, "myld");
    }
}

#[test]
fn scripts_get_the_arguments_that_the_kernel_gives() {
    let lab = lab!();
    lab.write("inner", "#! ./show  one argument \n");
    lab.write("outer", "#!inner\n");
    lab.write("bare", "exec /usr/bin/env -i ./show\n");
    for line in
        ["./outer last", "./start ./inner execve spawn", "./start ./outer execvp", "./start ./bare execvp execv"]
    {
        assert_native_result(&lab, line, "myld");
    }
}

#[test]
fn what_cannot_be_executed_fails_as_it_does_natively() {
    let lab = lab!();
    lab.tool("install -m 644 show plain");
    lab.tool("mkfifo -m 777 pipe");
    lab.write("cut", &lab.read("show")[..100]);
    lab.write("loop", "#!./loop\n");
    lab.write("orphan", "#!/absent\n");
    for file in ["./absent", "./plain", "./pipe", "/", "./cut", "./loop", "./orphan"] {
        let line = format!("./start {file} execve spawn");
        assert_eq!(carried(&lab, &line).shows("^execve: .*\nspawn: ").stdout, as_user(&lab, &line).stdout);
    }
}

#[test]
fn a_child_that_would_notice_starts_natively() {
    let lab = lab!();
    lab.tool("install -m 2755 show set-group");
    lab.compile("go", r#"show.c '-DGO_SECTION=".go.buildinfo"'"#);
    lab.tool(format!("install {SYSTEM_LOADER} other-loader"));
    lab.compile("other", "show.c -Wl,--dynamic-linker={dir}/other-loader");
    lab.compile("sanitized", "show.c -Wl,-E,--defsym=__sanitizer_set_report_path=main");
    for file in ["./set-group", "./go", "./other", "./sanitized"] {
        assert_native_result(&lab, &format!("./start {file} execve spawn"), "glibc");
    }
    lab.write("identity", "#!/bin/sh\n./id -u; stat -c %u /; id -G\n");
    lab.tool("install -m 4755 /usr/bin/id id");
    assert_eq!(carried(&lab, "./identity").stdout, as_user(&lab, "./identity").stdout);
    assert_native_result(&lab, "./start ./show memfd", "glibc");
    lab.compile("filtered", &format!("{}/loader-tests/fixtures/run/filtered.c", host::checkout().display()));
    assert_native_result(&lab, "./filtered ./show", "glibc");
    require!(host::can_trace(), "ptrace");
    assert_native_result(&lab, "./start ./show traced", "glibc");
}

#[test]
fn a_child_with_an_unknown_libc_starts_natively() {
    let lab = lab!();
    install_strange_glibc(&lab);
    let line = "env -i LD_LIBRARY_PATH=strange ./show";
    assert_eq!(carried(&lab, line).shows("handing over.*\nglibc $").stdout, as_user(&lab, line).stdout);
}

#[test]
fn a_long_command_line_costs_its_parent_no_memory() {
    assert_native_result(&lab!(), "./start ./show long", "myld");
}

#[test]
fn a_program_may_be_removed_as_soon_as_it_is_spawned() {
    let lab = lab!();
    lab.tool("cp /bin/echo doomed");
    assert_eq!(carried(&lab, "./start ./doomed removed").stdout, " two words\n");
}

#[test]
fn a_running_program_cannot_be_overwritten() {
    let lab = lab!();
    lab.compile("overwrite", "overwrite.c");
    for run in [as_user, carried] {
        assert_eq!(run(&lab, "sh -c 'cp overwrite running && ./running'").stdout, "intact\n");
    }
}

#[test]
fn the_command_inherits_closed_streams_and_an_ignored_sigpipe() {
    let lab = lab!();
    lab.write("caller", "#!/bin/sh\n$* ls /proc/self/fd <&- 2>&-\ntrap '' PIPE\n$* grep SigIgn /proc/self/status\n");
    let native = as_user(&lab, "./caller").shows("^SigIgn").stdout.clone();
    assert_eq!(as_user(&lab, "./caller ./myldctl run --").stdout, native);
    // With the right to mount, if the tests have it.
    assert_eq!(lab.tool("./caller ./myldctl run --").stdout, native);
}

#[test]
fn a_process_can_find_and_start_its_parents_program() {
    let line = "sh -c 'readlink /proc/$$/exe; /proc/$$/exe -c ./show; /proc/self/exe -c ./show'";
    assert_native_result(&lab!(), line, "myld");
}

#[test]
fn a_program_starts_although_its_interpreter_is_absent() {
    let lab = lab!();
    lab.compile("stranded", &format!("show.c {ABSENT_INTERPRETER}"));
    carried(&lab, "sh -c ./stranded").shows("^stranded ./stranded ").shows("^myld $");
    // With the right to mount, if the tests have it.
    lab.tool("./myldctl run -- ./stranded").shows("^stranded ./stranded ").shows("^myld $");
    lab.tool("./myldctl why --failures -- sh -c ./stranded").shows("stranded ./stranded ");
}
