//! When a launch uses a prebuilt closure, or makes one. Whatever goes wrong here is only traced.

use super::cache_key::{Placement, Settings};
use super::cached::{Cache, report};
use crate::cache::{Anchor, Closure, Entry, Folder, Key, Mode, Replay, SYSTEM_FOLDER, Unusable, UsedFiles};
use crate::graph::Graph;
use crate::memory::{self, Placer};
use crate::runtime::load::Replayed;
use crate::runtime::state::config::Config;
use crate::runtime::state::process::Process;
use crate::search::bundle::Bundle;
use crate::sys::file::{File, FileSystem};
use crate::sys::maps::path_mapped_at;
use crate::sys::process::has_read_from_disk;
use crate::sys::sandbox;
use crate::sys::stack::InitialStack;
use crate::sys::view::FileView;
use crate::text;
use crate::text::{Text, join_path, split_path};
use crate::trace::CacheOutcome;

/// With fewer members and no training, there is too little to read ahead to ask whether that is allowed.
const WORTH_READING_AHEAD: usize = 5;
/// How many libraries a launch maps between two looks at whether it has met the disk.
const LIBRARIES_BETWEEN_LOOKS: usize = 16;

/// Keeps what a replay borrows from each of the two folders.
#[derive(Default)]
pub struct Shelf([Option<Prebuilt>; 2]);

struct Prebuilt {
    entry: Entry,
    key: Key,
    /// For a relocatable closure, the folder that holds its folder.
    above: Option<Text>,
    /// What training has noted.
    used_files: Option<File>,
}

/// Where `--prebuild` writes to.
pub struct Order {
    pub folder: Folder,
    pub key: Key,
    pub above: Option<Text>,
}

/// As the kernel knows the program, however it was started.
fn program_path(cache: &Cache, stack: &InitialStack) -> Option<Text> {
    let Some(file) = &cache.program_file else { return path_mapped_at(stack.auxiliary(libc::AT_ENTRY)?) };
    let view = FileView::prefix(file, 1, false).ok()?;
    path_mapped_at(view.bytes().as_ptr() as u64).or_else(|| FileSystem::OWN.absolute(cache.program.0))
}

fn folder_above(folder: &Folder, path: &[u8]) -> Option<Text> {
    folder.resolved_path().or_else(|| FileSystem::OWN.absolute(path)).map(|path| split_path(&path).0.to_vec())
}

fn key(cache: &Cache, config: &Config, stack: &InitialStack, program: &[u8], anchor: Option<Anchor>) -> Key {
    let (profile_text, placement) = (cache.profile_text, Placement::default());
    Settings { config, stack, profile_text, placement, anchor }.add_to(Key::prebuilt(program, anchor))
}

fn anchor_at(folder: &[u8]) -> Option<Anchor<'_>> {
    if folder.is_empty() { Some(Anchor::ROOT) } else { Anchor::new(folder) }
}

fn holds_program(above: &[u8], program: &[u8]) -> bool {
    Anchor::new(above).is_some_and(|anchor| anchor.strip(program).is_some())
}

impl Order {
    #[cold]
    pub fn new(path: &[u8], cache: &Cache, config: &Config, stack: &InitialStack) -> Result<Order, Unusable> {
        let folder = Folder::open_prebuilt(path, cache.user).map_err(|why| match why {
            Unusable::Absent => Unusable::Unportable("the folder for prebuilt closures does not exist"),
            why => why,
        })?;
        folder.check_trust()?;
        let program = program_path(cache, stack).ok_or(Unusable::Unidentified)?;
        let above = folder_above(&folder, path).filter(|above| config.relocatable && holds_program(above, &program));
        if config.relocatable && above.is_none() {
            return Err(Unusable::Unportable("the program is not below a movable folder that holds the closures"));
        }
        Ok(Order { key: key(cache, config, stack, &program, above.as_deref().and_then(Anchor::new)), folder, above })
    }
}

impl Prebuilt {
    fn read(path: &[u8], cache: &Cache, config: &Config, stack: &InitialStack) -> Result<Prebuilt, Unusable> {
        let folder = Folder::open_prebuilt(path, cache.user)?;
        let program = program_path(cache, stack).ok_or(Unusable::Absent)?;
        let read = |above: Option<Text>| {
            let key = key(cache, config, stack, &program, above.as_deref().and_then(Anchor::new));
            let name = key.file_name();
            let entry = Entry::read(folder.open_file(&name)?)?;
            Ok(Prebuilt { entry, key, above, used_files: folder.open_file(&UsedFiles::name_beside(&name)).ok() })
        };
        match read(None) {
            Err(Unusable::Absent) if path != SYSTEM_FOLDER => {
                let above = folder_above(&folder, path).filter(|above| holds_program(above, &program));
                read(Some(above.ok_or(Unusable::Absent)?))
            }
            result => result,
        }
    }

    /// Whoever can write these can write the launcher too, so their owner does not matter.
    fn read_bundled(bundle: &Bundle, cache: &Cache, config: &Config, stack: &InitialStack) -> Result<Self, Unusable> {
        let anchor = anchor_at(bundle.root).ok_or(Unusable::Absent)?;
        let key = key(cache, config, stack, cache.program.0, Some(anchor));
        let file = FileSystem::OWN.open(&bundle.path(&join_path(Bundle::FOLDER, &key.file_name())));
        let entry = Entry::read(file.map_err(|_| Unusable::Absent)?)?;
        Ok(Prebuilt { entry, key, above: Some(bundle.root.to_vec()), used_files: None })
    }

    fn anchor(&self) -> Option<Anchor<'_>> {
        anchor_at(self.above.as_ref()?)
    }

    fn map<'a>(
        &'a self,
        cache: &Cache,
        process: &Process,
        stack: &InitialStack,
        placer: &mut Placer,
    ) -> Result<Replayed<'a>, Unusable> {
        let mut replay = Replay::prebuilt(&self.entry, &self.key.complete(&cache.build)?, self.anchor())?;
        let copies = cache.folder.as_ref().and_then(|folder| Some((replay.recall_copies(folder)?, folder)));
        let is_worth = self.used_files.is_some() || replay.closure().members.len() >= WORTH_READING_AHEAD;
        let (mut is_watching, mut requested) = (is_worth && sandbox::allows_extra_calls(), None);
        let mut progress = |closure: &Closure, done: usize| {
            let is_time = done < 2 || done.is_multiple_of(LIBRARIES_BETWEEN_LOOKS) || done == closure.libraries().len();
            if is_watching && is_time && has_read_from_disk() {
                (is_watching, requested) = (false, Some(self.read_ahead(closure)));
            }
        };
        let replayed = cache.map(replay, process, stack, placer, &mut progress)?;
        // They can ask for shadow stacks, and their numbering is only checked when one is set.
        if let Some(libc) = replayed.libc.filter(|_| !process.config.tunables.is_empty()) {
            let object = replayed.placed.library(libc.object).ok_or(Unusable::Damaged)?;
            if !process.accept_libc(object, &Graph::default()).is_ok_and(|it| core::ptr::eq(it, libc.profile)) {
                return Err(Unusable::Unportable("the tunables change how libc is to be run"));
            }
        }
        if let Some((copies, folder)) = copies {
            // Without the note, the next launch only compares them again.
            let _ = copies.note(replayed.replay.closure(), folder);
        }
        report(CacheOutcome::Hit, Mode::Prebuilt, &requested.map(|bytes| text!["read ahead ", bytes >> 10, " KiB"]));
        Ok(replayed)
    }

    #[cold]
    fn read_ahead(&self, closure: &Closure) -> u64 {
        let trained = self.used_files.as_ref().and_then(|file| UsedFiles::read(file).ok());
        let mut used = trained.unwrap_or_else(|| closure.used_files());
        self.anchor().inspect(|&anchor| used.relocate(anchor));
        // Small pages in the page cache would keep the huge ones out.
        [closure.compared_files(), used].iter().map(|files| files.request(memory::smallest_with_huge_code())).sum()
    }
}

/// The first prebuilt closure that holds, with its objects mapped.
#[inline(never)]
pub fn map<'a>(
    cache: &Cache,
    shelf: &'a mut Shelf,
    process: &Process,
    stack: &InitialStack,
    placer: &mut Placer,
) -> Option<Replayed<'a>> {
    // Whoever asks for an image or for warming wants a recording of their own.
    if process.config.warm || cache.key.mode == Mode::Image {
        return None;
    }
    let folders = [process.config.prebuilt_folder.filter(|&path| path != SYSTEM_FOLDER), Some(SYSTEM_FOLDER)];
    folders.into_iter().zip(&mut shelf.0).find_map(|(path, slot)| {
        let prebuilt = match (path?, process.config.bundle) {
            (SYSTEM_FOLDER, Some(_)) => return None,
            (_, Some(bundle)) => Prebuilt::read_bundled(bundle, cache, &process.config, stack),
            (path, None) => Prebuilt::read(path, cache, &process.config, stack),
        };
        let prebuilt = prebuilt.map(|it| &*slot.insert(it));
        let replayed = prebuilt.and_then(|prebuilt| prebuilt.map(cache, process, stack, placer));
        if let Some(why) = replayed.as_ref().err().filter(|&why| *why != Unusable::Absent) {
            report(CacheOutcome::Rejected, Mode::Prebuilt, why);
        }
        replayed.ok()
    })
}
