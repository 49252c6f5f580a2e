//! What a program can ask about the loaded objects.

use loader_tests::processor::TLS_CALLS;
use loader_tests::{Lab, elf, host, require};

fn lab_with(arguments: &str) -> Lab {
    let lab = Lab::new();
    lab.library("plugins/libsubject.so", &format!("subject.c {TLS_CALLS}"));
    lab.program("app", arguments);
    lab
}

#[test]
fn dladdr_names_the_object_and_the_symbol() {
    let lab = lab_with("dladdr.c -rdynamic");
    let expected = "./app:main plugins/libsubject.so:function plugins/libsubject.so:table plugins/libsubject.so:(null)";
    lab.run("./app").prints(expected);
    lab.library("plugins/libsubject.so", "subject.c -Wl,--hash-style=sysv");
    lab.run("./app").prints(expected);
}

#[test]
fn dladdr_counts_the_padding_between_segments_as_the_programs() {
    lab_with("padding.c").run("./app").compared_since(35).prints("./app");
}

#[test]
fn dladdr_and_dlopen_follow_a_name_that_the_program_has_changed() {
    lab_with("renamed.c").run("./app").prints("renamed.so");
}

#[test]
fn dlinfo_answers_every_request() {
    lab_with("dlinfo.c").run("./app").prints("origin {dir}/plugins");
}

#[test]
fn dlinfo_leaves_the_programs_rpath_out_in_another_namespace() {
    let lab = lab_with("other_search_path.c -Wl,--disable-new-dtags,-rpath,/programs");
    lab.run("./app").agrees(|it| it.exits(0).shows("^/usr/lib").lacks("/programs").said());
}

#[test]
fn dlinfo_lists_the_search_path() {
    let lab = lab_with("search_path.c");
    lab.run("LD_LIBRARY_PATH=/tmp:/usr:/tmp/ ./app")
        .agrees(|it| it.exits(0).shows("^/tmp\n/usr\n{dir}/plugins\n/lib").stdout.clone());
}

#[test]
fn dl_iterate_phdr_lists_objects_in_load_order() {
    let start_up = "[] [linux-vdso.so.1] [libc.so.6] [loader]";
    lab_with("iterate.c").run("./app").prints(&format!("{start_up} {start_up} [libsubject.so] {start_up}"));
}

#[test]
fn dl_find_object_finds_code_while_it_is_loaded() {
    require!(host::glibc_release() >= 35, "glibc 2.35, which has _dl_find_object");
    lab_with("find_object.c").run("./app").prints("found, then gone");
}

#[test]
fn dl_find_object_reports_only_mapped_memory_of_a_program_with_holes() {
    require!(host::glibc_release() >= 35, "glibc 2.35, which has _dl_find_object");
    let lab = Lab::new();
    lab.program("app", "extent.c -Wl,-z,max-page-size=0x200000");
    lab.run("./app").prints("all mapped");
}

#[test]
fn dl_find_object_reports_sframe_from_glibc_2_42() {
    const PT_GNU_SFRAME: u32 = 0x6474_e554;
    require!(host::glibc_release() >= 35, "glibc 2.35, which has _dl_find_object");
    let lab = lab_with("sframe.c");
    lab.library("libplain.so", "subject.c");
    // No loader reads the table, so any segment can stand for it, whether or not the assembler knows SFrame.
    let retype = |name, from, to: u32| {
        lab.edit(name, |file| {
            elf::program_headers(file, from).into_iter().for_each(|at| elf::put(file, at, &to.to_le_bytes()));
        });
    };
    ["app", "plugins/libsubject.so", "libplain.so"].into_iter().for_each(|name| retype(name, PT_GNU_SFRAME, 0));
    ["app", "plugins/libsubject.so"].into_iter().for_each(|name| retype(name, libc::PT_GNU_EH_FRAME, PT_GNU_SFRAME));
    let flags = u8::from(host::glibc_release() >= 42);
    lab.run("./app").prints(&format!("flags={flags} flags={flags} flags=0"));
}

#[test]
fn the_debugger_rendezvous_lists_every_object() {
    let lab = lab_with("rendezvous.c");
    for flags in ["", "-fno-pie -no-pie"] {
        lab.program("app", &format!("rendezvous.c {flags}"));
        // The RHEL family's 2.34 does not show a consistent state to this program.
        lab.run("./app").compared_since(35).prints("4 5 4");
    }
}

#[test]
fn the_vdso_can_be_opened_by_name() {
    lab_with("vdso.c").run("./app").prints("linux-vdso.so.1");
}
