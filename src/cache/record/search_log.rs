//! Describing a search in terms that hold on another machine.

use alloc::vec::Vec;

use super::SearchResult;
use crate::arch::ISA_NEEDED_PROPERTY;
use crate::cache::Unusable;
use crate::cache::codec::{Encoder, join_strings, strings};
use crate::cache::format::member::members;
use crate::cache::prebuilt::anchor::Anchor;
use crate::cache::prebuilt::conditions::{Conditions, Summary, answers, has_subfolder, hash_hwcaps, read_ld_cache};
use crate::cache::validate::paths::{self, PathCheck};
use crate::elf::dynamic::{DT_AUXILIARY, DT_FILTER, DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME};
use crate::elf::layout::Header;
use crate::elf::{Contents, notes};
use crate::object::{NamespaceId, Object, ObjectId, Role};
use crate::search::{Attempt, Outcome, Rule};
use crate::sys::hash_bytes;
use crate::text::{Text, split_path};

/// The dynamic entries whose strings steer a search.
const SEARCH_TAGS: [u64; 6] = [DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH, DT_FILTER, DT_AUXILIARY];

/// A launch whose files have been found.
pub struct SearchLog<'a> {
    pub found: SearchResult<'a>,
    /// All but those that opened a member by its own path.
    pub attempts: &'a [&'a Attempt],
    pub anchor: Option<Anchor<'a>>,
    /// The settings that steer the search.
    pub key: &'a [u8],
}

fn mentions(text: &[u8], word: &[u8]) -> bool {
    text.windows(word.len()).any(|window| window == word)
}

fn distinct(mut texts: Vec<&[u8]>) -> Text {
    texts.sort_unstable();
    texts.dedup();
    join_strings(texts.into_iter())
}

impl SearchLog<'_> {
    /// Encodes the checks of the paths, and returns their number.
    pub fn encode_path_checks(&self, out: &mut Encoder) -> Result<usize, Unusable> {
        let (mut count, mut unopened) = (0, Vec::new());
        for &attempt in self.attempts {
            let path = attempt.path.as_slice();
            let (stamp, size) = match attempt.outcome {
                Outcome::Table(_) if attempt.rule == Rule::LdCache => continue,
                Outcome::Foreign(stamp, _) => (stamp, size_of::<Header>() as u64),
                Outcome::Table(stamp) | Outcome::Final(stamp) => (stamp, stamp.size),
                _ => {
                    unopened.push(attempt);
                    continue;
                }
            };
            match self.found.graph.find_file(NamespaceId::BASE, &stamp) {
                Some(node) => PathCheck::Alias { path, other: self.found.file_of(&node.object).0 }.encode(out),
                None => paths::with_contents(path, stamp, size, |check| check.encode(out))?,
            }
            count += 1;
        }
        Ok(count + paths::gather(unopened.into_iter(), None, out)?)
    }

    pub fn encode_conditions(&self, out: &mut Encoder) -> Result<(), Unusable> {
        let (hwcaps, objects) = (&self.found.settings.hwcaps, || members(self.found.graph).map(|node| &*node.object));
        if self.found.graph.members(ObjectId::PROGRAM).iter().any(|&id| self.found.graph.object(id).role == Role::Vdso)
        {
            return Err(Unusable::Declined("it links to the vDSO, which changes with the kernel"));
        }
        let texts: Vec<(u64, &[u8])> = objects().flat_map(|it| it.strings(&SEARCH_TAGS).unwrap_or_default()).collect();
        let table = self.attempts.iter().find_map(|attempt| match (attempt.rule, attempt.outcome) {
            (Rule::LdCache, Outcome::Table(_)) => read_ld_cache(),
            _ => None,
        });
        let names = table.as_ref().map(|_| self.looked_up(&texts)).unwrap_or_default();
        let table = table.as_ref().map_or(&[][..], |view| view.bytes());
        let answers = answers(table, &names, hwcaps);
        let listed = self.tried().filter(|&(rule, _)| rule == Rule::LdCache).map(|(_, path)| path);
        if !names.is_empty() && !listed.into_iter().all(|path| strings(&answers).any(|answer| answer == path)) {
            return Err(Unusable::Declined("ld.so.cache has changed, or lists a library under another name"));
        }

        let is_preload_list = |it: &&Attempt| it.rule == Rule::Given && matches!(it.outcome, Outcome::Table(_));
        let has_system_preloads = self.attempts.iter().any(is_preload_list);
        if let Some(anchor) = self.anchor {
            let is_fixed =
                |rule| rule == Rule::LdCache || (rule == Rule::SystemFolder && self.found.settings.uses_system_files());
            let mut fixed = self.tried().filter(|&(rule, _)| is_fixed(rule));
            let is_above = |origin: &[u8]| anchor.path().len() > origin.len() && anchor.path().starts_with(origin);
            if has_system_preloads
                || objects().filter_map(Object::origin_if_asked).any(is_above)
                || fixed.any(|(_, path)| anchor.strip(path).is_some())
                || texts.iter().any(|(_, text)| mentions(text, anchor.path()))
            {
                return Err(Unusable::Declined("a library or a system file names the folder by its absolute path"));
            }
        }
        let without_subfolder = self.attempts.iter().filter(|attempt| attempt.outcome == Outcome::NoFolder);
        let folders = distinct(without_subfolder.map(|attempt| split_path(&attempt.path).0).collect());
        let sorted_folders: Vec<&[u8]> = strings(&folders).collect();
        let mut searched = self.tried().filter(|(rule, _)| rule.is_list_of_folders());
        let needs_same_hwcaps = has_system_preloads
            || texts.iter().map(|&(_, text)| text).chain([self.key]).any(|text| mentions(text, b"PLATFORM"))
            || searched.any(|(_, path)| sorted_folders.binary_search(&split_path(path).0).is_err())
            || has_subfolder(strings(&folders), hwcaps);

        let isa_level =
            |object: &Object| notes::property(object.bytes(object.layout().outline.properties)?, ISA_NEEDED_PROPERTY?);
        let summary = &Summary {
            hwcaps: hash_hwcaps(hwcaps),
            ld_cache: hash_bytes(table),
            ld_cache_answers: hash_bytes(&answers),
            isa_levels: objects().filter_map(isa_level).fold(0, |all, level| all | level),
            needs_same_hwcaps: needs_same_hwcaps.into(),
        };
        let anchor = self.anchor.map_or(&[][..], Anchor::path);
        Conditions { summary, anchor, folders: &folders, names: &names }.encode(out);
        Ok(())
    }

    /// Each path that was tried for a library, with its rule.
    fn tried(&self) -> impl Iterator<Item = (Rule, &[u8])> {
        let is_library = |it: &&&Attempt| !matches!(it.outcome, Outcome::NoFolder | Outcome::Table(_));
        let others = self.attempts.iter().filter(is_library).map(|attempt| (attempt.rule, attempt.path.as_slice()));
        members(self.found.graph).skip(1).map(|node| (node.rule, node.object.path())).chain(others)
    }

    /// The names that ld.so.cache was asked for. Only an auxiliary filter can have been in vain and left no attempt.
    fn looked_up(&self, texts: &[(u64, &[u8])]) -> Text {
        let reached = self.tried().filter(|(rule, _)| matches!(rule, Rule::LdCache | Rule::SystemFolder));
        let optional = texts.iter().filter(|(tag, _)| *tag == DT_AUXILIARY).map(|&(_, name)| name);
        distinct(reached.map(|(_, path)| split_path(path).1).chain(optional).collect())
    }
}
