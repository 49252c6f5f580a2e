//! include/myld.h and the examples, and myld as an input to the link editor.

use std::process::Command;

use loader_tests::processor::{LOADER_NAME, either};
use loader_tests::{Lab, host, require};

/// Links against the loader under test, as docs/api.md says.
fn link_options() -> String {
    format!("-I'{}/include' '{}'", host::checkout().display(), host::loader().display())
}

#[test]
fn a_program_without_libc_loads_libraries_with_and_without_it() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.library("libbare.so", "plugin.c -nostdlib");
    lab.library("libfull.so", "plugin.c -DWITH_LIBC");
    let source = host::checkout().join("examples/no_libc.c");
    let options = format!("-nostdlib -ffreestanding -fno-stack-protector -Werror {}", link_options());
    lab.program("no_libc", &format!("'{}' {options}", source.display()));
    lab.tool("readelf --dynamic no_libc").lacks("libc.so");

    let run = |arguments| lab.run(format!("./no_libc {arguments}")).myld_only();
    run("libbare.so answer").check(|it| it.exits(42));
    run("libfull.so answer").check(|it| it.exits(42).shows("^hello$"));
    run("libbare.so question").check(|it| it.exits(125).shows("libbare.so: undefined symbol: question"));
    run("absent.so answer").check(|it| it.exits(125).complains("absent.so: cannot open shared object file"));
}

#[test]
fn a_rust_program_loads_a_library_from_memory() {
    require!(host::testing_myld(), "myld as the loader under test");
    require!(host::root_under_test().is_none(), "rustc");
    let lab = Lab::new();
    lab.library("libfull.so", "plugin.c -DWITH_LIBC");
    lab.tool(format!("ln -s '{}' myld", host::loader().display()));
    // rustup's proxy needs the user's environment.
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "-Dwarnings", "-L.", "-ldylib:+verbatim=myld"]);
    rustc.arg(format!("-Clink-arg=-Wl,--dynamic-linker={}", host::loader().display()));
    assert!(
        rustc.arg(host::checkout().join("examples/from_memory.rs")).current_dir(lab.dir()).status().unwrap().success()
    );

    let run = |redirection| lab.command(format!("sh -c 'exec ./from_memory answer {redirection}'")).myld_only();
    run("< libfull.so").prints("hello 42");
    run("< /dev/null").check(|it| it.exits(1).shows("file too short"));
}

#[test]
fn descriptors_are_told_apart_by_their_files_and_stay_the_callers() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    lab.library("libone.so", "plugin.c -DANSWER=1");
    lab.library("libtwo.so", "plugin.c -DANSWER=2");
    lab.program("app", &format!("descriptors.c {}", link_options()));
    lab.run("./app").myld_only().prints("1 2");
    lab.try_tool("./app").exits(1).shows("version `MYLD_1' not found");
}

/// libc.so names the system loader's path, so whatever is there takes part in every link.
#[test]
fn files_linked_with_myld_in_the_system_place_are_identical() {
    require!(host::can_unshare_mounts(), "a private mount namespace");
    let lab = Lab::new();
    // It takes `__tls_get_addr` from the loader, or on AArch64 the stack guard.
    lab.compile("plugin.o", &format!("plugin.c -c -fPIC -DWITH_LIBC {}", either("", "-fstack-protector-all")));
    lab.compile("caller.o", "caller.c -c -fPIC -DCALLS=answer");
    // docs/compatibility.md says how the output of gold and mold differs.
    for linker in ["bfd", "lld"] {
        let link = format!("gcc -fuse-ld={linker}");
        let script =
            format!("{link} -shared plugin.o -o out.so && {link} caller.o plugin.o -o out && cksum out.so out");
        if lab.try_tool(format!("ld.{linker} --version")).status == 0 {
            lab.command(format!("sh -c '{script}'")).in_system_place().agrees(|it| it.exits(0).stdout.clone());
        }
    }
    lab.tool("readelf --dynamic out.so").shows(&format!("NEEDED.*{LOADER_NAME}"));
}
