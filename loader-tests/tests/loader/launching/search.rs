//! From a name to a file: the order of the search, its tokens, preloads, and one copy of each library.

use loader_tests::processor::MULTIARCH_FOLDER;
use loader_tests::{Lab, captures, host, require};

const RPATH: &str = "-Wl,--disable-new-dtags,-rpath";
const RUNPATH: &str = "-Wl,--enable-new-dtags,-rpath";
const NOT_FOUND: &str = "./app: error while loading shared libraries: libx.so: cannot open shared object file";

/// A copy of libx.so in each folder, which says where it is.
fn lab_with_copies(folders: &[&str]) -> Lab {
    let lab = Lab::new();
    folders.iter().for_each(|folder| lab.part(&format!("{folder}/libx.so"), ""));
    lab
}

/// A program with no search path but what `arguments` give it.
fn build_app(lab: &Lab, arguments: &str) {
    lab.compile("app", &format!("-Wl,--dynamic-linker={{interp}},--allow-shlib-undefined {arguments}"));
}

/// mid/libmid.so, which needs libx.so.
fn build_middle(lab: &Lab, arguments: &str) {
    let source = "part.c -DLABEL=mid -DDEFINES=mid -DCALLS=who";
    lab.compile("mid/libmid.so", &format!("-shared -fPIC -Wl,-soname,libmid.so {source} one/libx.so {arguments}"));
}

#[test]
fn rpath_comes_before_the_library_path_and_runpath_after() {
    let lab = lab_with_copies(&["one", "two"]);
    build_app(&lab, &format!("caller.c one/libx.so {RPATH},{{dir}}/one"));
    lab.run("LD_LIBRARY_PATH=two ./app").prints("one/x");
    build_app(&lab, &format!("caller.c one/libx.so {RUNPATH},{{dir}}/one"));
    lab.run("LD_LIBRARY_PATH=two ./app").prints("two/x");
    lab.run("./app").prints("one/x");
}

#[test]
fn rpath_is_inherited_and_runpath_is_not() {
    let lab = lab_with_copies(&["one"]);
    build_middle(&lab, "");
    build_app(&lab, &format!("caller.c -DCALLS=mid mid/libmid.so {RPATH},mid:one"));
    lab.run("./app").prints("mid one/x");
    build_app(&lab, &format!("caller.c -DCALLS=mid mid/libmid.so {RUNPATH},mid:one"));
    lab.run("./app").fails(127, NOT_FOUND);
}

#[test]
fn a_librarys_own_path_beats_or_hides_the_inherited_rpath() {
    let lab = lab_with_copies(&["one", "two"]);
    build_middle(&lab, &format!("{RPATH},two"));
    build_app(&lab, &format!("caller.c -DCALLS=mid mid/libmid.so {RPATH},mid:one"));
    lab.run("./app").prints("mid two/x");
    build_middle(&lab, &format!("{RUNPATH},nowhere"));
    lab.run("./app").fails(127, NOT_FOUND);
}

#[test]
fn the_library_path_has_two_separators_and_empty_entries() {
    let lab = lab_with_copies(&["one", "two", "."]);
    build_app(&lab, "caller.c one/libx.so");
    let cases =
        [("two:one", "two/x"), ("absent;one;two", "one/x"), ("{dir}/app:one///", "one/x"), ("absent::one", "./x")];
    for (path, winner) in cases {
        lab.run(format!("LD_LIBRARY_PATH='{path}' ./app")).prints(winner);
    }
    lab.run("LD_LIBRARY_PATH= ./app").fails(127, NOT_FOUND);
    lab.command("LD_LIBRARY_PATH=one {loader} --library-path two ./app").prints("two/x");
}

#[test]
fn origin_is_expanded_wherever_glibc_expands_it() {
    let lab = lab_with_copies(&["one", "two"]);
    build_middle(&lab, &format!("{RUNPATH},${{ORIGIN}}/../two"));
    build_app(&lab, &format!("caller.c -DCALLS=mid mid/libmid.so {RUNPATH},$ORIGIN/mid"));
    lab.run("./app").prints("mid two/x");
    lab.run("LD_LIBRARY_PATH=$ORIGIN/one ./app").prints("mid one/x");
    lab.run("LD_PRELOAD=$ORIGIN/one/libx.so ./app").prints("mid one/x");
    lab.driver("");
    lab.run("./driver open:$ORIGIN/two/libx.so:global call:default:who").prints("two/x");
    lab.part("three/libx.so", "-Wl,-soname,$ORIGIN/three/libx.so");
    build_app(&lab, "caller.c three/libx.so");
    lab.run("./app").prints("three/x");
}

#[test]
fn a_programs_origin_follows_symlinks_and_a_librarys_does_not() {
    let lab = lab_with_copies(&["one", "mid/sub", "links/sub"]);
    build_middle(&lab, &format!("{RUNPATH},$ORIGIN/sub"));
    build_app(&lab, &format!("caller.c -DCALLS=mid mid/libmid.so {RUNPATH},$ORIGIN/mid"));
    lab.tool("ln -s ../app ../mid/libmid.so links");
    lab.command("links/app").prints("mid mid/sub/x");
    lab.run("LD_LIBRARY_PATH=links ./app").prints("mid links/sub/x");
}

#[test]
fn lib_and_platform_tokens_expand_as_in_glibc() {
    let lab = lab_with_copies(&["one"]);
    let diagnostics = lab.tool("{loader} --list-diagnostics").stdout;
    let value = |key: &str| captures(&format!("^{key}=\"(.*)\""), &diagnostics).remove(0);
    lab.write(&format!("{}/libx.so", value("dl_dst_lib")), lab.read("one/libx.so"));
    lab.write(&format!("by/{}/libx.so", value("dl_platform")), lab.read("one/libx.so"));
    lab.write("$LIBRARY/libx.so", lab.read("one/libx.so"));
    build_app(&lab, "caller.c one/libx.so");
    for path in ["$ORIGIN/$LIB", "${LIB}", "by/$PLATFORM", "$LIBRARY"] {
        lab.run(format!("LD_LIBRARY_PATH={path} ./app")).prints("one/x");
    }
}

#[test]
fn a_needed_name_with_a_slash_is_not_searched_for() {
    let lab = lab_with_copies(&["two/one"]);
    lab.compile("one/libx.so", "-shared -fPIC part.c -DLABEL=direct");
    build_app(&lab, "caller.c one/libx.so");
    lab.run("LD_LIBRARY_PATH=two ./app").prints("direct");
}

#[test]
fn files_for_other_machines_and_dangling_links_are_passed_over() {
    let lab = lab_with_copies(&["one"]);
    for (folder, at, byte) in [("class32", 4, 1), ("aarch64", 18, 183)] {
        let mut file = lab.read("one/libx.so");
        file[at] = byte;
        lab.write(&format!("{folder}/libx.so"), file);
    }
    lab.tool("ln -s nowhere libx.so");
    build_app(&lab, "caller.c one/libx.so");
    lab.run("LD_LIBRARY_PATH=class32:aarch64:.:one ./app").prints("one/x");
}

#[test]
fn dlopen_searches_by_the_path_of_its_caller() {
    let lab = lab_with_copies(&["one", "one/sub"]);
    lab.compile("one/libopener.so", &format!("-shared -fPIC opener.c {RUNPATH},$ORIGIN/sub"));
    build_app(&lab, &format!("driver.c {RUNPATH},one"));
    lab.run("./app open:libopener.so call:libopener.so:open_x").prints("one/sub/x");
    lab.run("./app open:libx.so call:libx.so:who").prints("one/x");
}

#[test]
fn a_library_is_loaded_once_by_soname_and_by_inode() {
    let lab = Lab::new();
    lab.part("one/libx.so", "-DNOISY");
    lab.compile("libnameless.so", "-shared -fPIC part.c -DLABEL=nameless -DNOISY");
    lab.tool("sh -c 'ln libnameless.so libhard.so; ln -s libnameless.so libsoft.so; cp libnameless.so libcopy.so'");
    lab.driver("");
    lab.run("./driver open:one/libx.so open:libx.so").prints("+one/x -one/x");
    lab.run("./driver open:libnameless.so open:libhard.so open:./libsoft.so").prints("+nameless -nameless");
    lab.run("./driver open:libnameless.so open:libcopy.so").prints("+nameless +nameless -nameless -nameless");
}

#[test]
fn preloads_come_first_in_their_order() {
    let lab = Lab::new();
    ["liba.so", "libb.so", "libc1.so"].iter().for_each(|name| lab.part(name, ""));
    lab.program("app", "caller.c liba.so");
    lab.run("LD_PRELOAD=./libb.so:./libc1.so ./app").prints("b");
    lab.run("LD_PRELOAD=' libc1.so  libb.so' ./app").prints("c1");
    lab.command("LD_PRELOAD=libb.so {loader} --preload libc1.so ./app").prints("b");
}

#[test]
fn a_missing_preload_is_reported_and_ignored() {
    let lab = Lab::new();
    lab.part("liba.so", "");
    lab.program("app", "caller.c liba.so");
    let message = "ERROR: ld.so: object 'libgone.so' from LD_PRELOAD cannot be preloaded \
                   (cannot open shared object file): ignored.";
    lab.run("LD_PRELOAD=libgone.so ./app").uncached().check(|it| it.exits(0).shows("^a$").complains(message));
    lab.run("LD_PRELOAD=/ ./app").uncached().check(|it| it.shows(r"preloaded \(cannot read file data\): ignored"));
}

#[test]
fn the_preload_file_is_read_after_the_variable() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    ["liba.so", "libb.so", "libfile.so"].iter().for_each(|name| lab.part(name, ""));
    lab.program("app", "caller.c liba.so");
    lab.write("etc/ld.so.preload", "# ./libb.so\n./libfile.so\n");
    lab.run("./app").mount("etc", "/etc").prints("file");
    lab.run("LD_PRELOAD=./libb.so ./app").mount("etc", "/etc").prints("b");
}

#[test]
fn the_system_cache_comes_after_runpath() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = lab_with_copies(&["one", "two"]);
    lab.write("etc/ld.so.conf", lab.dir().join("one").as_os_str().as_encoded_bytes());
    build_app(&lab, "caller.c one/libx.so");
    for format in ["compat", "new"] {
        lab.tool(format!("ldconfig -X -i -c {format} -f etc/ld.so.conf -C etc/ld.so.cache"));
        lab.run("./app").mount("etc", "/etc").prints("one/x");
    }
    lab.command("{loader} --inhibit-cache ./app").mount("etc", "/etc").fails(127, NOT_FOUND);
    build_app(&lab, &format!("caller.c one/libx.so {RUNPATH},two"));
    lab.run("./app").mount("etc", "/etc").prints("two/x");
}

#[test]
fn dlopen_sees_a_system_cache_that_has_been_replaced() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.write("etc/ld.so.conf", lab.dir().join("one").as_os_str().as_encoded_bytes());
    for (library, cache) in [("one/libearly.so", "earlier"), ("one/libx.so", "later")] {
        lab.part(library, "");
        lab.tool(format!("ldconfig -X -i -f etc/ld.so.conf -C etc/{cache}"));
    }
    lab.tool("cp etc/earlier etc/ld.so.cache");
    lab.program("app", "cache_replaced.c");
    lab.run("./app").mount("etc", "/etc").uncached().prints("one/x");
}

#[test]
fn default_folders_serve_when_the_system_cache_is_damaged() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = Lab::new();
    lab.driver("");
    for content in ["", "glibc-ld.so.cache1.1 and then nonsense, long enough to pass for a header"] {
        lab.write("etc/ld.so.cache", content);
        lab.run("./driver open:libm.so.6 mapped:libm.so.6").mount("etc", "/etc").prints("mapped");
    }
}

#[test]
fn nodefaultlib_closes_the_system_folders() {
    let lab = Lab::new();
    lab.part("libx.so", "-lm -Wl,-z,nodefaultlib");
    lab.program("app", "caller.c libx.so");
    lab.run("./app").fails(127, "./app: error while loading shared libraries: libm.so.6: cannot open shared object");
}

#[test]
fn inhibit_rpath_names_objects_whose_path_is_ignored() {
    let lab = lab_with_copies(&["one", "two"]);
    build_middle(&lab, &format!("{RPATH},two"));
    build_app(&lab, &format!("caller.c -DCALLS=mid mid/libmid.so {RPATH},mid:one"));
    lab.command("{loader} --inhibit-rpath other:mid/libmid.so ./app").prints("mid one/x");
}

#[test]
fn hwcaps_folders_are_searched_best_first() {
    require!(["avx2", "bmi2", "fma", "movbe"].into_iter().all(host::cpu_has), "an x86-64-v3 processor");
    let lab = Lab::new();
    for folder in ["lib", "lib/glibc-hwcaps/x86-64-v2", "lib/glibc-hwcaps/x86-64-v3", "lib/glibc-hwcaps/own"] {
        let label = folder.rsplit(['/', '-']).next().unwrap();
        lab.library(&format!("{folder}/libx.so"), &format!("part.c -DLABEL={label}"));
    }
    build_app(&lab, &format!("caller.c lib/libx.so {RUNPATH},lib"));
    lab.run("./app").prints("v3");
    lab.run("GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2 ./app").prints("v2");
    lab.command("{loader} --glibc-hwcaps-mask x86-64-v2 ./app").prints("v2");
    lab.command("{loader} --glibc-hwcaps-mask none ./app").prints("lib");
    lab.command("{loader} --glibc-hwcaps-prepend absent:own ./app").prints("own");

    require!(host::can_unshare_mounts(), "mount namespaces for its second half");
    build_app(&lab, "caller.c lib/libx.so");
    lab.write("etc/ld.so.conf", lab.dir().join("lib").as_os_str().as_encoded_bytes());
    lab.tool("ldconfig -X -i -f etc/ld.so.conf -C etc/ld.so.cache");
    lab.run("./app").mount("etc", "/etc").prints("v3");
    lab.command("{loader} --glibc-hwcaps-mask x86-64-v2 ./app").mount("etc", "/etc").prints("v2");
}

#[test]
fn after_a_chroot_the_default_folders_and_the_origin_are_still_known() {
    require!(host::is_root(), "root");
    let lab = Lab::new();
    let is_multiarch = std::path::Path::new(MULTIARCH_FOLDER).exists();
    let folder = if is_multiarch { "usr/lib" } else { "usr/lib64" };
    lab.part("libx.so", "");
    lab.tool(format!("install -D libx.so system/{folder}/libx.so"));
    lab.compile("plain", "jailed.c -Wl,--dynamic-linker={interp}");
    lab.run("./plain system").prints("x");

    lab.tool("sh -c 'mkdir -p beside{dir} && mv libx.so beside{dir}'");
    lab.program("app", "jailed.c");
    lab.run("./app beside").prints("x");
}

/// File servers hold leases. libthree.so is the one that a cached launch opens through its folder's descriptor.
#[test]
fn a_leased_library_is_waited_for() {
    let lab = Lab::new();
    lab.part("first/libone.so", "-DDEFINES=one");
    lab.part("first/libtwo.so", "-DDEFINES=two");
    lab.part("first/libthree.so", "");
    lab.part("second/libthree.so", "");
    lab.program("app", "caller.c first/libone.so first/libtwo.so first/libthree.so");
    lab.driver("");
    lab.compile("lease", "lease.c");
    require!(lab.try_tool("./lease first/libthree.so cat first/libthree.so").status == 0, "file leases");
    for command in ["./app", "./driver open:libthree.so call:libthree.so:who"] {
        let line = format!("LD_LIBRARY_PATH={{dir}}/first:{{dir}}/second {command}");
        lab.run(line).through("./lease first/libthree.so").prints("first/three");
    }
}

#[test]
fn a_named_pipe_does_not_hang_the_search() {
    let lab = Lab::new();
    lab.part("libx.so", "");
    lab.program("app", "caller.c libx.so");
    lab.tool("sh -c 'rm libx.so && mkfifo libx.so'");
    lab.run("./app").myld_only().fails(127, "./app: error while loading shared libraries: ");
}

#[test]
fn a_folder_that_gives_an_error_does_not_end_the_search() {
    let lab = lab_with_copies(&["one", "two", "three"]);
    build_app(&lab, &format!("caller.c one/libx.so {RUNPATH},three"));
    lab.tool("sh -c 'ln -s looped looped && mkdir odd && ln -s libx.so odd/libx.so'");
    // A folder that cannot be looked at is passed over. In one that can, the error ends its list.
    lab.run("LD_LIBRARY_PATH={dir}/looped:{dir}/two ./app").prints("two/x");
    lab.run("LD_LIBRARY_PATH={dir}/odd:{dir}/two ./app").prints("three/x");
    // Where glibc then finds nothing, the rest of the list is tried after all.
    build_app(&lab, "caller.c one/libx.so");
    lab.run("LD_LIBRARY_PATH={dir}/odd:{dir}/two ./app").myld_only().prints("two/x");
}

#[test]
fn a_folder_on_a_failing_mount_is_passed_over() {
    require!(host::can_trace(), "strace");
    let lab = lab_with_copies(&["one", "two"]);
    build_app(&lab, &format!("caller.c one/libx.so {RUNPATH},two"));
    let failing = "strace -o /dev/null -P {dir}/one -P {dir}/one/libx.so -e inject=%file:error=EIO";
    lab.run("LD_LIBRARY_PATH={dir}/one ./app").through(failing).uncached().prints("two/x");
}

/// Makes the folders `f1` to `f30`, and returns a setting that searches them and then `last`.
fn long_path(lab: &Lab) -> String {
    let folders: Vec<_> = (1..=30).map(|number| format!("{{dir}}/f{number}")).collect();
    // A folder that has only just changed is not read.
    lab.tool(format!("sh -c 'mkdir -p {} && sleep 0.05'", folders.join(" ")));
    format!("LD_LIBRARY_PATH={}:{{dir}}/last", folders.join(":"))
}

#[test]
fn only_a_long_path_has_its_folders_read() {
    require!(host::can_trace(), "ptrace");
    let lab = lab_with_copies(&["last"]);
    build_app(&lab, "caller.c last/libx.so");
    let calls = |path: &str| {
        let launch = lab.command(format!("MYLD_CACHE=off {path} ./app")).through("strace -y -o ../calls");
        assert_eq!(launch.once().said(), "last/x");
        lab.tool("cat ../calls")
    };
    calls("LD_LIBRARY_PATH=one:two:last").lacks("getdents|statfs");
    let long = calls(&long_path(&lab));
    // Under a seccomp filter, every name is looked up.
    let is_filtered = lab.try_tool("grep -q ^Seccomp:.0 /proc/self/status").status != 0;
    assert_eq!(long.stdout.contains("f30/libx.so"), is_filtered);
    assert_eq!(captures(r"(getdents.*/f30>.* = 0)", &long.stdout).len(), usize::from(!is_filtered));
    build_app(&lab, "caller.c part.c -DLABEL=last/x");
    calls(&long_path(&lab)).lacks("getdents|statfs");
}

#[test]
fn a_long_path_has_the_working_folder_and_a_link_to_a_folder_that_appears() {
    let lab = lab_with_copies(&["last", "here", "real"]);
    build_app(&lab, "caller.c last/libx.so");
    lab.tool("ln -s later link");
    let path = long_path(&lab).replace("{dir}/last", "{dir}/link::{dir}/last");
    let from = |folder: &str| lab.command(format!("{path} sh -c 'cd {folder} && exec {{dir}}/app'")).once();
    assert_eq!([from(".").said(), from("here").said()], ["last/x", "here/x"]);
    lab.tool("mv real later");
    assert_eq!(from("here").said(), "real/x");
}

#[test]
fn ld_debug_shows_each_path_of_a_long_search() {
    let lab = lab_with_copies(&["last"]);
    build_app(&lab, "caller.c last/libx.so");
    let launch = lab.run(format!("LD_DEBUG=libs {} ./app", long_path(&lab))).uncached();
    let tried = launch.agrees(|outcome| captures(r"trying file=.*/(f\d+)/libx\.so", &outcome.stderr));
    assert!(tried.iter().all(|folders| folders.len() == 30));
}

#[test]
fn a_long_path_has_libraries_in_a_huge_folder_and_in_a_hwcaps_subfolder() {
    let lab = lab_with_copies(&["last", "f25", "f20/glibc-hwcaps/own"]);
    build_app(&lab, "caller.c last/libx.so");
    (0..1100).for_each(|number| lab.write(&format!("f25/{number}"), ""));
    let path = long_path(&lab);
    lab.run(format!("{path} ./app")).prints("f25/x");
    lab.command(format!("{path} {{loader}} --glibc-hwcaps-prepend own ./app"))
        .check(|outcome| outcome.exits(0).shows("^f20/"));
}

#[test]
fn a_long_path_has_a_library_in_a_folder_that_cannot_be_listed() {
    require!(host::is_root(), "root");
    let lab = Lab::public();
    ["last", "f25"].iter().for_each(|folder| lab.part(&format!("{folder}/libx.so"), ""));
    build_app(&lab, "caller.c last/libx.so");
    lab.tool("chmod 711 f25");
    let launch = lab.run(format!("{} ./app", long_path(&lab))).uncached();
    launch.through("setpriv --reuid=65534 --regid=65534 --clear-groups").prints("f25/x");
}

#[test]
fn dlopen_sees_a_library_that_joins_an_overlays_lower_layer() {
    require!(host::is_root(), "root");
    let lab = lab_with_copies(&["last", "new"]);
    build_app(&lab, "newcomer.c");
    lab.tool("mkdir top lower");
    let path = long_path(&lab);
    lab.write("layered", "#!/bin/sh -e\nmount -t overlay overlay -o lowerdir=top:lower f25\nexec \"$@\"");
    require!(lab.try_tool("unshare --mount ./layered true").status == 0, "overlayfs");
    let launch = lab.command(format!("{path} ./app new/libx.so lower/liby.so liby.so"));
    assert_eq!(launch.through("unshare --mount ./layered").once().said(), "last/x new/x");
}

#[test]
fn dlopen_sees_a_library_that_joins_a_long_path() {
    let lab = lab_with_copies(&["last", "new"]);
    build_app(&lab, "newcomer.c");
    let path = long_path(&lab);
    // The listing of a folder that has just changed is not kept, and that of a settled one is.
    for seconds in ["1.1", "0"] {
        lab.tool(format!("sleep {seconds}"));
        assert_eq!(lab.command(format!("{path} ./app new/libx.so f25/libx.so")).once().said(), "last/x new/x");
        lab.tool("mv f25/libx.so new");
    }
}
