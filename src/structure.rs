//! Tests of the source tree itself: imports point one way, and `unsafe` stays where it is expected.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The folders and files that may contain `unsafe`.
const UNSAFE: &[&str] = &[
    "arch",
    "sys",
    "memory",
    "tls",
    "glibc/calls.rs",
    "glibc/link_map.rs",
    "glibc/profile/built_in.rs",
    "glibc/thread.rs",
    "runtime/abi",
    "runtime/audit/auditor.rs",
    "runtime/launch/auditors.rs",
    "runtime/launch/startup.rs",
    "runtime/load/commit.rs",
    "runtime/load/direct_plt.rs",
    "runtime/load/fork.rs",
    "runtime/load/late.rs",
    "runtime/load/modules.rs",
    "runtime/redirect",
    "runtime/resolve/sanitizers.rs",
    "runtime/state/world.rs",
    "bin/myld/entry.rs",
    "bin/myld/exports.rs",
    "bin/myldctl/process/inherited.rs",
    "bin/myldctl/process/raw.rs",
];

/// A module or an item, by its path from the folder src/.
type Name = Vec<String>;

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

fn module_of(path: &Path) -> Name {
    let path = path.with_extension("");
    let parts = path.iter().map(|part| part.to_str().unwrap().to_owned());
    parts.filter(|part| !["mod", "lib", "main"].contains(&part.as_str())).collect()
}

/// The paths that the start of `code` names, as `a::{b, c::d}` names `a::b` and `a::c::d`.
fn expand(code: &str) -> Vec<Name> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), Vec::new(), Name::new());
    for token in code.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_') {
        let (word, mark) = token.split_at(token.len() - token.chars().last().unwrap().len_utf8());
        path.extend((!word.is_empty() && word != "self").then(|| word.to_owned()));
        match mark {
            ":" => {}
            "{" => prefixes.push(path.clone()),
            _ if prefixes.is_empty() => break,
            "," | "}" => paths.push(std::mem::replace(&mut path, prefixes[prefixes.len() - 1].clone())),
            _ => {}
        }
        if mark == "}" {
            prefixes.pop();
        }
    }
    paths.into_iter().chain([path]).collect()
}

/// All that a module names through `crate::` or `super::`.
fn imports(module: &[String], code: &str) -> Vec<Name> {
    let crate_root = &module[..if module.first().is_some_and(|first| first == "bin") { 2 } else { 0 }];
    let parent = &module[..module.len().saturating_sub(1)];
    let through = |word, base: &[String]| -> Vec<Name> {
        code.split(word).skip(1).flat_map(expand).map(|path| [base, &path].concat()).collect()
    };
    [through("crate::", crate_root), through("super::", parent)].concat()
}

/// For each module, the modules in the same folder that it or its own submodules import.
fn neighbours(sources: impl IntoIterator<Item = (PathBuf, String)>) -> BTreeMap<Name, BTreeSet<Name>> {
    let sources: Vec<(Name, String)> = sources.into_iter().map(|(path, code)| (module_of(&path), code)).collect();
    let mut reexported = BTreeMap::new();
    for (module, code) in &sources {
        for path in code.split("pub use ").skip(1).flat_map(expand) {
            reexported.insert([module, &path[path.len() - 1..]].concat(), [&module[..], &path].concat());
        }
    }
    let mut neighbours: BTreeMap<Name, BTreeSet<Name>> = BTreeMap::new();
    for (module, code) in &sources {
        for import in imports(module, code) {
            let import = reexported.get(&import).unwrap_or(&import);
            let Some(fork) = module.iter().zip(import).position(|(own, other)| own != other) else { continue };
            neighbours.entry(module[..=fork].to_vec()).or_default().insert(import[..=fork].to_vec());
        }
    }
    neighbours
}

#[test]
fn modules_import_only_from_those_that_lib_rs_lists_before_them() {
    let declarations = include_str!("lib.rs").lines().filter_map(|line| line.strip_prefix("pub mod "));
    let layers: Vec<Name> = declarations.map(|name| vec![name.trim_end_matches(';').to_owned()]).collect();
    let neighbours = neighbours(sources());
    assert!(neighbours[&layers[layers.len() - 1]].len() > 10);
    for (height, layer) in layers.iter().enumerate() {
        let upward = neighbours.get(layer).into_iter().flatten().find(|import| layers[height..].contains(import));
        assert_eq!(upward, None, "imported by {layer:?}");
    }
}

#[test]
fn sibling_modules_import_each_other_in_no_circle() {
    // A test may use a sibling that its subject does not.
    let product = sources().into_iter().filter(|(path, _)| !path.ends_with("tests.rs"));
    let mut left = neighbours(product.map(|(path, code)| (path, code.split("\nmod tests {").take(1).collect())));
    assert!(left.keys().filter(|module| module.len() > 1).count() > 50);
    let is_at_an_end = |left: &BTreeMap<Name, BTreeSet<Name>>, module: &Name| {
        !left[module].iter().any(|import| left.contains_key(import)) || !left.values().any(|it| it.contains(module))
    };
    while let Some(module) = left.keys().find(|module| is_at_an_end(&left, module)).cloned() {
        left.remove(&module);
    }
    let edges = left.iter().flat_map(|(module, imports)| imports.iter().map(move |import| (module, import)));
    let circles: Vec<String> = edges
        .filter(|(_, import)| left.contains_key(*import))
        .map(|(module, import)| format!("{} imports {}", module.join("::"), import.join("::")))
        .collect();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn unsafe_code_stays_in_its_modules() {
    // Naming the type of a function pointer does nothing unsafe.
    let has_unsafe = |code: &str| code.replace("unsafe extern \"C\" fn(", "").contains("unsafe ");
    let has_assembly = |code: &str| code.contains("asm!") || code.contains("#[unsafe(");
    let marked = sources().into_iter().filter(|(_, code)| has_unsafe(code) || has_assembly(code));
    let files: Vec<PathBuf> = marked.map(|(path, _)| path).collect();
    let unlisted: Vec<_> =
        files.iter().filter(|path| !UNSAFE.iter().any(|allowed| path.starts_with(allowed))).collect();
    assert!(!files.is_empty() && unlisted.is_empty(), "{unlisted:#?}");
}

/// For each optional feature, the words that name it and the parts of the library that may use them.
const FEATURES: [(&[&str], &[&str]); 4] = [
    (&["Bundle", ".bundle"], &["search", "plan", "cache/store.rs", "explain/bundle.rs", "runtime/redirect"]),
    (&["Mode::Image", "is_image", "image::"], &["cache", "plan"]),
    (&["direct_plt"], &["plan", "runtime/load/mod.rs", "runtime/load/commit.rs"]),
    (
        &["huge_code", "Pool"],
        &["memory", "plan", "cache/replay", "runtime/launch/cached.rs", "runtime/launch/planning.rs"],
    ),
];

#[test]
fn bundles_images_direct_calls_and_huge_pages_stay_in_their_modules() {
    let is_product = |path: &Path| !path.starts_with("bin") && !path.iter().any(|part| part == "tests");
    let library: Vec<_> = sources().into_iter().filter(|(path, _)| is_product(path)).collect();
    for (words, allowed) in FEATURES {
        let naming = library.iter().filter(|(_, code)| words.iter().any(|word| code.contains(word))).map(|it| &it.0);
        let (listed, others): (Vec<_>, Vec<_>) = naming.partition(|path| allowed.iter().any(|it| path.starts_with(it)));
        assert!(!listed.is_empty() && others.is_empty(), "{words:?} in {others:#?}");
    }
}

#[test]
fn no_two_types_of_the_library_share_a_name() {
    // A build has one processor's folders.
    let is_built = |path: &Path| !module_of(path).iter().any(|part| ["bin", "tests", "aarch64"].contains(&&**part));
    let mut defined = BTreeMap::new();
    for (path, code) in sources().into_iter().filter(|(path, _)| is_built(path)) {
        // An indented `type` is a trait's or a function's own.
        let lines = code.split("\nmod tests {").next().unwrap().lines().filter(|line| !line.contains("    type "));
        for line in lines {
            let mut words = line.split_whitespace().skip_while(|word| word.starts_with("pub"));
            if let (Some("struct" | "enum" | "trait" | "type"), Some(rest)) = (words.next(), words.next()) {
                let name: String = rest.chars().take_while(|letter| letter.is_alphanumeric()).collect();
                let earlier = defined.insert(name.clone(), path.clone()).filter(|_| !name.is_empty());
                assert_eq!(earlier, None, "{name} is also in {}", path.display());
            }
        }
    }
    assert!(defined.len() > 200);
}

const PROCESSORS: [&str; 2] = ["x86_64", "aarch64"];

/// Each is a trace of one processor: its name, its instructions and registers, or the size of its addresses.
const PROCESSOR_FACTS: &[&str] = &[
    "x86",
    "X86",
    "aarch64",
    "AARCH64",
    "cpuid",
    "asm!",
    "core::arch::",
    "target_arch",
    "<< 47",
    "<< 43",
    "0x7fff_ffff_f",
    "0x7f00_",
    "0xfff;",
    "0xfff)",
];

/// Three read the files of every machine, one is for tests alone, and one uses only the assembler's directives.
const MAY_NAME_PROCESSORS: &[&str] = &[
    "explain/file.rs",
    "explain/versions.rs",
    "check/manylinux.rs",
    "glibc/profile/installed.rs",
    "bin/myld/exports.rs",
];

#[test]
fn only_the_processors_folders_know_the_processor() {
    let is_a_processors =
        |path: &Path| module_of(path).iter().any(|part| part == "arch" || PROCESSORS.contains(&part.as_str()));
    let is_test = |path: &Path| path.ends_with("tests.rs") || path.iter().any(|part| part == "tests");
    let mut found = Vec::new();
    for (path, code) in sources().into_iter().filter(|(path, _)| !is_a_processors(path) && !is_test(path)) {
        if MAY_NAME_PROCESSORS.iter().any(|allowed| path.ends_with(allowed)) {
            continue;
        }
        let product = code.split("\nmod tests {").next().unwrap();
        // Choosing the processor's folder is the one thing that the others may do.
        let chooses = |line: &str| {
            let names_module =
                |name| ["mod ", "use ", "use self::"].iter().any(|it| line.contains(&format!("{it}{name}")));
            PROCESSORS.into_iter().any(names_module) || line.starts_with("#[cfg") && path.ends_with("mod.rs")
        };
        for line in product.lines().filter(|line| !chooses(line)) {
            let has_page_constant = line.contains("const ") && line.contains("PAGE") && line.contains("4096");
            let has_variant = line.contains("TlsVariant::") && !product.contains("TLS_VARIANT");
            if PROCESSOR_FACTS.iter().any(|fact| line.contains(fact)) || has_page_constant || has_variant {
                found.push(format!("{}: {}", path.display(), line.trim()));
            }
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}
