//! What the loader's trace says about a process that has died of a signal.

use std::collections::HashSet;
use std::io::{self, Write};

use myld::bind::Definition;
use myld::explain::enumerate;
use myld::graph::inspect_file;
use myld::object::{Identity, Role};
use myld::sys::file::FileSystem;
use myld::sys::maps::MappedFile;
use myld::text;
use myld::text::{Text, items, plain_path, split_path};
use serde::Serialize;

use super::history::{History, Placed};
use super::rebuild::ClashFinder;
use crate::clash::Clash;
use crate::output::{FAULT, Name, STRONG, paint};

/// A crash in one of these is mostly its caller's doing.
const RUNTIME: [&[u8]; 5] = [b"libc.so", b"libgcc_s.so", b"libstdc++.so", b"ld-", b"myld"];
const MOST_ON_STACK: usize = 3;

const SIGNAL_NAMES: [(i32, &str); 12] = [
    (libc::SIGHUP, "SIGHUP"),
    (libc::SIGINT, "SIGINT"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGKILL, "SIGKILL"),
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGPIPE, "SIGPIPE"),
    (libc::SIGTERM, "SIGTERM"),
    (libc::SIGSYS, "SIGSYS"),
];

/// The thread that got the signal, as ptrace shows it.
pub struct Scene {
    pub name: Option<Text>,
    pub counter: u64,
    /// The one that could not be used.
    pub address: Option<u64>,
    /// The counter and the address of an earlier fault, whose handler may have aborted.
    pub handled: Option<(u64, u64)>,
    /// From the stack pointer on.
    pub stack: Vec<u64>,
    pub maps: Text,
}

#[derive(Serialize)]
pub struct Crash {
    pub pid: u32,
    program: Option<Name>,
    signal: i32,
    signal_name: String,
    address: Option<u64>,
    /// The one whose code was running.
    file: Option<Name>,
    /// The first other files that its stack points into, apart from the C and C++ runtime. An address there may be stale.
    on_stack: Vec<Name>,
    /// The library that lay at the address until it was closed.
    closed: Option<Name>,
    /// The loaded files that have been written to since.
    overwritten: Vec<Name>,
    /// The `cause` of each clash that involves one of those.
    clashes: Vec<Name>,
    explanation: Vec<Name>,
    fix: Option<Name>,
    #[serde(skip)]
    history: History,
}

impl Crash {
    pub fn new(
        pid: u32,
        signal: i32,
        history: Option<&History>,
        scene: Option<Scene>,
        finder: &mut ClashFinder,
    ) -> Crash {
        // The process may have gone on to a program that myld has not loaded.
        let is_current = |history: &&History| {
            let program = history.placed.first().map(|program| program.addresses.start);
            scene.as_ref().is_none_or(|scene| scene.files().any(|file| Some(file.addresses.start) == program))
        };
        let history = history.filter(is_current).cloned().unwrap_or_default();
        let name = SIGNAL_NAMES.iter().find(|(number, _)| *number == signal);
        let mut crash = Crash {
            pid,
            program: history.placed.first().map(path).or_else(|| scene.as_ref()?.name.clone().map(Name)),
            signal,
            signal_name: name.map_or_else(|| format!("signal {signal}"), |(_, name)| (*name).to_owned()),
            address: scene.as_ref().and_then(|scene| scene.address),
            file: None,
            on_stack: Vec::new(),
            closed: None,
            overwritten: Vec::new(),
            clashes: Vec::new(),
            explanation: Vec::new(),
            fix: None,
            history,
        };
        match scene {
            Some(scene) => {
                crash.find_faulting_file(&scene);
                crash.find_closed_library(&scene);
            }
            None => crash.list_closed_libraries(),
        }
        crash.find_overwritten_files();
        crash.relate_to_clashes(finder);
        crash
    }

    fn tell(&mut self, fact: Text) {
        self.explanation.push(Name(fact));
    }

    fn advise(&mut self, advice: &str) {
        self.fix.get_or_insert(Name::of(advice));
    }

    fn find_faulting_file(&mut self, scene: &Scene) {
        let code: Vec<MappedFile> = scene.files().filter(|file| file.is_code).collect();
        let loaded_at =
            |address| self.history.placed.iter().find(|it| !it.is_unloaded && it.addresses.contains(&address));
        let file_at = |address: u64| {
            let mapped = code.iter().find(|file| file.addresses.contains(&address))?;
            Some(loaded_at(address).map_or_else(|| Name(mapped.path()), path))
        };
        let is_runtime = |file: &Name| RUNTIME.iter().any(|start| split_path(&file.0).1.starts_with(start));
        let mut seen: HashSet<Name> = file_at(scene.counter).into_iter().collect();
        let others = scene.stack.iter().filter_map(|&word| file_at(word));
        let on_stack =
            others.filter(|file| !is_runtime(file) && seen.insert(file.clone())).take(MOST_ON_STACK).collect();
        let function = loaded_at(scene.counter).and_then(|placed| symbol_at(placed, scene.counter));
        (self.file, self.on_stack) = (file_at(scene.counter), on_stack);
        if let Some(file) = &self.file {
            self.tell(text!["it was in ", function.map(|name| text![name.0, " of "]), file.0]);
        }
        if self.file.as_ref().is_none_or(is_runtime) && !self.on_stack.is_empty() {
            let names: Vec<Text> = self.on_stack.iter().map(|file| file.0.clone()).collect();
            self.tell(text!["its stack has addresses of ", enumerate(&names, MOST_ON_STACK)]);
        }
    }

    fn find_closed_library(&mut self, scene: &Scene) {
        let last_at = |address: u64| {
            let last = self.history.placed.iter().rfind(|placed| placed.addresses.contains(&address))?;
            last.is_unloaded.then(|| (address, last.clone()))
        };
        // Since then, other code may have been mapped there.
        let jumped = last_at(scene.counter).filter(|_| self.file.is_none());
        let (counter, used) = scene.handled.map_or((scene.counter, scene.address), |(at, used)| (at, Some(used)));
        let Some((address, library)) = jumped.or_else(|| last_at(used?)) else { return };
        let verb = if address == counter { "it jumped to " } else { "it used " };
        let offset = text![format_args!("offset {:#x}", address - library.addresses.start)];
        let place = symbol_at(&library, address).map_or(offset, |symbol| symbol.0);
        self.tell(text![verb, place, " of ", path(&library).0, ", which dlclose had unloaded"]);
        self.advise(
            "have the library take back its callbacks and end its threads before it is closed, or link it with -Wl,-z,nodelete",
        );
        self.closed = Some(path(&library));
    }

    fn list_closed_libraries(&mut self) {
        let closed: Vec<Text> =
            self.history.placed.iter().rev().filter(|it| it.is_unloaded).map(|it| path(it).0).collect();
        if !closed.is_empty() {
            self.tell(text!["its address is unknown without ptrace, but dlclose had unloaded ", enumerate(&closed, 3)]);
        }
    }

    fn find_overwritten_files(&mut self) {
        let loaded = self.history.placed.iter().filter(|placed| !placed.is_unloaded);
        self.overwritten = loaded.filter(|placed| placed.object.is_overwritten()).map(path).collect();
        for file in self.overwritten.clone() {
            self.tell(text![file.0, " was overwritten in place while it was loaded"]);
            self.advise("replace a library with a new file, as `install` and `mv` do; `cp` writes into the old one");
        }
    }

    fn relate_to_clashes(&mut self, finder: &mut ClashFinder) {
        let all = finder.clashes_in(&self.history);
        // Only the file that is nearest to the crash counts, since the program is on every stack.
        let involved = self.file.iter().chain(&self.on_stack).find(|file| all.iter().any(|it| it.involves(&file.0)));
        if let Some(file) = involved.cloned() {
            for Clash { finding, .. } in all.iter().filter(|clash| clash.involves(&file.0)) {
                self.tell(text![split_path(&file.0).1, " is involved in the ", finding.cause]);
                self.clashes.push(Name(text![finding.cause]));
                self.fix = self.fix.take().or(finding.fix.clone());
            }
        }
        if self.fix.is_none() {
            self.tell(match all.first() {
                Some(clash) => text!["the cause may be the ", clash.finding.cause],
                None if self.history.steps.is_empty() => text!["myld did not load this program"],
                None => text!["the loader knows of no clash, and of no overwritten file"],
            });
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let program = self.program.as_ref().map_or("the command".to_owned(), Name::to_string);
        let address = self.address.map_or(String::new(), |address| format!(" at address {address:#x}"));
        writeln!(out, "{} {program} died of {}{address}", paint(FAULT, "crashed:"), self.signal_name)?;
        self.explanation.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        self.fix.iter().try_for_each(|fix| writeln!(out, "  {} {fix}", paint(STRONG, "fix:")))
    }
}

impl Scene {
    fn files(&self) -> impl Iterator<Item = MappedFile<'_>> {
        items(&self.maps, b"\n").filter_map(MappedFile::parse)
    }
}

fn path(placed: &Placed) -> Name {
    Name(plain_path(&placed.object.file))
}

/// The export that lay at an address of the process.
fn symbol_at(placed: &Placed, address: u64) -> Option<Name> {
    let file = inspect_file(&FileSystem::OWN, &placed.object.file, Identity::apart(Role::Program)).ok()?;
    file.source.stamp.filter(|now| placed.object.is_unchanged(now))?;
    let symbol = Definition::covering(&file, file.range().start.wrapping_add(address - placed.addresses.start))?;
    Some(Name::demangled(symbol.name()))
}
