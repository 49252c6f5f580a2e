//! Whether a recording holds. A launch and myldctl both ask here, in two steps: [`Stored::new`] and [`judge`].
//!
//! The answer comes from mapping the libraries, since a launch checks each file as it maps it. None of their code runs.

use super::format::closure::check_distinct;
use super::replay::{Placed, Replay, ReplayContext};
use super::{Anchor, Entry, Key, Mode, ProgramFile, Unusable};
use crate::arch::cpu::Cpu;
use crate::glibc::profiles::Libc;
use crate::search::libc_set::LibcSet;
use crate::sys::file::File;
use crate::text::Text;

/// A file that was recorded for this launch, by this build and, unless it is prebuilt, in this boot.
pub struct Stored {
    pub entry: Entry,
    /// This processor, unless the file is prebuilt. Asking the processor itself takes longer.
    pub cpu: Option<Cpu>,
    /// Where the folder that a relocatable closure moves with is now.
    pub(super) top: Option<Text>,
    pub training: Option<Training>,
    /// A hit has to be noted, for the sake of eviction.
    pub is_use_unnoted: bool,
}

/// What training has left beside a prebuilt closure.
pub struct Training {
    /// The parts of the closure's own files that were used.
    pub used_files: File,
    /// The name of the closure's file, from which those of its commands' lists follow.
    pub closure: Text,
}

/// A recording that holds, with its objects mapped.
pub struct Hit<'a> {
    pub replay: Replay<'a>,
    pub placed: Placed,
    pub libc: Option<Libc>,
    /// The added glibc that the launch moves to.
    pub libc_set: Option<&'static LibcSet>,
}

impl Stored {
    pub fn new(entry: Entry, key: &Key, build: &[u8], top: Option<Text>) -> Result<Stored, Unusable> {
        let (recorded, facts) = entry.key_and_facts()?;
        let cpu = (key.mode != Mode::Prebuilt).then_some(facts.cpu);
        match cpu {
            None if recorded != key.complete(build)? || entry.is_image() => Err(Unusable::OtherBuild),
            Some(cpu) if recorded != key.complete(build)? || !cpu.is_current() => Err(Unusable::Foreign),
            _ => Ok(Stored { entry, cpu, top, training: None, is_use_unnoted: false }),
        }
    }

    pub fn anchor(&self) -> Option<Anchor<'_>> {
        Anchor::at(self.top.as_ref()?)
    }

    pub fn decode(&self) -> Result<Replay<'_>, Unusable> {
        let replay = Replay::new(&self.entry, self.anchor())?;
        if replay.closure.conditions.is_some() == self.cpu.is_none() { Ok(replay) } else { Err(Unusable::Damaged) }
    }
}

pub fn judge<'a>(replay: Replay<'a>, program: &ProgramFile, context: &mut ReplayContext) -> Result<Hit<'a>, Unusable> {
    let (closure, facts) = (&replay.closure, replay.closure.facts);
    let profile = context.profiles.resolve(&facts.profile).map_err(Unusable::Changed)?;
    let resolve_set = || context.profiles.read_sets().resolve(facts.libc_set);
    let changed_sets = Unusable::Declined("the added glibcs have changed");
    let libc_set = (!facts.libc_set.is_none()).then(|| resolve_set().ok_or(changed_sets)).transpose()?;
    let libc = profile.map(|profile| Libc { object: facts.libc, profile, functions: facts.libc_functions });
    (context.progress)(closure, 0);
    program.check(closure)?;
    closure.check_search(context.hwcaps)?;
    let placed = replay.map(program, context)?;
    if closure.conditions.is_some() {
        let objects = placed.program.iter().chain(&placed.libraries);
        check_distinct(objects.filter_map(|object| Some((object.source.stamp?, object.path()))))?;
        // The key of a prebuilt closure has no tunables.
        let suits = |libc: Libc| {
            placed.library(libc.object).is_some_and(|it| context.profiles.suits_tunables(libc.profile, it, context.cpu))
        };
        if !libc.is_none_or(suits) {
            return Err(Unusable::Declined("the tunables change how libc is to be run"));
        }
    }
    Ok(Hit { replay, placed, libc, libc_set })
}
