//! `myldctl info`, against readelf.

use std::collections::BTreeSet;

use loader_tests::{Lab, captures, host};
use serde_json::Value;

fn info(arguments: &str) -> String {
    format!("{} info {arguments}", host::myldctl().display())
}

fn list(lab: &Lab, file: &str, list: &str) -> Vec<Value> {
    let report: Value = serde_json::from_str(&lab.tool(info(&format!("{file} --{list} --json"))).stdout).unwrap();
    report[list].as_array().unwrap().clone()
}

/// The words of each match of `pattern` in readelf's output.
fn readelf(lab: &Lab, arguments: &str, pattern: &str) -> Vec<Vec<String>> {
    let lines = captures(pattern, &lab.tool(format!("readelf --wide {arguments}")).stdout);
    lines.iter().map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
}

fn hex(word: &str) -> u64 {
    u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap()
}

/// As readelf writes it, which gives no version to the symbol that only names one.
fn versioned(row: &Value) -> String {
    let (name, mark) = (row["symbol"].as_str().unwrap_or(""), if row["default_version"] == true { "@@" } else { "@" });
    row["version"].as_str().filter(|it| *it != name).map_or(name.to_owned(), |it| format!("{name}{mark}{it}"))
}

fn lab_with_a_varied_library(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.part("liba.so", "");
    lab.library("libvaried.so", &format!("varied.c liba.so {flags}"));
    lab
}

fn assert_fixups_agree(lab: &Lab, file: &str) {
    let fixups = list(lab, file, "fixups");
    // Since binutils 2.43, a packed relocation's place is indented, or follows the entry that it came from.
    let relocations = readelf(lab, &format!("--relocs {file}"), r"^(?:\d+: +[0-9a-f]{16})? *([0-9a-f]{16}.*)$");
    let places: BTreeSet<u64> = relocations.iter().map(|words| hex(&words[0])).collect();
    assert_eq!(fixups.iter().map(|it| it["place"].as_u64().unwrap()).collect::<BTreeSet<_>>(), places);
    // A packed relocation has only its place.
    for words in relocations.iter().filter(|words| words.get(2).is_some_and(|it| it.starts_with("R_"))) {
        let fixup = fixups.iter().find(|it| it["place"] == hex(&words[0])).unwrap();
        // readelf has older names for AArch64's TLS relocations than the psABI.
        let kind = words[2].strip_suffix("64").filter(|name| name.starts_with("R_AARCH64_TLS")).unwrap_or(&words[2]);
        match words.get(4) {
            Some(symbol) => assert_eq!((&fixup["relocation"], &versioned(fixup)), (&kind.into(), symbol)),
            None => assert_eq!(fixup["target"], hex(&words[3])),
        }
    }
}

fn assert_symbols_agree(lab: &Lab, file: &str) {
    let symbols = readelf(lab, &format!("--dyn-syms {file}"), r"^ *\d+: (.* (?:GLOBAL|WEAK|UNIQUE) .*)$");
    let (undefined, defined): (Vec<_>, Vec<_>) = symbols.iter().partition(|words| words[5] == "UND");
    let exports = list(lab, file, "exports");
    let exports: BTreeSet<_> = exports.iter().map(|it| (it["offset"].as_u64().unwrap(), versioned(it))).collect();
    assert_eq!(exports, defined.iter().map(|words| (hex(&words[0]), words[6].clone())).collect());
    let imports: BTreeSet<_> = list(lab, file, "imports").iter().map(versioned).collect();
    assert_eq!(imports, undefined.iter().map(|words| words[6].clone()).collect());
}

fn assert_segments_agree(lab: &Lab, file: &str) {
    let loads = readelf(lab, &format!("--segments {file}"), r"^ +LOAD (.*)$");
    let expected: Vec<_> = loads.iter().map(|words| [0, 1, 3, 4].map(|column| hex(&words[column]))).collect();
    let numbers = |it: &Value| ["offset", "address", "file_size", "size"].map(|key| it[key].as_u64().unwrap());
    assert_eq!(list(lab, file, "segments").iter().map(numbers).collect::<Vec<_>>(), expected);
}

#[test]
fn every_list_agrees_with_readelf() {
    let lab = lab_with_a_varied_library("");
    lab.library("libpacked.so", "varied.c liba.so -Wl,-z,pack-relative-relocs,--hash-style=sysv");
    let system = ["libm.so.6", "libstdc++.so.6"].map(|name| lab.tool(format!("gcc -print-file-name={name}")).said());
    for file in ["libvaried.so", "libpacked.so", &system[0], &system[1]] {
        assert_fixups_agree(&lab, file);
        assert_symbols_agree(&lab, file);
        assert_segments_agree(&lab, file);
    }
}

#[test]
fn a_bind_names_the_provider_and_the_address_in_it() {
    let lab = lab_with_a_varied_library("");
    let address = |file, name| readelf(&lab, &format!("--dyn-syms {file}"), &format!(r"\d+: (\w+) .* {name}$"));
    let (who, counter) = (hex(&address("liba.so", "who")[0][0]), hex(&address("libvaried.so", "counter")[0][0]));
    lab.tool(info("libvaried.so --fixups --imports"))
        .shows(&format!(r"bind +liba.so\+{who:#x}  who  \(R_(X86_|AARCH)64_JUMP_SLOT\)"))
        .shows(&format!(r"bind +libvaried.so\+{:#x}  counter  \(R_(X86_64_|AARCH64_ABS)64\)", counter + 8))
        .shows(r"bind +absent  optional")
        .shows(r"tls +libvaried.so\+0x0  per_thread")
        .shows(r"ifunc +0x")
        .shows(r"^libc.so.6 +function +fopen@GLIBC_2\.(2\.5|17)$");
    lab.tool("rm liba.so");
    lab.tool(info("libvaried.so --fixups --imports")).shows("bind +missing  who").shows("^missing +function +who");
}

#[test]
fn constructors_are_listed_in_order_and_never_run() {
    let lab = lab_with_a_varied_library("");
    let names = captures(r"  ((?:set_up|tear_down)_\w+)$", &lab.tool(info("libvaried.so --inits --fixups")).stdout);
    assert_eq!(names, ["set_up_first", "set_up_second", "tear_down_first", "tear_down_last"]);
    lab.tool(info("libvaried.so")).shows(r"needs +liba.so, libc.so.6").shows(r"--inits +8$");
    assert!(!lab.dir().join("ran").exists());
}

#[test]
fn names_are_demangled_on_request_and_always_escaped() {
    let lab = lab_with_a_varied_library("");
    lab.tool(info("libvaried.so --exports")).shows("_ZN5shape4areaEi").shows(r"calls_out  \(protected\)");
    lab.tool(info("libvaried.so --exports -C")).shows(r"shape::area\(int\)");
    lab.part("libodd.so", "-Wl,-soname,lib\x1b[2Jodd.so");
    lab.tool(info("libodd.so")).shows(r"soname +lib\\x1b\[2Jodd.so").lacks("\x1b");
}

#[test]
fn a_file_that_is_no_object_is_an_error() {
    let lab = Lab::new();
    lab.write("notes.so", "not an object\n".repeat(10));
    lab.try_tool(info("notes.so --fixups")).exits(2).complains("myldctl: notes.so: invalid ELF header");
}
