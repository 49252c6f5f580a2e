//! Launches that differ in anything but their files never get each other's recording.

use loader_tests::processor::either;
use loader_tests::{Lab, captures, host, require};

use super::{FOLDER, files, only_file, watch, with_app};

/// Builds `./app`, and another libx.so in each of `one` and `two`.
fn with_three_copies(lab: Lab) -> Lab {
    lab.part("one/libx.so", "");
    lab.part("two/libx.so", "");
    with_app(lab)
}

/// Each of these launches has a recording of its own, and they stay side by side.
#[track_caller]
fn assert_apart(lab: &Lab, launches: &[(&str, &str)]) {
    launches.iter().for_each(|(line, output)| watch(lab, line).records(output));
    launches.iter().for_each(|(line, output)| watch(lab, line).hits(output));
    assert_eq!(files(lab).len(), launches.len());
}

#[test]
fn variables_and_options() {
    assert_apart(
        &with_three_copies(lab!()),
        &[
            ("./app", "x"),
            ("LD_LIBRARY_PATH={dir}/one ./app", "one/x"),
            ("LD_LIBRARY_PATH={dir}/two ./app", "two/x"),
            ("LD_PRELOAD={dir}/one/libx.so ./app", "one/x"),
            ("{loader} --preload {dir}/two/libx.so ./app", "two/x"),
            ("{loader} --inhibit-cache ./app", "x"),
            ("LD_BIND_NOW=1 ./app", "x"),
            ("LD_DYNAMIC_WEAK=1 ./app", "x"),
        ],
    );
}

#[test]
fn tunables_and_options_that_change_the_hwcaps_level() {
    require!(host::cpu_has("sse4_2"), "an x86-64-v2 processor");
    let lab = with_three_copies(lab!());
    lab.tool("sh -c 'mkdir glibc-hwcaps && mv one glibc-hwcaps/x86-64-v2 && mv two glibc-hwcaps/own'");
    assert_apart(
        &lab,
        &[
            ("./app", "one/x"),
            ("GLIBC_TUNABLES=glibc.cpu.hwcaps=-SSE4_2 ./app", "x"),
            ("{loader} --glibc-hwcaps-mask none ./app", "x"),
            ("{loader} --glibc-hwcaps-prepend own ./app", "two/x"),
        ],
    );
}

#[test]
fn a_users_profile_counts_by_its_contents() {
    let lab = with_app(lab!());
    let built_in = host::checkout().join(either("profiles", "profiles/aarch64")).join("debian-12.profile");
    lab.write("profile", std::fs::read(built_in).unwrap());
    watch(&lab, "./app").records("x");
    watch(&lab, "MYLD_PROFILE=profile ./app").records("x");
    lab.edit("profile", |text| text.push(b'\n'));
    watch(&lab, "MYLD_PROFILE=profile ./app").records("x");
}

#[test]
fn one_file_serves_every_way_to_start_a_program() {
    let lab = with_app(lab!());
    lab.tool("sh -c 'mkdir bin && ln -s ../app bin/link'");
    let lines = ["./app", "{loader} ./app", "bin/link", "{loader} bin/link", "{loader} {dir}/app", "UNRELATED=1 ./app"];
    for first in &lines[..2] {
        lab.tool(format!("rm -rf {FOLDER}"));
        watch(&lab, first).records("x");
        lines.iter().for_each(|line| watch(&lab, line).hits("x"));
        only_file(&lab);
    }
}

#[test]
fn hard_links_have_their_own_origin() {
    let lab = with_three_copies(lab!());
    lab.tool("ln app one/app");
    for launcher in ["", "{loader}"] {
        watch(&lab, &format!("{launcher} ./app")).records("x");
        watch(&lab, &format!("{launcher} one/app")).records("one/x");
    }
}

#[test]
fn a_program_whose_folder_is_renamed_has_a_new_origin() {
    let lab = with_three_copies(lab!());
    lab.tool("cp app one");
    watch(&lab, "one/app").records("one/x");
    // The recorded library stays where it was, and the same.
    lab.tool("sh -c 'mv one kept && ln -s kept one'");
    watch(&lab, "one/app").rejects("app has changed", "one/x");
}

#[test]
fn relative_paths_follow_the_working_directory() {
    let lab = with_three_copies(lab!());
    lab.tool("mkdir empty");
    for path in [".", ":", "./../one/../nowhere:."] {
        let line = format!("LD_LIBRARY_PATH={path} {{dir}}/app");
        for (folder, output) in [("empty", "x"), ("one", "one/x"), ("two", "two/x"), ("empty", "x")] {
            watch(&lab, &line).through(&format!("env --chdir={folder}")).records(output);
        }
    }
}

#[test]
fn a_library_found_by_a_relative_path_has_the_origin_of_this_launch() {
    let lab = lab!();
    lab.part("one/libdeep.so", "-DDEFINES=deep");
    lab.part("two/libdeep.so", "-DDEFINES=deep");
    lab.part("one/libx.so", "-DCALLS=deep one/libdeep.so");
    lab.program("app", "caller.c one/libx.so");
    lab.tool("ln one/libx.so two/libx.so");
    let app = |folder| watch(&lab, "LD_LIBRARY_PATH=. {dir}/app").through(&format!("env --chdir={folder}"));
    app("one").records("one/x one/deep");
    app("two").records("one/x two/deep");
}

#[test]
fn another_boot() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_app(lab!());
    lab.write("boot_id", "00000000-1111-2222-3333-444444444444\n");
    watch(&lab, "./app").records("x");
    watch(&lab, "./app").mount("boot_id", "/proc/sys/kernel/random/boot_id").rejects("another boot", "x");
    only_file(&lab);
}

/// These features are all outside `cpuid`'s leaf 1, and the model stays the same.
#[test]
fn a_processor_that_loses_a_feature() {
    loader_tests::require_x86_64!();
    let lab = with_app(lab!());
    require!(lab.try_tool("sh -c 'command -v qemu-x86_64-static'").status == 0, "qemu-user-static");
    let on = |cpu| watch(&lab, &format!("qemu-x86_64-static -cpu {cpu} {{loader}} ./app")).in_mode("closure");
    on("max").records("x");
    for cpu in ["max,-avx2", "max,-avx2,-abm", "max,-avx2,-abm,-xgetbv1"] {
        on(cpu).rejects("processor", "x");
    }
}

#[test]
fn another_build_of_the_loader() {
    let lab = with_app(lab!());
    lab.write("rebuilt", std::fs::read(host::loader()).unwrap());
    let digits = &captures("Build ID: (.*)", &lab.tool("readelf --notes rebuilt").stdout)[0];
    let id: Vec<u8> =
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect();
    lab.edit("rebuilt", |file| {
        let start = file.windows(id.len()).position(|bytes| bytes == id).unwrap();
        file[start] ^= 1;
    });
    watch(&lab, "{loader} ./app").records("x");
    watch(&lab, "./rebuilt ./app").rejects("another build", "x");
}

/// There /proc/self/exe is valgrind's own file, whatever the program.
#[test]
fn programs_under_valgrind_are_not_taken_for_each_other() {
    let lab = with_app(lab!());
    lab.part("liby.so", "");
    lab.program("other", "caller.c liby.so");
    for (program, output) in [("./app", "x"), ("./other", "y"), ("./app", "x")] {
        watch(&lab, &format!("valgrind --quiet --tool=none {program}")).prints(output);
    }
}

#[test]
fn direct_calls_count_where_they_are_in_force() {
    loader_tests::require_x86_64!();
    let lab = with_app(lab!());
    assert_apart(&lab, &[("MYLD_PLT=direct LD_BIND_NOT=1 ./app", "x"), ("MYLD_PLT=direct ./app", "x")]);
    watch(&lab, "./app").hits("x");
    let closure = |line| watch(&lab, line).in_mode("closure");
    closure("MYLD_PLT=direct LD_BIND_NOW=1 {loader} --warm ./app").records("");
    closure("MYLD_PLT=direct LD_BIND_NOW=1 ./app").hits("x");
}
