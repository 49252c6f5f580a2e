//! A launch notices every change to the files that would change its result.

use loader_tests::{Lab, host, require};

use super::{events, files, watch, with_app};

/// Builds `./app`, which looks for libx.so in `first`, then in `second`, where it is. There is another in `new`.
fn with_two_folders(lab: Lab) -> Lab {
    lab.part("second/libx.so", "");
    lab.part("new/libx.so", "");
    lab.program("app", "caller.c second/libx.so -Wl,-rpath,{dir}/first:{dir}/second");
    lab.tool("mkdir first");
    lab
}

#[test]
fn a_library_rewritten_in_place_with_its_size_and_time_kept() {
    let lab = with_app(lab!());
    lab.library("other/libx.so", "part.c -DLABEL=y");
    let (app, identity) = (watch(&lab, "./app"), || lab.tool("stat -c '%i %s %y' libx.so").stdout);
    app.records("x");
    let before = identity();
    lab.tool("sh -c 'touch -r libx.so time && cat other/libx.so >libx.so && touch -r time libx.so'");
    assert_eq!(identity(), before);
    app.rejects("libx.so has changed", "y");
}

#[test]
fn a_program_rewritten_in_place() {
    let lab = with_app(lab!());
    lab.part("liby.so", "");
    lab.program("other", "caller.c liby.so");
    lab.tool("cp app original");
    for line in ["./app", "{loader} ./app"] {
        lab.tool("cp original app");
        watch(&lab, line).records("x");
        lab.tool("cp other app");
        watch(&lab, line).rejects("app has changed", "y");
    }
}

#[test]
fn a_package_upgrade_that_moves_a_symbol_to_a_new_dependency() {
    let lab = with_app(lab!());
    lab.part("libcore.so", "");
    lab.part("new/libx.so", "-DDEFINES=unrelated libcore.so");
    watch(&lab, "./app").records("x");
    lab.tool("mv new/libx.so libx.so");
    watch(&lab, "./app").rejects("libx.so has changed", "core");
    lab.tool("rm libcore.so");
    watch(&lab, "./app").launch().exits(127).complains("./app: error while loading shared libraries: libcore.so");
}

#[test]
fn a_new_file_earlier_on_the_path() {
    let lab = with_two_folders(lab!());
    let app = watch(&lab, "./app");
    app.records("second/x");
    lab.write("first/unrelated", "");
    app.hits("second/x");
    lab.tool("cp new/libx.so first");
    app.rejects("first/libx.so has changed", "new/x");
    lab.tool("rm -r first");
    app.rejects("has changed", "second/x");
    lab.tool("cp -r new first");
    app.rejects("first has changed", "new/x");
}

#[test]
fn a_new_file_in_a_hwcaps_folder() {
    require!(host::cpu_has("sse4_2"), "an x86-64-v2 processor");
    let lab = with_two_folders(lab!());
    let app = watch(&lab, "./app");
    app.records("second/x");
    lab.tool("mkdir second/glibc-hwcaps");
    app.rejects("glibc-hwcaps has changed", "second/x");
    lab.tool("cp -r new second/glibc-hwcaps/x86-64-v2");
    app.rejects("x86-64-v2 has changed", "new/x");
}

#[test]
fn a_dangling_symlink_that_gets_its_target() {
    let lab = with_two_folders(lab!());
    lab.tool("ln -s ../later/libx.so first/libx.so");
    watch(&lab, "./app").records("second/x");
    lab.tool("mv new later");
    watch(&lab, "./app").rejects("first/libx.so has changed", "new/x");
}

#[test]
fn a_file_of_another_class_that_is_rewritten() {
    let lab = with_two_folders(lab!());
    lab.tool("cp new/libx.so first");
    lab.edit("first/libx.so", |file| file[libc::EI_CLASS] = libc::ELFCLASS32);
    watch(&lab, "./app").records("second/x");
    lab.tool("cp new/libx.so first");
    watch(&lab, "./app").rejects("first/libx.so has changed", "new/x");
}

#[test]
fn a_switched_symlink_to_a_file_or_a_folder() {
    let lab = with_two_folders(lab!());
    let app = watch(&lab, "./app");
    lab.tool("ln -s ../second/libx.so first/libx.so");
    app.records("second/x");
    lab.tool("ln -sf ../new/libx.so first/libx.so");
    app.rejects("first/libx.so has changed", "new/x");
    lab.tool("sh -c 'rm -r first && mkdir empty && ln -s empty first'");
    app.rejects("has changed", "second/x");
    lab.tool("ln -sfn new first");
    app.rejects("first/libx.so has changed", "new/x");
}

#[test]
fn two_names_of_one_file_that_become_two_files() {
    let lab = lab!();
    lab.part("libx.so", "-DNOISY");
    lab.part("liby.so", "-DNOISY");
    lab.program("app", "caller.c libx.so liby.so");
    lab.tool("sh -c 'mv liby.so own && ln -s libx.so liby.so'");
    watch(&lab, "./app").records("+x x -x");
    lab.tool("mv own liby.so");
    watch(&lab, "./app").rejects("liby.so has changed", "+y +x x -x -y");
}

#[test]
fn ldconfig_and_the_system_preload_file() {
    loader_tests::require_own_kernel!();
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = lab!();
    lab.part("one/libx.so", "");
    lab.part("two/libx.so", "");
    lab.part("libfirst.so", "");
    lab.program("app", "caller.c one/libx.so");
    let write_path = |file, path| lab.write(file, lab.dir().join(path).as_os_str().as_encoded_bytes());
    let ldconfig = |folder| {
        write_path("etc/ld.so.conf", folder);
        lab.tool("ldconfig -X -i -f etc/ld.so.conf -C etc/ld.so.cache");
    };
    let app = watch(&lab, "./app").mount("etc", "/etc");
    ldconfig("one");
    app.records("one/x");
    ldconfig("two");
    app.rejects("/etc/ld.so.cache has changed", "two/x");
    write_path("etc/ld.so.preload", "libfirst.so");
    app.rejects("/etc/ld.so.preload has changed", "first");
    lab.tool("rm etc/ld.so.preload");
    app.rejects("/etc/ld.so.preload has changed", "two/x");
    // Docker makes a folder where the source of a mount is absent.
    lab.tool("mkdir etc/ld.so.preload");
    app.rejects("/etc/ld.so.preload has changed", "two/x");
}

#[test]
fn a_chroot_that_shares_the_program_and_the_cache() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_two_folders(lab!());
    let script = r#"#!/bin/sh -e
        mount --rbind / "$PWD/jail"
        mount --bind new "jail$PWD/second"
        exec chroot jail env --chdir="$PWD" "$@""#;
    lab.write("enter", script);
    lab.tool("mkdir jail");
    watch(&lab, "./app").records("second/x");
    // Any mount gives the launch a namespace of its own.
    watch(&lab, "./app").mount("new", "new").through("./enter").rejects("second/libx.so has changed", "new/x");
    watch(&lab, "./app").rejects("second/libx.so has changed", "second/x");
}

/// The merged folder has the stamp of the top layer, which says nothing of the layers below it.
#[test]
fn an_overlay_that_gains_a_lower_layer() {
    require!(host::is_root(), "root");
    let lab = with_two_folders(lab!());
    lab.tool("mkdir -p top/first plain/first richer/first merged");
    lab.tool("cp new/libx.so richer/first");
    let script = r#"#!/bin/sh -e
        for layer in plain richer; do
            mount -t overlay overlay -o "lowerdir=top:$layer" merged
            "$@"
            umount merged
        done"#;
    lab.write("remount", script);
    require!(lab.try_tool("unshare --mount ./remount true").status == 0, "overlayfs");
    let app = watch(&lab, "LD_LIBRARY_PATH={dir}/merged/first ./app").through("unshare --mount ./remount");
    app.prints("second/x new/x").shows("recorded");
}

#[test]
fn files_in_a_read_only_image_are_not_recorded() {
    require!(host::is_root(), "root");
    let lab = with_two_folders(lab!());
    lab.write("attach", "#!/bin/sh\nmount -o loop,ro image first && exec \"$@\"");
    let can_attach = "sh -c 'mksquashfs new image -quiet && unshare --mount ./attach true'";
    require!(lab.try_tool(can_attach).status == 0, "squashfs and a loop device");
    watch(&lab, "./app").through("unshare --mount ./attach").goes_without("cannot be checked", "new/x");
}

#[test]
fn a_file_that_changed_a_moment_ago_is_not_recorded() {
    require!(host::can_trace(), "ptrace");
    let lab = with_app(lab!());
    // The launch is held between reading the clock and opening the library, which is touched all the while.
    lab.write("restless", "#!/bin/sh\nwhile :; do touch libx.so; done &\n\"$@\"\nstatus=$?\nkill $!\nexit $status");
    let delay = "strace -o /dev/null -P {dir}/libx.so -e inject=openat:delay_enter=300ms";
    let outcome = watch(&lab, "./app").through(&format!("./restless {delay}")).prints("x");
    assert!(events(&outcome)[1].ends_with("libx.so was changed a moment ago"));
    assert!(files(&lab).is_empty());
    watch(&lab, "./app").records("x");
}

#[test]
fn odd_entries_in_a_search_path_do_not_prevent_hits() {
    let lab = with_app(lab!());
    lab.tool("ln -s loop loop");
    for entry in ["{dir}/app", "{dir}/app/below", "{dir}/loop", "/absent/below", &format!("/{}", "n".repeat(300))] {
        watch(&lab, &format!("LD_LIBRARY_PATH={entry} ./app")).records("x");
    }
}
