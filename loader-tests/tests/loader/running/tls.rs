//! Thread-local storage in every model, at start-up and through dlopen.

use loader_tests::processor::{TLS_CALLS, TLS_DESCRIPTORS as DESCRIPTORS};
use loader_tests::{Lab, host, require, require_own_kernel};

/// Without this, the descriptors of a small module lead to static TLS.
const ALL_DYNAMIC: &str = "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0";

/// Checks the library's variables in a thread older than the library, the main thread and new threads.
fn assert_model_works(flags: &str) {
    let lab = Lab::new();
    lab.library("libtls.so", &format!("variables.c {TLS_CALLS} {flags}"));
    lab.program("linked", "threads.c libtls.so");
    lab.program("opening", "threads.c");
    lab.run("./linked libtls.so").prints("fresh in 6 threads");
    lab.run("./opening libtls.so").prints("fresh in 6 threads");
    if flags.contains(DESCRIPTORS) {
        lab.run(format!("{ALL_DYNAMIC} ./opening libtls.so")).prints("fresh in 6 threads");
    }
}

macro_rules! models {
    ($($name:ident: $flags:expr,)*) => {$(
        #[test]
        fn $name() {
            assert_model_works($flags);
        }
    )*};
}

models! {
    global_dynamic: "-ftls-model=global-dynamic",
    local_dynamic: "-ftls-model=local-dynamic -fvisibility=protected",
    initial_exec: "-ftls-model=initial-exec",
    global_dynamic_large_and_page_aligned: "-DSIZE=100000 -DALIGNMENT=4096",
    global_dynamic_without_plt: "-fno-plt",
    descriptors: DESCRIPTORS,
    descriptors_bound_at_once: &format!("{DESCRIPTORS} -Wl,-z,now"),
    descriptors_too_large_for_static_space: &format!("{DESCRIPTORS} -DSIZE=100000"),
    descriptors_local_dynamic: &format!("{DESCRIPTORS} -ftls-model=local-dynamic -fvisibility=protected -DSIZE=100000"),
    descriptors_from_gold: &format!("{DESCRIPTORS} -fuse-ld=gold"),
    descriptors_from_lld: &format!("{DESCRIPTORS} -fuse-ld=lld"),
    descriptors_from_mold: &format!("{DESCRIPTORS} -fuse-ld=mold"),
}

#[test]
fn local_exec() {
    let lab = Lab::new();
    for flags in ["-DSIZE=3 -DALIGNMENT=1", "-DALIGNMENT=4096 -fno-pie -no-pie", "-DALIGNMENT=256 -fuse-ld=lld"] {
        lab.program("app", &format!("threads.c variables.c -rdynamic {flags}"));
        lab.run("./app ''").prints("fresh in 6 threads");
    }
}

#[test]
fn all_models_agree_on_a_variables_address() {
    let lab = Lab::new();
    lab.library("libtls.so", "variables.c");
    lab.library("libdynamic.so", &format!("address.c libtls.so {TLS_CALLS}"));
    lab.library("libdescriptor.so", &format!("address.c libtls.so {DESCRIPTORS}"));
    lab.library("libinitial.so", "address.c libtls.so -ftls-model=initial-exec");
    lab.program("app", "same_address.c");
    lab.program("linked", "same_address.c libtls.so");
    lab.run("./app libinitial.so libdescriptor.so libdynamic.so").prints("3 agree");
    lab.run("./app libdynamic.so libdescriptor.so").prints("2 agree");
    lab.run("./linked libdynamic.so libdescriptor.so libinitial.so").prints("3 agree");
}

/// As when a graphics driver is opened after its dispatch library has been used.
#[test]
fn a_variable_in_use_through_a_descriptor_can_be_reached_as_initial_exec() {
    let lab = Lab::new();
    lab.write("count.c", "#include <stdio.h>\n__thread int count; void who(void) { dprintf(1, \"%d\\n\", ++count); }");
    lab.write("later.c", "extern __thread int count; void who(void) { count += 10; }");
    lab.library("libcount.so", &format!("count.c {DESCRIPTORS}"));
    lab.library("liblater.so", "later.c libcount.so -ftls-model=initial-exec");
    lab.driver("");
    let first = "./driver open:libcount.so call:libcount.so:who open:liblater.so";
    lab.run(format!("{first} call:liblater.so:who call:libcount.so:who")).prints("1 12");
    lab.run(format!("{ALL_DYNAMIC} {first}"))
        .check(|it| it.shows("refused").shows("cannot allocate memory in static TLS block"));
}

/// Module numbers and static space are reused, and more modules are open than a thread's first table holds.
#[test]
fn reloaded_modules_start_fresh() {
    let lab = Lab::new();
    lab.program("app", "reload.c");
    for (flags, copies) in [(TLS_CALLS, 80), (DESCRIPTORS, 80), ("-ftls-model=initial-exec", 1)] {
        lab.library("libtls.so", &format!("variables.c {flags}"));
        lab.tool(format!("sh -c 'tee $(seq -f copy%g.so {copies}) <libtls.so >/dev/null'"));
        lab.run(format!("./app {copies} {}", 240 / copies)).prints("always fresh");
    }
}

fn assert_descriptor_call_keeps_registers(flags: &str, beyond_glibc: bool) {
    let lab = Lab::new();
    lab.library("libprobe.so", &format!("descriptor_probe.S descriptor_check.c {flags}"));
    lab.program("app", "caller.c libprobe.so");
    lab.driver("");
    lab.run("./app").prints("registers kept");
    let opened = lab.run(format!("{ALL_DYNAMIC} ./driver open:libprobe.so:lazy call:libprobe.so:who"));
    if beyond_glibc { opened.myld_only() } else { opened }.prints("registers kept");
}

#[test]
fn a_descriptor_call_keeps_the_general_registers() {
    assert_descriptor_call_keeps_registers("", false);
}

/// Before 2.40, glibc lets its malloc clobber them.
#[test]
fn a_descriptor_call_keeps_the_avx_registers() {
    require!(host::cpu_has("avx"), "AVX");
    assert_descriptor_call_keeps_registers("-DWIDTH=32", true);
}

#[test]
fn a_descriptor_call_keeps_the_avx512_registers() {
    require!(host::cpu_has("avx512f"), "AVX-512");
    assert_descriptor_call_keeps_registers("-DWIDTH=64", true);
}

#[test]
fn tls_get_addr_accepts_a_misaligned_stack() {
    loader_tests::require_x86_64!();
    let lab = Lab::new();
    lab.library("libodd.so", "misaligned_call.c");
    lab.driver("");
    lab.run("./driver open:libodd.so call:libodd.so:who").prints("11");
}

/// glibc allocates with malloc on first use, so it can deadlock here.
#[test]
fn first_use_is_safe_in_a_signal_handler() {
    let lab = Lab::new();
    lab.program("app", "in_handler.c");
    lab.part("libchurn.so", "variables.c");
    for flags in [TLS_CALLS, DESCRIPTORS] {
        lab.library("libtls.so", &format!("variables.c -DSIZE=20000 {flags}"));
        lab.run("./app").myld_only().prints("fresh in every handler");
    }
}

/// The first thread's area lies in the loader's own data up to some size, and in its heap beyond.
#[test]
fn the_first_thread_gets_static_space_of_any_size_and_alignment() {
    let lab = Lab::new();
    for (size, alignment) in [(20_000, 32), (21_500, 32), (300_000, 32), (40, 4096), (40, 8192), (40, 65_536)] {
        let [library, app] = [format!("lib{size}-{alignment}.so"), format!("app{size}-{alignment}")];
        lab.library(&library, &format!("variables.c -DSIZE={size} -DALIGNMENT={alignment}"));
        lab.program(&app, &format!("threads.c {library}"));
        lab.run(format!("./{app} {library}")).prints("fresh in 6 threads");
    }
}

/// glibc refuses all of these.
#[test]
fn static_space_beyond_the_spare_is_found_elsewhere() {
    let lab = Lab::new();
    lab.program("app", "threads.c");
    for size in [2000, 7900, 1 << 20] {
        lab.library("libtls.so", &format!("variables.c -ftls-model=initial-exec -DSIZE={size}"));
        lab.run("./app libtls.so").myld_only().prints("fresh in 6 threads");
    }
    lab.program("reload", "reload.c");
    lab.library("libtls.so", "variables.c -ftls-model=initial-exec -DSIZE=5000");
    lab.tool("sh -c 'tee $(seq -f copy%g.so 20) <libtls.so >/dev/null'");
    lab.run("./reload 20 4").myld_only().prints("always fresh");
}

#[test]
fn threads_with_stacks_smaller_than_a_static_block_can_follow_it_but_not_precede_it() {
    require_own_kernel!();
    let lab = Lab::new();
    lab.library("libtls.so", "close_stacks.c -DLIBRARY -ftls-model=initial-exec");
    lab.program("app", "close_stacks.c");
    lab.run("./app after").myld_only().prints("Resource temporarily unavailable 16 apart");
    let before = lab.run("./app before").myld_only();
    before.prints("{dir}/libtls.so: cannot allocate memory in static TLS block 16 apart");
}

#[test]
fn a_new_thread_knows_a_static_block_that_came_after_many_modules() {
    let lab = Lab::new();
    lab.library("libstatic.so", "variables.c -ftls-model=initial-exec");
    lab.library("libdynamic.so", "variables.c");
    let copies: Vec<_> = (0..40).map(|number| format!("./libdynamic{number}.so")).collect();
    copies.iter().for_each(|copy| lab.write(copy, lab.read("libdynamic.so")));
    lab.program("app", "late_static.c");
    lab.run(format!("./app {} ./libstatic.so", copies.join(" "))).prints("found");
}

#[test]
fn too_much_static_space_is_refused() {
    let lab = Lab::new();
    lab.library("libhuge.so", "close_stacks.c -DLIBRARY -ftls-model=initial-exec -DSIZE=100000000");
    lab.library("libsmall.so", "variables.c -ftls-model=initial-exec");
    lab.driver("");
    let line = "./driver open:./libhuge.so mapped:libhuge open:./libsmall.so mapped:libsmall";
    let message = "./libhuge.so: cannot allocate memory in static TLS block";
    lab.run(line).check(|it| it.shows("refused\nunmapped\nmapped").complains(message));
    lab.library("libhuge.so", "variables.c -ftls-model=initial-exec -DSIZE=100000");
    lab.run(format!("GLIBC_TUNABLES=glibc.rtld.optional_static_tls=200000 {line}")).prints("mapped mapped");
}

#[test]
fn the_smallest_thread_stack_still_works() {
    let lab = Lab::new();
    lab.library("libtls.so", "variables.c");
    lab.program("app", "small_thread.c");
    lab.run("./app").prints("bound left converted missed closed closed");
}

#[test]
fn a_pending_thread_local_destructor_pins_its_library() {
    let lab = Lab::new();
    lab.library("libobject.so", "object.cc -lstdc++");
    lab.driver("");
    lab.run("./driver open:libobject.so call:libobject.so:who close:libobject.so mapped:libobject")
        .prints("built mapped destroyed");
}
