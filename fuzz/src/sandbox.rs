//! A small root file system. The names in an input are resolved inside it, so none can reach a file of the machine.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::LazyLock;

use myld::graph::{Graph, map_object};
use myld::memory::{Placer, Purpose};
use myld::object::{Identity, ObjectId, Role};
use myld::search::{Candidate, Hwcaps, Rule, SearchOptions, Settings};
use myld::sys::file::{File, FileSystem};
use rustix::fs::{MemfdFlags, memfd_create};

pub const HWCAPS: Hwcaps =
    Hwcaps { level: 3, isa_levels: 7, platform: Some(b"haswell"), legacy: 2, prepend: b"", mask: None };

/// Where a library that the seeds need is.
pub const PROVIDER: &str = "/lib64/libprovider.so";

static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/roots").join(std::process::id().to_string());
    for copy in [PROVIDER, "/lib64/glibc-hwcaps/x86-64-v2/libother.so.2", "/opt/haswell/libother.so.10"] {
        let (path, soname) = (root.join(&copy[1..]), copy.rsplit('/').next().unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, compile(&format!("provider.c -shared -Wl,--version-script=provider.map,-soname,{soname}")))
            .unwrap();
    }
    root
});

pub fn root() -> &'static Path {
    &ROOT
}

pub fn settings(options: &SearchOptions) -> Settings<'_> {
    Settings::new(FileSystem::inside(root().as_os_str().as_bytes()).unwrap(), HWCAPS, options)
}

/// Builds a small file from the sources in `seeds/`.
pub fn compile(arguments: &str) -> Vec<u8> {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let output = package.join(format!("target/seed-{}-{:?}", std::process::id(), std::thread::current().id()));
    fs::create_dir_all(output.parent().unwrap()).unwrap();
    let flags = "-O1 -fPIC -s -nostdlib -Wl,-z,noseparate-code,-z,max-page-size=4096,--no-as-needed";
    let mut gcc = Command::new("gcc");
    gcc.args(flags.split(' ').chain(arguments.split(' '))).arg("-o").arg(&output);
    assert!(gcc.current_dir(package.join("seeds")).status().unwrap().success());
    let file = fs::read(&output).unwrap();
    fs::remove_file(output).unwrap();
    file
}

pub fn file_with(contents: &[u8]) -> File {
    let mut file = fs::File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(contents).unwrap();
    File::new(file.into()).unwrap()
}

/// A graph whose program is this file, if it can be mapped.
pub fn graph_of(contents: &[u8], purpose: Purpose, settings: &Settings) -> Option<Graph> {
    let candidate = Candidate::given(b"/opt/input", Ok(file_with(contents))).ok()?;
    let identity = Identity::base(ObjectId::PROGRAM, Role::Program);
    let program = map_object(candidate, identity, &settings.files, purpose, &mut Placer::default()).ok()?;
    let mut graph = Graph::default();
    graph.insert(Arc::new(program), Rule::Given, None);
    Some(graph)
}
