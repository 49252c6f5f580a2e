//! `myldctl learn`, and how the loader finds what it stores.
//!
//! The unknown libc is the system's with another release number. No test writes to the machine's own /etc.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use bstr::ByteSlice;
use loader_tests::host::AS_NOBODY;
use loader_tests::processor::{IS_X86_64, LOADER_NAME as LOADER, MULTIARCH_FOLDER};
use loader_tests::{Lab, Outcome, captures, host, require, require_own_kernel};

use crate::launching::handover::install_strange_glibc;
use crate::myldctl::run::{SHOW_LOADER, install};

const LEARN: &str = "./myldctl learn --libc strange/libc.so.6";
const LAUNCH: &str = "./myld --library-path strange /bin/echo loaded";

/// A command line for the myldctl and the loader under test.
pub fn myldctl(words: &str) -> String {
    format!("'{}' {words} --loader '{}'", host::myldctl().display(), host::loader().display())
}

pub fn change_build_id(libc: &mut [u8]) {
    let header = b"\x03\0\0\0GNU\0";
    let at = libc.find(header).unwrap() + header.len();
    libc[at] ^= 1;
}

/// A lab with `./myldctl`, `./myld`, an unknown libc in `strange`, and folders `home` and `etc`.
fn strange_lab() -> Lab {
    let lab = install();
    install_strange_glibc(&lab);
    lab.tool("sh -c 'mkdir home etc && cp /etc/ld.so.cache etc && chmod -R a+rX .'");
    if host::is_root() {
        lab.tool("chown 65534 home");
    }
    lab
}

macro_rules! lab {
    () => {{
        require!(host::testing_myld(), "myld as the loader under test");
        strange_lab()
    }};
}

pub fn as_user(line: &str) -> String {
    format!("{} env HOME={{dir}}/home {line}", if host::is_root() { AS_NOBODY } else { "" })
}

/// With the lab's `etc` as /etc.
fn with_etc(line: &str) -> String {
    format!(r#"unshare --mount sh -c 'mount --bind etc /etc && exec "$@"' sh env {line}"#)
}

fn stored_file(outcome: &Outcome) -> String {
    captures(r"; stored (.*\.profile)$", &outcome.stdout).remove(0)
}

#[track_caller]
fn assert_refused(outcome: Outcome, why: &str) {
    outcome.exits(127).shows(&format!("no profile describes glibc 2.99 .*{why}")).lacks("^loaded$");
}

/// The host, and each root in the folder that MYLD_TEST_ROOTS names.
fn roots() -> Vec<PathBuf> {
    let others = env::var_os("MYLD_TEST_ROOTS").into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    // Debian 11's glibc is too old for a profile.
    let others = others.map(|entry| entry.unwrap().path()).filter(|root| root.is_dir() && !root.ends_with("debian-11"));
    ["/".into()].into_iter().chain(others).collect()
}

/// The lines that describe the build, rather than the file.
fn facts(profile: &str) -> BTreeSet<&str> {
    // On a kernel without it, this pointer is null and cannot be found. libc then makes the system call.
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let release: Vec<u32> = kernel.split(['.', '-']).take(2).map(|number| number.trim().parse().unwrap()).collect();
    let is_unseen = |key| key == "read_only.vdso_getrandom" && (release < vec![6, 11] || !host::has_own_kernel());
    let is_fact = |key| !["", "#", "name", "build_id"].contains(&key) && !is_unseen(key);
    profile.lines().filter(|line| is_fact(line.split(' ').next().unwrap())).collect()
}

#[test]
fn a_learned_profile_agrees_with_debug_information() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = Lab::new();
    let script = host::checkout().join("scripts/helpers/gdb/debug_profile.py");
    for root in roots() {
        let folders =
            [&MULTIARCH_FOLDER[1..], &MULTIARCH_FOLDER["/usr/".len()..], "lib64"].map(|folder| root.join(folder));
        let folder = folders.iter().find(|folder| folder.join("libc.so.6").exists()).unwrap();
        for name in ["libc.so.6", LOADER] {
            lab.tool(format!("strip --remove-section=.gnu_debuglink -o {name} '{}'", folder.join(name).display()));
        }
        lab.tool(myldctl("learn --libc libc.so.6 --output learned.profile"));
        let reference =
            format!("env PROFILE_ROOT='{}' gdb --batch --nx --command '{}'", root.display(), script.display());
        let (reference, learned) =
            (lab.tool(reference).stdout, String::from_utf8(lab.read("learned.profile")).unwrap());
        let (expected, seen) = (facts(&reference), facts(&learned));
        let differences: Vec<_> = expected.symmetric_difference(&seen).collect();
        assert!(differences.is_empty() && seen.len() > 100, "{}: {differences:#?}", root.display());
        assert_eq!(captures(r"^tunable (\S+)", &learned), captures(r"^tunable (\S+)", &reference));
    }
}

#[test]
fn a_users_profile_is_found_by_the_build_id_of_its_libc() {
    let lab = lab!();
    assert_refused(lab.try_tool(as_user(LAUNCH)), "myldctl learn --libc strange/libc.so.6");
    let file = stored_file(&lab.tool(as_user(LEARN)));
    let id = captures(r"Build ID: (\w+)", &lab.tool("readelf -n strange/libc.so.6").stdout).remove(0);
    assert_eq!(file, format!("{{dir}}/home/.local/share/myld/profiles/{id}.profile"));
    assert_eq!(lab.tool(as_user(LAUNCH)).said(), "loaded");
    lab.tool(as_user("LD_PRELOAD=strange/libc.so.6 ./myldctl doctor")).shows("supported, by the profile learned$");

    assert_refused(lab.try_tool(as_user(&format!("XDG_DATA_HOME={{dir}}/home/data {LAUNCH}"))), "");
    lab.tool(as_user(&format!("XDG_DATA_HOME={{dir}}/home/data {LEARN}")))
        .shows("stored {dir}/home/data/myld/profiles/");
    assert_eq!(lab.tool(as_user(&format!("HOME= XDG_DATA_HOME={{dir}}/home/data {LAUNCH}"))).said(), "loaded");

    lab.edit("strange/libc.so.6", |libc| change_build_id(libc));
    assert_refused(lab.try_tool(as_user(LAUNCH)), "");
    lab.try_tool(as_user(&format!("MYLD_PROFILE={file} {LAUNCH}"))).exits(127).shows("but has another build id");
}

#[test]
fn a_file_that_others_can_change_or_that_is_damaged_is_ignored() {
    let lab = lab!();
    let file = stored_file(&lab.tool(as_user(LEARN)));
    let folder = Path::new(&file).parent().unwrap().display();
    for (path, mode) in [(file.clone(), "g"), (folder.to_string(), "o")] {
        lab.tool(format!("chmod {mode}+w {path}"));
        assert_refused(lab.try_tool(as_user(LAUNCH)), "is ignored: another user could have written it");
        lab.tool(format!("chmod {mode}-w {path}"));
    }
    if host::is_root() {
        assert_refused(lab.try_tool(format!("env HOME={{dir}}/home {LAUNCH}")), "another user could have written it");
    }
    lab.tool(as_user(&format!("sed -i /^thread.tid/d {file}")));
    assert_refused(lab.try_tool(as_user(LAUNCH)), "is ignored: `thread.tid` is missing");
    lab.tool(as_user(LEARN));
    assert_eq!(lab.tool(as_user(LAUNCH)).said(), "loaded");

    lab.tool(format!("chmod o+w {folder}"));
    lab.try_tool(as_user(LEARN)).exits(2).shows("the loader would ignore it");
}

#[test]
fn roots_profile_serves_everyone_and_alone_serves_secure_mode() {
    require_own_kernel!();
    require!(host::is_root() && host::can_unshare_mounts(), "root, and mount namespaces");
    let lab = lab!();
    let secure = as_user("GLIBC_TUNABLES=glibc.rtld.enable_secure=1 ./app");
    lab.part("libx.so", "");
    lab.compile("app", "caller.c libx.so -Wl,-rpath,{dir}/strange:{dir},--dynamic-linker={dir}/myld");
    lab.tool(as_user(LEARN));
    assert_eq!(lab.tool(with_etc(&as_user("./app"))).said(), "x");
    lab.tool(with_etc(&secure)).shows("handing over");

    lab.tool("rm -r home/.local");
    lab.tool(with_etc(&format!("sh -c 'umask 077; {LEARN}'"))).shows("stored /etc/myld/profiles/");
    for line in [LAUNCH, &as_user(LAUNCH), &secure] {
        assert_eq!(lab.tool(with_etc(line)).stderr, "");
    }
    if lab.try_tool(as_user("unshare --user true")).status == 0 {
        assert_eq!(lab.tool(with_etc(&as_user(&format!("unshare --map-current-user {LAUNCH}")))).said(), "loaded");
    }
    lab.tool("chown -R 65534 etc/myld/profiles");
    assert_refused(lab.try_tool(with_etc(&as_user(LAUNCH))), "another user could have written it");
}

#[test]
fn a_process_without_an_environment_finds_the_profile_in_its_users_home() {
    require!(host::is_root() && host::can_unshare_mounts(), "root, and mount namespaces");
    let lab = lab!();
    lab.tool(as_user(LEARN));
    let launch = with_etc(&as_user(&format!("env -i XDG_RUNTIME_DIR=/nonexistent MYLD_STRICT=1 {LAUNCH}")));
    assert_refused(lab.try_tool(&launch), "");
    lab.write("etc/passwd", format!("nobody:x:65534:65534::{}/home:/bin/sh\n", lab.dir().display()));
    assert_eq!(lab.tool(launch).said(), "loaded");
}

#[test]
fn a_cached_launch_follows_the_learned_profile() {
    let lab = lab!();
    let file = stored_file(&lab.tool(as_user(LEARN)));
    for mode in ["closure", "image"] {
        let launch = as_user(&format!("MYLD_CACHE={mode} XDG_RUNTIME_DIR={{dir}}/home LD_DEBUG=cache {LAUNCH}"));
        let is_hit = || {
            std::thread::sleep(std::time::Duration::from_millis(50));
            lab.tool(&launch).shows("^loaded$").stderr.contains(&format!("{mode} hit"))
        };
        assert!((0..60).any(|_| is_hit()));
        lab.tool(as_user(&format!("mv {file} home/away")));
        assert_refused(lab.try_tool(&launch), "");
        lab.tool(as_user(&format!("mv home/away {file}")));
    }
}

#[test]
fn another_namespace_gets_the_same_learned_profile() {
    let lab = lab!();
    lab.tool(as_user(LEARN));
    lab.compile("app", "second_libc.c -Wl,-rpath,{dir}/strange");
    assert_eq!(lab.tool(as_user("./myld --library-path strange ./app")).said(), "2");
}

#[test]
fn run_learns_when_it_must() {
    require_own_kernel!();
    let lab = lab!();
    let run = |settings: &str| {
        // The command's HOME leads to no profile.
        let command = format!("env HOME=/ {SHOW_LOADER}");
        let outcome =
            lab.tool(as_user(&format!("LD_PRELOAD={{dir}}/strange/libc.so.6 {settings} ./myldctl run -- {command}")));
        assert_eq!(outcome.said(), "myld");
        outcome
    };
    lab.tool(as_user("mkdir home/tmp"));
    run("HOME=/nonexistent TMPDIR={dir}/home/tmp").shows("warning: cannot store .*; using a temporary folder");
    assert_eq!(run("HOME=/nonexistent TMPDIR={dir}/home/tmp").stderr, "");
    run("MYLDCTL_LOG=info").shows("stored {dir}/home/.local/share/myld/profiles/");
    run("MYLDCTL_LOG=info").lacks("stored");
}

#[test]
fn a_profile_that_fails_the_self_test_is_not_kept() {
    let lab = lab!();
    // This myld does not find one of the vDSO's functions.
    lab.edit("myld", |file| {
        *file = file.replace("__vdso_getcpu", "__vdso_nocpus").replace("l_clock_getres", "l_clock_nosuch")
    });
    lab.try_tool(as_user(LEARN)).exits(2).shows("self-test of vDSO fails under myld: it prints `vDSO pointer at");
    lab.try_tool(format!("{LEARN} --output kept.profile")).exits(2);
    assert_eq!(lab.tool("find home . -name *.profile").stdout, "");
}

#[test]
fn what_cannot_be_learned_is_named() {
    let lab = lab!();
    let fails = |words: &str, why: &str| {
        lab.try_tool(format!("./myldctl learn --output kept.profile --libc {words}")).exits(2).shows(why);
        assert!(!lab.dir().join("kept.profile").exists());
    };
    fails("absent", "absent: cannot open");
    fails("myld", "myld is not glibc's libc.so.6$");
    let (libc, loader) = (lab.read("strange/libc.so.6"), lab.read(&format!("strange/{LOADER}")));
    lab.write("alone/libc.so.6", &libc);
    fails("alone/libc.so.6", &format!("its own {LOADER} is not beside it$"));
    lab.write(&format!("alone/{LOADER}"), loader.replace("rep_stosb_threshold\0", "rep_stosb_thresholx\0"));
    if IS_X86_64 {
        fails("alone/libc.so.6", "cannot establish cpu.rep_stosb_threshold");
    }
    lab.write("alone/libc.so.6", libc.replace("__nptl_version", "__nptl_nothing"));
    fails("alone/libc.so.6", "is older than glibc 2.34$");
}

#[test]
fn learning_needs_no_tool_and_no_proc_and_leaves_nothing_behind() {
    require!(host::is_root() && host::can_unshare_mounts(), "root, and mount namespaces");
    let lab = lab!();
    lab.tool("sh -c 'mkdir tmp && mv strange \"odd: name\" && cd odd* && mv libc.so.6 libc-2.99.so'");
    let learn = "env -i TMPDIR=tmp ./myldctl learn --loader myld --libc odd*/libc-2.99.so --output mine.profile";
    lab.tool(format!("unshare --mount sh -c 'mount -t tmpfs none /proc && {learn}'"));
    assert_eq!(lab.tool("ls -A tmp").stdout, "");
    assert!(lab.read("mine.profile").contains_str("\nname mine\nversion 2.99\n"));
    lab.tool("./myldctl learn --help").shows("Runs the code of that libc");
}
