//! For tests: the host's glibc, and that of each root in the folder that `MYLD_TEST_ROOTS` names.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use super::{Evidence, OwnLoader, Profile, Unsupported, identify};
use crate::arch::{LIB64_FOLDERS, LOADER_SONAME, MULTIARCH_FOLDERS};

pub struct Glibc {
    pub root: PathBuf,
    pub loader: PathBuf,
    symbols: HashMap<Vec<u8>, Vec<u8>>,
}

impl Glibc {
    pub fn all() -> Vec<Glibc> {
        let roots = env::var_os("MYLD_TEST_ROOTS").into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
        let roots = roots.map(|entry| entry.unwrap().path()).filter(|root| root.is_dir());
        // The first is too old for a profile, and the second is made so that none fits it.
        let has_profile = |root: &PathBuf| !["debian-11", "debian-12-patched"].iter().any(|name| root.ends_with(name));
        [PathBuf::from("/")].into_iter().chain(roots.filter(has_profile)).map(Glibc::under).collect()
    }

    pub fn under(root: PathBuf) -> Glibc {
        let folders = [MULTIARCH_FOLDERS.0, LIB64_FOLDERS.0].map(|folder| root.join(OsStr::from_bytes(folder)));
        let folder = folders.iter().find(|folder| folder.join("libc.so.6").exists()).expect("a root without libc");
        Glibc {
            loader: folder.join(OsStr::from_bytes(LOADER_SONAME)),
            symbols: symbols(&folder.join("libc.so.6")),
            root,
        }
    }

    pub fn symbol_bytes(&self, name: &[u8]) -> Option<&[u8]> {
        self.symbols.get(name).map(Vec::as_slice)
    }

    pub fn profile(&self) -> &'static Profile {
        self.identify(None).unwrap_or_else(|why| panic!("{}: {why}", self.root.display()))
    }

    /// As a build whose id no profile has.
    pub fn identify(&self, extra: Option<&'static Profile>) -> Result<&'static Profile, Unsupported> {
        let symbol_bytes = &|name: &[u8]| self.symbol_bytes(name);
        let numbering = &|| Some(OwnLoader::of(self.loader.as_os_str().as_bytes()).unwrap().numbering());
        identify(&Evidence { symbol_bytes, build_id: None, numbering, sets_tunables: false }, extra)
    }

    /// Runs its own loader with nothing in the environment but these `NAME=value` pairs, in this order.
    pub fn run_loader(&self, option: &str, environment: &[&str]) -> Output {
        let output = Command::new("env").arg("-i").args(environment).arg(&self.loader).arg(option).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output
    }
}

/// Relies on libc's code and constants being linked at their file offsets.
fn symbols(libc: &Path) -> HashMap<Vec<u8>, Vec<u8>> {
    let file = fs::read(libc).unwrap();
    let listing = Command::new("nm").args(["--dynamic", "--defined-only", "--portability"]).arg(libc).output().unwrap();
    let symbol = |line: &str| {
        let [name, _, address, size] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [address, size] = [address, size].map(|number| usize::from_str_radix(number, 16).unwrap_or(0));
        let (name, _default_version) = name.split_once("@@")?;
        Some((name.into(), file.get(address..address + size)?.to_vec()))
    };
    String::from_utf8(listing.stdout).unwrap().lines().filter_map(symbol).collect()
}
