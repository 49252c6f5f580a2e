//! `myld --warm` and `myldctl cache`.

use std::fs::{File, FileTimes};
use std::os::unix::fs::FileExt;

use loader_tests::{Lab, Outcome, host};
use serde_json::{Value, json};

use super::{FOLDER, files, mode, only_file, watch, with_app};

/// Runs `myldctl cache ARGUMENTS`.
fn cache(lab: &Lab, arguments: &str) -> Outcome {
    let settings = format!("MYLD_CACHE={} MYLD_CACHE_DIR={{dir}}/{FOLDER}", mode());
    let arguments = arguments.replace("warm", &format!("warm --loader '{}'", host::loader().display()));
    lab.try_tool(format!("env {settings} '{}' cache {arguments}", host::myldctl().display()))
}

fn report(lab: &Lab, arguments: &str) -> Value {
    serde_json::from_str(&cache(lab, &format!("{arguments} --json")).stdout).unwrap()
}

#[test]
fn warming_runs_no_constructor_and_makes_the_first_launch_a_hit() {
    let lab = lab!();
    lab.part("libx.so", "-DNOISY");
    lab.program("app", "caller.c libx.so");
    watch(&lab, "{loader} --warm ./app").records("");
    watch(&lab, "./app").hits("+x x -x");
    // myldctl waits for a file that is too new.
    lab.tool("touch libx.so");
    assert_eq!(cache(&lab, "warm ./app ls").exits(0).said(), format!("./app: {0} is ready ls: {0} is ready", mode()));
    watch(&lab, "./app").hits("+x x -x");
    watch(&lab, "{loader} /bin/ls app").hits("app");
}

#[test]
fn warming_says_why_it_cannot_and_runs_nothing() {
    let lab = with_app(lab!());
    lab.compile("static", "caller.c part.c -DLABEL=ran -static");
    lab.write("script", "#!/bin/sh\necho ran");
    lab.tool("rm libx.so");
    watch(&lab, "{loader} --warm ./static").launch().lacks("^ran");
    cache(&lab, "warm ./static ./app ./script absent true")
        .exits(1)
        .shows("^./static: not recorded: .*static")
        .shows("^./app: not recorded: .*libx.so: cannot open")
        .shows("^./script: not recorded: ")
        .shows("^absent: not recorded: .*PATH")
        .shows("^true: .* is ready")
        .lacks("^ran");
}

#[test]
fn the_list_tells_what_still_holds() {
    let lab = with_app(lab!());
    assert_eq!(report(&lab, "list")["launches"], json!([]));
    watch(&lab, "./app").records("x");
    let launch = &report(&lab, "list")["launches"][0];
    assert_eq!(
        json!([launch["program"], launch["mode"], launch["libraries"], launch["state"]]),
        json!(["{dir}/app", mode(), 2, "valid"])
    );
    lab.tool("touch libx.so");
    cache(&lab, "list").exits(0).shows(r"^stale .* {dir}/app \({dir}/libx.so has changed\)$").shows(": 1 file, ");
    cache(&lab, "verify").exits(0);
}

#[test]
fn verify_finds_damage_that_a_launch_cannot_see() {
    let lab = with_app(lab!());
    cache(&lab, "warm --mode image ./app").exits(0);
    cache(&lab, "verify").exits(0).shows("1 file: no damage");
    let file = File::options().write(true).open(lab.dir().join(only_file(&lab))).unwrap();
    let before = file.metadata().unwrap();
    file.write_all_at(b"rot", before.len() - 3).unwrap();
    file.set_times(FileTimes::new().set_modified(before.modified().unwrap())).unwrap();
    assert_eq!(report(&lab, "list")["launches"][0]["state"], "valid");
    cache(&lab, "verify").exits(1).shows("^damaged .*{dir}/app");
}

#[test]
fn clear_removes_our_files_alone_and_only_from_a_trusted_folder() {
    let lab = with_app(lab!());
    cache(&lab, "clear").exits(0).shows("removed 0 files");
    watch(&lab, "./app").records("x");
    lab.write(&format!("{FOLDER}/notes.txt"), "");
    lab.tool(format!("chmod o+w {FOLDER}"));
    cache(&lab, "clear").exits(2).shows("another user");
    assert_eq!(files(&lab).len(), 2);
    lab.tool(format!("chmod o-w {FOLDER}"));
    cache(&lab, "clear").exits(0).shows("removed 1 file,");
    assert!(only_file(&lab).ends_with("notes.txt"));
    lab.tool(format!("mkdir {FOLDER}/0123456789abcdef.closure"));
    cache(&lab, "clear").exits(0).shows("removed 0 files");
}

#[test]
fn a_lack_of_descriptors_is_not_called_damage() {
    let lab = with_app(lab!());
    watch(&lab, "./app").records("x");
    let verify = format!("MYLD_CACHE_DIR={{dir}}/{FOLDER} '{}' cache verify", host::myldctl().display());
    lab.try_tool(format!("prlimit --nofile=5 env {verify}"))
        .exits(2)
        .shows("cannot check .*Too many open files")
        .lacks("damaged");
}
