//! The data files and folders that training notes for a command, and that its cold launches ask for.

use std::fs;

use loader_tests::{Lab, Outcome, captures, host, require};

use super::prebuilt::{PREBUILT, control, launch};
use super::training::{can_train, evict, requested, train};
use super::{events, is_unfiltered};

/// With a lab that has `./interpreter`, and whose files can be taken out of the page cache.
macro_rules! cold_lab {
    () => {{
        require!(can_train() && is_unfiltered(), "ptrace, mount namespaces and no seccomp filter");
        let lab = with_interpreter(lab!());
        lab.compile("cached", "cached.c");
        require!(evict(&lab, "libx.so"), "a file system on a disk");
        lab
    }};
}

fn with_interpreter(lab: Lab) -> Lab {
    lab.part("libx.so", "");
    lab.program("interpreter", "interpreter.c libx.so");
    lab
}

/// Writes a script that reads these paths, and a file at each that does not exist.
fn write_script(lab: &Lab, name: &str, paths: &str) {
    paths.split(' ').filter(|path| !lab.dir().join(path).exists()).for_each(|path| lab.write(path, "data"));
    lab.write(name, paths);
}

fn traced(lab: &Lab, line: &str, wrapper: &str) -> (Vec<String>, Outcome) {
    let outcome = launch(lab, line).through(&format!("strace -y -o ../calls {wrapper}")).prints("");
    (events(&outcome), lab.tool("cat ../calls"))
}

fn cold_calls(lab: &Lab, line: &str) -> Outcome {
    evict(lab, "libx.so");
    let (events, calls) = traced(lab, line, "");
    assert!(events[0].starts_with("prebuilt hit: read ahead "));
    calls
}

/// The files below data/ that a launch has asked for, in that order.
fn asked_for(calls: &Outcome) -> String {
    let mut files = captures(r"fadvise64\(\d+<.*/data/(.*)>", &calls.stdout);
    files.dedup();
    files.join(" ")
}

#[test]
fn a_cold_launch_asks_for_its_own_scripts_files_in_order_and_a_warm_one_for_none() {
    let lab = cold_lab!();
    lab.write("data/large", vec![1; 4 << 20]);
    write_script(&lab, "one", "data/z data data/a data/large data/z");
    write_script(&lab, "two", "data/other");
    write_script(&lab, "elsewhere/one", "data/z");
    train(&lab, "./interpreter one").exits(0).shows("^  with `one`: also .* KiB of .* files");
    train(&lab, &format!("'{}' --argv0 name ./interpreter two", host::loader().display())).exits(0);

    let calls = cold_calls(&lab, "./interpreter {dir}/one idle");
    assert_eq!((asked_for(&calls).as_str(), requested(&calls, "large") <= 512 << 10), ("z a large", true));
    calls.shows(r"getdents64\(\d+<.*/data>").shows(r"fadvise64\(.*/large>, 2097152,");
    assert_eq!(asked_for(&cold_calls(&lab, "{loader} ./interpreter two idle")), "other");
    cold_calls(&lab, "./interpreter elsewhere/one idle").lacks(r"/data\b");

    traced(&lab, "./interpreter one idle", "");
    let (events, calls) = traced(&lab, "./interpreter one idle", "");
    assert_eq!(events, ["prebuilt hit"]);
    calls.lacks(r"readahead-|/data\b|/one|fadvise|clone");
}

#[test]
fn a_stale_list_does_no_harm() {
    let lab = cold_lab!();
    lab.compile("inheriting", "inheriting.c");
    lab.tool("sh -c 'mkdir -p data/folder && mkfifo data/pipe'");
    write_script(
        &lab,
        "script",
        "data/fifo data/device data/gone data/grown data/folder data/pipe /dev/null data/kept",
    );
    train(&lab, "./interpreter script").exits(0);
    lab.tool("sh -c 'cd data; rm -r fifo gone folder; mkfifo fifo folder; ln -sf /dev/null device; echo more >>grown'");
    let calls = cold_calls(&lab, "./interpreter script idle");
    assert_eq!(asked_for(&calls), "kept");
    // Where glibc's loader has no call for a path's status, myld takes a handle, which opens nothing.
    let opened = captures(r"^openat\(.*(O_\w+)\) = \d+<.*(?:data/fifo|data/folder|/dev/null)", &calls.stdout);
    assert!(opened.iter().all(|last_flag| last_flag == "O_PATH"));
    calls.lacks("data/pipe");

    evict(&lab, "libx.so");
    launch(&lab, "./interpreter script locked data/kept")
        .through("./inheriting data/kept")
        .prints("")
        .shows("read ahead");

    lab.tool("sh -c 'for list in ../prebuilt/*.readahead-*; do echo a longer piece of damage >>$list; done'");
    assert_eq!(asked_for(&cold_calls(&lab, "./interpreter script idle")), "");
    lab.try_tool(format!("env {PREBUILT} {}", control("verify", ""))).exits(1).shows("^damaged .*/interpreter");
    lab.tool(format!("'{}' cache clear --prebuilt ../prebuilt", host::myldctl().display()));
    assert_eq!(lab.tool("ls ../prebuilt").stdout, "");
}

#[test]
fn a_helper_reads_beside_the_program_wherever_that_cannot_notice_it() {
    require!(host::is_root(), "root");
    let lab = cold_lab!();
    lab.compile("inheriting", "inheriting.c");
    lab.compile("filtered", "filtered.c");
    lab.tool(
        "sh -c 'mkdir data && head -c 5M /dev/urandom | split -d -b 256K - data/ && ls data/* >script && sync data/*'",
    );
    train(&lab, "./interpreter script").exits(0);
    let has_init = fs::read_link("/proc/self/ns/pid").unwrap().as_os_str() == "pid:[4026531836]";
    for (variables, wrapper, expected) in [
        ("", "./inheriting nothing", if has_init { "beside" } else { "before" }),
        ("", "./inheriting orphans", "before"),
        ("", "prlimit --nproc=50 ./inheriting nothing", "before"),
        ("", "prlimit --fsize=500 ./inheriting nothing", "before"),
        ("", "unshare --pid --fork ./inheriting nothing", "before"),
        ("", "unshare --pid ./inheriting nothing", "before"),
        ("MYLD_CACHE=closure MYLD_CACHE_DIR=/nonexistent/myld", "./filtered allow ./inheriting nothing", "before"),
    ] {
        lab.tool("sh -c 'for file in libx.so data/*; do dd if=$file iflag=nocache count=0 status=none; done'");
        launch(&lab, &format!("{variables} ./interpreter script await data/19")).through(wrapper).prints(expected);
    }

    evict(&lab, "libx.so");
    traced(&lab, "./interpreter script idle", "./filtered allow").1.lacks(r"readahead-|/data\b|fadvise|clone");
}

#[test]
fn a_helper_is_no_second_instance_and_takes_no_signal() {
    let lab = cold_lab!();
    lab.compile("inheriting", "inheriting.c");
    lab.tool("sh -c 'mkdir data && head -c 32M /dev/urandom | split -d -a 3 -b 64K - data/'");
    lab.tool("sh -c 'ls data/* >script && sync data/*'");
    train(&lab, "./interpreter script").exits(0);
    for (check, inherited) in [("single", "nothing"), ("signalled", "signal")] {
        lab.tool("sh -c 'for file in data/*; do dd if=$file iflag=nocache count=0 status=none; done'");
        evict(&lab, "libx.so");
        let cold = launch(&lab, &format!("./interpreter script {check}")).through(&format!("./inheriting {inherited}"));
        cold.prints("").shows("read ahead");
    }
    let by_hand = |words: &str| lab.try_tool(format!("'{}' --read-ahead {words}", host::loader().display()));
    by_hand("1").exits(1).shows("no list of data files");
    by_hand("-1").exits(1).shows("unrecognized option");
}

#[test]
fn other_users_can_read_no_name_in_a_list_that_they_could_not_find() {
    require!(host::is_root() && can_train(), "root, ptrace and mount namespaces");
    let lab = with_interpreter(lab!(Lab::public()));
    write_script(
        &lab,
        "script",
        "open/plain closed/secret1 unlisted/secret2 ungrouped/secret3 open/secret4 link/secret5",
    );
    lab.tool("sh -c 'mv link closed/secret6 && ln -s closed/secret6 link'");
    lab.tool("sh -c 'chmod 700 closed open/secret4 && chmod 711 unlisted && chmod 705 ungrouped'");
    let names = |user: &str| {
        let found = lab.try_tool(format!("{user} grep -Erahos 'plain|secret[1-5]' ../prebuilt")).stdout;
        let mut names: Vec<_> = found.lines().collect();
        names.sort_unstable();
        names.dedup();
        names.join(" ")
    };
    // The second run starts from the lists of the first.
    for arguments in ["script", "script idle"] {
        lab.tool(control("train", &format!("--into ../prebuilt -- ./interpreter {arguments}")));
        assert_eq!(names(host::AS_NOBODY), "plain");
        assert_eq!(names(""), "plain secret1 secret2 secret3 secret4 secret5");
    }
}
