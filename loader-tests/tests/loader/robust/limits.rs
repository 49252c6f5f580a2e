//! Each of src/limits.rs from both sides, and the growth of the work below them.

use loader_tests::{Lab, captures, elf, host, require};

use super::synthetic::{DT_GNU_HASH, DT_NEEDED, DT_RUNPATH, Library, name};
use super::{execute, is_long, myld, report};

fn build_driver() -> Lab {
    let lab = Lab::new();
    lab.driver("hooks.c -rdynamic");
    lab
}

/// Each library uses a function of the next, and has thread-local data.
fn store_chain(lab: &Lab, length: usize, has_constructors: bool) {
    for number in 0..length {
        let next = (number + 1 < length).then_some(number + 1);
        let functions = |number: usize| (0..8).map(move |index| format!("f{number}_{index}"));
        let (defines, uses) = (functions(number).collect(), next.into_iter().flat_map(functions).collect());
        let headers = vec![[libc::PT_TLS.into(), 0, 8, 8]];
        Library { defines, uses, has_constructors, headers, ..Library::new(number, next) }.store(lab);
    }
}

#[track_caller]
fn assert_opens(lab: &Lab, library: &Library) {
    library.store(lab);
    lab.command("./driver open:./lib0.so say:done").myld_only().prints("done");
}

#[track_caller]
fn assert_refused(lab: &Lab, library: &Library, words: &str) {
    library.store(lab);
    let launch = lab.command("MYLD_EXPLAIN=1 ./driver open:./lib0.so mapped:lib0.so").myld_only();
    launch.check(|it| it.exits(0).shows("^refused\nunmapped$").shows(words));
}

fn with_headers(headers: impl IntoIterator<Item = [u64; 4]>) -> Library {
    Library { headers: headers.into_iter().collect(), ..Library::new(0, []) }
}

fn with_strings(strings: impl IntoIterator<Item = (u64, String)>) -> Library {
    Library { strings: strings.into_iter().collect(), ..Library::default() }
}

#[test]
fn segments_and_addresses() {
    let lab = build_driver();
    let segments = |count: u64| with_headers((1..count).map(|at| [libc::PT_LOAD.into(), (at + 16) << 12, 8, 4096]));
    assert_opens(&lab, &segments(1024));
    assert_refused(&lab, &segments(1025), "program header table is beyond the loader's limits: 1024 loadable");
    let at = |address: u64| with_headers([[libc::PT_LOAD.into(), address, 8, 4096]]);
    assert_opens(&lab, &at(1 << 40));
    assert_refused(&lab, &at(1 << 48), "loadable segment is beyond the loader's limits");
}

#[test]
fn thread_local_storage() {
    let lab = build_driver();
    let block = |size, align| with_headers([[libc::PT_TLS.into(), 0, size, align]]);
    assert_opens(&lab, &block(1 << 40, 1 << 32));
    assert_refused(&lab, &block((1 << 40) + 1, 8), "TLS segment is beyond the loader's limits: 1 TiB");
    assert_refused(&lab, &block(8, 1 << 33), "TLS segment is beyond the loader's limits: .* 4 GiB");
}

#[test]
fn a_huge_thread_local_block_costs_only_the_pages_in_use() {
    let lab = Lab::new();
    lab.library("libgrid.so", "grid.c");
    lab.driver("");
    lab.run("./driver open:libgrid.so call:libgrid.so:touch").myld_only().prints("1 2 small");
}

#[test]
fn names_and_search_paths() {
    let lab = build_driver();
    Library::new(1, []).store(&lab);
    let needing = |length: usize| with_strings([(DT_NEEDED, format!(".{}lib1.so", "/".repeat(length - 8)))]);
    assert_opens(&lab, &needing(4095));
    assert_refused(&lab, &needing(4096), "File name too long");
    assert_refused(&lab, &needing(4096), "the name is beyond the limit of 4095 bytes");
    let searching =
        |length: usize| with_strings([(DT_NEEDED, name(1)), (DT_RUNPATH, format!(".:{}", "x".repeat(length - 2)))]);
    assert_opens(&lab, &searching(4 << 20));
    assert_refused(&lab, &searching((4 << 20) + 1), "search path is beyond the limit of 4 MiB");
}

#[test]
fn searches_that_find_nothing() {
    let lab = build_driver();
    let needs = (1..20_000).map(|number| (DT_NEEDED, name(number)));
    with_strings(needs.chain([(DT_RUNPATH, "x:".repeat(20_000))])).store(&lab);
    let listing = lab.command("LD_TRACE_LOADED_OBJECTS=1 {loader} ./lib0.so").myld_only().uncached();
    listing.check(|it| it.exits(127).shows("beyond the limit of 250000 paths"));
}

#[test]
fn a_listing_refuses_tables_that_would_take_quadratic_time() {
    let lab = Lab::new();
    let list = |library: Library, status, words| {
        library.store(&lab);
        let launch = lab.command("LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 {loader} ./lib0.so").myld_only().uncached();
        launch.check(|it| it.exits(status).shows(words));
    };
    let chain = |length| {
        let defines: Vec<String> = (0..length).map(|index| format!("f{index}")).collect();
        Library { uses: defines.clone(), defines, one_bucket: true, ..Library::default() }
    };
    list(chain(1024), 0, "statically linked");
    list(chain(1025), 127, "symbol hash table is beyond the loader's limits");
    let long_names = |count| {
        let uses = ["a", "b"].iter().cycle().take(count).map(|letter| letter.repeat(100_000)).collect();
        Library { uses, ..Library::default() }
    };
    list(long_names(8), 0, "statically linked");
    list(long_names(200), 127, "string table is beyond the loader's limits");
}

#[test]
fn symbol_versions() {
    let lab = build_driver();
    for (count, expected) in [(8192, r"\Adone$"), (8193, "symbol version table is beyond the loader's limits")] {
        // The link editor adds one for the file's own name.
        lab.write("versions.map", (1..count).map(|number| format!("V{number} {{}};")).collect::<String>());
        lab.library("libmany.so", "plain.c -Wl,--version-script=versions.map");
        lab.command("./driver open:libmany.so say:done").myld_only().check(|it| it.exits(0).shows(expected));
    }
}

#[test]
fn names_of_symbol_versions() {
    let lab = build_driver();
    for (length, expected) in [(4095, r"\Adone$"), (4096, "symbol version table is beyond the loader's limits")] {
        lab.write("versions.map", format!("{} {{}};", "V".repeat(length)));
        lab.library("liblong.so", "plain.c -Wl,--version-script=versions.map");
        lab.command("./driver open:liblong.so say:done").myld_only().check(|it| it.exits(0).shows(expected));
    }
}

/// Comparing each name with all before it would take two billion steps.
#[test]
fn tens_of_thousands_of_dependencies_are_listed_in_seconds() {
    let lab = Lab::new();
    Library::new(1, []).store(&lab);
    let list = |how: &str| execute(&lab.dir(), 10, &how.replace("{loader}", myld()));
    let spelling = |number: u32| (0..16).map(|bit| ["/.", "//"][(number >> bit & 1) as usize]).collect::<String>();
    with_strings((0..65_000).map(|number| (DT_NEEDED, format!(".{}/lib1.so", spelling(number))))).store(&lab);
    assert_eq!(list("{loader} --list ./lib0.so").exits(0).stdout.matches("lib1.so").count(), 1);

    with_strings((0..65_000).map(|number| (DT_NEEDED, format!("./gone{number:05}")))).store(&lab);
    assert_eq!(
        list("LD_TRACE_LOADED_OBJECTS=1 {loader} ./lib0.so").exits(0).stdout.matches("not found").count(),
        65_000
    );
    assert_eq!(list("{loader} --list ./lib0.so").exits(127).stderr.matches("cannot open").count(), 200);
    for command in ["check", "tree"] {
        list(&format!("{} {command} ./lib0.so", host::myldctl().display())).exits(1).shows("gone64999");
    }

    with_strings((0..65_536).map(|_| (DT_NEEDED, name(1)))).store(&lab);
    list("{loader} --list ./lib0.so").exits(127).shows("dynamic section is beyond the loader's limits");
}

/// Walking the symbols below that one would take four billion steps.
#[test]
fn a_hash_table_cannot_start_beyond_the_symbols() {
    let lab = build_driver();
    Library::new(0, []).store(&lab);
    lab.edit("lib0.so", |file| {
        let table = elf::number(file, elf::dynamic_value(file, DT_GNU_HASH as usize), 8);
        elf::put(file, table + 4, &[0xff; 4]);
    });
    lab.command("./driver open:./lib0.so").myld_only().check(|it| it.shows("malformed symbol hash table"));
}

/// So many equal hashes make the loader give up its index of the scope.
#[test]
fn a_name_that_every_object_defines_binds_to_the_first() {
    let lab = build_driver();
    let names = vec!["same".to_owned()];
    for number in 1..=1500 {
        let (defines, uses, has_constructors) = (names.clone(), names.clone(), number == 1500);
        Library { defines, uses, has_constructors, ..Library::new(number, []) }.store(&lab);
    }
    Library::new(0, 1..=1500).store(&lab);
    lab.command("LD_LIBRARY_PATH=. ./driver open:lib0.so").prints("+1500,1 -1500");
}

#[test]
#[ignore = "takes a minute, and nearly all the mappings that the kernel allows a process"]
fn objects() {
    let lab = Lab::new();
    (0..60_000).for_each(|number| Library::new(number, (number < 59_999).then_some(number + 1)).store(&lab));
    let list = |first| execute(&lab.dir(), 600, &format!("LD_LIBRARY_PATH=. {} --list ./{}", myld(), name(first)));
    assert_eq!(list(2).exits(0).stdout.lines().count(), 59_998);
    list(1).exits(127).shows("beyond the limit of 60000 loaded objects");
}

#[test]
fn a_chain_of_2000_loads_from_a_stack_of_64_kib() {
    let lab = Lab::new();
    lab.program("app", "small_stack.c hooks.c -rdynamic");
    store_chain(&lab, 2000, true);
    let run = |loader| execute(&lab.dir(), 60, &format!("LD_LIBRARY_PATH=. {loader} ./app"));
    let outcome = run(myld());
    let order = captures(r"^([+-]\d+)", &outcome.exits(0).shows(r"^\+0,1,1").stdout);
    let expected = (0..2000).rev().map(|it| format!("+{it}")).chain((0..2000).map(|it| format!("-{it}")));
    assert!(order.into_iter().eq(expected));
    if is_long() {
        report(&format!("a chain of 2000 from 64 KiB: myld exits 0, glibc {}", run(host::SYSTEM_LOADER).status));
    }
}

/// Instructions, system calls and KiB of memory, for a chain that is loaded at launch or opened and closed.
fn work(lab: &Lab, loader: &str, at_launch: bool) -> [f64; 3] {
    let (preload, arguments) = if at_launch { ("--preload lib0.so", "") } else { ("", "lib0.so") };
    let figure = |tool: &str, pattern: &str| {
        let line = format!("{tool} {loader} --library-path . {preload} ./app {arguments}");
        let outcome = execute(&lab.dir(), 300, &line);
        captures(pattern, &outcome.exits(0).stderr)[0].replace(',', "").parse().unwrap()
    };
    [
        figure("valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=/dev/null", r"I +refs: +([\d,]+)"),
        figure("strace -c -U calls", r"(\d+) total"),
        figure("", r"(\d+) KiB"),
    ]
}

#[test]
fn work_and_memory_grow_linearly() {
    require!(host::can_trace(), "strace");
    let lab = Lab::new();
    lab.tool("valgrind --version");
    lab.program("app", "measure.c");
    for loader in [myld()].into_iter().chain(is_long().then_some(host::SYSTEM_LOADER)) {
        let [small, large] = [100, 1000].map(|length| {
            store_chain(&lab, length, false);
            [true, false].map(|at_launch| work(&lab, loader, at_launch))
        });
        for (way, (small, large)) in ["launch", "dlopen"].into_iter().zip(small.into_iter().zip(large)) {
            let figures = format!("{loader}, {way}: instructions, calls and KiB go from {small:?} to {large:?}");
            assert!(loader != myld() || (0..3).all(|index| large[index] < 11.0 * small[index]), "{figures}");
            report(&figures);
        }
    }
}
