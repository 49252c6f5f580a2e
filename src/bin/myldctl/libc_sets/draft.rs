//! A set's files, copied and tested in a folder that no launch knows of yet.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use myld::glibc::library::{self, SONAME};
use myld::glibc::profile::LibcFingerprint;
use myld::glibc::profile::learned::ProfileFolder;
use myld::glibc::sets::index;
use myld::release::Release;
use myld::search::libc_set::{LibcSet, RuntimeLibrary};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::converters::{TABLE, gconv_table, table_among};
use super::sources::SourceFiles;
use crate::learn;
use crate::output::Name;
use crate::paths::path_of;
use crate::system::Loader;
use crate::temporary::Temporary;

pub struct SetDraft {
    /// As it will be once the files are in their place.
    pub set: LibcSet,
    pub files: Temporary,
}

/// Whatever the umask, everyone who can reach a set can read it, and only its owner can change it.
fn publish(path: &Path) -> Result<()> {
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

impl SetDraft {
    pub fn copy(sources: &SourceFiles, home: &ProfileFolder) -> Result<SetDraft> {
        let libc = sources.libc();
        let fingerprint = LibcFingerprint::of_libc(&|name| library::symbol_bytes(libc, name));
        let release = fingerprint.and_then(|it| Release::parse(it.version.to_string().as_bytes()));
        let release = release.context("that libc is older than glibc 2.34")?;
        let set = LibcSet {
            gconv: gconv_table(libc).filter(|table| !table.path.contains(&b'\n')),
            runtimes: sources.libraries.iter().filter_map(RuntimeLibrary::of).collect(),
            ..index::new_set(home, release)
        };
        let mut draft = SetDraft { set, files: Temporary::folder(path_of(&home.path), 0o700)? };
        for library in &sources.libraries {
            draft.copy_file(path_of(library.path()), path_of(library.soname().unwrap_or_default()))?;
        }
        draft.copy_converters(sources)?;
        publish(draft.files.path()).map(|()| draft)
    }

    fn copy_converters(&mut self, sources: &SourceFiles) -> Result<()> {
        let Some(table) = self.set.gconv.as_ref().filter(|_| !sources.converters.is_empty()) else {
            log::warn!("that glibc has no gconv folder with it, so iconv will know few character sets");
            return Ok(());
        };
        let table = table_among(&sources.converters, table).context("cannot make the table of character sets")?;
        let folder = path_of(LibcSet::CONVERTERS);
        fs::create_dir(self.files.path().join(folder))?;
        publish(&self.files.path().join(folder))?;
        let mut modules = sources.converters.iter().filter(|file| file.extension().is_some_and(|it| it == "so"));
        modules.try_for_each(|file| self.copy_file(file, &folder.join(file.file_name().unwrap_or_default())))?;
        self.write(&folder.join(TABLE), &table)
    }

    fn copy_file(&mut self, source: &Path, name: &Path) -> Result<()> {
        let copied = fs::read(source).map_err(Into::into).and_then(|contents| self.write(name, &contents));
        copied.with_context(|| format!("cannot copy {}", Name::of_path(source)))
    }

    fn write(&mut self, name: &Path, contents: &[u8]) -> Result<()> {
        let path = self.files.path().join(name);
        File::create_new(&path)?.write_all(contents)?;
        self.set.digest = xxh3_64_with_seed(contents, self.set.digest);
        publish(&path)
    }

    /// Fails unless this libc behaves under myld as under its own loader. A profile is learned if it needs one.
    pub fn test(&self, myld: &Loader) -> Result<()> {
        ensure!(self.files.path().join("libm.so.6").exists(), "that glibc is incomplete: it has no libm.so.6");
        learn::make_usable(&self.files.path().join(path_of(SONAME)), myld)
    }
}
