//! dlerror is glibc's to the letter, unless the user asks for explanations.

use std::mem::offset_of;

use loader_tests::elf::{self, Header, ProgramHeader, put};
use loader_tests::{Lab, Outcome, host, require};

#[test]
fn it_is_per_thread_and_read_once() {
    let lab = Lab::new();
    lab.program("app", "state.c");
    lab.run("./app").prints("dlerror ok");
}

#[test]
fn a_constructors_error_stays_and_each_namespace_has_its_own() {
    let lab = Lab::new();
    lab.library("libprobe.so", "probe.c -O2");
    lab.program("app", "nested.c");
    lab.run("./app").prints(
        "libprobe.so: undefined symbol: optional none libouter.so: cannot open shared object f \
         libinner.so: cannot open shared object f none",
    );
}

/// Makes files that cannot be opened, each for a reason of its own, and returns their names.
fn build_unloadable(lab: &Lab) -> Vec<String> {
    lab.part("good.so", "");
    let good = lab.read("good.so");
    let first = |kind| elf::program_headers(&good, kind)[0];
    let last_load = *elf::program_headers(&good, libc::PT_LOAD).last().unwrap();
    let damage: [(usize, &[u8]); 15] = [
        (0, b"#"),
        (libc::EI_CLASS, &[1]),
        (libc::EI_DATA, &[2]),
        (libc::EI_VERSION, &[9]),
        (libc::EI_OSABI, &[9]),
        (libc::EI_ABIVERSION, &[99]),
        (libc::EI_PAD, &[1]),
        (offset_of!(Header, e_type), &[1]),
        (offset_of!(Header, e_machine), &[libc::EM_S390 as u8]),
        (offset_of!(Header, e_version), &[9]),
        (offset_of!(Header, e_phentsize), &[9]),
        (offset_of!(Header, e_phnum), &[0]),
        (first(libc::PT_DYNAMIC), &[0]),
        (first(libc::PT_LOAD) + offset_of!(ProgramHeader, p_offset), &[1]),
        // More zeros than there are addresses.
        (last_load + offset_of!(ProgramHeader, p_memsz) + 5, &[0xff]),
    ];
    let mut names = Vec::new();
    for (number, (at, bytes)) in damage.into_iter().enumerate() {
        let mut file = good.clone();
        put(&mut file, at, bytes);
        names.push(format!("damaged{number}.so"));
        lab.write(&names[number], file);
    }
    lab.write("empty.so", "");
    lab.write("folder.so/file", "");
    lab.tool("sh -c 'ln -s nowhere dangling.so && objcopy --only-keep-debug good.so debug.so'");
    lab.part("nodlopen.so", "-Wl,-z,nodlopen");
    lab.part("needy.so", "-DCALLS=absent");
    ["gone/one.so", "gone/two.so"].iter().for_each(|name| lab.part(name, ""));
    lab.part("orphan.so", "gone/one.so gone/two.so");
    lab.part("grandchild.so", "orphan.so");
    lab.write("versions.map", "V1 { who; };");
    lab.part("base.so", "-Wl,--version-script=versions.map");
    lab.part("newer.so", "-DDEFINES=newer -DCALLS=who base.so");
    lab.write("versions.map", "V0 { who; };");
    lab.part("base.so", "-Wl,--version-script=versions.map");
    lab.compile("fixed.so", "each.c -no-pie");
    lab.compile("pie.so", "each.c -fPIE -pie");
    let others = "absent empty folder dangling debug nodlopen needy orphan grandchild newer fixed pie";
    names.extend(others.split(' ').map(|name| format!("{name}.so")));
    names.extend([300, 5000].map(|length| "n".repeat(length)));
    names
}

#[test]
fn every_failure_has_glibcs_whole_text_and_errno() {
    let lab = Lab::new();
    let names = build_unloadable(&lab);
    lab.program("app", "each.c");
    lab.write("headers.so", &lab.read("good.so")[..100]);
    lab.tool("ln -s loop.so loop.so");
    let only_by_path = "./headers.so ./loop.so good.so/below $ORIGIN/absent.so / /dev/null";
    let line = format!("{{dir}}/app {} ./{} {only_by_path}", names.join(" "), names.join(" ./"));
    lab.run(line).agrees(|it| it.exits(0).lacks("^1 ").stdout.lines().map(str::to_owned).collect::<Vec<_>>());
}

/// A `.mo` file without a hash table. The messages must be sorted.
fn catalog(messages: &[(&str, &str)]) -> Vec<u8> {
    const HEADER: usize = 28;
    let count = messages.len();
    let (mut words, mut strings) = (vec![0x9504_12de, 0, count, HEADER, HEADER + 8 * count, 0, 0], String::new());
    for string in messages.iter().map(|it| it.0).chain(messages.iter().map(|it| it.1)) {
        words.extend([string.len(), HEADER + 16 * count + strings.len()]);
        strings.extend([string, "\0"]);
    }
    words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).chain(strings.into_bytes()).collect()
}

#[test]
fn the_text_is_in_the_language_of_the_locale() {
    let lab = Lab::new();
    lab.program("app", "each.c");
    lab.tool("cp -RL /usr/lib/locale/C.utf8 xx");
    let messages = [("No such file or directory", "nowhere"), ("cannot open shared object file", "no luck")];
    lab.write("xx/LC_MESSAGES/libc.mo", catalog(&messages));
    let launch = lab.run("LOCPATH={dir} LC_ALL=xx ./app absent.so");
    launch.agrees(|it| it.shows(r"^0 absent.so: no luck: nowhere \(2\)$").stdout.clone());
}

fn lab_with_an_orphan() -> Lab {
    let lab = Lab::new();
    ["gone/libone.so", "gone/libtwo.so"].iter().for_each(|name| lab.part(name, ""));
    lab.part("orphan.so", "gone/libone.so gone/libtwo.so");
    lab
}

#[test]
fn a_failure_is_not_looked_into_and_dlerror_makes_no_system_call() {
    require!(host::can_trace(), "ptrace");
    let lab = lab_with_an_orphan();
    lab.program("app", "marked.c");
    // A trace asks for the explanation.
    lab.run("MYLD_TRACE= ./app ./orphan.so").through("strace").uncached().check(|it| {
        assert_eq!(it.stderr.matches("orphan.so\", O_RDONLY").count(), 1);
        it.exits(0).shows("libone").lacks("libtwo").shows(r#"^write\(1, "ask.*\nwrite\(1, "done"#)
    });
}

#[test]
fn explanations_come_on_request() {
    require!(host::can_unshare_mounts(), "mount namespaces");
    let lab = lab_with_an_orphan();
    lab.compile("driver", "driver.c");
    fn explains(outcome: &Outcome) -> &Outcome {
        outcome
            .shows(r"\Alibone.so: cannot open .* directory\n  needed by ./orphan.so, which was opened with dlopen$")
            .shows("^libtwo.so: cannot open")
            .shows("^libabsent.so: cannot open .*\n  tried:$")
    }
    let run = format!("{} run --loader {{loader}} --explain -- env", host::myldctl().display());
    for prefix in ["MYLD_EXPLAIN=1 {loader}", "{loader} --explain", "{loader} --explain --own-exe", &run] {
        explains(&lab.command(format!("{prefix} ./driver open:./orphan.so open:libabsent.so")).once());
    }
}
