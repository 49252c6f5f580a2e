//! Profiles that do not come from the process's own libc: the one that MYLD_PROFILE names, and the system's.

use super::config::Config;
use crate::glibc::library;
use crate::glibc::profile::Profile;
use crate::graph::map_object;
use crate::memory::{Placer, Purpose};
use crate::object::{Identity, Role};
use crate::search::{Candidate, Search, Settings};
use crate::sys::file::FileSystem;
use crate::sys::process::{FAILURE, exit, print_error};
use crate::text;
use crate::text::{Text, items, join_path};

/// The contents of the file that MYLD_PROFILE names.
pub fn read_profile(config: &Config) -> Option<&'static [u8]> {
    const LARGEST: u64 = 1 << 20;
    let contents = FileSystem::OWN.open(config.libc_profile?).and_then(|file| {
        let mut contents = alloc::vec![0; file.status.stamp.size.min(LARGEST) as usize];
        file.read_at(&mut contents, 0).map(|_| contents)
    });
    Some(contents.unwrap_or_else(|errno| refuse_profile(config, &text![errno])).leak())
}

#[cold]
#[inline(never)]
pub fn parse_profile(config: &Config, text: &'static [u8]) -> &'static Profile {
    let profile = Profile::parse(text).unwrap_or_else(|error| refuse_profile(config, &text![format_args!("{error}")]));
    alloc::boxed::Box::leak(profile.into())
}

fn refuse_profile(config: &Config, problem: &[u8]) -> ! {
    print_error(&text!["myld: MYLD_PROFILE: ", config.libc_profile, ": ", problem, "\n"]);
    exit(FAILURE)
}

#[inline(never)]
pub fn identify_system_libc(settings: &Settings, extra: Option<&'static Profile>) -> Option<&'static Profile> {
    let files = &settings.files;
    let mut search = Search::new(settings);
    let listed =
        search.ld_cache().and_then(|cache| cache.lookup(library::SONAME, &settings.hwcaps)).map(<[u8]>::to_vec);
    let usual = items(settings.system_folders(), b":").map(|folder| join_path(folder, library::SONAME));
    let identify = |path: Text| {
        let candidate = Candidate::open(files, &path).ok()?;
        let identity = Identity::apart(Role::Library);
        let libc = map_object(candidate, identity, files, Purpose::Inspect, &mut Placer::default()).ok()?;
        library::identify(&libc, None, extra).ok()
    };
    listed.into_iter().chain(usual).find_map(identify)
}
