//! dlopen, dlsym and dlclose: scopes, flags and lifetimes.

use loader_tests::Lab;

/// `./driver` and a library for each `(name, flags)`, in order.
fn lab_with(parts: &[(&str, &str)]) -> Lab {
    let lab = Lab::new();
    parts.iter().for_each(|(name, flags)| lab.part(&format!("lib{name}.so"), flags));
    lab.driver("");
    lab
}

#[track_caller]
fn assert_steps(lab: &Lab, steps: &str, expected: &str) {
    lab.run(format!("./driver {steps}")).prints(expected);
}

const USER: (&str, &str) = ("user", "-DDEFINES=user -DCALLS=who");

#[test]
fn a_library_goes_with_its_last_reference_and_can_return() {
    let lab = lab_with(&[("a", "-DNOISY")]);
    let steps = "open:liba.so open:liba.so close:liba.so mapped:liba.so close:liba.so mapped:liba.so open:liba.so";
    assert_steps(&lab, steps, "+a mapped -a unmapped +a -a");
}

#[test]
fn a_shared_dependency_stays_until_its_last_user_goes() {
    let lab = lab_with(&[("base", "-DNOISY"), ("a", "-DNOISY libbase.so"), ("b", "-DNOISY libbase.so")]);
    let steps = "open:liba.so open:libb.so close:liba.so say:then close:libb.so mapped:libbase";
    assert_steps(&lab, steps, "+base +a +b -a then -b -base unmapped");
    let steps = "open:liba.so open:libbase.so close:liba.so call:libbase.so:who close:libbase.so say:end";
    assert_steps(&lab, steps, "+base +a -a base -base end");
}

#[test]
fn a_cycle_unloads() {
    let lab = lab_with(&[("a", ""), ("b", "liba.so"), ("a", "libb.so")]);
    let steps = "open:liba.so open:libb.so close:liba.so mapped:liba.so close:libb.so mapped:liba.so mapped:libb.so";
    assert_steps(&lab, steps, "mapped unmapped unmapped");
}

#[test]
fn a_local_library_is_seen_only_through_its_handle() {
    let lab = lab_with(&[("a", ""), USER]);
    assert_steps(&lab, "open:liba.so call:default:who call:self:who open:libuser.so", "absent absent refused");
    assert_steps(&lab, "open:liba.so:global call:default:who call:self:who call:next:who", "a a a");
}

#[test]
fn reopening_promotes_a_library_and_its_dependencies() {
    let lab = lab_with(&[("a", ""), ("top", "-DDEFINES=top liba.so"), USER]);
    let steps = "open:libtop.so open:libtop.so:noload,global open:libuser.so call:libuser.so:user";
    assert_steps(&lab, steps, "user a");
}

#[test]
fn the_global_scope_is_in_order_of_promotion_and_forgets_the_unloaded() {
    let lab = lab_with(&[("a", ""), ("b", "")]);
    assert_steps(&lab, "open:liba.so open:libb.so:global open:liba.so:global call:default:who", "b");
    assert_steps(&lab, "open:liba.so:global open:libb.so:global close:liba.so call:default:who", "b");
}

#[test]
fn a_handle_searches_its_own_dependencies_breadth_first() {
    let lab = lab_with(&[
        ("deep", ""),
        ("left", "-DDEFINES=left libdeep.so"),
        ("right", ""),
        ("top", "-DDEFINES=top libleft.so libright.so"),
        ("global", "-DDEFINES=only_global"),
    ]);
    let steps = "open:libglobal.so:global open:libtop.so call:libtop.so:who call:libtop.so:only_global \
                 open:libleft.so call:libleft.so:who call:libleft.so:top";
    assert_steps(&lab, steps, "right absent deep absent");
}

#[test]
fn a_dependency_binds_in_the_scope_of_whatever_opened_it() {
    let lab = lab_with(&[USER, ("a", "libuser.so"), ("b", "libuser.so")]);
    assert_steps(&lab, "open:liba.so call:liba.so:user", "user a");
    assert_steps(&lab, "open:liba.so:lazy open:libb.so:lazy close:liba.so call:libb.so:user", "user b");
}

#[test]
fn deepbind_prefers_the_librarys_own_dependencies() {
    let lab = lab_with(&[("global", ""), ("own", ""), ("user", "-DDEFINES=user -DCALLS=who libown.so")]);
    for (flags, winner) in [("now", "global"), ("deepbind", "own"), ("lazy,deepbind", "own")] {
        let steps = format!("open:libglobal.so:global open:libuser.so:{flags} call:libuser.so:user");
        assert_steps(&lab, &steps, &format!("user {winner}"));
    }
}

#[test]
fn a_name_that_no_file_can_have_is_too_long() {
    let lab = lab_with(&[]);
    for (length, words) in [(255, "No such file or directory"), (256, "File name too long")] {
        lab.run(format!("./driver open:{}", "x".repeat(length))).check(|it| it.shows(&format!("object file: {words}")));
    }
}

#[test]
fn noload_finds_but_does_not_load() {
    let lab = lab_with(&[("a", "-DNOISY")]);
    assert_steps(&lab, "open:liba.so:noload mapped:liba.so", "refused unmapped");
    let steps = "open:liba.so open:./liba.so:noload close:liba.so say:held close:./liba.so say:end";
    assert_steps(&lab, steps, "+a held -a end");
}

#[test]
fn nodelete_keeps_a_library_and_its_dependencies() {
    let lab = lab_with(&[("a", "-DNOISY"), ("marked", "-Wl,-z,nodelete liba.so")]);
    assert_steps(&lab, "open:liba.so:nodelete close:liba.so say:end", "+a end -a");
    assert_steps(&lab, "open:liba.so open:liba.so:nodelete close:liba.so close:liba.so say:end", "+a end -a");
    assert_steps(&lab, "open:libmarked.so close:libmarked.so mapped:libmarked", "+a mapped -a");
}

#[test]
fn a_binding_keeps_its_target_loaded() {
    let lab = lab_with(&[("a", "-DNOISY"), USER]);
    for flags in ["now", "lazy"] {
        let steps = format!(
            "open:liba.so:global open:libuser.so:{flags} call:libuser.so:user close:liba.so call:libuser.so:user \
             close:libuser.so mapped:liba.so"
        );
        assert_steps(&lab, &steps, "+a user a user a -a unmapped");
    }
    assert_steps(&lab, "open:liba.so:global call:default:who close:liba.so say:end", "+a a end -a");
}

#[test]
fn a_library_from_start_up_is_never_unloaded() {
    let lab = lab_with(&[("a", "-DNOISY")]);
    lab.driver("liba.so");
    assert_steps(&lab, "open:liba.so close:liba.so say:end", "+a end -a");
}

#[test]
fn lazy_opening_defers_a_missing_function() {
    let lab = lab_with(&[USER]);
    assert_steps(&lab, "open:libuser.so:lazy mapped:libuser", "mapped");
    lab.run("LD_BIND_NOW=1 ./driver open:libuser.so:lazy").prints("refused");
}

#[test]
fn a_failed_open_leaves_scopes_and_marks_as_they_were() {
    let lab = lab_with(&[
        ("a", "-DNOISY"),
        ("marked", "-DNOISY -DDEFINES=marked -Wl,-z,nodelete"),
        ("broken", "-DNOISY -DDEFINES=broken -DCALLS=missing liba.so libmarked.so"),
    ]);
    let steps =
        "open:liba.so open:libbroken.so:global,nodelete call:default:who mapped:libmarked close:liba.so say:end";
    assert_steps(&lab, steps, "+a refused absent unmapped -a end");
}

#[test]
fn programs_and_marked_libraries_cannot_be_opened() {
    let lab = lab_with(&[("marked", "-Wl,-z,nodlopen")]);
    lab.program("pie", "driver.c");
    lab.program("fixed", "driver.c -fno-pie -no-pie");
    lab.run("./driver open:./libmarked.so open:./pie open:./fixed").check(|it| {
        it.complains("./libmarked.so: shared object cannot be dlopen()ed")
            .complains("./pie: cannot dynamically load position-independent executable")
            .complains("./fixed: cannot dynamically load executable")
    });
}

#[test]
fn a_replaced_file_is_a_new_library_once_the_old_one_is_closed() {
    let lab = lab_with(&[("a", ""), ("b", "")]);
    lab.program("app", "replace.c");
    lab.run("./app").prints("a a b");
}

#[test]
fn a_library_loads_from_a_memfd() {
    let lab = lab_with(&[("a", "")]);
    lab.program("app", "memfd.c");
    lab.run("./app").prints("a");
}
