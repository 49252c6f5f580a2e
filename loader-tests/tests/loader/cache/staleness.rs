//! A launch notices every change to the files that would change its result.

use std::fs;
use std::os::unix::fs::MetadataExt;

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

/// `./app` says "who" with `old/libx.so` and with `new/libx.so`, which have its function at different addresses.
fn with_two_releases(lab: Lab) -> Lab {
    lab.library("old/libx.so", "two_functions.c -Wl,--build-id=0x0123456789abcdef");
    lab.library("new/libx.so", "two_functions.c -DSWAPPED -Wl,--build-id=0x0123456789abcdef");
    lab.program("app", "caller.c old/libx.so -Wl,-z,now,-rpath,{dir}/place");
    lab.tool("mkdir place");
    lab
}

/// The wrapper launches `./app` twice, changes its library in secret, and launches it again.
#[track_caller]
fn assert_noticed(lab: &Lab, wrapper: &str) {
    let outcome = watch(lab, "./app").through(wrapper).prints("who who who");
    outcome.shows(r"(?s) recorded\n[^\n]* hit\n[^\n]*rejected: [^\n]*libx.so has changed");
}

#[test]
fn an_image_that_is_swapped_for_one_with_the_same_inodes_and_times() {
    require!(host::is_root(), "root");
    let lab = with_two_releases(lab!());
    // One loop device serves both, so that the device's number is the same too.
    let script = r#"#!/bin/sh -e
        cp old.image image
        device=$(losetup --find --show image)
        trap 'losetup --detach $device' EXIT
        mount -o ro $device place
        "$@"; "$@"
        umount place && cat new.image >image && mount -o ro $device place
        "$@""#;
    lab.write("swap", script);
    let pack = "for it in old new; do mksquashfs $it $it.image -quiet -all-time 1700000000; done";
    require!(lab.try_tool(format!("sh -c '{pack}; unshare -m ./swap true'")).status == 0, "squashfs and a loop device");
    assert_noticed(&lab, "unshare --mount ./swap");
}

/// The root of a virtual machine is often an image with times in whole seconds.
#[test]
fn the_libraries_on_the_roots_disk_are_not_compared() {
    require!(host::can_trace(), "ptrace");
    let lab = lab!();
    let [root, libc] = ["/", "/usr/lib"].map(|path| fs::metadata(path).unwrap().dev());
    let app = watch(&lab, "{loader} /bin/true");
    app.records("");
    app.through("strace -y -o calls -e trace=mmap,execve").hits("");
    let calls = lab.tool("sed -n '/^execve.*\"\\/bin\\/true\"\\]/h; /mmap/H; ${x;p}' calls");
    let views = loader_tests::captures(r"(mmap.*libc\.so\.6>, 0\))", &calls.stdout).len();
    // A container's files, and an image's, may be compared for good reason.
    let is_plain_disk = root == libc && ![0, 7, 43].contains(&libc::major(root));
    assert!(views == 1 || (views == 2 && !is_plain_disk), "{views}");
}

#[test]
fn a_write_through_a_mapping_whose_pages_were_dirty() {
    let lab = with_two_releases(lab!());
    lab.compile("writer", "mapped_writer.c");
    lab.tool("cp old/libx.so place");
    assert_noticed(&lab, "./writer early place/libx.so new/libx.so");
}

#[test]
fn a_write_through_a_mapping_on_tmpfs_or_an_overlay() {
    require!(host::is_root(), "root");
    let lab = with_two_releases(lab!());
    lab.compile("writer", "mapped_writer.c");
    lab.tool("mkdir memory disk");
    let script = r#"#!/bin/sh -e
        mount -t tmpfs tmpfs memory
        case $1 in
        tmpfs) mount --bind memory place ;;
        *) mkdir $1/upper $1/work && mount -t overlay overlay -o lowerdir=old,upperdir=$1/upper,workdir=$1/work place ;;
        esac
        shift
        cp old/libx.so place
        exec "$@""#;
    lab.write("on", script);
    // An overlay's upper layer cannot lie on another overlay, as a container's folders do.
    let can_overlay = |layer| lab.try_tool(format!("unshare --mount ./on {layer} true")).status == 0;
    require!(can_overlay("memory"), "overlayfs");
    let on_disk = can_overlay("disk").then_some(("disk", "early"));
    lab.tool("rm -rf disk/upper disk/work");
    for (kind, when) in [("tmpfs", "late"), ("memory", "late")].into_iter().chain(on_disk) {
        assert_noticed(&lab, &format!("unshare --mount ./on {kind} ./writer {when} place/libx.so new/libx.so"));
    }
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
