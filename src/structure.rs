//! Tests of the source tree itself: imports point one way, and `unsafe` stays where it is expected.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders and files that may contain `unsafe`.
const UNSAFE: &[&str] = &[
    "arch",
    "sys",
    "memory",
    "tls/threads.rs",
    "glibc/thread.rs",
    "runtime/abi",
    "runtime/audit/auditor.rs",
    "runtime/audit/start.rs",
    "runtime/late.rs",
    "runtime/world.rs",
    "runtime/fork.rs",
    "bin/myld/entry.rs",
];

/// Each Rust file's path below src/, and its code without comments.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("structure.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            sources.push((path.strip_prefix(&root).unwrap().to_owned(), code));
        }
    }
    sources
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The first word after each `crate::`, or each word of a `crate::{...}`.
fn imports(code: &str) -> impl Iterator<Item = &str> {
    code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => words(list.split('}').next().unwrap()).take(usize::MAX),
        None => words(rest).take(1),
    })
}

#[test]
fn modules_import_only_from_those_that_lib_rs_lists_before_them() {
    let declarations = include_str!("lib.rs").lines().filter_map(|line| line.strip_prefix("pub mod "));
    let layers: Vec<&str> = declarations.map(|name| name.trim_end_matches(';')).collect();
    let height = |name: &str| layers.iter().position(|&layer| layer == name);
    let (mut upward, mut downward) = (Vec::new(), 0);
    for (path, code) in sources() {
        let Some(own) = height(path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs")) else { continue };
        for import in imports(&code) {
            match height(import) {
                Some(other) if other > own => upward.push(format!("{} imports {import}", path.display())),
                _ => downward += 1,
            }
        }
    }
    assert!(downward > 100 && upward.is_empty(), "{upward:#?}");
}

#[test]
fn unsafe_code_stays_in_its_modules() {
    let has_unsafe =
        |(_, code): &(PathBuf, String)| ["unsafe {", "unsafe fn", "unsafe impl"].iter().any(|it| code.contains(it));
    let files: Vec<PathBuf> = sources().into_iter().filter(has_unsafe).map(|(path, _)| path).collect();
    let strays: Vec<_> = files.iter().filter(|path| !UNSAFE.iter().any(|allowed| path.starts_with(allowed))).collect();
    assert!(!files.is_empty() && strays.is_empty(), "{strays:#?}");
}
