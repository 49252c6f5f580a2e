//! What differs between the loaders of glibc's releases. scripts/test-root runs these against the later ones.

use bstr::ByteSlice;
use loader_tests::processor::{IS_X86_64, LOADER_NAME};
use loader_tests::{Lab, captures, host, require};

/// Writes etc/ld.so.cache: the system's, as if the ldconfig of glibc 2.`release` had made it.
fn pretend_release(lab: &Lab, release: u32) {
    let banner = |release| format!("release version 2.{release}");
    let cache = std::fs::read("/etc/ld.so.cache").unwrap();
    lab.write("etc/ld.so.cache", cache.replace(banner(host::glibc_release()), banner(release)));
}

fn since<T>(release: u32, later: T, earlier: T) -> T {
    if host::glibc_release() >= release { later } else { earlier }
}

#[test]
fn legacy_subfolders_are_searched_until_2_37() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.part("libx.so", "");
    lab.part("tls/libx.so", "");
    lab.program("app", "caller.c libx.so");
    lab.driver("");
    let (opening, expected) = ("./driver open:libx.so call:libx.so:who", since(37, "x", "tls/x"));
    lab.run("./app").prints(expected);
    lab.run(opening).prints(expected);
    lab.write("etc/ld.so.cache", "");
    lab.run("./app").mount("etc", "/etc").prints(expected);

    // A launch goes by the system's release, and dlopen by that of the libc which the process has.
    for (release, at_launch) in [(36, "tls/x"), (37, "x")] {
        pretend_release(&lab, release);
        lab.run("./app").mount("etc", "/etc").myld_only().uncached().prints(at_launch);
        lab.run(opening).mount("etc", "/etc").myld_only().uncached().prints(expected);
    }
}

#[test]
fn the_first_system_calls_are_those_of_the_systems_release() {
    require!(host::can_unshare_mounts() && host::can_trace(), "strace");
    let lab = Lab::new();
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so");
    let old_link = if IS_X86_64 { "readlink" } else { "readlinkat" };
    for (release, expected) in
        [(36, ["newfstatat", old_link]), (37, ["newfstatat", "readlinkat"]), (39, ["fstat", "readlinkat"])]
    {
        pretend_release(&lab, release);
        let traced = "strace -o calls -e trace=/stat,/readlink,set_tid_address";
        lab.command("MYLD_TRACE= MYLD_CACHE=off ./app").mount("etc", "/etc").through(traced).once().exits(0);
        let trace = String::from_utf8(lab.read("calls")).unwrap();
        // The test's own tools come before the program, and libc's calls after the first thread is set up.
        let launch = trace.rsplit("set_tid_address(").nth(1).unwrap().rsplit("exited with").next().unwrap();
        let mut calls = captures(r#"^(\w+)\((?:\d+, [{"]|.*"/proc/self/exe")"#, launch);
        calls.sort();
        calls.dedup();
        assert_eq!(calls, expected, "{launch}");
    }
}

#[test]
fn a_profile_needs_a_folder_from_2_43() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so");
    lab.tool("mkdir drop");
    pretend_release(&lab, 43);
    let launch = lab.run("LD_PROFILE=libx.so ./app").mount("etc", "/etc").mount("drop", "/var/tmp").uncached();
    launch.compared_since(43).check(|it| it.exits(0).shows("LD_PROFILE ignored because LD_PROFILE_OUTPUT not spec"));
    assert_eq!(lab.tool("ls drop").stdout, "");
}

#[test]
fn the_random_bytes_are_renewed_from_2_44() {
    let lab = Lab::new();
    lab.program("app", "random.c");
    lab.run("./app").prints(since(44, "renewed", "exposed"));
}

#[test]
fn the_system_sets_and_locks_tunables_from_2_44() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.program("app", "../tunables/malloc.c -O0 -Wno-maybe-uninitialized");
    let fills = |settings: &str, variable: &str, later, earlier| {
        lab.write("etc/tunables.conf", settings);
        lab.write("etc/ld.so.conf", "");
        lab.command("ldconfig -X -i").mount("etc", "/etc").once().exits(0);
        let expected = format!("fill={} ", since(44, later, earlier));
        lab.run(format!("{variable} ./app")).mount("etc", "/etc").uncached().check(|it| it.exits(0).shows(&expected));
    };
    fills("glibc.malloc.perturb=15\n", "", "f0", "00");
    fills("glibc.malloc.perturb=15\n", "MALLOC_PERTURB_=1", "fe", "fe");
    fills("-glibc.malloc.perturb=15\n", "GLIBC_TUNABLES=glibc.malloc.perturb=1", "f0", "fe");
}

#[test]
fn under_glibcs_name_a_link_to_the_program_is_its_origin_until_2_42() {
    let lab = Lab::new();
    lab.part("real/libx.so", "");
    lab.part("farm/libx.so", "");
    lab.compile("real/app", "caller.c real/libx.so -Wl,-rpath,$ORIGIN");
    lab.tool("ln -s ../real/app farm/app");
    let line = format!("bash -c 'exec -a {LOADER_NAME} {{loader}} farm/app'");
    lab.command(line).uncached().prints(since(42, "real/x", "farm/x"));
}

#[test]
fn the_version_that_is_asked_for_wins_from_2_41() {
    let lab = Lab::new();
    lab.write("versions.map", "V1 { global: other; };");
    lab.library("libtwice.so", "twice.c -Wl,--version-script=versions.map");
    lab.program("app", "twice.c -DPROGRAM libtwice.so");
    // Before, it is whichever the linker has put first.
    lab.run("./app").agrees(|it| it.exits(0).shows(since(41, "^versioned versioned$", ".")).said());
}

#[test]
fn ld_debug_has_more_words_from_2_43() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so");
    pretend_release(&lab, 44);
    let launch = lab.run("LD_DEBUG=files,tls,security,-files ./app").mount("etc", "/etc").uncached().compared_since(44);
    launch.check(|it| it.exits(0).shows(r"tls: assign modid 1 to \S*libc.so.6 \[0\]").lacks("unknown|needed by"));
}
