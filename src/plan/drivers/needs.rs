//! Finding the host's drivers, and following what they need. Files are mapped only to be read.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell};

use rustix::fs::OFlags;

use super::compare::{Age, age, has_versions_of, is_same_build, needs_beyond};
use crate::elf::dynamic::DT_NEEDED;
use crate::glibc::library::{self, Sources};
use crate::glibc::profile::learned;
use crate::graph::{inspect_file, map_object};
use crate::memory::{Placer, Purpose};
use crate::object::{Identity, NamespaceId, Object, Role};
use crate::search::bundle::{Bundle, key};
use crate::search::libc_set::GLIBC_LIBRARIES;
use crate::search::{Attempt, Lineage, Outcome, Requester, Rule, Search, Settings, matches_file};
use crate::sys::file::{READ, Stamp, names_in};
use crate::text::{Text, items, join_path, split_path};
use crate::{arch, text};

/// Drivers lie in a folder of libraries, or in these below it.
const DRIVER_FOLDERS: [&str; 4] = ["", "/dri", "/gbm", "/vdpau"];
const NSS_SETTINGS: &[u8] = b"/etc/nsswitch.conf";
/// Bounds the stack. Mesa's longest chain of needs has fewer than ten libraries.
const LONGEST_CHAIN: usize = 64;

/// The two copies of a library.
struct CopyPair {
    name: Text,
    hosts: Option<Object>,
    bundled: Option<Object>,
    age: OnceCell<Age>,
    /// The host's cannot load in this process.
    has_failed: Cell<bool>,
}

pub struct DriverNeeds<'a> {
    bundle: &'a Bundle<'a>,
    /// On the host.
    search: Search<'a>,
    profiles: Sources<'a>,
    known: Vec<Rc<CopyPair>>,
    /// Those of which the process is to have the host's copy.
    taken: Vec<Rc<CopyPair>>,
    depth: usize,
    /// A seccomp filter may kill the process for reading a folder. Then only ld.so.cache names drivers.
    pub may_list: bool,
}

/// Drivers are opened by a bundle's libraries, which hand down no RPATH that leads to the host.
struct NoAncestors;

impl Lineage for NoAncestors {
    fn rpath_ancestor(&self, _: &Object) -> Option<&Object> {
        None
    }
}

impl<'a> DriverNeeds<'a> {
    pub fn new(bundle: &'a Bundle<'a>, host: &'a Settings<'a>, profiles: Sources<'a>) -> Self {
        let mut search = Search::new(host);
        (search.log, search.is_traced) = (Some(Vec::new()), false);
        DriverNeeds { bundle, search, profiles, known: Vec::new(), taken: Vec::new(), depth: 0, may_list: true }
    }

    /// Makes the result depend on this file or folder.
    pub fn observe(&mut self, path: &[u8]) -> Option<Stamp> {
        let stamp = self.search.settings.files.status(path).map(|status| status.stamp);
        let outcome = stamp.map_or_else(Outcome::Unopened, Outcome::Final);
        self.search.log.get_or_insert_default().push(Attempt { path: path.to_vec(), rule: Rule::Given, outcome });
        stamp.ok()
    }

    pub fn add_drivers(&mut self) {
        for path in self.find_drivers() {
            let name = split_path(&path).1;
            // The bundle's own NSS modules come first.
            if !self.is_enabled(name) || self.open_bundled(name).is_some() {
                continue;
            }
            let Some(stamp) = self.observe(&path) else { continue };
            // Mesa has dozens of names for one file.
            if !self.known.iter().any(|it| it.hosts.as_ref().is_some_and(|it| it.source.stamp == Some(stamp))) {
                let driver = self.remember(name, self.open(&path), None);
                self.take(&driver);
            }
        }
    }

    /// Returns lines for the manifest, and all that they depend on.
    pub fn finish(mut self) -> (Text, Vec<Attempt>) {
        let mut lines = Text::new();
        for pair in core::mem::take(&mut self.taken).iter().filter(|pair| pair.bundled.is_some()) {
            let path = pair.hosts.as_ref().and_then(|hosts| self.search.settings.files.absolute(hosts.path()));
            let Some(path) = path.filter(|path| !path.contains(&b'\n')) else { continue };
            let names = if pair.name == library::SONAME { GLIBC_LIBRARIES.as_bytes() } else { split_path(&path).1 };
            for name in items(names, b" ") {
                lines.append(&mut text![key::NEWER, " ", join_path(split_path(&path).0, name), "\n"]);
            }
        }
        (lines, self.search.log.unwrap_or_default())
    }

    /// The files whose names the manifest leaves to the host.
    fn find_drivers(&mut self) -> Vec<Text> {
        let unused = self.bundle.values(key::UNUSED).flat_map(|line| items(line, b" "));
        let is_used = |pattern: &&[u8]| !pattern.contains(&b'/') && unused.clone().all(|it| it != *pattern);
        let patterns: Vec<&[u8]> = self.bundle.values(key::HOST).filter(is_used).collect();
        let is_driver = |name: &[u8]| patterns.iter().any(|pattern| matches_file(pattern, name));
        let (settings, mut drivers, mut listed) = (self.search.settings, Vec::new(), Vec::new());
        for top in items(settings.library_path(), b":;").chain(items(settings.system_folders(), b":")) {
            for folder in DRIVER_FOLDERS.map(|below| text![top, below]) {
                let Some(stamp) = self.observe(&folder).filter(|stamp| !listed.contains(stamp)) else { continue };
                listed.push(stamp);
                drivers.extend(self.list(&folder).iter().filter(|it| is_driver(it)).map(|it| join_path(&folder, it)));
            }
        }
        if let Some(cache) = self.search.ld_cache() {
            drivers.extend(cache.libraries().filter(|(name, _)| is_driver(name)).map(|(_, path)| path.to_vec()));
        }
        drivers
    }

    fn list(&self, folder: &[u8]) -> Vec<Text> {
        let read = || self.search.settings.files.open_with(folder, READ | OFlags::DIRECTORY).and_then(names_in).ok();
        self.may_list.then(read).flatten().unwrap_or_default()
    }

    /// libc opens only the NSS modules that the host's settings name.
    fn is_enabled(&mut self, driver: &[u8]) -> bool {
        let Some(service) = driver.strip_prefix(b"libnss_").and_then(|it| it.strip_suffix(b".so.2")) else {
            return true;
        };
        let Some(settings) = self.search.read_table(NSS_SETTINGS, Rule::Given) else { return false };
        let mut lines = items(settings.bytes(), b"\n").filter(|line| !line.starts_with(b"#"));
        lines.any(|line| items(line, b" \t:[]").any(|word| word == service))
    }

    fn open(&self, path: &[u8]) -> Option<Object> {
        inspect_file(&self.search.settings.files, path, Identity::apart(Role::Library)).ok()
    }

    fn open_bundled(&mut self, name: &[u8]) -> Option<Object> {
        let bundle = self.bundle;
        let mut paths = bundle.values(key::SEARCH).map(|folder| join_path(&bundle.path(folder), name));
        paths.find_map(|path| self.observe(&path).and_then(|_| self.open(&path)))
    }

    fn remember(&mut self, name: &[u8], hosts: Option<Object>, bundled: Option<Object>) -> Rc<CopyPair> {
        let pair = CopyPair { name: name.to_vec(), hosts, bundled, age: OnceCell::new(), has_failed: Cell::new(false) };
        let pair = Rc::new(pair);
        self.known.push(Rc::clone(&pair));
        pair
    }

    fn copies(&mut self, name: &[u8], user: &Object) -> Rc<CopyPair> {
        if let Some(known) = self.known.iter().find(|pair| pair.name == name) {
            return Rc::clone(known);
        }
        let (lineage, namespace) = (&NoAncestors, NamespaceId::BASE);
        let requester = Requester { object: user, lineage, program: user, namespace, setuid_only: false };
        let hosts = self.search.find(name, &requester, &mut |path, _| Some(path)).and_then(|file| {
            let (identity, files) = (Identity::apart(Role::Library), &self.search.settings.files);
            map_object(file, identity, files, Purpose::Inspect, &mut Placer::default())
        });
        let bundled = self.open_bundled(name);
        self.remember(name, hosts.ok(), bundled)
    }

    /// Takes the host's copy with all that it needs, or nothing if it could not load.
    fn take(&mut self, pair: &Rc<CopyPair>) -> bool {
        let Some(hosts) = pair.hosts.as_ref().filter(|_| !pair.has_failed.get()) else { return false };
        let before = self.taken.len();
        self.taken.push(Rc::clone(pair));
        self.depth += 1;
        let needs = hosts.strings(&[DT_NEEDED]).ok().filter(|_| self.depth <= LONGEST_CHAIN);
        let loads = needs.is_some_and(|needs| needs.iter().all(|&(_, name)| self.provide(name, hosts)));
        self.depth -= 1;
        if !loads {
            self.taken.truncate(before);
            pair.has_failed.set(true);
        }
        loads
    }

    fn is_taken(&self, pair: &Rc<CopyPair>) -> bool {
        self.taken.iter().any(|taken| Rc::ptr_eq(taken, pair))
    }

    /// Chooses a copy of the library for `user`, which is the host's. Returns whether that serves it.
    fn provide(&mut self, name: &[u8], user: &Object) -> bool {
        if name == arch::machine().loader_soname {
            return true;
        }
        let pair = self.copies(name, user);
        let (hosts, bundled) = match (&pair.hosts, &pair.bundled) {
            _ if self.is_taken(&pair) => return true,
            (Some(hosts), Some(bundled)) if !is_same_build(hosts, bundled) => (hosts, bundled),
            (_, Some(_)) => return true,
            (_, None) => return self.take(&pair),
        };
        let is_needed = needs_beyond(user, hosts, bundled);
        if items(GLIBC_LIBRARIES.as_bytes(), b" ").any(|part| part == name) {
            return !is_needed || self.take_glibc(user);
        }
        let is_better = match pair.age.get_or_init(|| age(name, hosts, bundled, &self.search.settings.files)) {
            Age::Newer => true,
            Age::Diverged => is_needed && !self.is_needed_in_bundle(bundled, hosts),
            Age::NotNewer => false,
        };
        (is_better && self.take(&pair)) || !is_needed
    }

    /// Whether a program or a library of the bundle's may use something of `library` that `other` lacks.
    fn is_needed_in_bundle(&self, library: &Object, other: &Object) -> bool {
        let folders = self.bundle.values(key::SEARCH).chain([Bundle::PROGRAMS]).map(|folder| self.bundle.path(folder));
        for folder in folders {
            for name in self.list(&folder) {
                let path = join_path(&folder, &name);
                let user = inspect_file(&self.search.settings.files, &path, Identity::apart(Role::Program));
                if user.is_ok_and(|user| !is_same_build(&user, library) && needs_beyond(&user, library, other)) {
                    return true;
                }
            }
        }
        !self.may_list
    }

    /// glibc's libraries go together, and only if myld can run that libc.
    fn take_glibc(&mut self, user: &Object) -> bool {
        let pair = self.copies(library::SONAME, user);
        let (Some(hosts), Some(bundled)) = (&pair.hosts, &pair.bundled) else { return false };
        if self.is_taken(&pair) || pair.has_failed.get() {
            return !pair.has_failed.get();
        }
        let (reader, name) = (self.profiles.learned, learned::file_name(hosts.build_id().unwrap_or_default()));
        let profile = library::identify(hosts, None, &self.profiles).ok();
        if profile.is_none_or(|profile| profile.is_tied) {
            // It may be learned later, or forgotten.
            for folder in [Some(reader.system_folder()), reader.chosen_folder()].into_iter().flatten() {
                self.observe(&join_path(&folder.path, &name));
            }
        }
        pair.has_failed.set(profile.is_none() || !has_versions_of(hosts, bundled));
        self.take(&pair)
    }
}
