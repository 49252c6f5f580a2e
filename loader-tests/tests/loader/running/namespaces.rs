//! dlmopen.

use loader_tests::Lab;

#[test]
fn a_namespace_has_its_own_copies_and_sees_no_others() {
    let lab = Lab::new();
    lab.part("liba.so", "-DNOISY");
    lab.part("libuser.so", "-DDEFINES=user -DCALLS=who");
    lab.driver("");
    lab.run("./driver open:liba.so:global mopen:./liba.so close:./liba.so call:liba.so:who mopen:./libuser.so")
        .prints("+a +a -a a refused -a");
    lab.run("./driver mopen:./liba.so call:default:who open:liba.so:noload").prints("+a absent refused -a");
}

#[test]
fn each_namespace_has_a_working_libc_of_its_own() {
    let lab = Lab::new();
    lab.library("libtenant.so", "tenant.c");
    lab.part("libextra.so", "");
    lab.program("app", "landlord.c");
    lab.run("./app").prints("separate");
}

#[test]
fn an_empty_name_does_not_open_the_program_in_a_new_namespace() {
    let lab = Lab::new();
    lab.driver("");
    lab.run("./driver mopen:").prints("refused");
}

#[test]
fn closed_namespaces_are_reused() {
    let lab = Lab::new();
    lab.part("liba.so", "");
    lab.driver("");
    let steps = "mopen:./liba.so close:./liba.so ".repeat(40);
    lab.run(format!("./driver {steps} mapped:liba.so")).prints("unmapped");
}

#[test]
fn bad_requests_are_refused() {
    let lab = Lab::new();
    lab.program("app", "refusals.c");
    lab.run("./app").prints("refused");
}
