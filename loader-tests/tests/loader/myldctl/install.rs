//! `myldctl install` and `uninstall`. Each test runs a script in a private mount namespace, with an overlay of this
//! system as its root, so that nothing it changes is kept. scripts/test-package tests the Debian package.

use std::path::Path;

use loader_tests::processor::LOADER_NAME;
use loader_tests::{Lab, Outcome, host, require};

use crate::launching::handover::{install_own_glibc, install_strange_glibc};
use crate::launching::tunables::swap_tunables;
use crate::myldctl::learn::change_build_id;

macro_rules! lab {
    () => {{
        require!(host::testing_myld(), "myld as the loader under test");
        require!(host::is_root() && host::can_unshare_mounts(), "CAP_SYS_ADMIN");
        require!(Path::new("/var/lib/dpkg").exists(), "Debian");
        let lab = Lab::new();
        lab.tool(format!("install -D '{}' files/myld", host::loader().display()));
        lab.tool(format!("install '{}' files/myldctl", host::myldctl().display()));
        lab
    }};
}

/// `script` finds the lab's `files` in its working folder, and the functions of the fixture.
#[track_caller]
fn in_overlay(lab: &Lab, script: &str) -> Outcome {
    let fixtures = host::checkout().join("loader-tests/fixtures/install");
    let functions = std::fs::read_to_string(fixtures.join("functions.sh")).unwrap();
    lab.write("files/release-0.2", std::fs::read(fixtures.join("release-0.2.sh")).unwrap());
    lab.write("files/script", format!("link={}\n{functions}{script}", host::SYSTEM_LOADER));
    lab.tool(format!("unshare --mount bash '{}'", fixtures.join("overlay.sh").display()))
}

#[test]
fn install_asks_switches_and_upgrades_and_uninstall_restores_everything() {
    let script = r#"
        before=$(state)
        ./myldctl install </dev/null && exit 1
        echo n | ./myldctl install && exit 1
        [[ $(state) == "$before" ]]
        (umask 077 && echo y | ./myldctl install)
        uses myld
        setpriv --reuid=65534 /bin/true
        $link.distrib /bin/grep -q ld-linux /proc/self/maps
        dpkg-divert --list | grep "^local diversion of .*/ld-linux.* to .*distrib"
        ./myldctl install --yes | grep already
        (cp /etc/ld.so.cache . && ldconfig && uses myld && mv ld.so.cache /etc)

        sleep 60 &
        printf x >>myld
        ./myldctl install --yes
        cmp myld $installed
        uses myld
        kill $!

        ./myldctl uninstall </dev/null && exit 1
        uses myld
        /usr/lib/myld/myldctl uninstall --yes
        uses glibc
        diff <(echo "$before") <(state)
        ./myldctl uninstall | grep "not installed"
    "#;
    in_overlay(&lab!(), script).shows("^  point .* at /usr/lib/myld/").shows("^  replace ");
}

#[test]
fn an_installation_by_release_0_2_upgrades_and_uninstalls() {
    let script = r#"
        mkdir -p /etc/initramfs-tools/hooks /etc/dracut.conf.d
        ln -sfr $(realpath $link) $link
        before=$(state)
        uninstall() { ./myldctl uninstall --yes && uses glibc && diff <(echo "$before") <(state); }
        ./myldctl install --yes
        fresh=$(state)
        uninstall

        (. ./release-0.2)
        uses myld
        uninstall

        (. ./release-0.2)
        ./myldctl install --refresh
        uses myld
        cmp myld $installed
        cmp myldctl /usr/lib/myld/myldctl
        diff <(echo "$fresh") <(state | grep -Ev '^/etc/myld|/learned ')
        uninstall
    "#;
    in_overlay(&lab!(), script);
}

#[test]
fn a_refresh_removes_the_lists_of_a_closure_that_it_cannot_build_again() {
    require!(host::can_trace(), "ptrace");
    let script = r#"
        rm -rf /var/cache/myld
        ./myldctl install --yes
        cp /bin/cat reader
        ./myldctl cache train -- ./reader /etc/passwd >/dev/null
        ls /var/cache/myld/*.readahead-*
        rm reader
        ./myldctl install --refresh
        [[ -z $(ls /var/cache/myld) ]]
    "#;
    in_overlay(&lab!(), script);
}

#[test]
fn the_link_stays_relative_or_absolute_and_leads_to_a_name_that_tools_take_for_a_loaders() {
    let script = r#"
        real=$(realpath $link)
        for kind in -r --; do
            ln -sf $kind $real $link
            before=$(readlink $link)
            ./myldctl install --yes
            uses myld
            ./myldctl install --yes | grep already
            after=$(readlink $link)
            [[ ${after%%[!/]*} == "${before%%[!/]*}" && ${after##*/} =~ ^ld-[a-z]+\.so\.[0-9]+$ ]]
            ./myldctl uninstall --yes
            [[ $(readlink $link) == "$before" ]]
        done
    "#;
    in_overlay(&lab!(), script);
}

#[test]
fn a_static_program_that_finds_myld_by_the_loaders_name_gets_glibcs_loader() {
    let lab = lab!();
    let source = r#"
        #include <dlfcn.h>
        #include <iconv.h>
        #include <pwd.h>
        int main(void) {
            int converts = iconv_open("UTF-16", "KOI8-R") != (iconv_t)-1;
            double (*cosine)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "cos");
            return !(converts && cosine(0) == 1 && getpwuid(0) && !getpwuid(54321));
        }
    "#;
    lab.write("static.c", source);
    require!(lab.try_tool("gcc -static static.c -o files/app").status == 0, "a static libc");
    let script = r#"
        real=$(realpath $link)
        # systemd's module crashes a static program under any loader.
        echo 'passwd: compat' >/etc/nsswitch.conf
        LD_LIBRARY_PATH=${link%/*} ./myldctl run -- ./app
        ./myldctl install --yes
        LD_LIBRARY_PATH=${link%/*} ./app
        # The only copy of glibc's loader is now the one that is kept beside the link.
        mv $real /lab/kept && ln -sf /lab/kept $link.distrib
        LD_LIBRARY_PATH=${link%/*} ./app
        echo ${link%/*} >/etc/ld.so.conf.d/0.conf && ldconfig -X
        ./app
        rm /lab/kept
        ./app && exit 1
        uses myld
    "#;
    in_overlay(&lab, script).shows("myld: loaded as a library");
    // As in the RHEL family, where the loader's only file has the name that programs ask for.
    let script = r#"
        real=$(realpath $link)
        echo 'passwd: compat' >/etc/nsswitch.conf
        cp $real $link.new && mv $link.new $link && rm $real && ln -sf $link /usr/bin/ld.so
        LD_LIBRARY_PATH=${link%/*} ./myldctl run -- ./app
    "#;
    in_overlay(&lab, script);
}

/// Only glibc's loader shows that its tunables are renumbered, and `run` hides it where it is a file.
#[test]
fn run_keeps_to_a_learned_profile_where_it_hides_glibcs_loader() {
    let lab = lab!();
    install_own_glibc(&lab, "files/other");
    lab.edit("files/other/libc.so.6", |libc| change_build_id(libc));
    lab.edit(&format!("files/other/{LOADER_NAME}"), |loader| swap_tunables(loader));
    lab.write("fill.c", "#include <stdlib.h>\nint main(void) { return ((volatile char *)malloc(99))[50] != '\\xaa'; }");
    lab.tool("gcc -w fill.c -o files/fill");
    let script = r#"
        real=$(realpath $link)
        mv other/libc.so.6 ${real%/*} && mv other/ld-* $link && ln -sf $link $real && rm -f /usr/bin/ld.so
        fill=(env -i GLIBC_TUNABLES=glibc.malloc.top_pad=0x55 ./fill)
        "${fill[@]}"
        ./myldctl learn --output other.profile
        MYLD_PROFILE=other.profile ./myldctl run -- "${fill[@]}"
        ./myldctl run -- "${fill[@]}"
        ./myldctl run -- cmp myld $link
    "#;
    in_overlay(&lab, script);
}

#[test]
fn killed_at_any_step_each_leaves_a_system_that_runs_and_can_go_either_way() {
    require!(host::can_trace(), "ptrace");
    let steps = r#"
        before=$(state)
        cp myld next && printf x >>next
        install() { ./myldctl install --yes "$@" >/dev/null && uses myld; }
        uninstall() { ./myldctl uninstall --yes >/dev/null && uses glibc && diff <(echo "$before") <(state); }
        finish_and_uninstall() { install --loader next && cmp next $installed && uninstall; }
    "#;
    let lab = lab!();
    // One command each, since together they come close to the time limit.
    for scenario in [
        ": finish_and_uninstall install --yes",
        ": uninstall install --yes",
        "install finish_and_uninstall install --yes --loader next",
        "install uninstall uninstall --yes",
    ] {
        let outcome = in_overlay(&lab, &format!("{steps} kill_everywhere {scenario}"));
        let counts = loader_tests::captures(r"^killed (\d+) times$", &outcome.stdout);
        assert!(counts.len() == 1 && counts[0].parse::<u32>().unwrap() >= 5, "{scenario}: {counts:?}");
    }
}

#[test]
fn a_loader_that_fails_its_test_is_not_installed() {
    let lab = lab!();
    lab.write("files/broken", lab.read("files/myld"));
    // The entry point, now at the file's header.
    lab.edit("files/broken", |loader| loader[24..32].copy_from_slice(&1u64.to_le_bytes()));
    let script = r#"
        before=$(state)
        ./myldctl install --yes --loader broken && exit 1
        diff <(echo "$before") <(state)
        ./myldctl install --yes
        ./myldctl install --yes --loader broken && exit 1
        cmp myld $installed
        uses myld
    "#;
    in_overlay(&lab, script).shows("runs otherwise under myld: signal").shows("has the loader that it had");
}

#[test]
fn a_failure_after_the_switch_switches_back() {
    require!(host::can_trace(), "ptrace");
    let script = r#"
        # Only the test after the switch starts the link itself.
        failing() { strace -f -o /dev/null -P $link -e inject=execve:error=EIO ./myldctl install --yes "$@"; }
        before=$(state)
        failing && exit 1
        uses glibc
        diff <(echo "$before") <(state)
        ./myldctl install --yes
        cp myld next && printf x >>next
        failing --loader next && exit 1
        cmp myld $installed
    "#;
    in_overlay(&lab!(), script).shows("cannot point .* and test it again").shows("cannot replace .* and test it again");
}

#[test]
fn an_unknown_libc_is_learned_first() {
    let lab = lab!();
    install_strange_glibc(&lab);
    lab.tool("cp strange/libc.so.6 files");
    let script = r#"
        libc=$(dirname "$(realpath $link)")/libc.so.6
        cp libc.so.6 "$libc.new" && mv "$libc.new" "$libc"
        before=$(state)
        ./myldctl install --yes
        uses myld
        setpriv --reuid=65534 /bin/true
        ./myldctl uninstall --yes
        diff <(echo "$before") <(state)
    "#;
    in_overlay(&lab, script).shows("^  learn .*libc.so.6").shows("^  remove /etc/myld/profiles/");
}

#[test]
fn uninstall_mends_a_loader_that_is_damaged_or_gone() {
    let script = r#"
        before=$(state) real=$(realpath $link)
        for damage in "mv script $installed" "rm -r $link $link.distrib"; do
            ./myldctl install --yes
            $damage
            /bin/true && exit 1
            $real ./myldctl uninstall --yes
            uses glibc
        done
    "#;
    in_overlay(&lab!(), script);
}

#[test]
fn where_it_is_not_safe_it_refuses_and_names_the_other_ways() {
    let script = r#"
        refuses() {
            local before=$(state)
            "${@:2}" ./myldctl install --yes 2>said && exit 1
            grep "$1" said && grep "myldctl run.*patchelf" said && diff <(echo "$before") <(state)
        }
        after() { unshare --mount sh -c "$1"' && exec "$@"' sh "${@:2}"; }
        refuses "only root" setpriv --reuid=65534
        refuses "inside .myldctl run" ./myldctl run --
        refuses "read-only" after "mount -o remount,bind,ro /"
        mkdir -m 777 /usr/lib/myld
        refuses "only root can write"
        rmdir /usr/lib/myld
        for name in $link /usr$link; do
            dpkg-divert --quiet --no-rename --package other --divert $name.other --add $name 2>/dev/null || true
        done
        refuses "dpkg diverts"
        cp $link $link.new && mv $link.new $link
        refuses "no symbolic link"
    "#;
    in_overlay(&lab!(), script);
}
