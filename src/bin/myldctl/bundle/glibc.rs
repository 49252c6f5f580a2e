//! The parts of glibc that no file says it needs, and its profile.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use myld::elf::Contents as _;
use myld::object::Object;
use myld::search::bundle::key;
use myld::text;
use myld::text::until_nul;

use super::contents::Contents;
use super::libraries::{Libraries, path_of};
use crate::learn;
use crate::output::Name;
use crate::system::Loader;

/// What libc opens to unwind a thread.
const UNWINDER: &[u8] = b"libgcc_s.so.1";
/// NSS modules, and glibc's other libraries, which the host's drivers must get from the bundle.
const COMPANIONS: [&str; 9] =
    ["libnss_", "libm.", "libmvec.", "libpthread.", "libdl.", "librt.", "libutil.", "libresolv.", "libanl."];
const GCONV_TABLE: &[u8] = b"/gconv-modules.cache\0";

pub fn add(libraries: &mut Libraries, loader: &Loader, contents: &mut Contents) -> Result<()> {
    let Some(libc) = libraries.libc() else { return Ok(()) };
    let path = path_of(libc.path()).canonicalize()?;
    contents.profile = match loader.profile_of(libc)? {
        Ok(profile) => profile.text().to_owned(),
        Err(_) => fs::read_to_string(learn::provide(&path, loader)?.path)?,
    };
    let table = gconv_table(libc);
    match table.as_ref().and_then(|(_, table)| Some(path_of(table)).filter(|table| table.exists())?.parent()) {
        Some(folder) => drop(contents.include(folder, false)?),
        None => {
            log::warn!("{} has no gconv-modules.cache, so iconv will know few character sets", Name::of_path(&path))
        }
    }
    if let Some((address, table)) = table {
        contents.manifest.add(key::GCONV, &text![address, " ", table])?;
    }

    libraries.add_by_name(UNWINDER, contents)?;
    let folder = path.parent().context("libc is in no folder")?;
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    let is_companion = |name: &[u8]| {
        COMPANIONS.iter().any(|start| name.starts_with(start.as_bytes())) && name.last().is_some_and(u8::is_ascii_digit)
    };
    let mut companions = names.iter().filter(|name| is_companion(name.as_bytes()));
    companions.try_for_each(|name| libraries.add_library(&folder.join(name), contents))
}

/// The link-time address of the path that libc reads its table of character sets from, and that path.
fn gconv_table(libc: &Object) -> Option<(u64, Vec<u8>)> {
    libc.layout().segments.iter().filter(|segment| !segment.is_writable()).find_map(|segment| {
        let bytes = libc.bytes(segment.stored())?;
        let name = bytes.windows(GCONV_TABLE.len()).position(|window| window == GCONV_TABLE)?;
        let start = bytes[..name].iter().rposition(|&byte| byte == 0)? + 1;
        Some((segment.stored().start + start as u64, until_nul(&bytes[start..]).to_vec()))
    })
}
