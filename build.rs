extern crate alloc;

#[path = "src/glibc/profile/format/mod.rs"]
#[expect(dead_code, unused_imports, reason = "only the parser is used here")]
mod format;

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use format::{CpuSection, ProfileFor, Provenance};

fn main() {
    // Not `cfg`, which would describe the machine that builds.
    match env::var("CARGO_CFG_TARGET_ARCH").expect("set by Cargo").as_str() {
        "x86_64" => {
            link_loader("/lib64", "/lib/x86_64-linux-gnu", "ld-linux-x86-64.so.2", "x86_64.map");
            parse_profiles::<format::x86_64::CpuLayout>("profiles");
        }
        "aarch64" => {
            link_loader("/lib", "/lib/aarch64-linux-gnu", "ld-linux-aarch64.so.1", "aarch64.map");
            parse_profiles::<format::aarch64::CpuLayout>("profiles/aarch64");
        }
        other => return println!("cargo::error=myld runs on x86-64 and AArch64, not on {other}"),
    }
    compile_probe();
}

/// These are here because `cargo install` reads no `.cargo/config.toml`.
fn link_loader(link_folder: &str, multiarch_folder: &str, soname: &str, versions: &str) {
    let root = env::var("CARGO_MANIFEST_DIR").expect("set by Cargo");
    let (script, versions) = (format!("{root}/linker-script.ld"), format!("{root}/src/bin/myld/{versions}"));
    for input in [&script, &versions, "launch-order.ld"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // A shared object with glibc's soname rather than a static PIE: in the system loader's place, myld is an input
    // to every link.
    let options = &format!("-Wl,-Bsymbolic,-e,_start,-z,defs,-z,now,-soname,{soname},--build-id,--hash-style=gnu");
    let version_script = format!("--version-script={versions}");
    let files = ["-L", &root, "-T", &script, "-Xlinker", &version_script];
    for argument in ["-nostartfiles", "-nostdlib", "-shared", options].into_iter().chain(files) {
        println!("cargo::rustc-link-arg-bin=myld={argument}");
    }
    // A static program's dlopen loads whatever has the loader's name as a library, and needs glibc's own there. As an
    // auxiliary filter, myld has it load those of these that exist, whose symbols then come before myld's.
    // They are where `install` keeps it, where Debian has it, and where `myldctl run` keeps it on other systems.
    let kept = format!("{soname}.distrib");
    for filtee in [&kept, &format!("{link_folder}/{kept}"), &format!("{multiarch_folder}/{soname}"), "/usr/bin/ld.so"] {
        println!("cargo::rustc-link-arg-bin=myld=-Wl,--auxiliary={filtee}");
    }
}

/// Writes every profile in the folder as a `Profile`, and as text: most lines recur, so each is kept once, and a
/// profile lists where its own begin.
fn parse_profiles<Cpu: CpuSection + Debug>(folder: &str) {
    println!("cargo::rerun-if-changed=profiles");
    let folder = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("set by Cargo")).join(folder);
    let mut files: Vec<PathBuf> = fs::read_dir(folder)
        .expect("cannot list profiles/")
        .map(|entry| entry.expect("cannot list profiles/").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "profile"))
        .collect();
    // The first profile also serves until libc is identified, so a new file must not take its place.
    files.sort_by_key(|path| (!path.ends_with("debian-12.profile"), path.clone()));

    let (mut profiles, mut line_starts, mut lines) = (String::new(), String::new(), String::new());
    for (index, path) in files.iter().enumerate() {
        let text = fs::read_to_string(path).expect("cannot read a profile").leak();
        match ProfileFor::<Cpu>::parse(text.as_bytes()) {
            Ok(profile) => {
                profiles += &format!("{:?},\n", ProfileFor { source: Provenance::BuiltIn(index), ..profile })
            }
            Err(error) => println!("cargo::error={}: {error}", path.display()),
        }
        let starts: Vec<usize> = text.lines().map(|line| intern(&mut lines, &format!("{line}\n"))).collect();
        line_starts += &format!("&{starts:?},\n");
    }
    let [profiles, line_starts] = [profiles, line_starts].map(|elements| format!("[\n{elements}]\n"));
    for (name, contents) in [("profiles.rs", profiles), ("line_starts.rs", line_starts), ("profile_lines", lines)] {
        fs::write(output(name), contents).expect("cannot write the built-in profiles");
    }
}

/// Returns where `piece` begins in `pool`, to which it is added if it is new.
fn intern(pool: &mut String, piece: &str) -> usize {
    pool.find(piece).unwrap_or_else(|| {
        pool.push_str(piece);
        pool.len() - piece.len()
    })
}

/// Builds the program and the library that `myldctl learn` carries, since its users need not have a compiler.
fn compile_probe() {
    const FOLDER: &str = "src/bin/myldctl/learn/probe";
    println!("cargo::rerun-if-changed={FOLDER}");
    let compiler = cc::Build::new().get_compiler();
    let compile = |name: &str, options: &str, sources: &[&str]| {
        // Not with the user's CFLAGS: sanitizers and fortified functions would need more than the oldest libc has.
        let mut command = Command::new(compiler.path());
        command.args(["-O1", "-Wall", "-Wextra", "-U_FORTIFY_SOURCE", "-fno-builtin", "-fno-stack-protector", "-s"]);
        command.arg("-Wl,-z,now,--hash-style=gnu").args(options.split(' ')).arg("-o").arg(output(name));
        command.args(sources.iter().map(|source| format!("{FOLDER}/{source}.c")));
        assert!(command.status().expect("cannot run the C compiler").success(), "cannot compile {name}");
    };
    compile("probe", "-fPIE -pie -fvisibility=hidden -rdynamic", &["main", "observe", "experiment", "self_test"]);
    compile("probe-plugin.so", "-fPIC -shared -nostdlib", &["plugin"]);
}

fn output(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("OUT_DIR").expect("set by Cargo")).join(name)
}
