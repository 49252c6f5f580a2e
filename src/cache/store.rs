//! The places that hold recordings: where each is, whom it trusts, and what it calls a launch's file.

use super::verdict::{Stored, Training};
use super::{Anchor, Entry, Folder, Key, Location, Mode, ProgramFile, SYSTEM_FOLDER, Unusable, UsedFiles};
use crate::search::bundle::Bundle;
use crate::sys::file::FileSystem;
use crate::text::{Text, join_path, split_path};

#[derive(Clone)]
pub enum Store<'a> {
    /// Launches fill it with recordings of this mode.
    User(Location, Mode),
    /// It may be the user's or root's.
    Prebuilt { path: &'a [u8], user: u32 },
    /// Whoever can write these can write the launcher too, so their owner does not matter.
    Bundled(&'a Bundle<'a>),
}

/// What a key has besides the program.
pub trait KeySettings {
    /// A relocatable closure has an `anchor`.
    fn add_to(&self, key: &mut Key, anchor: Option<Anchor>);
}

/// All that selects a recording.
pub struct Selector<'a> {
    pub program: ProgramFile<'a>,
    pub settings: &'a dyn KeySettings,
    /// The loader's build id.
    pub build: Text,
}

impl Selector<'_> {
    pub fn user_key(&self, mode: Mode) -> Key {
        let mut key = Key::new(mode, &self.program.stamp);
        self.settings.add_to(&mut key, None);
        key
    }

    /// `top` is the folder that a relocatable closure moves with.
    pub fn prebuilt_key(&self, program: &[u8], top: Option<&[u8]>) -> Key {
        let anchor = top.and_then(Anchor::at);
        let mut key = Key::prebuilt(program, anchor);
        self.settings.add_to(&mut key, anchor);
        key
    }
}

impl Store<'_> {
    pub fn mode(&self) -> Mode {
        if let Store::User(_, mode) = *self { mode } else { Mode::Prebuilt }
    }

    pub fn location(&self) -> Option<&Location> {
        if let Store::User(location, _) = self { Some(location) } else { None }
    }

    pub fn path(&self) -> Text {
        match *self {
            Store::User(ref location, _) => location.path.clone(),
            Store::Prebuilt { path, .. } => path.to_vec(),
            Store::Bundled(bundle) => bundle.path(Bundle::FOLDER),
        }
    }

    /// A bundle's files are only ever opened by their paths.
    pub fn open(&self) -> Result<Folder, Unusable> {
        match *self {
            Store::User(ref location, _) => Folder::open(location),
            Store::Prebuilt { path, user } => Folder::open_prebuilt(path, user),
            Store::Bundled(_) => Err(Unusable::Absent),
        }
    }

    /// The folder that holds the store and, so that they can move together, the program too.
    pub fn top_above(&self, folder: &Folder, program: &[u8]) -> Option<Text> {
        let top = folder.top().or_else(|| Some(split_path(&FileSystem::OWN.absolute(&self.path())?).0.to_vec()));
        top.filter(|top| Anchor::new(top).is_some_and(|anchor| anchor.strip(program).is_some()))
    }

    /// The store's recording of this launch.
    pub fn fetch(&self, selector: &Selector) -> Result<Stored, Unusable> {
        match *self {
            Store::User(_, mode) => {
                let (folder, key) = (self.open()?, selector.user_key(mode));
                let (file, is_use_unnoted) = folder.open_to_use(&key.file_name())?;
                Ok(Stored { is_use_unnoted, ..Stored::new(Entry::read(file)?, &key, &selector.build, None)? })
            }
            Store::Prebuilt { path, .. } => self.fetch_prebuilt(&self.open()?, path != SYSTEM_FOLDER, selector),
            Store::Bundled(bundle) => Store::fetch_bundled(bundle, selector),
        }
    }

    #[inline(never)]
    fn fetch_prebuilt(&self, folder: &Folder, can_move: bool, selector: &Selector) -> Result<Stored, Unusable> {
        let program = selector.program.real_path().ok_or(Unusable::Absent)?;
        let fetch = |top: Option<Text>| {
            let key = selector.prebuilt_key(&program, top.as_deref());
            let name = key.file_name();
            let stored = Stored::new(Entry::read(folder.open_file(&name)?)?, &key, &selector.build, top)?;
            let used_files = folder.open_file(&UsedFiles::name_beside(&name)).ok();
            Ok(Stored { training: used_files.map(|used_files| Training { used_files, closure: name }), ..stored })
        };
        match fetch(None) {
            Err(Unusable::Absent) if can_move => fetch(Some(self.top_above(folder, &program).ok_or(Unusable::Absent)?)),
            result => result,
        }
    }

    #[inline(never)]
    fn fetch_bundled(bundle: &Bundle, selector: &Selector) -> Result<Stored, Unusable> {
        let top = Anchor::at(bundle.root).ok_or(Unusable::Absent)?.path();
        let key = selector.prebuilt_key(selector.program.path, Some(top));
        let file = FileSystem::OWN.open(&bundle.path(&join_path(Bundle::FOLDER, &key.file_name())));
        Stored::new(Entry::read(file.map_err(|_| Unusable::Absent)?)?, &key, &selector.build, Some(top.to_vec()))
    }
}
