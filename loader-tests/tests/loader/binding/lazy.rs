//! Binding at the first call.

use loader_tests::{Lab, host, require};

const UNDEFINED: &str = "./app: symbol lookup error: ./app: undefined symbol: who";

/// `./app` calls a function that its library no longer has.
fn lab_with_a_lost_function(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.part("liba.so", "");
    lab.program("app", &format!("optional_call.c liba.so {flags}"));
    lab.part("liba.so", "-DDEFINES=other");
    lab
}

#[test]
fn a_missing_function_matters_only_when_called() {
    let lab = lab_with_a_lost_function("-Wl,-z,lazy");
    lab.run("./app").prints("started");
    lab.run("LD_BIND_NOW= ./app").prints("started");
    lab.run("./app call").check(|it| it.exits(127).shows("^started$").complains(UNDEFINED));
    lab.run("LD_BIND_NOW=1 ./app").uncached().check(|it| it.exits(127).lacks("^started$").complains(UNDEFINED));
}

#[test]
fn a_file_can_ask_to_be_bound_at_once() {
    for flags in ["-Wl,-z,now", "-Wl,-z,now,--disable-new-dtags"] {
        lab_with_a_lost_function(flags).run("./app").fails(127, UNDEFINED);
    }
}

#[test]
fn a_later_dlopen_can_supply_the_function() {
    let lab = Lab::new();
    lab.part("libuser.so", "-DDEFINES=user -DCALLS=who");
    lab.part("liblate.so", "");
    lab.driver("libuser.so -Wl,--allow-shlib-undefined");
    lab.run("./driver open:liblate.so:global call:default:user close:liblate.so call:default:user")
        .prints("user late user late");
}

fn assert_arguments_survive(flags: &str) {
    let lab = Lab::new();
    lab.library("libcallee.so", &format!("callee.c {flags}"));
    lab.program("app", &format!("arguments.c libcallee.so -Wl,-z,lazy {flags}"));
    lab.run("./app").prints("arguments kept");
    lab.run("LD_BIND_NOT=1 ./app").prints("arguments kept");
    lab.run("GLIBC_TUNABLES=glibc.cpu.hwcaps=-XSAVEC ./app").prints("arguments kept");
}

#[test]
fn integer_and_sse_arguments_survive() {
    assert_arguments_survive("-DWIDTH=16");
}

#[test]
fn avx_arguments_survive() {
    require!(host::cpu_has("avx"), "AVX");
    assert_arguments_survive("-DWIDTH=32 -mavx");
}

#[test]
fn avx512_arguments_survive() {
    require!(host::cpu_has("avx512f"), "AVX-512");
    assert_arguments_survive("-DWIDTH=64 -mavx512f");
}

#[test]
fn threads_and_signal_handlers_bind_at_the_same_time() {
    let lab = Lab::new();
    lab.library("libmany.so", "many_functions.c");
    lab.part("libchurn.so", "");
    lab.program("app", "contention.c libmany.so -Wl,-z,lazy");
    lab.run("./app").prints("all calls right");
    // With slots never filled, every call in every handler goes through the loader.
    lab.run("LD_BIND_NOT=1 ./app").prints("all calls right");
}

#[test]
fn binding_fits_on_a_small_signal_stack() {
    let lab = Lab::new();
    lab.program("app", "small_stack.c -Wl,-z,lazy");
    lab.run("./app").prints("bound");
}

#[test]
fn the_stack_unwinds_from_every_instruction_of_a_binding() {
    loader_tests::require_x86_64!();
    let lab = Lab::new();
    lab.program("app", "unwind_each_step.c -fno-omit-frame-pointer -Wl,-z,lazy");
    lab.run("./app").myld_only().prints("lost 0");
}

#[test]
fn a_first_call_sees_what_a_hook_has_done_to_the_symbol() {
    let lab = Lab::new();
    lab.part("libfirst.so", "");
    lab.part("libsecond.so", "");
    lab.program("app", "symbol_hook.c libfirst.so libsecond.so -Wl,-z,lazy");
    lab.run("./app move").prints("hooked");
    lab.run("./app import").prints("hooked");
    for how in ["undefine", "localize", "rename", "respell"] {
        lab.run(format!("./app {how}")).prints("second");
    }
    // Whether libc's own calls are lazy is up to its build.
    lab.run("./app libc").agrees(|outcome| outcome.exits(0).said());
}
