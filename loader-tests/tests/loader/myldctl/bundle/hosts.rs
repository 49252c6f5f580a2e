//! What a bundle takes from the machine that it runs on. LD_LIBRARY_PATH stands for that machine's folders.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use loader_tests::{Lab, host, require, require_own_kernel};

use super::{APP, bundle, sources};
use crate::launching::handover::install_strange_glibc;
use crate::myldctl::learn::myldctl;

/// Bundles a program that starts with `liba.so`, whose file is `liba.so.1.5`.
fn bundle_display(lab: &Lab, flags: &str) {
    install(lab, "source/lib", "1.5", "-DLABEL=bundled");
    lab.program("source/bin/app", &format!("app.c source/lib/liba.so -Wl,-rpath,$ORIGIN/../lib {flags}"));
    bundle(lab, "source/bin/app");
}

fn install(lab: &Lab, folder: &str, number: &str, flags: &str) {
    lab.tool(format!("rm -f {folder}/liba.so"));
    lab.library(&format!("{folder}/liba.so"), &format!("display.c {flags}"));
    lab.tool(format!("sh -c 'cd {folder} && mv liba.so liba.so.{number} && ln -s liba.so.{number} liba.so'"));
}

fn install_driver(lab: &Lab, name: &str, flags: &str) {
    lab.library(&format!("host/{name}"), &format!("part.c -DLABEL=driver {flags}"));
}

fn run(lab: &Lab, words: &str) -> String {
    lab.tool(format!("env LD_LIBRARY_PATH={{dir}}/host MYLD_CACHE_DIR={{dir}}/cache {APP} {words}")).said()
}

#[test]
fn a_driver_gets_the_newer_of_two_copies() {
    let lab = lab!(Lab::new());
    bundle_display(&lab, "");
    lab.write("versions", "NEW { gained; };");
    for (number, flags, winner) in [
        ("1.10", "", "hosts"),
        ("1.4", "", "bundled"),
        ("1.5", "", "bundled"),
        ("1.5", "-DGAINS", "hosts"),
        ("1.5", "-DGAINS -Wl,--version-script=versions", "hosts"),
        ("1.6", "-DDROPS", "bundled"),
        ("1.6", "-DGAINS -DDROPS", "bundled"),
    ] {
        install(&lab, "host", number, &format!("-DLABEL=hosts {flags}"));
        install_driver(&lab, "libEGL_card.so.0", "host/liba.so");
        assert_eq!(run(&lab, "who open libEGL_card.so.0"), format!("{winner} driver"), "{number} {flags}");
    }
}

#[test]
fn the_choice_follows_the_host_as_it_changes() {
    let lab = lab!(Lab::new());
    bundle_display(&lab, "");
    let settled = |words| {
        sleep(Duration::from_millis(50));
        [(); 3].map(|()| run(&lab, words))
    };
    install(&lab, "host", "1.6", "-DLABEL=hosts -DGAINS");
    assert_eq!(settled("who"), ["bundled"; 3]);
    lab.part("host/libmiddle.so", "host/liba.so -DDEFINES=middle -DCALLS=gained");
    install_driver(&lab, "dri/card_dri.so", "host/libmiddle.so -DCALLS=middle");
    assert_eq!(settled("who open host/dri/card_dri.so"), ["hosts driver host/middle gained by hosts"; 3]);
    lab.tool("ls cache").shows(r"\.memo$");
    let tree = format!("'{}' tree {APP}", host::myldctl().display());
    lab.tool(format!("env LD_LIBRARY_PATH={{dir}}/host {tree}")).shows("{dir}/host/liba.so");
    install(&lab, "host", "1.4", "-DLABEL=hosts");
    assert_eq!(settled("who"), ["bundled"; 3]);
}

#[test]
fn a_newer_copy_is_not_taken_if_the_program_could_not_start_with_it() {
    let lab = lab!(Lab::new());
    bundle_display(&lab, "-Wl,-z,now,-u,dropped");
    install(&lab, "host", "1.6", "-DLABEL=hosts -DGAINS -DDROPS");
    install_driver(&lab, "libEGL_card.so.0", "host/liba.so -DCALLS=gained");
    assert_eq!(run(&lab, "who"), "bundled");
    lab.part("host/libgone.so", "");
    install(&lab, "host", "1.7", "-DLABEL=hosts -DGAINS host/libgone.so");
    assert_eq!(run(&lab, "who"), "hosts");
    lab.tool("rm host/libgone.so");
    assert_eq!(run(&lab, "who"), "bundled");
}

#[test]
fn a_copy_that_has_dropped_what_nothing_uses_is_taken_if_a_driver_needs_it() {
    let lab = lab!(Lab::new());
    bundle_display(&lab, "");
    install(&lab, "host", "1.6", "-DLABEL=hosts -DGAINS -DDROPS");
    install_driver(&lab, "libEGL_card.so.0", "host/liba.so -DCALLS=gained");
    assert_eq!(run(&lab, "who open libEGL_card.so.0"), "hosts driver gained by hosts");
}

/// The bundle's libc is made older by taking a function out of it.
#[test]
fn the_hosts_libc_is_taken_if_a_driver_needs_it_and_myld_can_run_it() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.write("data", "bundled");
    bundle(&lab, "--include data source/bin/app");
    lab.tool("rm data");
    let bundled = lab.tool("find 'a b:c' -name libc.so.6 -type f").stdout.trim_end().to_owned();
    let spoil = |bytes: &[u8]| {
        lab.edit(&bundled, |libc| {
            let at = libc.windows(bytes.len()).position(|window| window == bytes).unwrap();
            libc[at + bytes.len()] ^= 1;
        })
    };
    spoil(b"\0memfro");
    lab.write("uses.c", "void *memfrob(void *, unsigned long); void *(*used)(void *, unsigned long) = memfrob;");
    install_driver(&lab, "libEGL_card.so.0", "uses.c");
    install_strange_glibc(&lab);
    let on_strange = format!("env LD_LIBRARY_PATH=host:strange {APP} who open libEGL_card.so.0");
    lab.tool(on_strange).shows("^a$").shows("undefined symbol: memfrob");

    // The build id.
    spoil(b"\x03\0\0\0GNU\0");
    let words = "who open libEGL_card.so.0 iconv cancel user show {dir}/data";
    assert_eq!([(); 3].map(|()| run(&lab, words)), ["a driver ą cancelled root bundled"; 3]);
    let maps = lab.tool(format!("env LD_LIBRARY_PATH=host {APP} iconv host 'cat /proc/$PPID/maps'"));
    maps.shows("/libc.so").shows("/gconv/").lacks("a b:c/.*(libc.so|gconv)");
}

#[test]
fn users_come_from_the_hosts_nss_module() {
    require!(host::is_root(), "root");
    let lab = lab!(Lab::new());
    bundle_display(&lab, "");
    install(&lab, "root/host", "1.6", "-DLABEL=hosts -DGAINS");
    lab.library("root/host/libnss_directory.so.2", "directory.c root/host/liba.so");
    lab.tool("mv 'a b:c' root/opt");
    let run = |words| lab.tool(format!("env LD_LIBRARY_PATH=/host chroot root /opt/bin/app {words}")).said();
    assert_eq!(run("who"), "bundled");
    lab.write("root/etc/nsswitch.conf", "passwd: files directory\n");
    assert_eq!(run("user"), "gained by hosts remote");
}

#[test]
fn a_bundle_that_opens_no_driver_keeps_its_own_libraries() {
    let lab = lab!(Lab::new());
    lab.write("plain.c", "void who(void); int main(void) { who(); }");
    install(&lab, "source/lib", "1.5", "-DLABEL=bundled");
    lab.program("source/bin/app", "plain.c source/lib/liba.so -Wl,-rpath,$ORIGIN/../lib");
    bundle(&lab, "source/bin/app");
    install(&lab, "host", "1.6", "-DLABEL=hosts -DGAINS");
    install_driver(&lab, "libEGL_card.so.0", "host/liba.so -DCALLS=gained");
    assert_eq!(run(&lab, ""), "bundled");
    lab.tool("sed -i /^unused/d 'a b:c/myld/manifest'");
    assert_eq!(run(&lab, ""), "hosts");
}

#[test]
fn the_trust_store_is_found_wherever_the_host_keeps_it() {
    require!(host::is_root(), "root");
    let lab = lab!(Lab::new());
    lab.tool(myldctl("bundle --output root/opt source/bin/app"));
    let run = |words: &str| lab.tool(format!("chroot root /opt/bin/app {words}")).said();
    let both = "show /usr/lib/ssl/cert.pem show /etc/ssl/certs/ca-certificates.crt";
    assert_eq!(run(both), "absent absent");
    for store in ["etc/ssl/certs/ca-certificates.crt", "etc/pki/tls/certs/ca-bundle.crt", "etc/ssl/ca-bundle.pem"] {
        lab.write(&format!("root/{store}"), store);
        assert_eq!(run(both), format!("{store} {store}"));
        lab.tool("rm -r root/etc");
    }
    lab.write("root/etc/ssl/cert.pem", "other");
    lab.write("root/usr/lib/ssl/cert.pem", "own");
    lab.write("root/etc/pki/tls/certs/1234.0", "hashed");
    assert_eq!(run(both), "own other");
    assert_eq!(run("list /usr/lib/ssl/certs show /usr/lib/ssl/certs/1234.0"), "1234.0 hashed");
    assert_eq!(run("list /usr/lib/ssl"), "cert.pem");
}

#[test]
fn the_utf8_locale_works_where_the_host_has_none() {
    require!(host::is_root() && Path::new("/usr/lib/locale/C.utf8").is_dir(), "root, and C.utf8");
    let lab = lab!(Lab::new());
    lab.program("locale", "locale.c");
    lab.tool(myldctl("bundle --output root/opt ./locale"));
    for name in ["C.UTF-8", "C.utf8"] {
        assert_eq!(lab.tool(format!("env LC_ALL={name} chroot root /opt/bin/locale")).said(), "UTF-8 Ą");
    }
    assert_eq!(lab.tool("ls root").said(), "opt");
}

#[test]
fn included_certificates_add_to_the_hosts_and_replace_none() {
    require!(host::is_root() && host::can_unshare_mounts(), "CAP_SYS_ADMIN");
    let lab = lab!(Lab::new());
    ["local/ssl/cert.pem", "local/ssl/certs/company.pem"].iter().for_each(|file| lab.write(file, "included"));
    let make = myldctl("bundle --output root/opt --include /usr/local/ssl source/bin/app");
    lab.tool(format!("unshare --mount sh -c \"mount --bind local /usr/local && {make}\""));
    let words = "show /usr/local/ssl/cert.pem show /usr/local/ssl/certs/company.pem";
    let run = || lab.tool(format!("chroot root /opt/bin/app {words}")).said();
    assert_eq!(run(), "included included");
    lab.write("root/etc/pki/tls/certs/ca-bundle.crt", "hosts");
    assert_eq!(run(), "hosts included");
}

#[test]
fn looking_for_drivers_makes_no_call_that_a_filter_may_forbid() {
    require_own_kernel!();
    let lab = lab!(Lab::new());
    lab.compile("jail", "../sandbox/jail.c");
    bundle_display(&lab, "");
    install(&lab, "host", "1.6", "-DLABEL=hosts");
    install_driver(&lab, "libEGL_card.so.0", "host/liba.so");
    let jailed = || lab.tool(format!("env LD_LIBRARY_PATH={{dir}}/host MYLD_CACHE_DIR={{dir}}/cache ./jail {APP} who"));
    assert_eq!(jailed().said(), "bundled");
    sleep(Duration::from_millis(50));
    assert_eq!([run(&lab, "who"), jailed().said()], ["hosts"; 2]);
}
