//! MYLD_PLT=direct.

use loader_tests::{CacheMode, Lab, Launch, captures, elf, host, require};

const DIRECT: &str = "called:direct also_pointed_to:direct strlen:direct";
const INDIRECT: &str = "called:indirect also_pointed_to:indirect strlen:indirect";

fn direct<'a>(lab: &'a Lab, line: &str) -> Launch<'a> {
    lab.run(format!("MYLD_PLT=direct {line}")).myld_only()
}

/// An image's addresses do not follow a program that the kernel places, so there it is started by the loader.
fn within_reach<'a>(lab: &'a Lab, line: &str) -> Launch<'a> {
    match CacheMode::current() {
        CacheMode::Image => lab.command(format!("MYLD_PLT=direct {{loader}} {line}")).myld_only(),
        _ => direct(lab, line),
    }
}

/// `./app` makes the calls of `calls.c`.
fn lab_with_calls(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.library("libcallee.so", "callee.c");
    lab.program("app", &format!("calls.c -DPROGRAM libcallee.so {flags}"));
    lab
}

/// In a program, and in a library that has neither start-up files nor section headers.
fn assert_layout_is_rewritten(flags: &str) {
    let lab = lab_with_calls(flags);
    within_reach(&lab, "./app").prints(DIRECT);
    lab.library("libcalls.so", &format!("calls.c libcallee.so -nostartfiles {flags}"));
    lab.program("user", "caller.c libcalls.so");
    lab.edit("libcalls.so", elf::drop_sections);
    direct(&lab, "./user").prints(DIRECT);
}

#[test]
fn classic_entries_become_direct() {
    for flags in ["-Wl,-z,lazy", "-Wl,-z,now", "-Wl,-z,noseparate-code", "-fuse-ld=gold"] {
        assert_layout_is_rewritten(flags);
    }
}

#[test]
fn ibt_entries_become_direct() {
    assert_layout_is_rewritten("-fcf-protection -Wl,-z,ibtplt");
}

#[test]
fn lld_entries_become_direct() {
    for flags in ["-fuse-ld=lld", "-fuse-ld=lld -fcf-protection -Wl,-z,force-ibt"] {
        assert_layout_is_rewritten(flags);
    }
}

#[test]
fn mold_entries_become_direct() {
    assert_layout_is_rewritten("-fuse-ld=mold");
}

#[test]
fn a_fixed_address_program_gets_its_libraries_in_reach() {
    require!(CacheMode::current() != CacheMode::Image, "addresses that are not an image's");
    direct(&lab_with_calls("-no-pie"), "./app").prints(DIRECT);
}

#[test]
fn nothing_is_rewritten_unless_asked_or_when_slots_must_stay_unbound() {
    let lab = lab_with_calls("-Wl,-z,lazy");
    lab.run("./app").prints(INDIRECT);
    lab.run("MYLD_PLT=direct LD_BIND_NOT=1 ./app").prints(INDIRECT);
}

#[test]
fn audited_calls_are_not_rewritten() {
    let lab = lab_with_calls("-Wl,-z,now");
    lab.write("auditor.c", "unsigned la_version(unsigned version) { return version; }");
    lab.library("libauditor.so", "auditor.c");
    lab.run("MYLD_PLT=direct LD_AUDIT=./libauditor.so ./app").uncached().prints(INDIRECT);
}

#[test]
fn an_unknown_layout_is_left_alone() {
    lab_with_calls("-fuse-ld=lld -Wl,-z,retpolineplt").run("MYLD_PLT=direct ./app").prints(INDIRECT);
}

#[test]
fn a_jump_through_a_variable_is_left_alone() {
    let lab = Lab::new();
    lab.part("libfirst.so", "-DDEFINES=first");
    lab.part("libsecond.so", "-DDEFINES=second");
    lab.library("libhook.so", "lookalike.S libfirst.so libsecond.so -nostartfiles");
    lab.driver("libhook.so");
    lab.run("MYLD_PLT=direct ./driver call:default:who call:default:change_hook call:default:who")
        .prints("first first second");
}

#[test]
fn a_function_that_is_missing_at_launch_stays_lazy() {
    let lab = Lab::new();
    lab.library("libcallee.so", "callee.c");
    lab.library("libstub.so", "callee.c");
    lab.program("app", "late.c libstub.so -Wl,-z,lazy");
    lab.part("libstub.so", "");
    within_reach(&lab, "./app").prints("dlopen:direct called:indirect");
}

#[test]
fn dlopen_rewrites_only_calls_to_what_cannot_be_unloaded() {
    let lab = lab_with_calls("");
    lab.library("libcalls.so", "calls.c libcallee.so");
    lab.driver("");
    let use_it = "open:libcalls.so:lazy call:libcalls.so:who close:libcalls.so mapped:libcalls";
    within_reach(&lab, &format!("./driver {use_it} mapped:libcallee"))
        .prints("called:indirect also_pointed_to:indirect strlen:direct unmapped unmapped");
    within_reach(&lab, &format!("./driver open:libcallee.so:nodelete {use_it}")).prints(&format!("{DIRECT} unmapped"));
}

#[test]
fn a_program_that_sets_its_title_keeps_its_settings() {
    let lab = lab_with_calls("");
    lab.library("libcalls.so", "calls.c libcallee.so");
    lab.program("titled", "title.c libcallee.so");
    within_reach(&lab, "./titled").prints(DIRECT);
}

#[test]
fn dlopen_stays_near_though_its_first_choice_is_taken() {
    let lab = Lab::new();
    lab.part("libplain.so", "");
    lab.program("app", "obstacle.c");
    direct(&lab, "./app").prints("near");
}

#[test]
fn dlopen_leaves_an_object_whose_resolvers_have_run() {
    let lab = lab_with_calls("-DRESOLVER");
    within_reach(&lab, "./app").prints(DIRECT);
    lab.library("libcalls.so", "calls.c -DRESOLVER libcallee.so");
    lab.driver("libcallee.so");
    direct(&lab, "./driver open:libcalls.so call:libcalls.so:who").prints(INDIRECT);
}

#[test]
fn where_written_pages_may_not_run_nothing_changes() {
    let lab = lab_with_calls("");
    lab.program("deny", "deny_write_execute.c");
    require!(lab.try_tool("./deny true").status == 0, "PR_SET_MDWE");
    direct(&lab, "./app").through("./deny").prints(INDIRECT);
    lab.library("libdeny.so", "deny_write_execute.c -DLATER");
    lab.library("libcalls.so", "calls.c libcallee.so");
    lab.driver("libdeny.so libcallee.so");
    direct(&lab, "./driver call:default:deny open:libcalls.so call:libcalls.so:who").prints(INDIRECT);
}

#[test]
fn only_the_tables_pages_are_opened_and_never_for_both_writing_and_running() {
    require!(host::can_trace(), "ptrace");
    let lab = lab_with_calls("");
    for outcome in within_reach(&lab, "./app").through("strace -e trace=mmap,mprotect").outcomes() {
        outcome.shows("^strlen:direct$").lacks(r"PROT_WRITE\|PROT_EXEC");
        let sizes = captures(r"^mprotect\(\w+, (\d+), PROT_READ\|PROT_EXEC\)", &outcome.stderr);
        assert!(sizes.len() >= 3 && sizes.iter().all(|size| size.parse::<u32>().unwrap() <= 8192), "{sizes:?}");
    }
}

#[test]
fn libraries_stay_at_random_distances_and_clear_of_the_heap() {
    require!(host::randomizes_addresses() && CacheMode::current() != CacheMode::Image, "new addresses each time");
    let lab = Lab::new();
    for flags in ["-pie", "-no-pie"] {
        lab.program("app", &format!("heap.c {flags}"));
        let launch = || lab.command("MYLD_PLT=direct ./app").outcomes().pop().unwrap().exits(0).said();
        let distances = [(); 3].map(|()| launch());
        assert!(distances.iter().any(|distance| *distance != distances[0]));
    }
}
