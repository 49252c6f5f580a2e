//! Whether a bundle has any use for its host's drivers.

use std::ffi::OsString;
use std::fs;

use anyhow::Result;
use myld::object::Role;
use myld::search::bundle::key;
use myld::text;

use super::contents::{Contents, Item, Kind};
use super::host::DRIVERS;
use super::libraries::Libraries;
use crate::system;

/// A file that opens a driver has one of these words: its own name if it dispatches to drivers, or else the driver's.
const DRIVER_WORDS: &str =
    "libGL libEGL libgbm libgallium libvulkan libVk libva. libvdpau libnv libcuda libOpenCL libam";

/// A bundle that has no use for the host's drivers keeps its own libraries, however new the host's are.
pub fn note_if_unused(named: &[OsString], libraries: &Libraries, contents: &mut Contents) -> Result<()> {
    if !libraries.hosts.is_empty() || contents.items.values().any(may_open_driver) {
        return Ok(());
    }
    let unused: Vec<_> = DRIVERS.split(' ').filter(|pattern| named.iter().all(|it| it != pattern)).collect();
    contents.manifest.add(key::UNUSED, unused.join(" ").as_bytes())
}

/// A program may be told any name. A library knows what it looks for.
fn may_open_driver(item: &Item) -> bool {
    let imports_dlopen = || {
        let Ok(object) = system::map_file(&item.source, Role::Program) else { return false };
        // The link editor may have made the name the end of a longer one.
        text::items(object.tables().strings, b"\0").any(|name| name.ends_with(b"dlopen") || name.ends_with(b"dlmopen"))
    };
    let names_driver = |bytes: Vec<u8>| {
        let mut names = (0..bytes.len()).map(|start| &bytes[start..]).filter(|rest| rest.starts_with(b"lib"));
        names.any(|name| DRIVER_WORDS.split(' ').any(|word| name.starts_with(word.as_bytes())))
    };
    match item.kind {
        Kind::Program => imports_dlopen(),
        Kind::File => imports_dlopen() && fs::read(&item.source).is_ok_and(names_driver),
        _ => false,
    }
}
