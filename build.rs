use std::path::PathBuf;
use std::{env, fs};

fn main() {
    link_loader();
    list_profiles();
}

/// These are here because `cargo install` reads no `.cargo/config.toml`.
fn link_loader() {
    let root = env::var("CARGO_MANIFEST_DIR").expect("set by Cargo");
    let (script, versions) = (format!("{root}/linker-script.ld"), format!("{root}/src/bin/myld/versions.map"));
    for input in [&script, &versions, "launch-order.ld"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // A shared object with glibc's soname rather than a static PIE: in the system loader's place, myld is an input
    // to every link.
    let options = "-Wl,-Bsymbolic,-e,_start,-z,defs,-z,now,-soname,ld-linux-x86-64.so.2,--build-id,--hash-style=gnu";
    let version_script = format!("--version-script={versions}");
    let files = ["-L", &root, "-T", &script, "-Xlinker", &version_script];
    for argument in ["-nostartfiles", "-nostdlib", "-shared", options].into_iter().chain(files) {
        println!("cargo::rustc-link-arg-bin=myld={argument}");
    }
}

/// Writes the array expression behind `BUILT_IN_TEXTS`: every file in profiles/, in the order of their names.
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

    let entries: String = files.iter().map(|path| format!("seldom_read!({path:?}),\n")).collect();
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("set by Cargo")).join("profiles.rs");
    fs::write(output, format!("[\n{entries}]\n")).expect("cannot write the list of profiles");
}
