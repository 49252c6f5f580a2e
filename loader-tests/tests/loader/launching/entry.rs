//! The three ways to start a program, and what the program sees at its entry point.

use loader_tests::processor::LOADER_NAME;
use loader_tests::{Lab, Outcome, captures, host, require};

#[test]
fn arguments_environment_and_status_pass_through() {
    let lab = Lab::new();
    lab.program("app", "echo.c");
    lab.run("GREETING='a b' ./app --help '' 'x y'").check(|it| {
        assert_eq!(it.said(), "<./app> <--help> <> <x y> GREETING=a b name=./app");
        it.exits(4)
    });
}

#[test]
fn the_auxiliary_vector_and_stack_are_the_programs_own() {
    let lab = Lab::new();
    lab.program("pie", "entry_state.c");
    lab.program("fixed", "entry_state.c -fno-pie -no-pie");
    for line in ["./pie", "./pie one", "./fixed", "./fixed one"] {
        lab.run(line).prints("first free descriptor 3");
    }
    lab.command("{loader} --argv0 alias --library-path . ./pie").prints("first free descriptor 3");
}

#[test]
fn the_entry_point_gets_an_aligned_stack_and_a_finalizer() {
    let lab = Lab::new();
    lab.library("libbare.so", "bare_library.S -nostdlib");
    lab.program("app", "bare_program.S -nostartfiles libbare.so");
    for line in ["./app", "./app one"] {
        lab.run(line).check(|it| it.exits(42));
    }
}

/// The finalizer of glibc 2.36 fails an assertion in such a program.
#[test]
fn a_program_needs_no_libc() {
    let lab = Lab::new();
    lab.library("libbare.so", "bare_library.S -nostdlib");
    lab.program("app", "bare_program.S -nostdlib libbare.so");
    lab.run("./app").myld_only().check(|it| it.exits(42));
}

#[test]
fn options_set_the_path_the_preloads_and_the_name() {
    let lab = Lab::new();
    lab.part("bundle/liba.so", "");
    lab.part("bundle/libextra.so", "-DNOISY");
    lab.program("app", "echo.c bundle/liba.so -Wl,--dynamic-linker=/nonexistent/ld.so");
    lab.command("{loader} --library-path bundle --preload libextra.so --argv0 alias ./app --list").check(|it| {
        assert_eq!(it.said(), "+bundle/extra <alias> <--list> name=alias -bundle/extra");
        it.exits(2)
    });
}

#[test]
fn glibcs_loader_is_never_mapped() {
    let lab = Lab::new();
    lab.driver("");
    let line = format!("./driver open:libm.so.6 open:{LOADER_NAME} mapped:/{LOADER_NAME} mapped:/libm.so.6");
    lab.run(line).myld_only().prints("unmapped mapped");
}

#[test]
fn a_script_can_name_a_program_as_its_interpreter() {
    let lab = Lab::new();
    lab.program("app", "echo.c");
    lab.write("script", "#!./app option\n");
    lab.command("./script last").check(|it| it.exits(4).shows("<./app>\n<option>\n<./script>\n<last>"));
}

#[test]
fn system_programs_run() {
    let lab = Lab::new();
    lab.command("{loader} /bin/bash -c 'echo $((6 * 7))'").prints("42");
    lab.command("{loader} /usr/bin/python3 -c 'import ctypes, decimal; print(ctypes.CDLL(None).abs(-5))'").prints("5");
    lab.command("{loader} /usr/bin/clang --version").check(|it| it.exits(0).shows("clang version"));
}

#[test]
fn a_process_tree_runs_with_the_loader_in_the_systems_place() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    let system = host::SYSTEM_LOADER;
    let line = format!("/bin/sh -c 'cmp {{loader}} {system} && printf \"b\\na\\n\" | sort | tr a-z A-Z'");
    lab.command(line).in_system_place().prints("A B");
}

/// `libc.so` names the loader's path, so whatever is there takes part in every link.
#[test]
fn links_come_out_the_same_with_the_loader_in_the_systems_place() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.write("tls.c", "__thread int counter; int main(void) { return ++counter; }\n");
    for kind in ["-shared", "-pie"] {
        lab.tool(format!("gcc -fPIC {kind} tls.c -o expected"));
        let line = format!("/bin/sh -c 'gcc -fPIC {kind} tls.c -o actual && cmp expected actual && echo same'");
        lab.command(line).in_system_place().prints("same");
    }
}

#[test]
fn help_and_version_succeed() {
    let lab = Lab::new();
    lab.command("{loader} --help").uncached().check(|it| {
        it.exits(0).shows("Usage: ").shows("--library-path").shows("--preload").shows("--list").shows("--argv0")
    });
}

#[test]
fn uv_can_read_the_release_of_libc_from_the_version() {
    let release = |it: &Outcome| captures(r"ld.so \(.+\) .* ([0-9]+\.[0-9]+)", &it.exits(0).stdout);
    let releases = Lab::new().command("{loader} --version").uncached().agrees(release);
    assert_eq!(releases[0], [format!("2.{}", host::glibc_release())]);
}

#[test]
fn a_bad_command_line_is_refused() {
    let lab = Lab::new();
    lab.command("{loader}").fails(1, "{loader}: missing program name");
    lab.command("{loader} --bogus /bin/true").fails(1, "{loader}: unrecognized option '--bogus'");
    lab.command("{loader} ./absent")
        .fails(127, "./absent: error while loading shared libraries: ./absent: cannot open shared object file");
}

#[test]
fn static_programs_run_through_the_loader() {
    let lab = Lab::new();
    lab.compile("static", "echo.c -static");
    lab.compile("static-pie", "echo.c -static-pie");
    for name in ["static", "static-pie"] {
        let launch = lab.command(format!("{{loader}} ./{name} one"));
        launch.uncached().check(|it| it.exits(2).shows(&format!("^<./{name}>\n<one>$")));
    }
}
