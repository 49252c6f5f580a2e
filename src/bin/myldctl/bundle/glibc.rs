//! The parts of glibc that no file says it needs, and its profile.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use myld::search::bundle::key;
use myld::search::libc_set::{GLIBC_LIBRARIES, GconvTable, LibcSet};
use myld::text;
use myld::text::items;

use super::contents::{Contents, Kind};
use super::libraries::{Libraries, path_of};
use super::rewritten_libc;
use crate::learn;
use crate::libc_sets::gconv_table;
use crate::output::Name;
use crate::system::Loader;

/// What libc opens to unwind a thread.
const UNWINDER: &[u8] = b"libgcc_s.so.1";
/// NSS modules, and glibc's other libraries, which the host's drivers must get from the bundle.
const COMPANIONS: [&str; 9] =
    ["libnss_", "libm.", "libmvec.", "libpthread.", "libdl.", "librt.", "libutil.", "libresolv.", "libanl."];

/// Puts an added glibc's libraries in `libc/RELEASE`, and its converters where it expects them. The folder that they
/// come from may be private, but asking for them is consent.
pub fn add_set(set: &LibcSet, contents: &mut Contents) -> Result<()> {
    let folder = path_of(&set.folder);
    for folder in [folder.to_owned(), folder.canonicalize()?] {
        let top = folder.ancestors().nth(2).context("an added glibc lies in a folder of sets")?;
        contents.manifest.add(key::PREFIX, top.as_os_str().as_bytes())?;
    }
    let needed = items(GLIBC_LIBRARIES.as_bytes(), b" ").filter(|name| is_companion(name)).chain([UNWINDER]);
    let mut files = needed.map(|name| folder.join(path_of(name))).filter(|file| file.exists());
    files.try_for_each(|file| contents.add(&file, Kind::File))?;
    let Some(expected) = set.gconv.as_ref().and_then(|table| path_of(&table.path).parent()) else { return Ok(()) };
    for entry in fs::read_dir(folder.join(path_of(LibcSet::CONVERTERS))).into_iter().flatten() {
        let entry = entry?;
        contents.put(contents.manifest.place(&expected.join(entry.file_name())), &entry.path(), Kind::File)?;
    }
    Ok(())
}

fn is_companion(name: &[u8]) -> bool {
    COMPANIONS.iter().any(|start| name.starts_with(start.as_bytes())) && name.last().is_some_and(u8::is_ascii_digit)
}

pub fn add(libraries: &mut Libraries, loader: &Loader, contents: &mut Contents) -> Result<()> {
    let Some(libc) = libraries.libc() else { return Ok(()) };
    let path = path_of(libc.path()).canonicalize()?;
    contents.profile = match loader.profile_of(libc)? {
        Ok(profile) => profile.text().into_owned(),
        Err(_) => fs::read_to_string(learn::provide(&path, loader)?.path)?,
    };
    let rewritten = rewritten_libc::make(libc).with_context(|| format!("cannot bundle {}", Name::of_path(&path)))?;
    contents.rewritten.insert(path.clone(), rewritten);
    let table = gconv_table(libc);
    match table.as_ref().and_then(|table| Some(path_of(&table.path)).filter(|table| table.exists())?.parent()) {
        _ if libraries.added_libc().is_some() => {}
        Some(folder) => drop(contents.include(folder, false)?),
        None => {
            log::warn!("{} has no gconv-modules.cache, so iconv will know few character sets", Name::of_path(&path))
        }
    }
    if let Some(GconvTable { address, path }) = table {
        contents.manifest.add(key::GCONV, &text![address, " ", path])?;
    }

    libraries.add_by_name(UNWINDER, contents)?;
    let folder = path.parent().context("libc is in no folder")?;
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    let mut companions = names.iter().filter(|name| is_companion(name.as_bytes()));
    companions.try_for_each(|name| libraries.add_library(&folder.join(name), contents))
}
