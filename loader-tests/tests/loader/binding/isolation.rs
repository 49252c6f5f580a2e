//! MYLD_ISOLATE: libraries that bind to their own dependencies first.

use loader_tests::{Lab, Launch, host};

/// libplugin.so and libuser.so call `who`, which their libown.so has. So has libearly.so, which `./driver` needs.
fn with_plugin() -> Lab {
    let lab = Lab::new();
    ["libearly.so", "libown.so"].iter().for_each(|name| lab.part(name, ""));
    lab.part("libuser.so", "-DDEFINES=user -DCALLS=who libown.so");
    lab.part("libplugin.so", "-DDEFINES=plugin -DCALLS=who by_default.c opener.c libuser.so libown.so");
    lab.driver("libearly.so");
    lab
}

fn isolating<'a>(lab: &'a Lab, patterns: &str, line: &str) -> Launch<'a> {
    lab.run(format!("MYLD_ISOLATE='{patterns}' {line}")).myld_only()
}

const CALLS: &str = "call:libplugin.so:plugin call:libplugin.so:user call:libplugin.so:look_up call:default:who";

#[test]
fn a_plugin_and_what_it_brings_prefer_their_own() {
    let lab = with_plugin();
    let (usual, isolated) = ("plugin early user early early early", "plugin own user own own early");
    lab.run(format!("./driver open:libplugin.so {CALLS}")).prints(usual);
    isolating(&lab, "plugin.so:libplugin", &format!("./driver open:libplugin.so {CALLS}")).prints(usual);
    for (patterns, flags) in [("libplugin.so", ""), ("other::libpl?g*", "lazy"), ("{dir}/libp*", "global"), ("*", "")] {
        isolating(&lab, patterns, &format!("./driver open:libplugin.so:{flags} {CALLS}")).prints(isolated);
    }
    let line = format!("./driver open:libplugin.so {CALLS}");
    isolating(&lab, "libuser.so", &line).prints("plugin early user own early early");
    let through_run = format!("{} run --loader {{loader}} --isolate libplugin.so --", host::myldctl().display());
    for way in ["{loader} --isolate libplugin.so", &through_run] {
        lab.command(format!("{way} {line}")).myld_only().uncached().prints(isolated);
    }
}

#[test]
fn at_launch_a_preload_still_comes_first() {
    let lab = with_plugin();
    lab.part("libpreload.so", "");
    lab.driver("libearly.so libplugin.so");
    let line = "./driver call:default:plugin call:default:user call:default:look_up call:default:who";
    for setting in ["", "LD_BIND_NOW=1", "MYLD_PLT=direct"] {
        isolating(&lab, "libplugin.so", &format!("{setting} {line}")).prints("plugin own user own own early");
    }
    lab.run(line).prints("plugin early user early early early");
    // Now the program's `who` hides the preload's from all but the isolated libraries.
    lab.driver("part.c -DLABEL=program -rdynamic libplugin.so");
    isolating(&lab, "libplugin.so", &format!("LD_PRELOAD={{dir}}/libpreload.so {line}"))
        .prints("plugin preload user preload preload program");
}

#[test]
fn what_an_isolated_library_opens_is_isolated() {
    let lab = with_plugin();
    lab.part("libmodule.so", "-DDEFINES=module -DCALLS=who libown.so");
    let line = "./driver open:libplugin.so call:libplugin.so:open_module";
    lab.run(line).prints("module early");
    isolating(&lab, "libplugin.so", line).prints("module own");
}

#[test]
fn a_library_stays_isolated_when_the_one_that_brought_it_is_closed() {
    let lab = with_plugin();
    let steps = "open:libplugin.so:lazy open:libuser.so:lazy close:libplugin.so mapped:libplugin call:libuser.so:user";
    isolating(&lab, "libplugin.so", &format!("./driver {steps}")).prints("unmapped user own");
}

#[test]
fn the_allocator_and_the_programs_copies_stay_shared() {
    let lab = Lab::new();
    lab.part("libown.so", "");
    lab.library("libstate.so", "state.c");
    lab.library("libguest.so", "guest.c libown.so libstate.so");
    let host = "host.c -fno-pie -no-pie -rdynamic -Wl,-rpath,$ORIGIN,--dynamic-linker={interp} libstate.so";
    lab.compile("opens", host);
    lab.compile("needs", &format!("{host} libguest.so"));
    for line in ["./opens libguest.so", "./needs"] {
        for patterns in ["libguest.so", "*"] {
            isolating(&lab, patterns, line).prints("own host-malloc level=7 environ=1 verbosity=1 hook=1");
        }
    }
}

#[test]
fn unique_symbols_are_kept_apart_and_operator_new_is_not() {
    let lab = Lab::new();
    ["libone.so", "libtwo.so"].iter().for_each(|name| lab.library(name, "counter.cc -lstdc++"));
    lab.driver("new.cc -rdynamic -lstdc++");
    let line = "./driver open:libone.so open:libtwo.so call:libone.so:count call:libtwo.so:count";
    lab.run(line).prints("new 1 new 2");
    isolating(&lab, "libtwo.so", line).prints("new 1 new 1");
}

#[test]
fn a_library_that_was_only_brought_shares_unique_symbols_with_its_other_users() {
    let lab = Lab::new();
    lab.library("libbase.so", "counter.cc -lstdc++");
    lab.part("libplugin.so", "libbase.so");
    lab.library("libbystander.so", "counter.cc libbase.so -lstdc++");
    lab.driver("");
    let steps = "open:libplugin.so open:libbystander.so call:libplugin.so:count call:libbystander.so:count";
    isolating(&lab, "libplugin.so", &format!("./driver {steps}")).prints("1 2");
}

#[test]
fn types_stay_shared_under_the_runtime_that_compares_their_addresses() {
    let lab = Lab::new();
    lab.part("libc++.so.1", "");
    for (runtime, seen) in [("libc++.so.1", "same"), ("", "apart")] {
        lab.library("libplugin.so", &format!("type.cc -DPLUGIN {runtime} -lstdc++"));
        lab.driver(&format!("type.cc -rdynamic {runtime} -lstdc++"));
        isolating(&lab, "libplugin.so", "./driver open:libplugin.so call:libplugin.so:compare").prints(seen);
    }
}

#[test]
fn an_interceptor_sees_an_isolated_library() {
    let lab = Lab::new();
    lab.part("libown.so", "");
    lab.part("libplugin.so", "-DDEFINES=plugin -DCALLS=who libown.so");
    lab.part("libsanitizer.so", "-Wl,--defsym=__interceptor_who=who");
    lab.driver("libsanitizer.so");
    isolating(&lab, "libplugin.so", "./driver open:libplugin.so call:libplugin.so:plugin").prints("plugin sanitizer");
}

#[test]
fn secure_mode_ignores_it() {
    let lab = with_plugin();
    let (secure, line) = ("GLIBC_TUNABLES=glibc.rtld.enable_secure=1", "./driver open:{dir}/libplugin.so");
    lab.driver("libearly.so -Wl,-rpath,{dir}");
    lab.part("libplugin.so", "-DDEFINES=plugin -DCALLS=who libown.so -Wl,-rpath,{dir}");
    for way in ["MYLD_ISOLATE=*", "{loader} --isolate *"] {
        let line = format!("{secure} {way} {line} call:{{dir}}/libplugin.so:plugin");
        lab.command(line).myld_only().uncached().prints("plugin early");
    }
}

#[test]
fn reports_see_it() {
    let lab = with_plugin();
    lab.driver("libearly.so libplugin.so");
    let provider = r"provided by \S*libown.so.*\n.*\n.*used by \S*libplugin.so";
    let why = format!("{} why ./driver who", host::myldctl().display());
    lab.tool(&why).lacks(provider);
    lab.tool(format!("env MYLD_ISOLATE=libplugin.so {why}")).shows(provider);
}
