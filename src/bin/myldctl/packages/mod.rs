//! Which of the distribution's packages has a missing library.

mod apt;

use std::collections::{BTreeSet, HashMap, HashSet};

use myld::explain::{Blame, shell_word};
use myld::sys::file::FileSystem;
use myld::sys::view::FileView;
use myld::text;
use myld::text::{Text, items};

use self::apt::{Evidence, Package};
use crate::finding::{Finding, Kind};
use crate::output::Name;

#[derive(Clone, Copy)]
enum Family {
    Debian,
    Fedora,
    Suse,
    Arch,
    Alpine,
    Nix,
}

/// What one system tells of some libraries.
pub struct Packages {
    by_library: HashMap<Text, Package>,
    family: Option<Family>,
}

/// Adds to each fault for a library that is nowhere to be seen its package, or else the command that finds that.
pub fn advise<'a>(files: &FileSystem, faults: impl IntoIterator<Item = &'a mut Finding>) {
    let faults: Vec<&mut Finding> = faults.into_iter().filter(|fault| is_uninstalled(fault)).collect();
    let packages = Packages::of(files, faults.iter().map(|fault| fault.subject.0.as_slice()));
    // Faults with one cause are shown as one, so they get one command.
    let mut by_cause = HashMap::<_, BTreeSet<Text>>::new();
    for fault in &faults {
        by_cause.entry(fault.cause.clone()).or_default().insert(fault.subject.0.clone());
    }
    for fault in faults {
        let (library, alike) = (&fault.subject.0, &by_cause[&fault.cause]);
        let (install, search) = (packages.advise_installing(alike), packages.advise_searching(alike));
        let advice = match packages.describe(library) {
            Some(fact) => {
                fault.explanation.push(Name(fact));
                vec![install, search]
            }
            None => vec![fault.fix.take().map(|fix| fix.0), search, install.map(|it| text!["for the others, ", it])],
        };
        fault.fix = Some(Name(advice.into_iter().flatten().collect::<Vec<_>>().join(&b"; "[..])));
    }
}

fn is_uninstalled(fault: &Finding) -> bool {
    let is_missing = fault.kind == Kind::MissingLibrary && fault.cause.blame == Blame::Missing;
    is_missing && fault.copies.is_empty() && !fault.subject.0.contains(&b'/')
}

impl Packages {
    pub fn of<'a>(files: &FileSystem, libraries: impl Iterator<Item = &'a [u8]>) -> Packages {
        let libraries: HashSet<Text> = libraries.map(<[u8]>::to_vec).collect();
        if libraries.is_empty() {
            return Packages { by_library: HashMap::new(), family: None };
        }
        Packages { by_library: apt::packages_of(files, libraries), family: Family::of(files) }
    }

    /// All that there is to say of one library, in one line.
    pub fn hint(&self, library: &[u8]) -> Option<Text> {
        let only = BTreeSet::from([library.to_vec()]);
        let known = self.describe(library).zip(self.advise_installing(&only));
        known.map(|(fact, advice)| text![fact, ": ", advice]).or_else(|| self.advise_searching(&only))
    }

    fn describe(&self, library: &[u8]) -> Option<Text> {
        let package = self.by_library.get(library)?;
        let words = match package.evidence {
            Evidence::Listed => "apt lists it in the package ",
            Evidence::Named | Evidence::Provided => "going by its name, apt has it in the package ",
        };
        Some(text![words, package.name, package.is_installed.then_some(", which has been installed")])
    }

    /// For those of `libraries` whose package is known.
    fn advise_installing(&self, libraries: &BTreeSet<Text>) -> Option<Text> {
        let mut packages = libraries.iter().filter_map(|library| self.by_library.get(library));
        let names: BTreeSet<Text> = packages.clone().map(|package| shell_word(&package.name)).collect();
        let again = packages.any(|package| package.is_installed).then_some("--reinstall ");
        (!names.is_empty()).then(|| text!["run `apt install ", again, Vec::from_iter(names).join(&b' '), "`"])
    }

    /// For the first of the others.
    fn advise_searching(&self, libraries: &BTreeSet<Text>) -> Option<Text> {
        let unknown = libraries.iter().find(|&library| !self.by_library.contains_key(library))?;
        let whose = if libraries.len() == 1 { "its" } else { "that library's" };
        Some(text!["`", self.family?.search_command(unknown), "` finds ", whose, " package"])
    }
}

impl Family {
    fn of(files: &FileSystem) -> Option<Family> {
        let file = files.open(b"/etc/os-release").or_else(|_| files.open(b"/usr/lib/os-release")).ok()?;
        let contents = FileView::whole(&file).ok()?;
        let value = |key: &[u8]| items(contents.bytes(), b"\n").find_map(|line| line.strip_prefix(key));
        let mut names = [value(b"ID="), value(b"ID_LIKE=")].into_iter().flatten().flat_map(|it| items(it, b"\"' "));
        names.find_map(|name| match name {
            b"debian" | b"ubuntu" => Some(Family::Debian),
            b"fedora" | b"rhel" | b"centos" => Some(Family::Fedora),
            b"suse" | b"opensuse" => Some(Family::Suse),
            b"arch" => Some(Family::Arch),
            b"alpine" => Some(Family::Alpine),
            b"nixos" => Some(Family::Nix),
            _ => None,
        })
    }

    fn search_command(self, library: &[u8]) -> Text {
        let capability = text![library, "()(64bit)"];
        let (command, argument) = match self {
            Family::Debian => ("apt-file search ", text![library]),
            Family::Fedora => ("dnf provides ", capability),
            Family::Suse => ("zypper search --provides ", capability),
            Family::Arch => ("pacman -F ", text![library]),
            Family::Alpine => ("apk search ", text!["so:", library]),
            Family::Nix => ("nix-locate ", text!["lib/", library]),
        };
        text![command, shell_word(&argument)]
    }
}
