//! Whatever is wrong with the cache, the launch is silent and correct.

use std::fs::File;
use std::os::unix::fs::FileExt;

use loader_tests::{Lab, host, require};

use super::{BY_DEFAULT, FOLDER, events, files, is_unfiltered, only_file, watch, with_app};

const MIB: u64 = 1 << 20;
const KILLED: i32 = 128 + libc::SIGKILL;

#[test]
fn a_file_that_is_cut_short_zeroed_grown_or_altered() {
    let lab = with_app(lab!());
    let app = watch(&lab, "./app");
    app.records("x");
    let damages: [fn(&File, u64) -> std::io::Result<()>; 8] = [
        |file, _| file.set_len(0),
        |file, _| file.set_len(7),
        |file, size| file.set_len(size / 2),
        |file, size| file.set_len(size - 1),
        |file, size| file.set_len(size + 8),
        |file, size| file.write_all_at(&vec![0; size as usize], 0),
        |file, _| file.write_all_at(&[0xff; 8], 8),
        |file, size| file.write_all_at(b"altered", size / 2),
    ];
    for damage in damages {
        let file = File::options().write(true).open(lab.dir().join(only_file(&lab))).unwrap();
        damage(&file, file.metadata().unwrap().len()).unwrap();
        app.rejects("damaged", "x");
    }
}

#[test]
fn another_programs_recording_under_this_ones_name() {
    let lab = with_app(lab!());
    lab.part("liby.so", "");
    lab.program("other", "caller.c liby.so");
    watch(&lab, "./other").records("y");
    lab.tool(format!("mv {} saved", only_file(&lab)));
    watch(&lab, "./app").records("x");
    lab.tool(format!("mv saved {}", only_file(&lab)));
    watch(&lab, "./app").rejects("", "x");
}

#[test]
fn a_pipe_or_a_folder_in_the_files_place() {
    let lab = with_app(lab!());
    let app = watch(&lab, "./app");
    app.records("x");
    let file = only_file(&lab);
    lab.tool(format!("sh -c 'rm {file} && mkfifo -m 600 {file}'"));
    app.rejects("", "x");
    lab.tool(format!("sh -c 'rm {file} && mkdir {file}'"));
    app.goes_without("rejected", "x");
    only_file(&lab);
}

#[test]
fn a_full_or_read_only_disk() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_app(lab!());
    let script = r#"#!/bin/sh -e
        mount -t tmpfs -o "mode=700,$1" tmpfs disk
        shift
        cat /dev/zero 2>&- >disk/filler || true
        "$@"
        ls disk | grep -v filler || true"#;
    lab.write("on-disk", script);
    lab.tool("mkdir disk");
    for (options, reason) in [("size=4k", "No space"), ("size=4k,nr_inodes=2", "No space"), ("ro", "Read-only")] {
        // Any mount gives the launch a namespace of its own.
        let app = watch(&lab, "MYLD_CACHE_DIR={dir}/disk ./app").mount("disk", "disk");
        app.through(&format!("./on-disk {options}")).goes_without(reason, "x");
    }
}

#[test]
fn a_read_only_cache_still_serves() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_app(lab!());
    lab.write("read-only", format!("#!/bin/sh\nmount -o remount,bind,ro {FOLDER} && exec \"$@\""));
    watch(&lab, "./app").records("x");
    let app = watch(&lab, "./app").mount(FOLDER, FOLDER).through("./read-only");
    app.hits("x");
    lab.tool("touch libx.so");
    app.goes_without("Read-only", "x");
}

#[test]
fn a_limit_on_file_size_raises_no_signal() {
    let lab = with_app(lab!());
    watch(&lab, "./app").records("x");
    let size = lab.read(&only_file(&lab)).len();
    lab.tool(format!("rm -r {FOLDER}"));
    for limit in [0, size - 1] {
        watch(&lab, "./app").through(&format!("prlimit --fsize={limit}")).goes_without("too large", "x");
    }
    assert!(files(&lab).is_empty());
    watch(&lab, "./app").through(&format!("prlimit --fsize={size}")).records("x");
}

#[test]
fn a_launch_with_little_memory_to_spare_is_not_recorded() {
    loader_tests::require_own_kernel!();
    let lab = lab!();
    lab.write("large.c", "char large[64 << 20] = {1};");
    lab.part("libx.so", "large.c");
    lab.program("app", "caller.c libx.so");
    for limit in ["--as", "--data"] {
        watch(&lab, "./app").through(&format!("prlimit {limit}={}", 74 * MIB)).goes_without("memory is short", "x");
    }
    watch(&lab, "./app").in_mode("closure").through(&format!("prlimit --as={}", 200 * MIB)).records("x");
    lab.tool("rm libx.so");
}

#[test]
fn one_free_descriptor_is_enough() {
    let lab = with_app(lab!());
    for (line, limit) in ["./app", "{loader} ./app"].into_iter().flat_map(|line| (4..9).map(move |it| (line, it))) {
        let limited = watch(&lab, line).through(&format!("prlimit --nofile={limit}"));
        watch(&lab, line).prints("x");
        limited.prints("x");
        lab.tool("touch libx.so");
        limited.prints("x");
    }
}

#[test]
fn a_launch_without_proc() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = with_app(lab!());
    lab.tool("mkdir empty");
    for line in ["LD_LIBRARY_PATH={dir} ./app", "LD_LIBRARY_PATH={dir} {loader} ./app"] {
        watch(&lab, line).mount("empty", "/proc").goes_without("skipped", "x");
    }
}

#[test]
fn a_kill_or_an_error_at_each_step_of_recording() {
    require!(host::can_trace(), "ptrace");
    let lab = with_app(lab!());
    for call in ["?mkdir,mkdirat", "getdents64", "pwrite64", "unlinkat", "renameat,renameat2"] {
        let tampered = |how| watch(&lab, "./app").through(&format!("strace -o /dev/null -e inject={call}:{how}"));
        lab.tool(format!("rm -rf {FOLDER}"));
        tampered("signal=KILL").launch().exits(KILLED);
        watch(&lab, "./app").prints("x");
        watch(&lab, "./app").hits("x");
        lab.tool(format!("rm -rf {FOLDER}"));
        tampered("error=EIO").prints("x");
    }
}

/// In a container, each launch may well have the same process id.
#[test]
fn the_file_of_a_killed_launch_is_not_in_the_way_of_its_namesake() {
    require!(host::is_root() && host::can_trace(), "root and ptrace");
    let lab = with_app(lab!());
    let app = |call| {
        let strace = format!("strace -o /dev/null -e inject={call}:signal=KILL");
        watch(&lab, "./app").through(&format!("unshare --pid --fork --mount-proc {strace}"))
    };
    assert_eq!(app("pwrite64").launch().stdout, "");
    assert!(only_file(&lab).contains(".tmp"));
    app("reboot").records("x");
}

#[test]
fn fifty_first_launches_at_once() {
    let lab = with_app(lab!());
    lab.write("crowd", "#!/bin/sh\nseq 50 | xargs -P 50 -I NUMBER \"$@\"");
    let outcome = watch(&lab, "./app").through("./crowd").prints(&["x"; 50].join(" "));
    outcome.shows("recorded$").lacks("rejected|skipped");
    only_file(&lab);
    watch(&lab, "./app").hits("x");
}

#[test]
fn recording_leaves_nothing_behind_in_the_process() {
    loader_tests::require_own_kernel!();
    let lab = lab!();
    lab.library("libleftovers.so", "leftovers.c");
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so libleftovers.so");
    let plain = watch(&lab, "MYLD_CACHE=off ./app").launch().shows("^Threads:\t1$").shows("^no child$").said();
    for line in ["./app", "{loader} ./app"] {
        lab.tool("touch libx.so");
        watch(&lab, line).records(&plain);
    }
}

#[test]
fn what_a_resolver_writes_to_a_closed_stream_does_not_end_up_in_the_cache() {
    let lab = lab!();
    lab.library("libx.so", "resolver.c -DBABBLES");
    lab.program("app", "caller.c libx.so");
    lab.write("closed", "#!/bin/sh\nexec \"$@\" <&- 2>&-");
    assert_eq!(watch(&lab, "./app").through("./closed").launch().exits(0).said(), "usual 1");
    let outcome = watch(&lab, "./app").launch();
    assert_eq!(outcome.exits(0).lacks("damaged").said(), "usual 1");
}

/// Builds an `./app` that is worth recording, and `./filtered`, which starts a command that may not write files.
fn with_filter(lab: Lab) -> Lab {
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so -lm -lstdc++");
    lab.compile("filtered", "filtered.c");
    lab
}

#[test]
fn under_a_seccomp_filter_only_a_chosen_mode_records() {
    loader_tests::require_own_kernel!();
    let lab = with_filter(lab!());
    let app = watch(&lab, "./app").by_default(BY_DEFAULT);
    app.clone().through("./filtered kill").goes_without("seccomp", "x");
    watch(&lab, "./app").through("./filtered refuse").goes_without("skipped", "x");
    assert!(!lab.dir().join(FOLDER).exists());
    watch(&lab, "MYLD_CACHE=closure ./app").through("./filtered allow").prints("x").shows("recorded$");
    app.through("./filtered kill").hits("x");
}

#[test]
fn by_default_even_the_smallest_program_is_recorded_when_it_repeats() {
    require!(is_unfiltered(), "no seccomp filter");
    let lab = lab!();
    lab.compile("tiny", "driver.c -Wl,--dynamic-linker={interp}");
    assert!(events(&watch(&lab, "MYLD_CACHE=off ./tiny say:small").prints("small")).is_empty());
    assert!(!lab.dir().join(FOLDER).exists());
    let tiny = watch(&lab, "./tiny say:small").by_default(BY_DEFAULT);
    tiny.prints("small");
    tiny.records("small");
}

#[test]
fn many_groups_are_not_taken_for_a_filter() {
    require!(host::is_root(), "root");
    require!(is_unfiltered(), "no seccomp filter");
    let lab = with_filter(lab!());
    let groups: Vec<String> = (10_000..12_000).map(|group| group.to_string()).collect();
    let app = watch(&lab, "./app").by_default(BY_DEFAULT).through(&format!("setpriv --groups={}", groups.join(",")));
    app.prints("x");
    app.records("x");
}
