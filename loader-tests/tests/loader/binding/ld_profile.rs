//! LD_PROFILE, as sprof reads it.

use loader_tests::{Lab, Outcome, captures, host, require};

const PROFILED: &str = "LD_PROFILE=libwork.so LD_PROFILE_OUTPUT={dir}";

fn build(options: &str) -> Lab {
    let lab = Lab::new();
    // sprof only finds the symbols of code that begins in the file's first page.
    lab.library("libwork.so", "work.c -Wl,-z,now,-z,noseparate-code");
    lab.program("app", &format!("work.c -DPROGRAM {options}"));
    lab
}

fn has_sprof(lab: &Lab) -> bool {
    host::testing_myld() && lab.try_tool("/usr/bin/sprof --version").status == 0
}

/// Under the loader of glibc 2.36, sprof ends in a failed assertion.
fn sprof(lab: &Lab) -> Outcome {
    let line = "{loader} /usr/bin/sprof --call-pairs --flat-profile ./libwork.so libwork.so.profile";
    lab.command(line).uncached().outcomes().remove(0).exits(0).clone()
}

fn calls(report: &Outcome, caller: &str, callee: &str) -> usize {
    let counts = captures(&format!(r"^{caller} +{callee} +(\d+)$"), &report.stdout);
    counts.iter().map(|count| count.parse::<usize>().unwrap()).sum()
}

#[test]
fn calls_and_samples_add_up_over_runs() {
    let lab = build("libwork.so");
    require!(has_sprof(&lab), "sprof, and myld to run it");
    let runs = lab.run(format!("{PROFILED} ./app")).uncached().outcomes();
    runs.iter().for_each(|it| _ = it.exits(0));
    let report = sprof(&lab);
    assert_eq!(calls(&report, "<UNKNOWN>", "outer"), 5 * runs.len());
    assert_eq!(calls(&report, "outer", "inner"), 15 * runs.len());
    report.shows(r"^ *[1-9][\d.]+ .* spin$");
}

#[test]
fn a_library_that_is_opened_later_is_profiled_and_stays() {
    let lab = build("-DLATE");
    require!(has_sprof(&lab), "sprof, and myld to run it");
    // glibc's loader makes the file here, and then both add to it.
    let runs = lab.run(format!("{PROFILED} ./app")).uncached().agrees(|it| it.exits(0).stderr.clone());
    assert_eq!(calls(&sprof(&lab), "outer", "inner"), 3 * runs.len());
}

#[test]
fn a_file_that_cannot_be_used_is_reported_and_left_alone() {
    let lab = build("libwork.so");
    lab.write("libwork.so.profile", "other");
    lab.run(format!("{PROFILED} ./app"))
        .uncached()
        .check(|it| it.exits(0).complains("{dir}/libwork.so.profile: file is no correct profile data file for"));
    assert_eq!(lab.read("libwork.so.profile"), b"other");
    lab.run("LD_PROFILE=libwork.so LD_PROFILE_OUTPUT=absent ./app")
        .uncached()
        .check(|it| it.exits(0).complains("absent/libwork.so.profile: cannot open file: No such file or directory"));
}
