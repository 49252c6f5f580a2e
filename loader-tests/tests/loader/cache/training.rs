//! `myldctl cache train`, reading ahead, and huge pages for code.

use std::fs;

use loader_tests::{Lab, Outcome, captures, host, require};

use super::prebuilt::{PREBUILT, control, launch};
use super::{events, watch, with_app};

const MIB: u64 = 1 << 20;

pub fn can_train() -> bool {
    host::can_trace() && host::can_unshare_mounts()
}

pub fn train(lab: &Lab, command: &str) -> Outcome {
    lab.try_tool(control("train", &format!("--into ../prebuilt -- {command}")))
}

/// Takes the files out of the page cache, and returns whether the file system has let that happen.
pub fn evict(lab: &Lab, files: &str) -> bool {
    lab.tool(format!(
        "sh -c 'for file in {files}; do sync $file; dd if=$file iflag=nocache count=0 status=none; done'"
    ));
    files.split(' ').filter(|file| !file.contains('*')).all(|file| cached_bytes(lab, file) == 0)
}

fn cached_bytes(lab: &Lab, file: &str) -> u64 {
    lab.tool(format!("./cached {file}")).stdout.trim().parse().unwrap()
}

/// How many bytes of `file` a launch asked for in advance.
pub fn requested(calls: &Outcome, file: &str) -> u64 {
    let sizes = captures(&format!(r"fadvise64\(\d+<.*/{file}>, \d+, (\d+), POSIX_FADV_WILLNEED"), &calls.stdout);
    sizes.iter().map(|size| size.parse::<u64>().unwrap()).sum()
}

#[test]
fn each_program_that_a_command_starts_gets_a_closure_for_its_own_settings() {
    require!(can_train(), "ptrace and mount namespaces");
    let lab = with_app(lab!());
    lab.part("other/libx.so", "");
    lab.compile("static", "caller.c part.c -DLABEL=static -static");
    lab.tool("sh -c 'cp app brief && cp app explicit'");
    let script = "./app; env -i XDG_RUNTIME_DIR=/nonexistent LD_LIBRARY_PATH=$PWD/other ./app; \
                  ./static; ./brief; rm brief; \"$1\" ./explicit; exit 3";
    lab.write("script", format!("#!/bin/sh\n{script}"));
    let trained = train(&lab, &format!("./script '{}'", host::loader().display()));
    assert_eq!(trained.exits(3).said(), "x other/x static x x");
    trained.shows("/app: uses .* KiB of . files").shows("/static: not recorded: .*static").lacks("brief");
    for (line, said) in [("./app", "x"), ("LD_LIBRARY_PATH={dir}/other ./app", "other/x"), ("./explicit", "x")] {
        launch(&lab, line).hits(said);
    }
    lab.tool(format!("env {PREBUILT} {}", control("list", "")))
        .shows("^valid +prebuilt .*/app, trained$")
        .lacks("brief");
    lab.tool("rm explicit");
    lab.tool(format!("'{}' cache prune --prebuilt ../prebuilt", host::myldctl().display())).shows("removed 2 files");

    lab.tool("sh -c 'for file in ../prebuilt/*.readahead; do echo damage >>$file; echo damage >>$file; done'");
    lab.try_tool(format!("env {PREBUILT} {}", control("verify", ""))).exits(1).shows("^damaged .*/app");
    launch(&lab, "./app").hits("x");
}

#[test]
fn signals_and_threads_reach_the_command_as_usual() {
    require!(can_train(), "ptrace and mount namespaces");
    let lab = lab!();
    lab.write(
        "script",
        "#!/bin/bash\ntrap 'echo caught' RTMIN+1\nkill -RTMIN+1 $$\nseq 3 | sort --parallel=2\nkill $$",
    );
    assert_eq!(train(&lab, "./script").exits(128 + libc::SIGTERM).shows("bash: uses").said(), "caught 1 2 3");
    train(&lab, "absent").exits(2).shows("absent: command not found");
}

#[test]
fn only_a_cold_launch_reads_ahead_and_only_what_was_used() {
    require!(can_train(), "ptrace and mount namespaces");
    require!(fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0"), "no seccomp filter");
    let lab = lab!();
    lab.compile("cached", "cached.c");
    lab.compile("filtered", "filtered.c");
    lab.library("libx.so", "large_code.c");
    lab.tool("cp libx.so libplugin.so");
    lab.driver("libx.so");
    require!(evict(&lab, "libx.so libplugin.so"), "a file system on a disk");
    let line = "./driver call:default:who open:./libplugin.so call:./libplugin.so:who close:./libplugin.so";
    train(&lab, line).exits(0);

    let traced = |wrapper: &str| {
        let strace = format!("strace -y -o ../calls -e trace=fadvise64,getrusage {wrapper}");
        (events(&launch(&lab, line).through(&strace).prints("who who")), lab.tool("cat ../calls"))
    };
    traced("");
    let (warm, calls) = traced("");
    assert_eq!(warm, ["prebuilt hit"]);
    calls.lacks("fadvise");

    evict(&lab, "libx.so libplugin.so");
    let (cold, calls) = traced("");
    assert!(cold[0].starts_with("prebuilt hit: read ahead "));
    for file in ["libx.so", "libplugin.so"] {
        assert!((MIB..8 * MIB).contains(&requested(&calls, file)), "{file}");
    }

    evict(&lab, "libx.so libplugin.so");
    let (filtered, calls) = traced("./filtered allow");
    assert_eq!(filtered, ["prebuilt hit"]);
    calls.lacks("fadvise|getrusage");
}

#[test]
fn large_code_is_advised_into_huge_pages_on_request_and_never_under_a_filter() {
    require!(can_train(), "ptrace and mount namespaces");
    require!(fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0"), "no seccomp filter");
    let lab = lab!();
    lab.compile("filtered", "filtered.c");
    lab.library("libx.so", "large_code.c");
    lab.program("app", "caller.c libx.so");
    let advises = |settings: &str, wrapper: &str| {
        let strace = format!("strace -o ../calls -e trace=madvise {wrapper}");
        watch(&lab, "./app").by_default(settings).through(&strace).prints("who");
        lab.tool("cat ../calls").stdout.contains("MADV_HUGEPAGE")
    };
    let run = format!("'{}' run --loader '{}' --", host::myldctl().display(), host::loader().display());
    assert!(advises("MYLD_HUGE_CODE=1", "") && advises("", &run));
    assert!(!advises("", "") && !advises("MYLD_HUGE_CODE=1", "./filtered allow"));
    assert!(!advises("", &format!("env MYLD_HUGE_CODE=0 {run}")));
}

/// Runs the `RUN myldctl cache train` line of docs/Dockerfile in a small root, which is then archived and unpacked.
#[test]
fn the_dockerfiles_line_trains_an_image_that_is_unpacked_elsewhere() {
    require!(host::is_root() && can_train(), "root, ptrace and mount namespaces");
    let lab = lab!();
    let dockerfile = fs::read_to_string(host::checkout().join("docs/Dockerfile")).unwrap();
    let [training] = captures("^RUN (myldctl cache train .*)$", &dockerfile).try_into().unwrap();
    let [variables] = captures("^ENV (.*)$", &dockerfile).try_into().unwrap();
    let command = training.split_once(" -- ").unwrap().1;
    // A stand-in for the image's program, which may not be installed here.
    lab.part("root/usr/bin/libx.so", "");
    lab.compile(
        &format!("root/usr/bin/{}", command.split(' ').next().unwrap()),
        "caller.c root/usr/bin/libx.so -Wl,-rpath,$ORIGIN",
    );
    let script = format!(
        r#"#!/bin/sh -e
        inside() {{
            root=$1; shift
            unshare --mount sh -c 'mount --rbind /proc $0/proc && mount --rbind /dev $0/dev && exec chroot $0 "$@"' \
                $root env -i PATH=/usr/bin XDG_RUNTIME_DIR=/nonexistent MYLD_STRICT=1 {variables} "$@"
        }}
        mkdir -p root/proc root/dev root/lib64
        cp '{myldctl}' root/usr/bin/myldctl && cp '{loader}' root/usr/bin/myld && cp -L /usr/bin/env root/usr/bin
        for library in $(ldd root/usr/bin/myldctl /usr/bin/env | grep -o '=> /[^ ]*' | cut -c4-); do
            cp -L --parents $library root && cp -Ln $library root/lib64
        done
        ln -s /usr/bin/myld root{system_loader}
        inside root {training}
        mkdir elsewhere && tar -C root -c . | tar -C elsewhere -xp && rm -r root
        inside elsewhere LD_DEBUG=cache {command}
        rm -r elsewhere"#,
        myldctl = host::myldctl().display(),
        loader = host::loader().display(),
        system_loader = host::SYSTEM_LOADER,
    );
    lab.write("build-and-run", script);
    let outcome = lab.tool("./build-and-run");
    outcome.shows("trained 1 closure in /var/cache/myld").shows("cache: prebuilt hit").lacks("rejected|miss");
}
