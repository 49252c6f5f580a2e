//! `--own-exe`, for a bundle whose program names an interpreter that is not there.

use loader_tests::{Lab, Launch, host, require};

fn build_bundle(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.part("bundle/liba.so", "");
    lab.compile("app", &format!("self.c bundle/liba.so -Wl,--dynamic-linker=/nonexistent/ld.so {flags}"));
    lab.tool("ln -s app alias");
    lab
}

fn launch<'a>(lab: &'a Lab, capable: bool, words: &str) -> Launch<'a> {
    let wrapper = if capable || !host::is_root() { "" } else { "setpriv --bounding-set=-all --inh-caps=-all" };
    let line = format!("{{loader}} --own-exe --library-path {{dir}}/bundle {words}");
    lab.command(line).through(wrapper).myld_only()
}

#[test]
fn with_the_capability_the_kernel_names_the_program() {
    loader_tests::require_own_kernel!();
    require!(host::is_root() && host::can_unshare_mounts(), "CAP_SYS_ADMIN");
    launch(&build_bundle(""), true, "./alias").prints("{dir}/app the kernel knows");
}

#[test]
fn without_it_libc_names_the_program() {
    for flags in ["", "-O2 -D_FORTIFY_SOURCE=2 -Wl,-z,now -fno-pie -no-pie"] {
        launch(&build_bundle(flags), false, "./alias").prints("{dir}/app libc knows");
    }
}

#[test]
fn the_program_can_start_itself_again() {
    let lab = build_bundle("");
    let ways = [("execv", "unset"), ("execve", "set"), ("execl", "unset"), ("execle", "set"), ("spawn", "set")];
    for (way, mark) in ways {
        for capable in [true, false] {
            launch(&lab, capable, &format!("./app {way}")).prints(&format!("app again 8 6 {mark} bundle/a"));
        }
    }
}

#[test]
fn other_programs_that_it_starts_are_left_alone() {
    let lab = Lab::new();
    launch(&lab, false, "/bin/sh -c 'exec /usr/bin/ls -l /proc/self/exe'").check(|it| it.exits(0).shows("/bin/ls$"));
}
