//! Which definition a reference gets, and the rarer relocations.

use loader_tests::Lab;
use loader_tests::processor::either;

#[test]
fn the_scope_is_breadth_first() {
    let lab = Lab::new();
    lab.part("libdeep.so", "");
    lab.part("liba.so", "-DDEFINES=a -DCALLS=who libdeep.so");
    lab.part("libb.so", "");
    lab.program("app", "caller.c -DCALLS=a liba.so libb.so");
    lab.run("./app").prints("a b");
}

#[test]
fn hash_styles_mix_in_one_scope() {
    let lab = Lab::new();
    lab.part("libgnu.so", "-Wl,--hash-style=gnu");
    lab.part("libsysv.so", "-Wl,--hash-style=sysv");
    lab.program("one", "caller.c libgnu.so libsysv.so");
    lab.program("two", "caller.c libsysv.so libgnu.so -Wl,-z,now");
    lab.run("./one").prints("gnu");
    lab.run("./two").prints("sysv");
}

/// `Ab` and `BA` have the same GNU hash.
#[test]
fn names_with_equal_hashes_stay_apart() {
    let lab = Lab::new();
    lab.part("libfirst.so", "-DDEFINES=name_Ab");
    lab.part("libsecond.so", "-DDEFINES=name_BA -DCALLS=name_Ab");
    lab.program("app", "caller.c -DCALLS=name_BA libfirst.so libsecond.so");
    lab.run("./app").prints("second first");
    lab.run("LD_BIND_NOW=1 ./app").prints("second first");
}

#[test]
fn a_library_is_interposed_unless_it_binds_to_itself() {
    let lab = Lab::new();
    lab.part("libearly.so", "");
    for (flags, winner) in [("", "early"), ("-Wl,-Bsymbolic", "own"), ("-DPROTECTED", "own")] {
        lab.library("libself.so", &format!("self_call.c {flags}"));
        lab.program("app", "caller.c -DCALLS=call_who libearly.so libself.so");
        lab.run("./app").prints(&format!("{winner} {winner}"));
    }
}

#[test]
fn rtld_default_begins_with_a_symbolic_caller() {
    let lab = Lab::new();
    lab.part("libearly.so", "");
    for (flags, winner) in [("", "early"), ("-Wl,-Bsymbolic", "own")] {
        lab.library("libself.so", &format!("self_lookup.c {flags}"));
        lab.program("app", "caller.c -DCALLS=call_who libearly.so libself.so");
        lab.run("./app").prints(winner);
    }
}

#[test]
fn deepbind_overrides_a_dependencys_symbolic_flag() {
    let lab = Lab::new();
    lab.library("libself.so", "self_lookup.c -Wl,-Bsymbolic");
    lab.part("libtop.so", "libself.so");
    lab.driver("");
    lab.run("./driver open:libtop.so call:libtop.so:call_who").prints("own");
    lab.run("./driver open:libtop.so:deepbind call:libtop.so:call_who").prints("top");
}

#[test]
fn a_weak_definition_wins_unless_dynamic_weak_is_set() {
    let lab = Lab::new();
    lab.library("libweak.so", "weak.c");
    lab.part("libstrong.so", "");
    lab.program("app", "caller.c libweak.so libstrong.so");
    lab.run("./app").prints("weak, missing is null");
    lab.run("LD_DYNAMIC_WEAK=1 ./app").prints("strong");
}

#[test]
fn a_unique_symbol_has_one_instance_and_pins_its_library() {
    let lab = Lab::new();
    lab.library("liba.so", "unique.cc");
    lab.library("libb.so", "unique.cc");
    lab.driver("");
    lab.run(
        "./driver open:liba.so open:libb.so:deepbind call:liba.so:count call:libb.so:count \
             close:liba.so close:libb.so mapped:liba.so mapped:libb.so",
    )
    .prints("1 2 mapped unmapped");
    lab.driver("liba.so");
    lab.run("./driver open:libb.so:deepbind call:default:count call:libb.so:count").prints("1 2");
}

#[test]
fn size_absolute_and_narrow_relocations() {
    loader_tests::require_x86_64!();
    let lab = Lab::new();
    lab.library("libdefines.so", "rare_definitions.S");
    lab.library("librefers.so", "rare_references.S rare_report.c libdefines.so");
    lab.tool("readelf -rW librefers.so").shows("R_X86_64_SIZE64").shows("R_X86_64_SIZE32");
    lab.program("app", "caller.c librefers.so");
    lab.run("./app").prints("size64=25 size32=24 absolute=0x1234 before=-8");
}

#[test]
fn a_copy_of_data_that_changed_size_is_reported() {
    let lab = Lab::new();
    lab.library("libtable.so", "table.c -DLENGTH=2");
    lab.program("app", either("table_user.c libtable.so", "table_user.c libtable.so -fno-pie -no-pie"));
    lab.run("./app").prints("1 2");
    lab.library("libtable.so", "table.c -DLENGTH=64");
    let warning = "./app: Symbol `table' has different size in shared object, consider re-linking";
    lab.run("./app").uncached().check(|it| it.exits(0).shows("^1 2$").complains(warning));
}

#[test]
fn ifunc_resolvers_run_at_each_launch_and_may_use_their_own_data() {
    let lab = Lab::new();
    lab.library("libindirect.so", "indirect.c");
    for flags in ["", "-Wl,-z,now", "-fno-pie -no-pie"] {
        lab.program("app", &format!("indirect_user.c libindirect.so {flags}"));
        lab.run("./app").prints("call=2 pointer=2 dlsym=2 own=3 resolved=1");
    }
}

#[test]
fn rtld_next_walks_the_definitions() {
    let lab = Lab::new();
    lab.library("libone.so", "wrapper.c -DLABEL=one");
    lab.library("libtwo.so", "wrapper.c -DLABEL=two");
    lab.part("libreal.so", "");
    lab.program("app", "caller.c libreal.so");
    lab.run("LD_PRELOAD=libone.so:libtwo.so ./app").prints("one two real");
    lab.library("libplugin.so", "wrapper.c -DLABEL=plugin libreal.so");
    lab.driver("");
    lab.run("./driver open:libplugin.so call:libplugin.so:who").prints("plugin real");
}

#[test]
fn allocators_interpose_malloc() {
    let lab = Lab::new();
    lab.library("libplugin.so", "allocating_plugin.c");
    lab.program("app", "allocating_program.c");
    for allocator in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        lab.run(format!("LD_PRELOAD={allocator} ./app")).prints(allocator);
    }
}

#[test]
fn a_filter_takes_its_symbols_from_the_filtee() {
    let lab = Lab::new();
    lab.part("libfiltee.so", "");
    lab.part("libfilter.so", "-Wl,--filter=libfiltee.so");
    lab.program("app", "caller.c libfilter.so");
    lab.driver("");
    lab.run("./app").prints("filtee");
    lab.run("./driver open:libfilter.so call:libfilter.so:who close:libfilter.so mapped:libfilte")
        .prints("filtee unmapped");
    lab.tool("rm libfiltee.so");
    lab.run("./app").fails(127, "./app: error while loading shared libraries: libfiltee.so: cannot open");
}

#[test]
fn an_auxiliary_library_is_optional() {
    let lab = Lab::new();
    lab.part("libplain.so", "-Wl,--auxiliary=libfast.so");
    lab.program("app", "caller.c libplain.so");
    lab.run("./app").prints("plain");
    lab.part("libfast.so", "");
    lab.run("./app").prints("fast");
}
