//! rtld-audit(7).

use loader_tests::{Lab, host};

const LAUNCH: &str = "open:program add open:liba.so consistent";
const EXIT: &str = "delete close:program close:liba.so consistent";

/// `./app` calls `who` in liba.so, and libaudit.so is `auditor.c` with these options.
fn audited_app(options: &str) -> Lab {
    let lab = Lab::new();
    lab.library("libaudit.so", &format!("auditor.c {options}"));
    lab.part("liba.so", "");
    lab.program("app", "caller.c liba.so -Wl,-z,lazy");
    lab
}

/// The end of an unloading, which from glibc 2.41 is announced before the objects close.
fn unloading(closes: &str) -> String {
    if host::glibc_release() < 41 {
        format!("{closes} delete consistent")
    } else {
        format!("delete {closes} consistent")
    }
}

#[test]
fn auditors_are_named_by_variable_option_or_tag() {
    let lab = audited_app("");
    let story = format!("{LAUNCH} preinit bind:program>liba.so:who:0 a {EXIT}");
    lab.run("LD_AUDIT=./libaudit.so ./app").uncached().prints(&story);
    lab.run("LD_LIBRARY_PATH=. LD_AUDIT=::libaudit.so: ./app").uncached().prints(&story);
    lab.command("{loader} --audit ./libaudit.so ./app").uncached().prints(&story);
    for option in ["--audit", "--depaudit"] {
        lab.program("tagged", &format!("caller.c liba.so -Wl,-z,lazy,{option},./libaudit.so"));
        lab.run("./tagged").uncached().prints(&story);
    }
}

#[test]
fn dlopen_dlsym_and_dlclose_are_reported() {
    let lab = audited_app("");
    lab.part("libtop.so", "-DDEFINES=top -DNOISY liba.so");
    lab.driver("");
    let closed = unloading("close:libtop.so close:liba.so");
    lab.run("LD_AUDIT=./libaudit.so ./driver open:libtop.so call:libtop.so:who close:libtop.so").uncached().prints(
        &format!(
            "open:program add consistent preinit add open:libtop.so open:liba.so consistent +top \
         bind:program>liba.so:who:8 a -top {closed} delete close:program consistent",
        ),
    );
    lab.run("LD_AUDIT=./libaudit.so ./driver mopen:./liba.so").uncached().prints(
        "open:program add consistent preinit add open:liba.so:apart consistent \
         delete close:liba.so consistent delete close:program consistent",
    );
}

#[test]
fn a_failed_dlopen_closes_what_it_opened() {
    let lab = audited_app("");
    lab.part("libgone.so", "");
    lab.part("libneedy.so", "liba.so libgone.so");
    lab.tool("rm libgone.so");
    lab.driver("");
    lab.run("LD_AUDIT=./libaudit.so ./driver open:libneedy.so mapped:liba.so open:liba.so").uncached().check(|it| {
        let ended = if host::glibc_release() < 41 { "" } else { "consistent " };
        let closed = unloading("close:libneedy.so close:liba.so");
        let undone = format!("open:libneedy.so open:liba.so {ended}{closed} refused unmapped");
        assert!(it.said().contains(&format!("{undone} add open:liba.so consistent")));
        it.exits(0)
    });
}

#[test]
fn a_dlopen_is_consistent_before_its_bindings_until_2_41() {
    let lab = audited_app("");
    lab.part("libtop.so", "-DDEFINES=top -DCALLS=who liba.so -Wl,-z,now");
    lab.driver("");
    let order = if host::glibc_release() < 41 { "^open:liba.so\nconsistent\nbind:" } else { "^bind:.*\nconsistent$" };
    lab.run("LD_AUDIT=./libaudit.so ./driver open:libtop.so").uncached().check(|it| it.exits(0).shows(order));
}

#[test]
fn searches_can_be_redirected_and_vetoed() {
    let lab = audited_app("-DSEARCH");
    lab.part("hidden/liba.so", "");
    lab.driver("");
    lab.run("LD_AUDIT=./libaudit.so LD_LIBRARY_PATH=hidden ./app").uncached().check(|it| {
        it.exits(0).shows("search:program:1:liba.so\nsearch:program:2:liba.so\nsearch:program:4:liba.so\n").shows("^a$")
    });
    lab.run("LD_AUDIT=./libaudit.so ./driver open:libalias.so call:libalias.so:who open:hidden/liba.so")
        .uncached()
        .check(|it| it.exits(0).shows("^a\nsearch:program:1:liba.so\nrefused$"));
    lab.run("LD_AUDIT=./libaudit.so ./driver mopen:hidden/liba.so")
        .uncached()
        .check(|it| it.exits(0).shows("^open:liba.so:apart$").lacks("search:.*liba.so"));
}

#[test]
fn bindings_can_be_redirected_however_they_are_made() {
    let lab = audited_app("-DREDIRECT");
    lab.program("eager", "caller.c liba.so -Wl,-z,now,-z,relro");
    lab.driver("liba.so");
    for (command, flags) in [("./app", 0), ("LD_BIND_NOW=1 ./app", 3), ("./eager", 3), ("./driver call:default:who", 8)]
    {
        lab.run(format!("LD_AUDIT=./libaudit.so {command}"))
            .uncached()
            .check(|it| it.exits(0).shows(&format!("who:{flags}$")).shows("^substitute$").lacks("^a$"));
    }
}

#[test]
fn each_auditor_sees_the_choice_of_the_one_before() {
    let lab = audited_app("-DLABEL=first -DREDIRECT");
    lab.library("libaudit2.so", "auditor.c -DLABEL=second");
    lab.command("LD_AUDIT=./libaudit.so {loader} --audit ./libaudit2.so ./app")
        .uncached()
        .check(|it| it.exits(0).shows("^first:bind:.*:0\nsecond:bind:.*:16\nfirst:substitute$"));
}

#[test]
fn calls_and_returns_are_reported_until_the_auditor_has_had_enough() {
    let lab = audited_app("");
    lab.part("libtwice.so", "-DDEFINES=twice -DCALLS=who liba.so -Wl,-z,now,-z,relro");
    lab.driver("libtwice.so");
    for (flags, calls) in [
        ("0", "enter:who a exit:who twice enter:who a exit:who"),
        ("LA_SYMB_NOPLTEXIT", "enter:who a twice enter:who a"),
        ("LA_SYMB_NOPLTENTER", "enter:who a exit:who twice a"),
    ] {
        lab.library("libaudit.so", &format!("auditor.c -DCALLS={flags}"));
        lab.run("LD_AUDIT=./libaudit.so ./driver call:default:twice call:default:twice").uncached().check(|it| {
            assert!(it.said().contains(&format!("preinit twice bind:libtwice.so>liba.so:who:0 {calls} delete")));
            it.exits(0)
        });
    }
}

#[test]
fn intercepted_calls_keep_their_arguments_results_and_exceptions() {
    let lab = Lab::new();
    let vectors = if host::cpu_has("avx") { "-mavx" } else { "" };
    lab.library("libshapes.so", &format!("shapes.cc -DLIBRARY {vectors} -lstdc++"));
    lab.program("app", &format!("shapes.cc {vectors} libshapes.so -lstdc++"));
    lab.library("libenter.so", &format!("meddler.c -DFRAME_SIZE=-1 {vectors}"));
    lab.library("libboth.so", &format!("meddler.c -DFRAME_SIZE=64 {vectors}"));
    lab.run("LD_AUDIT=./libenter.so ./app").uncached().prints("7 0.5 211");
    // glibc's loader leaves two values on the x87 stack with each return that it reports.
    lab.run("LD_AUDIT=./libboth.so ./app").uncached().myld_only().prints("7 0.5 1211");
}

#[test]
fn callbacks_can_use_the_loader_in_the_middle_of_a_load() {
    let lab = audited_app("-DINQUIRE -DSEARCH");
    lab.part("libtop.so", "-DDEFINES=top -DCALLS=who liba.so");
    lab.driver("");
    lab.run("LD_AUDIT=./libaudit.so ./app").uncached().myld_only().check(|it| it.exits(0).shows("^a$"));
    lab.run("LD_AUDIT=./libaudit.so ./driver open:libtop.so call:libtop.so:top mopen:./libtop.so close:libtop.so")
        .uncached()
        .myld_only()
        .check(|it| it.exits(0).shows("^top\na$").shows("^open:liba.so:apart$").lacks("refused"));
}

#[test]
fn unusable_auditors_are_passed_over() {
    let lab = audited_app("-DVERSION=0");
    lab.library("libfuture.so", "auditor.c -DVERSION=99");
    lab.part("libplain.so", "");
    lab.run("LD_AUDIT=./libaudit.so:./libfuture.so:./libplain.so:absent.so ./app").uncached().check(|it| {
        assert_eq!(it.said(), "a");
        it.shows(r"audit interface './libfuture.so' requires version 99 \(maximum supported version 2\); ignored.$")
            .shows("'./libplain.so' cannot be loaded as audit interface: undefined symbol: la_version; ignored.$")
            .shows("'absent.so' cannot be loaded as audit interface: cannot open shared object file; ignored.$")
            .lacks("libaudit")
    });
}

#[test]
fn a_listing_runs_no_auditor() {
    let lab = audited_app("");
    lab.command("LD_AUDIT=./libaudit.so {loader} --list ./app")
        .uncached()
        .myld_only()
        .check(|it| it.exits(0).shows("liba.so => ").lacks("open:"));
}

#[test]
fn secure_mode_takes_only_set_user_id_auditors_and_no_paths() {
    loader_tests::require_own_kernel!();
    let lab = audited_app("");
    lab.compile("app", "caller.c liba.so -Wl,-rpath,{dir},--dynamic-linker={interp}");
    let secure = |auditor| {
        lab.run(format!("GLIBC_TUNABLES=glibc.rtld.enable_secure=1 LD_AUDIT={auditor} ./app")).uncached().myld_only()
    };
    secure("libaudit.so").prints("a");
    lab.tool("chmod u+s libaudit.so");
    secure("./libaudit.so").prints("a");
    secure("libaudit.so").check(|it| it.exits(0).shows("^preinit$"));
}
