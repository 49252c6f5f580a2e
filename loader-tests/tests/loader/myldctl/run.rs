//! `myldctl run` and `myldctl doctor`.

use loader_tests::host::AS_NOBODY;
use loader_tests::processor::LOADER_NAME;
use loader_tests::{Lab, Outcome, host, require};
use serde_json::Value;

use crate::launching::handover::install_strange_glibc;

/// Prints the loader of a grandchild.
pub const SHOW_LOADER: &str =
    "sh -c 'MYLD_TRACE=/dev/stdout /bin/true | grep event >/dev/null && echo myld || echo native'";

/// A lab with `./myldctl` and, beside it, `./myld`.
pub fn install() -> Lab {
    let lab = Lab::public();
    lab.tool(format!("install '{}' myld", host::loader().display()));
    lab.tool(format!("install '{}' myldctl", host::myldctl().display()));
    lab
}

macro_rules! lab_with_namespaces {
    () => {{
        require!(host::testing_myld() && host::can_unshare_mounts(), "myld, and mount namespaces");
        install()
    }};
}

fn run(lab: &Lab, words: &str) -> Outcome {
    lab.try_tool(format!("./myldctl run {words}"))
}

#[test]
fn descendants_use_myld_and_nothing_changes_outside() {
    let lab = lab_with_namespaces!();
    assert_eq!(run(&lab, &format!("-- {SHOW_LOADER}")).exits(0).said(), "myld");
    assert_eq!(run(&lab, &format!("-- ./myldctl run -- {SHOW_LOADER}")).exits(0).said(), "myld");
    assert_eq!(lab.tool(SHOW_LOADER).said(), "native");
}

#[test]
fn the_real_loader_stays_reachable_behind_a_symbolic_link() {
    require!(std::path::Path::new(host::SYSTEM_LOADER).is_symlink(), "a system loader that is a symbolic link");
    let lab = lab_with_namespaces!();
    let real = std::fs::canonicalize(host::SYSTEM_LOADER).unwrap();
    let check = format!("sh -c 'cmp myld {} && {} --version'", host::SYSTEM_LOADER, real.display());
    run(&lab, &format!("-- {check}")).exits(0).shows("^ld.so ");
    require!(host::can_trace(), "ptrace, to stand in for a kernel without open_tree");
    let old_kernel = "strace -o /dev/null -e inject=open_tree:error=ENOSYS";
    lab.tool(format!("{old_kernel} ./myldctl run -- {check}")).shows("^ld.so ");
}

#[test]
fn an_ordinary_user_keeps_their_id_and_gains_nothing() {
    let lab = lab_with_namespaces!();
    let user = if host::is_root() { AS_NOBODY } else { "" };
    require!(lab.try_tool(format!("{user} unshare --user --mount true")).status == 0, "user namespaces");
    let identity = "sh -c 'id -u; id -g; grep CapEff /proc/self/status'";
    let native = lab.tool(format!("{user} {identity}"));
    assert_eq!(lab.tool(format!("{user} ./myldctl run --namespace -- {identity}")).stdout, native.stdout);
    lab.tool(format!("{user} ./myldctl run --namespace -- cmp myld {}", host::SYSTEM_LOADER));
    let namespace = |prefix: &str| lab.tool(format!("{user} {prefix} readlink /proc/self/ns/user")).stdout;
    assert_eq!(namespace("./myldctl run --"), namespace(""));
}

#[test]
fn the_command_takes_the_place_of_myldctl() {
    let lab = lab_with_namespaces!();
    run(&lab, "-- sh -c 'exit 42'").exits(42);
    run(&lab, "sh -c 'kill -PIPE $$'").exits(128 + libc::SIGPIPE);
    run(&lab, "-- ./absent").exits(127).complains("myldctl: ./absent: No such file");
    run(&lab, "-- /").exits(126);
    let facts = "echo $$; ls /proc/self/fd; grep -E ^Sig[BI] /proc/self/status";
    lab.write("facts", format!("#!/bin/sh\n{facts}\n"));
    let both = lab.tool("sh -c '. ./facts; echo; exec ./myldctl run -- ./facts'").stdout;
    let (outside, inside) = both.split_once("\n\n").unwrap();
    assert_eq!(outside, inside.trim_end());
}

#[test]
fn the_cache_mode_reaches_the_command() {
    let lab = lab_with_namespaces!();
    assert_eq!(run(&lab, "--cache image -- printenv MYLD_CACHE").said(), "image");
    loader_tests::require_own_kernel!();
    lab.compile("filtered", "filtered.c");
    assert_eq!(lab.tool("./filtered ./myldctl run -- printenv MYLD_CACHE").said(), "closure");
    assert_eq!(lab.tool("./filtered env MYLD_CACHE=off ./myldctl run -- printenv MYLD_CACHE").said(), "off");
}

#[test]
fn a_forbidden_namespace_matters_only_to_those_who_ask_for_one() {
    require!(host::testing_myld() && host::can_trace(), "myld, and ptrace");
    let (lab, forbid) = (install(), "strace -o /dev/null -e inject=unshare:error=EPERM");
    assert_eq!(lab.tool(format!("{forbid} ./myldctl run -- {SHOW_LOADER}")).said(), "myld");
    let outcome = lab.try_tool(format!("{forbid} ./myldctl run --namespace -- echo ran"));
    outcome.exits(125).shows("run without it: cannot create a user namespace").lacks("^ran$");
}

#[test]
fn only_a_myld_is_mounted() {
    run(&install(), &format!("--loader {} -- true", host::SYSTEM_LOADER)).exits(125).shows("is not myld$");
}

#[test]
fn a_libc_that_cannot_be_learned_runs_natively_after_one_warning() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = install();
    install_strange_glibc(&lab);
    lab.tool(format!("rm strange/{LOADER_NAME}"));
    let outcome = lab.tool(format!("env LD_PRELOAD=strange/libc.so.6 ./myldctl run -- {SHOW_LOADER}"));
    assert_eq!(outcome.said(), "native");
    outcome.shows(r"\Amyldctl: warning: .*glibc 2\.99.*is not beside it.*without myld\n\z");
}

#[test]
fn doctor_tells_whether_the_libc_is_supported() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = install();
    lab.tool("./myldctl doctor").shows(&format!(r"glibc 2\.{} ", host::glibc_release())).shows(" supported, by");
    let report: Value = serde_json::from_str(&lab.tool("./myldctl doctor --json").stdout).unwrap();
    assert_eq!((&report["myld"], &report["is_system_loader"]), (&"{dir}/myld".into(), &false.into()));

    install_strange_glibc(&lab);
    let strange = "env LD_PRELOAD=strange/libc.so.6";
    lab.try_tool(format!("{strange} ./myldctl doctor"))
        .exits(1)
        .shows(r"glibc 2\.99")
        .shows("unsupported.*\n.*myldctl learn");

    lab.tool(format!("{strange} ./myldctl learn --output mine.profile"));
    lab.tool(format!("{strange} MYLD_PROFILE=mine.profile ./myldctl doctor")).shows("by the profile mine$");
    assert_eq!(lab.tool(format!("{strange} MYLD_PROFILE=mine.profile ./myld /bin/echo loaded")).said(), "loaded");
}

#[test]
fn doctor_tells_whether_launches_can_use_the_cache() {
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = install();
    let doctor = |variable: &str| lab.tool(format!("env {variable} ./myldctl doctor"));
    lab.tool("mkdir -m 777 open");
    doctor("MYLD_CACHE_DIR={dir}/open").shows("^cache +{dir}/open: not used: ");
    doctor("MYLD_CACHE_DIR={dir}/no/cache").shows("not used: {dir}/no, which is to hold .* does not exist$");
    doctor("XDG_RUNTIME_DIR={dir}/no").shows("not used: {dir}/no, which");
    lab.tool("mkdir run");
    doctor("XDG_RUNTIME_DIR={dir}/run").shows("^cache +{dir}/run/myld: 0 files");
    doctor("MYLD_CACHE=image HOME={dir}").shows("^cache +{dir}/.cache/myld: 0 files");

    require!(lab.try_tool("unshare --mount --map-root-user true").status == 0, "user namespaces");
    lab.write("read-only", "#!/bin/sh\nmount -t tmpfs -o ro,mode=700 none open && exec \"$@\"\n");
    doctor("MYLD_CACHE_DIR={dir}/open/cache unshare --mount --map-root-user ./read-only")
        .shows("not used: .*Read-only file system");
}

#[test]
fn doctor_does_not_take_a_lack_of_memory_for_a_lack_of_glibc() {
    loader_tests::require_own_kernel!();
    require!(host::testing_myld(), "myld as the loader under test");
    let lab = install();
    let doctor = |limit: u32| lab.try_tool(format!("prlimit --as={} ./myldctl doctor", limit << 10));
    let outcomes: Vec<_> = (4 << 10..16 << 10).step_by(256).map(doctor).collect();
    outcomes.iter().for_each(|outcome| _ = outcome.lacks("unsupported"));
    assert!(outcomes.iter().any(|outcome| outcome.stderr.contains("cannot look for this system's libc")));
}
