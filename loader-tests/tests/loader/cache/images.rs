//! What holds for images alone.

use loader_tests::{Lab, host, require};

use super::{FOLDER, Watched, only_file, watch, with_app};

fn image<'a>(lab: &'a Lab, line: &str) -> Watched<'a> {
    watch(lab, line).in_mode("image")
}

#[test]
fn launches_of_one_image_share_their_addresses_and_the_next_image_has_others() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = lab!();
    lab.program("app", "addresses.c -lm");
    let app = image(&lab, "./app");
    let first = app.launch().shows("image recorded").said();
    app.hits(&first);
    lab.tool(format!("rm -r {FOLDER}"));
    assert_ne!(app.launch().shows("image recorded").said(), first);
}

#[test]
fn a_taken_address_means_a_closure() {
    require!(host::can_trace() && host::randomizes_addresses(), "ptrace and address randomization");
    let lab = lab!();
    lab.program("app", "addresses.c -lm");
    lab.compile("squatter", "squatter.c");
    let recorded = image(&lab, "./app").launch().shows("image recorded").stdout.clone();
    for address in recorded.lines() {
        let outcome = image(&lab, &format!("./squatter {address} ./app {address}")).launch();
        outcome.exits(0).shows("closure hit").shows("^untouched$").lacks(&format!("^{address}$"));
    }
    image(&lab, "./app").hits(&recorded.trim().replace('\n', " "));
}

#[test]
fn data_pages_stay_clean_until_they_are_written() {
    let lab = lab!();
    lab.library("libx.so", "table.c");
    lab.program("app", "caller.c libx.so");
    image(&lab, "./app").prints("private");
    image(&lab, "./app").hits("shared");
}

#[test]
fn a_running_process_outlives_its_image() {
    let lab = lab!();
    lab.library("libx.so", "table.c");
    lab.program("app", "caller.c libx.so");
    let app = image(&lab, "./app");
    app.prints("private");
    // The table is first touched after the command has run.
    for command in ["touch libx.so; sleep 0.1; ./app".to_owned(), format!("rm -r {FOLDER}; ./app")] {
        let outcome = image(&lab, &format!("MEANWHILE='{command}' ./app")).prints("private shared");
        outcome.shows("image hit").shows("image recorded");
    }
}

#[test]
fn a_copy_of_an_image_or_one_that_was_written_to_is_refused() {
    let lab = with_app(lab!());
    let app = image(&lab, "./app");
    app.records("x");
    let file = only_file(&lab);
    lab.tool(format!("sh -c 'cp -p {file} copy && mv copy {file}'"));
    app.rejects("damaged", "x");
    lab.tool(format!("dd if=/dev/zero of={file} bs=1 count=8 seek={} conv=notrunc", lab.read(&file).len() - 8));
    app.rejects("damaged", "x");
}

#[test]
fn text_relocations_get_a_closure() {
    let lab = lab!();
    lab.compile("libx.so", "part.c -DLABEL=x -shared -fno-pic -mcmodel=large -Wl,-z,notext,-soname,libx.so");
    lab.program("app", "caller.c libx.so");
    image(&lab, "./app").prints("x").shows("closure recorded");
    image(&lab, "./app").prints("x").shows("closure hit");
}

#[test]
fn a_launch_without_randomization_makes_no_image_for_others() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = with_app(lab!());
    require!(lab.try_tool("setarch -R true").status == 0, "personality(2)");
    image(&lab, "./app").through("setarch -R").prints("x").lacks("image recorded");
    image(&lab, "./app").records("x");
}

#[test]
fn a_file_system_that_is_not_known_to_be_local_gets_a_closure() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_app(lab!());
    lab.tool("mkdir disk");
    lab.write("on-ramfs", "#!/bin/sh\nmount -t ramfs -o mode=700 ramfs disk && \"$@\" && \"$@\"");
    let app = image(&lab, "MYLD_CACHE_DIR={dir}/disk ./app").mount("disk", "disk").through("./on-ramfs");
    app.prints("x x").shows("closure recorded").shows("closure hit");
}

#[test]
fn a_folder_that_forbids_execution_gets_a_closure() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_app(lab!());
    lab.tool("mkdir disk");
    lab.write("on-noexec", "#!/bin/sh\nmount -t tmpfs -o mode=700,noexec tmpfs disk && \"$@\" && \"$@\"");
    let app = image(&lab, "MYLD_CACHE_DIR={dir}/disk ./app").mount("disk", "disk").through("./on-noexec");
    app.prints("x x").shows("closure recorded").shows("closure hit");
}

/// An unlimited stack selects that layout too, and ThreadSanitizer starts again to leave it.
#[test]
fn the_legacy_layout_has_an_image_of_its_own() {
    require!(host::randomizes_addresses(), "address randomization");
    let lab = lab!();
    require!(lab.try_tool("setarch -L true").status == 0, "personality(2)");
    lab.program("app", "addresses.c -lm");
    let (legacy, usual) = (image(&lab, "./app").through("setarch -L"), image(&lab, "./app"));
    let [low, high] = [&legacy, &usual].map(|app| app.launch().shows("image recorded").said());
    legacy.hits(&low);
    usual.hits(&high);
    assert!(high.split(' ').all(|address| address.parse::<u64>().unwrap() > 0x6000_0000_0000));
}

#[test]
fn the_programs_got_names_its_link_map() {
    let lab = lab!();
    lab.program("app", "own_link_map.c -Wl,-z,lazy");
    for line in ["./app", "{loader} ./app"] {
        lab.tool(format!("rm -rf {FOLDER}"));
        image(&lab, line).records("found");
    }
}

#[test]
fn a_resolver_never_calls_an_address_from_the_recorded_launch() {
    let lab = lab!();
    lab.part("libx.so", "");
    lab.library("libuser.so", "part.c -DLABEL=user -DDEFINES=use -DCALLS=who libx.so");
    lab.program("app", "early_resolver.c -DPROGRAM -rdynamic libuser.so");
    lab.write("opened.c", "long one(void) { return 1; }");
    lab.library("libopened.so", "opened.c");
    for function in ["time", "in_program", "in_opened"] {
        lab.library(&format!("{function}.so"), &format!("early_resolver.c -DCALLS={function} -Wl,-z,lazy"));
        image(&lab, &format!("MYLD_PLT=direct LD_PRELOAD=./{function}.so ./app")).records("user resolved");
    }
}

#[test]
fn every_object_sees_the_same_tls_get_addr() {
    let lab = lab!();
    lab.library("libx.so", "same_function.c -DLIBRARY");
    lab.program("app", "same_function.c libx.so");
    image(&lab, "./app").records("same");
}

#[test]
fn pointers_into_a_program_with_a_fixed_address_stay_clean() {
    let lab = lab!();
    lab.library("libx.so", "table.c -DTARGET_IN_PROGRAM");
    lab.write("target.c", "int target;");
    lab.program("app", "caller.c target.c -no-pie -rdynamic libx.so");
    image(&lab, "./app").prints("private");
    image(&lab, "./app").hits("shared");
}
