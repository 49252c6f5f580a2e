//! The user's own cache keeps little, and keeps what is used.

use std::fs::{File, FileTimes};
use std::time::{Duration, SystemTime};

use loader_tests::{Lab, host, require};

use super::{BY_DEFAULT, FOLDER, files, is_unfiltered, mode, only_file, watch, with_app};

const MIB: u64 = 1 << 20;

/// Puts a sparse file into the cache's folder.
fn plant(lab: &Lab, name: &str, size: u64, minutes_since_use: u64) {
    let file = File::create(lab.dir().join(FOLDER).join(name)).unwrap();
    let time = SystemTime::now() - Duration::from_secs(60 * minutes_since_use);
    file.set_len(size).unwrap();
    file.set_times(FileTimes::new().set_accessed(time).set_modified(time)).unwrap();
}

fn ours(number: u64) -> String {
    format!("{number:016x}.{}", mode())
}

fn exists(lab: &Lab, name: &str) -> bool {
    lab.dir().join(FOLDER).join(name).exists()
}

fn control(lab: &Lab, action: &str) -> loader_tests::Outcome {
    lab.tool(format!("env {BY_DEFAULT} '{}' cache {action}", host::myldctl().display()))
}

#[test]
fn by_default_the_second_launch_is_recorded() {
    require!(is_unfiltered(), "no seccomp filter");
    let lab = with_app(lab!());
    lab.tool("sh -c 'for n in 1 2 3; do cp app once$n; done'");
    for number in 1..=3 {
        watch(&lab, &format!("./once{number}")).by_default(BY_DEFAULT).prints("x").shows("skipped: .*first launch");
    }
    assert!(only_file(&lab).ends_with("first-launches"));
    // A program that is built again may get the same inode, and is new all the same.
    lab.tool("cp app once1");
    let again = watch(&lab, "./once1").by_default(BY_DEFAULT);
    again.prints("x").shows("first launch");
    again.records("x");
    control(&lab, "list").shows("^valid .*once1$").lacks("unfinished|damaged");
    control(&lab, "clear").shows("removed 2 files");
}

/// As an AppImage is.
#[test]
fn a_program_that_is_somewhere_else_each_time_is_not_recorded() {
    require!(is_unfiltered(), "no seccomp filter");
    let lab = with_app(lab!());
    for place in ["one", "two", "three"] {
        lab.tool(format!("sh -c 'mkdir {place} && ln app libx.so {place}'"));
    }
    for place in ["one", "two", "three"] {
        watch(&lab, &format!("{place}/app")).by_default(BY_DEFAULT).prints("x").shows("first launch");
    }
}

#[test]
fn the_least_recently_used_files_are_evicted_and_foreign_ones_left_alone() {
    let lab = with_app(lab!());
    watch(&lab, "./app").records("x");
    let used = only_file(&lab);
    // It was recorded before all the others, and is used after them.
    lab.tool(format!("touch -a -d 2001-01-01 {used}"));
    watch(&lab, "./app").hits("x");
    (1..=10).for_each(|age| plant(&lab, &ours(age), 64 * MIB, age));
    let foreign = ["notes.txt", "holiday.image", "0123456789abcdef.closure.bak", "0123456789abcdef.prebuilt"];
    foreign.iter().for_each(|name| plant(&lab, name, 1024 * MIB, 1000));
    watch(&lab, "LD_BIND_NOW=1 ./app").records("x");

    assert!(foreign.iter().all(|name| exists(&lab, name)));
    let left: Vec<bool> = (1..=10).map(|age| exists(&lab, &ours(age))).collect();
    assert!(left.is_sorted_by(|newer, older| newer >= older) && left[0] && !left[7], "{left:?}");
    watch(&lab, "./app").hits("x");
}

#[test]
fn a_use_is_noted_only_when_the_folder_has_changed() {
    let lab = with_app(lab!());
    let app = watch(&lab, "./app");
    app.records("x");
    app.hits("x");
    let last_use = || lab.tool(format!("stat -c %x {}", only_file(&lab))).stdout;
    let before = last_use();
    app.hits("x");
    assert_eq!(last_use(), before);
    lab.tool(format!("touch {FOLDER}"));
    app.hits("x");
    assert_ne!(last_use(), before);
}

#[test]
fn one_launch_evicts_a_few_files_and_records_nothing_while_too_many_are_left() {
    let lab = with_app(lab!());
    lab.tool(format!("mkdir -m 700 {FOLDER}"));
    (0..100).for_each(|number| plant(&lab, &ours(number), 7 * MIB, 1));
    watch(&lab, "./app").prints("x").shows("skipped: the cache is full");
    assert_eq!(files(&lab).len(), 84);
    watch(&lab, "./app").records("x");
}

/// Another program may lie on a server that is down.
#[test]
fn eviction_does_not_look_at_other_programs() {
    require!(host::can_trace(), "ptrace");
    let lab = with_app(lab!());
    lab.tool("cp app remote");
    watch(&lab, "./remote").records("x");
    (1..=8).for_each(|age| plant(&lab, &ours(age), 60 * MIB, age));
    watch(&lab, "./app").through("strace -o calls -e trace=%file").prints("x").shows("recorded");
    lab.tool("cat calls").shows(&format!("unlink.*{}", ours(8))).lacks("remote");
}

#[test]
fn the_list_names_deleted_programs_and_prune_forgets_them() {
    let lab = with_app(lab!());
    lab.tool("sh -c 'cp app deleted && cp app replaced && cp app new'");
    ["./app", "./deleted", "./replaced"].iter().for_each(|line| watch(&lab, line).records("x"));
    lab.tool("sh -c 'rm deleted && mv new replaced'");
    control(&lab, "list").shows("^deleted .*/deleted$").shows("^stale .*/replaced ");
    control(&lab, "prune").shows("removed 2 files");
    watch(&lab, "./app").hits("x");
}

#[test]
fn a_small_file_system_gives_a_tenth_and_a_full_one_nothing() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_app(lab!());
    let script = r#"#!/bin/sh -e
        mount -t tmpfs -o mode=700,size=1000k tmpfs disk
        for n in $(seq 30); do env LD_LIBRARY_PATH=/none/$n "$@" >/dev/null 2>&1; done
        du -sk disk | cut -f1
        rm disk/*
        head -c 960k /dev/zero >disk/filler
        exec "$@" 2>&1"#;
    lab.write("on-disk", script);
    lab.tool("mkdir disk");
    let app = watch(&lab, "MYLD_CACHE_DIR={dir}/disk ./app").in_mode("closure");
    let outcome = app.mount("disk", "disk").through("./on-disk").launch();
    let kibibytes: u64 = outcome.exits(0).shows("skipped: No space").stdout.lines().next().unwrap().parse().unwrap();
    assert!((50..=100).contains(&kibibytes), "{kibibytes}");
}

#[test]
fn unfinished_files_are_removed_once_they_are_old() {
    let lab = with_app(lab!());
    lab.tool(format!("mkdir -m 700 {FOLDER}"));
    plant(&lab, "0123456789abcdef.image.tmp1", 100, 10);
    plant(&lab, "0123456789abcdef.image.tmp2", 100, 0);
    watch(&lab, "./app").records("x");
    lab.tool(format!("ls {FOLDER}")).lacks("tmp1$").shows("tmp2$");
}

/// As systemd lays out `CacheDirectory=service` for `DynamicUser=yes`.
#[test]
fn a_symlink_of_roots_leads_a_dynamic_user_to_its_folder() {
    require!(host::is_root(), "root");
    let lab = with_app(lab!(Lab::public()));
    lab.tool("sh -c 'mkdir -p private/service && chown 61234 private/service && ln -s private/service service'");
    lab.tool("chmod -R a+rX .");
    let app = watch(&lab, "MYLD_CACHE_DIR={dir}/service ./app");
    let app = app.through("setpriv --reuid=61234 --regid=61234 --clear-groups");
    app.records("x");
    lab.tool("chown -h 1234 service");
    app.goes_without("Not a directory", "x");
}
