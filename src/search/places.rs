//! Where a search looks, and in which order.

use alloc::collections::BTreeSet;

use super::Settings;
use super::bundle::key;
use super::tokens::{self, Token};
use crate::elf::dynamic::{DF_1_NODEFLIB, DT_RPATH, DT_RUNPATH};
use crate::limits;
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::text::{Text, plain_path};

/// The rule that found a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// There was no search: the name has a slash, or the object came from the kernel or a descriptor.
    Given,
    /// Holds the object whose list it is.
    Rpath(ObjectId),
    LibraryPath,
    Runpath(ObjectId),
    LdCache,
    SystemFolder,
    /// The process runs on a set of `myldctl libc add`, which has the file.
    AddedLibc,
}

impl Rule {
    pub fn name(self) -> &'static str {
        match self {
            Rule::Given => "path",
            Rule::Rpath(_) => "RPATH",
            Rule::LibraryPath => "LD_LIBRARY_PATH",
            Rule::Runpath(_) => "RUNPATH",
            Rule::LdCache => "ld.so.cache",
            Rule::SystemFolder => "system search path",
            Rule::AddedLibc => "added libc",
        }
    }

    pub fn is_list_of_folders(self) -> bool {
        !matches!(self, Rule::Given | Rule::LdCache | Rule::AddedLibc)
    }

    pub fn owner(self) -> Option<ObjectId> {
        if let Rule::Rpath(owner) | Rule::Runpath(owner) = self { Some(owner) } else { None }
    }
}

/// Knows who loaded whom.
pub trait Lineage {
    /// The nearest object with an RPATH among the one that needed `object`, the one that needed that, and so on.
    fn rpath_ancestor(&self, object: &Object) -> Option<&Object>;
}

/// Who asks for a library.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub object: &'a Object,
    pub lineage: &'a dyn Lineage,
    pub program: &'a Object,
    /// Where the library is to go.
    pub namespace: NamespaceId,
    /// For a preload or an auditor in secure mode: take only set-user-ID files, and not from ld.so.cache.
    pub setuid_only: bool,
}

/// One list of folders, or ld.so.cache.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub rule: Rule,
    list: &'a [u8],
    /// The object that `$ORIGIN` refers to.
    pub owner: &'a Object,
    /// Its folders are the host's even for a bundle's program.
    on_host: bool,
}

impl<'a> Requester<'a> {
    pub fn uses_system_folders(&self) -> bool {
        !self.object.dynamic().has_flag_1(DF_1_NODEFLIB)
    }

    pub fn places(&self, settings: &'a Settings) -> impl Iterator<Item = Place<'a>> {
        self.usual_places(settings).filter(|place| place.rule != Rule::LdCache || settings.bundle.is_none())
    }

    /// Where to look for what a bundle leaves to its host.
    pub(super) fn host_places(&self, settings: &'a Settings) -> impl Iterator<Item = Place<'a>> {
        self.usual_places(settings).map(|place| Place { on_host: true, ..place })
    }

    fn usual_places(&self, settings: &'a Settings) -> impl Iterator<Item = Place<'a>> {
        let object = self.object;
        let ancestors = core::iter::successors(Some(object), |object| self.lineage.rpath_ancestor(object));
        let rpath_owners = ancestors.filter(|owner| owner.id != self.program.id).chain([self.program]);
        let inherits = object.dynamic().position(DT_RUNPATH).is_none();
        let rpaths = rpath_owners.take_while(move |_| inherits).filter_map(|owner| Place::rpath(owner, settings));

        let general =
            |rule, list, applies: bool| applies.then_some(Place { rule, list, owner: self.program, on_host: false });
        rpaths
            .chain(general(Rule::LibraryPath, settings.library_path(), !settings.library_path().is_empty()))
            .chain(Place::runpath(object, settings))
            .chain(general(Rule::LdCache, b"", !settings.options.inhibit_cache && !self.setuid_only))
            .chain(general(Rule::SystemFolder, b"", self.uses_system_folders()))
    }
}

impl<'a> Place<'a> {
    /// An object that has both lists has only its RUNPATH.
    pub fn rpath(owner: &'a Object, settings: &Settings) -> Option<Self> {
        if owner.dynamic().position(DT_RUNPATH).is_some() {
            return None;
        }
        Self::stored(Rule::Rpath(owner.id), owner.string(DT_RPATH)?, owner, settings)
    }

    pub fn runpath(owner: &'a Object, settings: &Settings) -> Option<Self> {
        Self::stored(Rule::Runpath(owner.id), owner.string(DT_RUNPATH)?, owner, settings)
    }

    fn stored(rule: Rule, list: &'a [u8], owner: &'a Object, settings: &Settings) -> Option<Self> {
        let name = if owner.role == Role::Program { b"" } else { owner.path() };
        let inhibited = settings
            .options
            .inhibit_rpath
            .as_ref()
            .is_some_and(|names| names.split(|&byte| byte == b':').any(|it| it == name));
        (!list.is_empty() && !inhibited).then_some(Place { rule, list, owner, on_host: false })
    }

    pub fn is_too_long(&self) -> bool {
        self.list.len() > limits::SEARCH_PATH
    }

    /// The folders with their tokens replaced. An empty one is the working directory.
    pub fn folders(self, settings: &'a Settings) -> impl Iterator<Item = Text> {
        let bundle = settings.bundle.filter(|_| !self.on_host);
        // A bundle has system folders of its own.
        let bundled = bundle.filter(|_| self.rule == Rule::SystemFolder);
        let is_listed = self.rule != Rule::LdCache && bundled.is_none();
        let list = if self.rule == Rule::SystemFolder && is_listed { settings.system_folders() } else { self.list };
        let separates = move |byte: &u8| *byte == b':' || (*byte == b';' && self.rule == Rule::LibraryPath);
        let listed = list.split(separates).filter(move |_| is_listed).filter_map(move |entry| {
            let mut folder = settings.expand(entry, self.owner)?;
            while folder.len() > 1 && folder.ends_with(b"/") {
                folder.pop();
            }
            Some(if let Some(bundle) = bundle { bundle.confine(&settings.files, &folder) } else { folder })
        });
        listed.chain(bundled.into_iter().flat_map(|it| it.values(key::SEARCH).map(|folder| it.path(folder))))
    }

    /// For showing: a search tries a repeated folder again, which is cheaper than remembering each.
    pub fn distinct_folders(self, settings: &'a Settings) -> impl Iterator<Item = Text> {
        let mut seen = BTreeSet::new();
        self.folders(settings).filter(move |folder| seen.insert(folder.clone()))
    }
}

impl Settings<'_> {
    /// Replaces tokens on behalf of `owner`. In secure mode the program's `$ORIGIN` may only lead to a default folder.
    pub fn expand(&self, text: &[u8], owner: &Object) -> Option<Text> {
        let mut must_be_trusted = false;
        let expanded = tokens::expand(text, |token| match token {
            Token::Lib => Some(self.lib()),
            Token::Platform => self.hwcaps.platform,
            Token::Origin { leading } if self.secure && !leading => None,
            Token::Origin { .. } => {
                must_be_trusted = self.secure && owner.role == Role::Program;
                owner.origin(&self.files).or(self.options.origin_path.as_deref())
            }
        })?;
        if !must_be_trusted {
            return Some(expanded);
        }
        // What is opened must be what was checked: after a symbolic link, the kernel takes `..` to mean another folder.
        self.is_in_system_folder(&expanded).then(|| plain_path(&expanded))
    }
}
