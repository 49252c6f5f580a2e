//! Other versions of a missing library: libfoo.so.2 where libfoo.so.1 is wanted.

use alloc::vec::Vec;

use rustix::fs::OFlags;

use super::notes::enumerate;
use super::versions::{is_library_suffix, library_stem};
use super::{Explainer, Notes, Occasion, Verdict, examine};
use crate::search::{Requester, Rule};
use crate::sys::file::{READ, names_in};
use crate::text;
use crate::text::{Text, items, join_path};

const MOST_FOLDERS: usize = 30;
const NEAR_VERSIONS: u64 = 9;

impl Explainer<'_> {
    pub(super) fn explain_other_versions(&mut self, name: &[u8], requester: &Requester, notes: &mut Notes) {
        let Some(stem) = library_stem(name) else { return };
        let (mut others, mut stamps) = (self.other_versions(name, stem, requester), Vec::new());
        others.retain(|path| match examine(&self.settings.files, path) {
            Verdict::Usable(stamp) if !stamps.contains(&stamp) => {
                stamps.push(stamp);
                true
            }
            _ => false,
        });
        if !others.is_empty() {
            others.iter_mut().for_each(|path| *path = self.tidy(path));
            notes.tell(text!["other versions are here: ", enumerate(&others, 4)]);
            notes.advise(if name.ends_with(b".so") {
                text!["ask for it by its versioned name, or install the development package that has ", name]
            } else {
                text!["install ", name, " itself, or rebuild against the version here; they are not interchangeable"]
            });
        }
    }

    /// The paths at which another version may lie, in all the places that a search looks in.
    fn other_versions(&mut self, name: &[u8], stem: &[u8], requester: &Requester) -> Vec<Text> {
        let (settings, mut paths) = (self.settings, Vec::new());
        let is_other = |other: &[u8]| other != name && other.strip_prefix(stem).is_some_and(is_library_suffix);
        // A program may probe for many names, and each folder takes many system calls.
        let tries_folders = !self.is_dlopens_caller(&self.graph[requester.object.id]);
        for place in requester.places(settings) {
            if place.rule == Rule::LdCache {
                let Some(cache) = self.search.ld_cache() else { continue };
                paths.extend(cache.libraries().filter(|(name, _)| is_other(name)).map(|(_, path)| path.to_vec()));
            } else if tries_folders {
                for folder in place.distinct_folders(settings).take(MOST_FOLDERS) {
                    let names = if self.occasion == Occasion::Report {
                        let opened = settings.files.open_with(&join_path(&folder, b"."), READ | OFlags::DIRECTORY);
                        opened.and_then(names_in).unwrap_or_default()
                    } else {
                        likely_names(name, stem)
                    };
                    paths.extend(names.iter().filter(|name| is_other(name)).map(|name| join_path(&folder, name)));
                }
            }
        }
        paths
    }
}

/// What the loader tries in place of listing a folder: the major versions around the wanted one, and none at all.
fn likely_names(name: &[u8], stem: &[u8]) -> Vec<Text> {
    let major = items(&name[stem.len()..], b".").nth(1).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let major = u64::from(major.unwrap_or(0u32));
    let near = major.saturating_sub(NEAR_VERSIONS)..=major + NEAR_VERSIONS;
    near.map(|major| text![stem, ".so.", major]).chain([text![stem, ".so"]]).collect()
}
