//! What programs look for at one path, and a host may have at another or lack.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use myld::search::bundle::key;
use myld::text;

use super::contents::Contents;
use super::host::TRUST_STORES;
use super::libraries::Libraries;

/// Programs ask for it where they need UTF-8, and NixOS, Alpine and small containers have no locale at all.
const UTF8_LOCALE_NAMES: [&str; 2] = ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"];

/// Has the programs find the host's trust store wherever that lies, and gives them the locale that a host may lack.
pub fn add(libraries: &Libraries, contents: &mut Contents) -> Result<()> {
    if libraries.libc().is_none() {
        return Ok(());
    }
    TRUST_STORES.iter().try_for_each(|paths| contents.manifest.add(key::ALIAS, paths.as_bytes()))?;
    let Some(locale) = UTF8_LOCALE_NAMES.map(Path::new).into_iter().find(|path| path.is_dir()) else {
        log::warn!("this system has no {}, so C.UTF-8 will work only where the host has it", UTF8_LOCALE_NAMES[0]);
        return Ok(());
    };
    if contents.manifest.redirects(locale) {
        return Ok(());
    }
    contents.include(locale, false)?;
    let place = contents.manifest.place(locale);
    contents.manifest.add(key::ALIAS, &text![UTF8_LOCALE_NAMES[0], " ", place.as_os_str().as_bytes()])
}
