//! The order of constructors and destructors, and what they may do.

use loader_tests::{Lab, host};

/// Builds a noisy library for each `name: dependency...` entry, in order.
fn build_graph(lab: &Lab, graph: &[&str]) {
    for entry in graph {
        let (name, needs) = entry.split_once(':').unwrap();
        let needs: String = needs.split_whitespace().map(|need| format!(" lib{need}.so")).collect();
        lab.part(&format!("lib{name}.so"), &format!("-DNOISY {needs}"));
    }
}

#[test]
fn dependencies_start_first_and_end_last() {
    let lab = Lab::new();
    build_graph(&lab, &["d:", "c: d", "b: d", "a: b c"]);
    lab.program("app", "caller.c liba.so");
    lab.driver("");
    lab.run("./app").prints("+d +c +b +a a -a -b -c -d");
    lab.run("./driver open:liba.so close:liba.so say:closed").prints("+d +c +b +a -a -b -c -d closed");
}

#[test]
fn dependencies_outrank_the_link_order() {
    let lab = Lab::new();
    build_graph(&lab, &["a:", "b: a", "top: b", "p:"]);
    lab.program("app", "caller.c liba.so libb.so libtop.so");
    lab.run("LD_PRELOAD=libp.so ./app").prints("+a +b +top +p p -p -top -b -a");
}

#[test]
fn a_cycle_is_broken_where_glibc_breaks_it() {
    let lab = Lab::new();
    build_graph(&lab, &["a:", "z: a", "b: z", "a: b"]);
    lab.program("app", "caller.c liba.so");
    lab.driver("");
    // myld follows Debian 12. Other builds let dlclose start a cycle's destructors with the closed object.
    let closing = (host::glibc_release() == 36).then_some("./driver open:liba.so call:liba.so:who close:liba.so");
    for line in ["./app"].into_iter().chain(closing) {
        lab.run(line).agrees(|it| it.exits(0).shows(r"\A(\+[abz]\n){3}a\n(-[abz]\n){3}\z").said());
    }
}

#[test]
fn initfirst_goes_before_everything() {
    let lab = Lab::new();
    build_graph(&lab, &["b:", "a: b"]);
    lab.part("libfirst.so", "-DNOISY -Wl,-z,initfirst");
    lab.program("app", "caller.c libfirst.so liba.so");
    lab.run("./app").prints("+first +b +a first -first -a -b");
}

#[test]
fn every_kind_of_initializer_runs_once_with_the_arguments() {
    let lab = Lab::new();
    lab.library("libkinds.so", "kinds.c -DLABEL=lib -Wl,-init=old_init,-fini=old_fini");
    lab.program("app", "kinds.c -DLABEL=app -DPROGRAM libkinds.so");
    lab.run("./app word").prints(
        "app:preinit(word) lib:init(word) lib:first(word) lib:second(word) app:first(word) app:second(word) main \
         app:atexit app:~second app:~first lib:~second lib:~first lib:fini",
    );
    lab.driver("");
    lab.run("./driver open:libkinds.so").check(|it| it.exits(0).shows(r"^lib:first\(open:libkinds.so\)"));
}

/// GNU ld refuses to link one.
#[test]
fn a_librarys_preinit_array_runs_only_if_dlopen_names_it() {
    let lab = Lab::new();
    lab.part("libbase.so", "-DNOISY");
    lab.library("libearly.so", "preinit.c libbase.so -fuse-ld=lld");
    lab.part("libtop.so", "libearly.so");
    lab.driver("");
    lab.run("./driver open:libearly.so open:libearly.so").prints("early +base -base");
    lab.run("./driver open:libtop.so").prints("+base -base");
}

#[test]
fn opened_libraries_are_finalized_at_exit() {
    let lab = Lab::new();
    build_graph(&lab, &["base:", "a: base", "b: base"]);
    lab.driver("libbase.so");
    lab.run("./driver open:liba.so open:libb.so").prints("+base +a +b -a -b -base");
}

#[test]
fn a_binding_orders_destructors_as_a_dependency_does() {
    let lab = Lab::new();
    lab.part("libgiver.so", "-DNOISY");
    lab.part("libtaker.so", "-DNOISY -DDEFINES=take -DCALLS=who");
    lab.driver("");
    lab.run("./driver open:libgiver.so:global open:libtaker.so").prints("+giver +taker -taker -giver");
}

#[test]
fn constructors_and_destructors_may_open_and_close() {
    let lab = Lab::new();
    lab.part("libinner.so", "-DNOISY");
    lab.library("libouter.so", "nested.c");
    lab.driver("");
    let life = "+inner +outer -outer -inner";
    lab.run("./driver open:libouter.so close:libouter.so mapped:libinner mapped:libouter")
        .prints(&format!("{life} unmapped unmapped"));
    lab.driver("libouter.so");
    lab.run("./driver").prints(life);
}

#[test]
fn what_a_destructor_opens_and_closes_at_exit_is_finalized() {
    let lab = Lab::new();
    lab.part("libinner.so", "-DNOISY");
    lab.library("libouter.so", r#"visit.c '-DVISITED="libinner.so"'"#);
    lab.driver("");
    lab.run("./driver open:libouter.so").prints("+inner -inner visited");
}

#[test]
fn a_destructor_that_opens_its_own_library_gets_no_second_copy() {
    let lab = Lab::new();
    lab.library("libself.so", r#"visit.c '-DVISITED="libself.so"'"#);
    lab.driver("");
    lab.run("./driver open:libself.so close:libself.so mapped:libself").prints("visited unmapped");
}

#[test]
fn a_library_that_stays_may_call_back_into_a_destructors_library() {
    let lab = Lab::new();
    lab.part("librelay.so", "-DDEFINES=relay -DCALLS=who -Wl,-z,lazy");
    lab.library("libgoing.so", "farewell.c librelay.so");
    lab.part("libheir.so", "");
    lab.driver("");
    let closing = "./driver open:libgoing.so:lazy open:librelay.so:lazy close:libgoing.so mapped:libgoing";
    lab.run(closing).prints("relay back unmapped");
    // glibc leaves the slot pointing into the library that has gone.
    lab.run(format!("{closing} open:libheir.so:global call:librelay.so:relay"))
        .myld_only()
        .prints("relay back unmapped relay heir");
}

#[test]
fn a_constructor_may_exit() {
    let lab = Lab::new();
    lab.part("libbase.so", "-DNOISY");
    lab.library("libquit.so", "quit.c libbase.so");
    lab.part("libtop.so", "-DNOISY libquit.so");
    lab.driver("");
    lab.run("./driver open:libtop.so say:unreached").check(|it| it.exits(7).shows(r"\A\+base\n-base\n\z"));
}

#[test]
fn a_second_opener_waits_for_the_constructor() {
    let lab = Lab::new();
    lab.library("libslow.so", "slow.c");
    lab.program("app", "two_openers.c -rdynamic");
    lab.run("./app").prints("both saw it ready");
}

#[test]
fn constructors_and_destructors_run_one_at_a_time() {
    let lab = Lab::new();
    (0..4).for_each(|number| lab.library(&format!("lib{number}.so"), "alone.c -DLIBRARY"));
    lab.program("app", "alone.c -rdynamic");
    lab.run("./app").prints("8 ran alone");
}

/// The worker's calls can only succeed once the dlopen that started it is over.
#[test]
fn a_call_that_a_constructor_could_change_waits_for_it() {
    let lab = Lab::new();
    lab.part("libuser.so", "-DDEFINES=use -DCALLS=engine");
    lab.part("liblate.so", "-DDEFINES=late");
    lab.driver("");
    for call in ["opens_a_user", "finds_the_engine", "finds_what_it_opens", "sees_what_it_opens", "finds_itself"] {
        lab.library("libengine.so", &format!("engine.c -DCALL={call}"));
        lab.run("./driver open:libengine.so:global call:libengine.so:finish").prints("constructed called");
    }
}

/// glibc holds its lock throughout, so the helper thread would wait for ever.
#[test]
fn a_constructor_may_wait_for_a_thread_whose_calls_it_cannot_change() {
    let lab = Lab::new();
    lab.part("libother.so", "");
    lab.library("libdelegate.so", "delegate.c");
    lab.driver("");
    lab.run("./driver open:libother.so:nodelete open:libdelegate.so say:opened").myld_only().prints("other opened");
}

#[test]
fn the_child_of_a_constructor_can_load_from_any_thread() {
    let lab = Lab::new();
    lab.part("libother.so", "-DNOISY");
    lab.library("libforking.so", "forking.c");
    lab.driver("");
    lab.run("./driver open:libforking.so say:opened").prints("+other opened");
}

#[test]
fn a_dependencys_constructor_that_opens_the_root_gets_it_as_under_glibc() {
    let lab = Lab::new();
    lab.library("libbase.so", "reopen.c");
    lab.part("libroot.so", "-DNOISY libbase.so");
    lab.driver("");
    let order = if host::glibc_release() >= 41 { "+root reopened" } else { "reopened +root" };
    lab.run("./driver open:libroot.so").prints(&format!("{order} -root"));
}

#[test]
fn a_constructor_sees_and_keeps_the_threads_own_cancellation_state() {
    let lab = Lab::new();
    lab.library("libstate.so", "cancel_state.c -DLIBRARY");
    lab.program("app", "cancel_state.c");
    lab.run("./app").prints("enabled disabled");
}

#[test]
fn a_constructor_does_not_see_an_environment_that_was_cleared() {
    let lab = Lab::new();
    lab.library("libx.so", "environment.c");
    lab.program("app", "environment.c -DPROGRAM");
    lab.run("./app").prints("none");
}
