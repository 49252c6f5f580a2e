//! A file of the launch cache, from its header to the applied chains.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, thread};

use bytemuck::cast_slice;
use myld::arch::cpu::Cpu;
use myld::bind::UniqueSymbols;
use myld::cache::{Anchor, Closure, Entry, Hit, Member, ProgramFile, RecordedProgram, Replay, ReplayContext, judge};
use myld::graph::{Graph, map_object};
use myld::memory::{Placer, Purpose};
use myld::object::{Identity, ObjectId, Role};
use myld::plan::{Plan, System};
use myld::search::{Candidate, Rule};
use myld::sys::file::FileSystem;
use myld::sys::hash_bytes;

use crate::{Target, sandbox};

pub const TARGET: Target = Target { name: "cache", run, seeds };

/// The header: magic, the sizes of the chains and the closure, the closure's checksum, then what only an image has.
const HEADER_SIZE: usize = 80;
const FIRST_LIBRARY: ObjectId = ObjectId(3);

/// A closure, an image and a relocatable prebuilt closure of one program, as the release build of the loader records them.
static RECORDED: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let flags = "-pie -Wl,-e,use,--allow-shlib-undefined,-rpath,/absent:$ORIGIN/lib64";
    fs::write(program(), sandbox::compile(&format!("user.c {} {flags}", provider().display()))).unwrap();
    let modes = ["closure", "image", "prebuilt"];
    modes.iter().for_each(|mode| fs::create_dir(sandbox::root().join(mode)).unwrap());
    // The cache does not record files that have only just changed.
    thread::sleep(Duration::from_millis(1100));
    modes.map(|mode| {
        let folder = sandbox::root().join(mode);
        let mut loader = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/release/myld"));
        loader.env_clear().envs([("MYLD_CACHE", OsStr::new(mode)), ("MYLD_CACHE_DIR", folder.as_os_str())]);
        match mode {
            "prebuilt" => loader.args(["--relocatable", "--prebuild"]).arg(&folder),
            _ => loader.arg("--warm"),
        };
        assert!(loader.env("MYLD_STRICT", "1").arg(program()).output().unwrap().status.success());
        fs::read(fs::read_dir(folder).unwrap().next().expect("nothing was recorded").unwrap().path()).unwrap()
    })
});

static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let system = System { platform: Some(myld::arch::machine().platform.to_vec()), ..System::default() };
    Plan { system, ..Plan::default() }
});

fn program() -> PathBuf {
    sandbox::root().join("program")
}

fn provider() -> PathBuf {
    sandbox::root().join(&sandbox::PROVIDER[1..])
}

/// Without an image's pages.
fn seeds() -> Vec<Vec<u8>> {
    RECORDED.iter().map(|file| file[..HEADER_SIZE + size_at(file, 8) + size_at(file, 16)].to_vec()).collect()
}

fn size_at(file: &[u8], offset: usize) -> usize {
    myld::elf::read::<u32>(file, offset).unwrap_or(0) as usize
}

fn run(input: &[u8]) -> bool {
    replay(input);
    with_checksums(input).is_some_and(|file| replay(&file).is_some())
}

/// Random changes never get past the checksums, so each input gets a second try with a header that fits it.
fn with_checksums(input: &[u8]) -> Option<Vec<u8>> {
    let (chains, closure) = input.get(HEADER_SIZE..)?.split_at_checked(size_at(input, 8) & !7)?;
    let mut words: Vec<u64> = closure.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let checksum = |member: &Member| {
        let (span, place) = (member.header.chains, &raw const member.header.chains_checksum);
        Some((
            (place.addr() - words.as_ptr().addr()) / 8,
            hash_bytes(chains.get(span.start as usize..span.end() as usize)?),
        ))
    };
    let checksums: Vec<_> = Closure::decode(cast_slice(&words))?.members.iter().filter_map(checksum).collect();
    checksums.into_iter().for_each(|(index, checksum)| words[index] = checksum);
    let closure: &[u8] = cast_slice(&words);
    let header = [chains.len() as u64, closure.len() as u64, hash_bytes(closure)];
    Some([&RECORDED[0][..8], cast_slice(&header), &[0; HEADER_SIZE - 32], chains, closure].concat())
}

fn replay(contents: &[u8]) -> Option<()> {
    let file = sandbox::file_with(contents);
    RecordedProgram::of(&file);
    let entry = Entry::read(file).ok()?;
    entry.closure().iter_mut().for_each(|closure| {
        closure.relocate(Anchor::new(b"/moved").unwrap());
        assert!(closure.used_files().files.len() <= closure.members.len());
    });
    entry.closure().ok().filter(names_only_our_files)?;
    let path = program().into_os_string().into_encoded_bytes();
    let cpu = &Cpu::read();
    let (hwcaps, profiles) = (&PLAN.hwcaps(cpu), &PLAN.profiles());
    let (placer, progress) = (&mut Placer::default(), &mut |_: &Closure, _| {});
    let context = &mut ReplayContext { cpu, hwcaps, profiles, first_library: FIRST_LIBRARY, placer, progress };
    let hit =
        judge(Replay::new(&entry, None).ok()?, &ProgramFile::new(&path, FileSystem::OWN.open(&path).unwrap()), context);
    let Hit { replay, placed: mut mapped, .. } = hit.ok()?;

    let mut graph = Graph::default();
    graph.insert(mapped.program.take()?, Rule::Given, None);
    [Role::Loader, Role::Vdso].into_iter().for_each(|role| insert_stand_in(&mut graph, role));
    let late = replay.link(mapped, &mut graph, &mut UniqueSymbols::default()).ok()?;
    assert!(late.iter().all(|fixup| graph.get(fixup.object).is_some()));
    Some(())
}

/// A replay opens paths in the machine's own root.
fn names_only_our_files(closure: &Closure) -> bool {
    let seed = if closure.conditions.is_some() { &RECORDED[2] } else { &RECORDED[0] };
    let entry = Entry::read(sandbox::file_with(seed)).unwrap();
    let original = entry.closure().unwrap();
    let folders = |closure: &Closure| closure.conditions.as_ref().map(|it| it.folders.to_vec());
    folders(closure) == folders(&original)
        && closure.members.iter().all(|member| original.members.iter().any(|known| known.path == member.path))
        && closure.path_checks.iter().all(|check| original.path_checks.contains(check))
}

fn insert_stand_in(graph: &mut Graph, role: Role) {
    let (files, identity) = (&FileSystem::OWN, Identity::base(graph.next_id(), role));
    let file = Candidate::open(files, provider().as_os_str().as_encoded_bytes()).unwrap();
    let object = map_object(file, identity, files, Purpose::Run, &mut Placer::default()).unwrap();
    graph.insert(Arc::new(object), Rule::Given, None);
}
