//! Finding a glibc and the compiler's runtime libraries in the paths that the user has named.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use myld::arch::{LIB64_FOLDERS, LOADER_SONAME, MULTIARCH_FOLDERS, machine};
use myld::glibc::library::SONAME;
use myld::glibc::loader::is_myld;
use myld::object::{Object, Role};
use myld::search::libc_set::{GLIBC_LIBRARIES, LibcSet, RUNTIME_LIBRARIES, RuntimeLibrary};
use myld::text;
use myld::text::items;

use super::deb;
use crate::output::Name;
use crate::paths::path_of;
use crate::system::map_file;
use crate::temporary::Temporary;

/// The files that a set is made of.
pub struct SourceFiles {
    /// libc first. Each is stored under its soname.
    pub libraries: Vec<Object>,
    pub converters: Vec<PathBuf>,
    /// Has what the packages were unpacked to.
    _unpacked: Option<Temporary>,
}

/// A folder that the user has named. Its absolute links mean another system's files, so none is followed out of it.
struct SourceTree(PathBuf);

impl SourceTree {
    fn inside(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok().filter(|real| real.starts_with(&self.0))
    }

    /// In the order of their names.
    fn entries(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(|path| self.inside(path).is_some()).collect();
        paths.sort();
        paths
    }

    /// A conda environment has its sysroot in a folder named after the target.
    fn library_folders(&self) -> Vec<PathBuf> {
        let sysroots = self.entries(&self.0).into_iter().map(|folder| folder.join("sysroot"));
        let roots = [self.0.clone()].into_iter().chain(sysroots.filter(|root| root.is_dir()));
        let prefixes = roots.flat_map(|root| [root.clone(), root.join("usr")]);
        let names = [&b""[..], MULTIARCH_FOLDERS.0, LIB64_FOLDERS.0, b"lib"].map(path_of);
        prefixes.flat_map(|prefix| names.map(|name| prefix.join(name))).filter_map(|it| self.inside(&it)).collect()
    }

    /// The file may have a longer name, as libstdc++.so.6.0.33 has. One for another processor is passed over.
    fn library(&self, folder: &Path, soname: &[u8]) -> Option<Object> {
        let files = self.entries(folder).into_iter().filter(|path| name_of(path).starts_with(soname));
        let mut libraries = files.filter_map(|path| map_file(&path, Role::Library).ok());
        libraries.find(|library| library.soname() == Some(soname) && !is_myld(library))
    }

    fn converters(&self, libc_folder: &Path) -> Vec<PathBuf> {
        // Some systems have libc below /lib, and its converters below /usr/lib.
        let below_usr = libc_folder.strip_prefix(&self.0).map(|folder| self.0.join("usr").join(folder));
        let folders = [libc_folder.to_owned()].into_iter().chain(below_usr);
        let Some(folder) = folders.filter_map(|it| self.inside(&it.join(path_of(LibcSet::CONVERTERS)))).next() else {
            return Vec::new();
        };
        let files = [self.entries(&folder), self.entries(&folder.join("gconv-modules.d"))].concat();
        files.into_iter().filter(|path| path.is_file()).collect()
    }
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

fn words(list: &'static str) -> impl Iterator<Item = &'static [u8]> {
    items(list.as_bytes(), b" ")
}

fn may_be_needed(path: &Path) -> bool {
    let mut sonames = words(GLIBC_LIBRARIES).chain(words(RUNTIME_LIBRARIES)).chain([LOADER_SONAME]);
    sonames.any(|soname| name_of(path).starts_with(soname))
        || path.iter().any(|it| it.as_bytes() == LibcSet::CONVERTERS)
}

impl SourceFiles {
    pub fn find(paths: &[PathBuf]) -> Result<SourceFiles> {
        let (folders, packages): (Vec<&PathBuf>, _) = paths.iter().partition(|path| path.is_dir());
        let unpacked = (!packages.is_empty()).then(|| unpack(&packages)).transpose()?;
        let tops = folders.into_iter().map(PathBuf::as_path).chain(unpacked.as_ref().map(Temporary::path));
        let trees = tops.map(|top| Ok(SourceTree(top.canonicalize()?))).collect::<Result<Vec<_>>>()?;
        let first_in = |tree: &SourceTree, soname| {
            tree.library_folders().into_iter().find_map(|folder| Some((tree.library(&folder, soname)?, folder)))
        };

        let libcs: Vec<_> = trees.iter().filter_map(|tree| Some((tree, first_in(tree, SONAME)?.1))).collect();
        let (tree, folder) = match &libcs[..] {
            [] => bail!("found no {} for {} there", Name::of(SONAME), Name(text![machine().name])),
            [only] => only,
            _ => bail!("more than one of those paths has a {}; add one glibc at a time", Name::of(SONAME)),
        };
        let mut libraries: Vec<_> = words(GLIBC_LIBRARIES).filter_map(|soname| tree.library(folder, soname)).collect();
        let loader = tree.library(folder, LOADER_SONAME).or_else(|| Some(first_in(tree, LOADER_SONAME)?.0));
        libraries.push(loader.with_context(|| format!("libc's own {} is not with it", Name::of(LOADER_SONAME)))?);
        for soname in words(RUNTIME_LIBRARIES) {
            let copies = trees.iter().filter_map(|tree| Some(first_in(tree, soname)?.0));
            libraries.extend(copies.max_by_key(|copy| RuntimeLibrary::of(copy).map(|it| it.versions)));
        }
        Ok(SourceFiles { libraries, converters: tree.converters(folder), _unpacked: unpacked })
    }

    pub fn libc(&self) -> &Object {
        &self.libraries[0]
    }
}

/// Into one folder, since a glibc's converters may have a package of their own.
fn unpack(packages: &[&PathBuf]) -> Result<Temporary> {
    let root = Temporary::folder(&env::temp_dir(), 0o700).context("cannot make a temporary folder")?;
    for package in packages {
        let unpack = || {
            ensure!(fs::metadata(package)?.is_file(), "it is neither a file nor a folder");
            deb::unpack(package, root.path(), may_be_needed)
        };
        unpack().with_context(|| format!("cannot read {}", Name::of_path(package)))?;
    }
    Ok(root)
}
