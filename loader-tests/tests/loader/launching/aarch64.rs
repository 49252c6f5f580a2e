//! What only AArch64 has.

use loader_tests::{Lab, host, require};

#[test]
fn landing_pads_are_checked_in_the_objects_that_have_them() {
    // Debian 12's start files have none, and would take the mark from all that is linked with them.
    const MARKED: &str = "landing_pads.c -mbranch-protection=standard -nostartfiles -Wl,-z,force-bti";
    let lab = Lab::new();
    lab.program("has", "has_feature.c");
    require!(lab.try_tool("./has bti").status == 0, "a processor with BTI");
    lab.library("libmarked.so", MARKED);
    lab.library("libplain.so", "landing_pads.c -mbranch-protection=none");
    lab.program("marked", &format!("{MARKED} -DENTRY=_start"));
    lab.program("app", "caller.c libmarked.so");
    lab.driver("");
    lab.run("./marked").prints("stopped");
    lab.run("./app").prints("stopped");
    lab.run("./driver open:libmarked.so:lazy open:libplain.so call:libmarked.so:who call:libplain.so:who")
        .prints("stopped allowed");
}

#[test]
fn resolvers_get_the_hardware_capabilities() {
    let lab = Lab::new();
    lab.library("libchooser.so", "resolver.c");
    lab.program("app", "caller.c libchooser.so -Wl,-z,lazy");
    lab.driver("");
    for line in ["./app", "LD_BIND_NOW=1 ./app", "./driver open:libchooser.so call:libchooser.so:who"] {
        lab.run(line).agrees(|it| it.exits(0).shows("^size (24|40)$").said());
    }
}

#[test]
fn large_results_and_vector_functions_survive_lazy_binding() {
    let lab = Lab::new();
    lab.library("libconventions.so", "conventions.c -DLIBRARY");
    lab.program("app", "conventions.c libconventions.so -Wl,-z,lazy");
    lab.tool("readelf --dynamic app").shows("VARIANT_PCS");
    lab.run("./app").prints("2.5 5");
    lab.run("LD_BIND_NOT=1 ./app").prints("2.5 5");
}

#[test]
fn direct_calls_are_accepted_and_change_nothing() {
    let lab = Lab::new();
    lab.part("liba.so", "");
    lab.program("app", "caller.c liba.so");
    lab.run("MYLD_PLT=direct ./app").prints("a");
}

#[test]
fn a_launch_that_asks_for_hardening_goes_to_glibcs_loader_if_the_processor_has_it() {
    let lab = Lab::new();
    lab.part("liba.so", "");
    lab.program("app", "caller.c liba.so");
    lab.program("has", "has_feature.c");
    let protections = [("mte", "mem.tagging", 33), ("gcs", "cpu.aarch64_gcs", 41), ("bti", "cpu.aarch64_bti", 43)];
    for (feature, tunable, since) in protections {
        let line = format!("GLIBC_TUNABLES=glibc.{tunable}=1 ./app");
        let is_known = host::glibc_release() >= since && (feature != "mte" || host::glibc_release() < 44);
        if is_known && lab.try_tool(format!("./has {feature}")).status == 0 {
            lab.run(format!("MYLD_STRICT= {line}")).uncached().agrees(|it| it.said());
            lab.run(line).myld_only().uncached().check(|it| it.exits(127).shows("does not support memory tagging"));
        } else {
            lab.run(line).prints("a");
        }
    }
}

#[test]
fn an_auditor_of_version_1_is_refused() {
    let lab = Lab::new();
    lab.library("libaudit.so", "../audit/auditor.c -DVERSION=1");
    lab.part("liba.so", "");
    lab.program("app", "caller.c liba.so");
    let refusal = r"requires version 1 \(maximum supported version 2\); ignored";
    lab.run("LD_AUDIT=./libaudit.so ./app").uncached().check(|it| it.exits(0).shows(refusal).lacks("open:"));
}
