use std::path::PathBuf;
use std::{env, fs};

fn main() {
    list_profiles();
}

/// Writes the array expression behind `profile::BUILT_IN`: every file in profiles/, in the order of their names.
fn list_profiles() {
    println!("cargo::rerun-if-changed=profiles");
    let folder = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("set by Cargo")).join("profiles");
    let mut files: Vec<PathBuf> = fs::read_dir(folder)
        .expect("cannot list profiles/")
        .map(|entry| entry.expect("cannot list profiles/").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "profile"))
        .collect();
    // The first profile also serves until libc is identified, so a new file must not take its place.
    files.sort_by_key(|path| (!path.ends_with("debian-12.profile"), path.clone()));

    let entries: String =
        files.iter().map(|path| format!("const {{ Profile::built_in(include_bytes!({path:?})) }},\n")).collect();
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("set by Cargo")).join("profiles.rs");
    fs::write(output, format!("[\n{entries}]\n")).expect("cannot write the list of profiles");
}
