//! LD_DEBUG and LD_DEBUG_OUTPUT, whose lines scripts parse.

use std::collections::BTreeSet;

use loader_tests::processor::either;
use loader_tests::{Lab, Launch, captures};

/// `./app` needs liba.so, which needs libb.so.
fn build_chain() -> Lab {
    let lab = Lab::new();
    lab.part("libb.so", "-DNOISY");
    lab.part("liba.so", "-DNOISY -DDEFINES=a -DCALLS=who libb.so");
    lab.compile("app", "caller.c -DCALLS=a liba.so -Wl,--dynamic-linker={interp}");
    lab
}

fn traced<'a>(lab: &'a Lab, topics: &str) -> Launch<'a> {
    lab.run(format!("LD_DEBUG={topics} LD_LIBRARY_PATH={{dir}} ./app")).uncached()
}

/// The trace lines that match `pattern`, without the process id that begins each.
fn lines(trace: &str, pattern: &str) -> Vec<String> {
    let found = captures(&format!(r"^ *\d+:\t({pattern})$"), trace);
    assert!(!found.is_empty(), "no line matches /{pattern}/");
    found
}

#[test]
fn libs_shows_searches_and_initializers() {
    traced(&build_chain(), "libs").agrees(|it| {
        it.shows(r"^ *\d+:\t search path=(.*:)?{dir}\t\t\(LD_LIBRARY_PATH\)$");
        let kinds = ["find library=.*", "  trying file={dir}/lib[ab].so", " search cache=.*"];
        let mut found = kinds.map(|pattern| lines(&it.stderr, pattern)).concat();
        found.extend(lines(&it.stderr, "calling (?:init|fini): {dir}.*|(?:initialize program|transferring control).*"));
        found
    });
}

#[test]
fn files_shows_who_needed_what_and_where_it_went() {
    traced(&build_chain(), "files").agrees(|it| {
        it.shows(r"\t  dynamic: 0x[0-9a-f]{16}  base: 0x[0-9a-f]{16}   size: 0x[0-9a-f]{16}$");
        it.shows(r"\t    entry: 0x[0-9a-f]{16}  phdr: 0x[0-9a-f]{16}  phnum: +\d+$");
        lines(&it.stderr, r"file=lib.*")
    });
}

#[test]
fn files_follows_dlopen_and_dlclose() {
    let lab = build_chain();
    lab.driver("");
    lab.run("LD_DEBUG=files ./driver open:{dir}/liba.so close:{dir}/liba.so").uncached().agrees(|it| {
        it.shows(r"\topening file={dir}/liba.so \[0\]; direct_opencount=1$");
        lines(&it.stderr, r"file=.*lib[ab].so.*(?:dynamically loaded by.*|destroying link map)")
    });
}

#[test]
fn bindings_names_both_ends_and_the_version() {
    traced(&build_chain(), "bindings").agrees(|it| {
        it.shows(r"\tbinding file {dir}/liba.so \[0\] to {dir}/libb.so \[0\]: normal symbol `who'$");
        BTreeSet::from_iter(lines(&it.stderr, "binding file .* symbol `(?:a|who|dprintf|__libc_start_main)'.*"))
    });
}

#[test]
fn symbols_shows_each_object_of_a_lookup() {
    traced(&build_chain(), "symbols").agrees(|it| lines(&it.stderr, "symbol=who;  lookup in file=.*"));
}

#[test]
fn reloc_shows_the_order_of_relocation() {
    let lab = build_chain();
    let pattern = r"relocation processing: (?:{dir}|\./app).*";
    traced(&lab, "reloc").agrees(|it| lines(&it.stderr, pattern));
}

#[test]
fn versions_shows_each_check() {
    let pattern = r"checking for version `GLIBC_.*' in file .*libc.so.6 \[0\] required by file (?:{dir}|\./app).*";
    traced(&build_chain(), "versions").agrees(|it| lines(&it.stderr, pattern));
}

#[test]
fn statistics_counts_relocations() {
    // A hit processes no relocations.
    traced(&build_chain(), "statistics MYLD_CACHE=off").check(|it| {
        // glibc's loader counts cycles only on x86-64.
        it.shows(r"^ *\d+:\truntime linker statistics:$")
            .shows(either(r"total startup time in dynamic loader: \d+ cycles", ""))
            .shows(r"\t +number of relocations: [1-9]\d*$")
            .shows(r"\t +number of relative relocations: [1-9]\d*$")
    });
}

#[test]
fn topics_combine() {
    let lab = build_chain();
    for topics in ["all", "libs,bindings", "'libs bindings'", "libs:bindings"] {
        traced(&lab, topics).check(|it| it.exits(0).shows("\tfind library=").shows("\tbinding file "));
    }
    traced(&lab, "libs").check(|it| it.lacks("\tbinding file "));
    traced(&lab, "bogus").check(|it| it.exits(0).complains("warning: debug option `bogus' unknown; try LD_DEBUG=help"));
}

#[test]
fn help_lists_the_topics_and_runs_nothing() {
    traced(&build_chain(), "help").check(|it| {
        for topic in ["libs", "reloc", "files", "symbols", "bindings", "versions", "statistics", "all", "help"] {
            it.shows(&format!(r"^  {topic} +\w"));
        }
        it.exits(0).lacks(r"^\+a$")
    });
}

#[test]
fn output_goes_to_a_file_named_after_the_process() {
    let lab = build_chain();
    let script = "LD_DEBUG=libs LD_DEBUG_OUTPUT=log LD_LIBRARY_PATH=. ./app & wait; \
                  grep -c \"^ *$!:.find library=lib[ab]\" log.$!; rm log.$!";
    lab.command(format!("sh -c '{script}'")).uncached().check(|it| it.exits(0).shows("^2$").lacks("find library"));
}

#[test]
fn a_dlopen_that_fails_shows_although_the_program_says_nothing() {
    let lab = Lab::new();
    lab.part("libbroken.so", "-DCALLS=absent");
    lab.driver("");
    let steps = "./driver open:./libbroken.so open:libnowhere.so";
    lab.run(format!("LD_DEBUG=libs {steps}")).uncached().agrees(|it| lines(&it.stderr, ".*symbol lookup error.*"));
    let not_found = r"^ *\d+:\tlibnowhere.so: error: .*cannot open shared object file.* \(fatal\)$";
    lab.run(format!("LD_DEBUG=files {steps}")).uncached().myld_only().check(|it| it.shows(not_found));

    lab.command(format!("MYLD_TRACE={{dir}}/trace {steps}")).once().exits(0);
    let trace = String::from_utf8(lab.read("trace")).unwrap();
    let failed = captures(r#"^\{"event":"failed","stage":"dlopen","file":"([^"]+)","message":"[^"]+""#, &trace);
    assert_eq!(failed, ["./libbroken.so", "libnowhere.so"]);
}

#[test]
fn a_library_that_can_no_longer_be_unloaded_is_named_with_the_cause() {
    let lab = Lab::new();
    lab.library("libunique.so", "../symbols/unique.cc");
    lab.part("libflagged.so", "-DDEFINES=flagged -Wl,-z,nodelete");
    lab.part("libuser.so", "-DDEFINES=use -DCALLS=who -Wl,-z,lazy");
    lab.part("libused.so", "");
    lab.part("libfound.so", "-DDEFINES=found");
    lab.driver("libuser.so -Wl,--allow-shlib-undefined");
    for (steps, cause) in [
        ("open:libunique.so", "libunique.so .0. as NODELETE due to unique symbol"),
        ("open:libflagged.so", "activating NODELETE for .*libflagged.so"),
        ("open:libused.so:nodelete", "activating NODELETE for .*libused.so"),
        ("open:libused.so open:libused.so:nodelete", "libused.so .0. as NODELETE$"),
        ("open:libused.so:global call:default:use", "due to reference from .*libuser.so"),
        ("open:libfound.so:global call:default:found", "due to reference from main program"),
    ] {
        let launch = lab.command(format!("LD_DEBUG=files,bindings ./driver {steps}")).uncached();
        launch.agrees(|it| lines(&it.shows(cause).stderr, ".*NODELETE.*"));
    }
}
