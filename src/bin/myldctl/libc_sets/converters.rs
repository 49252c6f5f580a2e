//! A glibc's table of character sets, which tells iconv the converter for each.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use myld::elf::Contents;
use myld::object::Object;
use myld::search::libc_set::GconvTable;
use myld::text::until_nul;

use crate::commands;
use crate::output::Name;
use crate::paths::{confined, path_of};
use crate::temporary::Temporary;

pub const TABLE: &str = "gconv-modules.cache";
const CONFIGURATION: &str = "gconv-modules";

/// Where this libc reads its table from.
pub fn gconv_table(libc: &Object) -> Option<GconvTable> {
    let end = [b"/", TABLE.as_bytes(), b"\0"].concat();
    libc.layout().segments.iter().filter(|segment| !segment.is_writable()).find_map(|segment| {
        let bytes = libc.bytes(segment.stored())?;
        let name = bytes.windows(end.len()).position(|window| window == end)?;
        let start = bytes[..name].iter().rposition(|&byte| byte == 0)? + 1;
        Some(GconvTable { address: segment.stored().start + start as u64, path: until_nul(&bytes[start..]).to_vec() })
    })
}

/// The table among a glibc's converters. Packages that make it when they are installed have none, or an empty one.
pub fn table_among(files: &[PathBuf], table: &GconvTable) -> Result<Vec<u8>> {
    let shipped = files.iter().find(|file| file.ends_with(TABLE)).map(fs::read).transpose()?;
    shipped.filter(|table| !table.is_empty()).map_or_else(|| compile(files, table), Ok)
}

/// By the system's iconvconfig. An old one reads a single file, so the configuration is joined into one.
fn compile(files: &[PathBuf], table: &GconvTable) -> Result<Vec<u8>> {
    let folder = path_of(&table.path).parent().unwrap_or(Path::new("/"));
    let below = folder.strip_prefix("/").ok().and_then(confined).context("libc has no usable path for it")?;
    let root = Temporary::folder(&std::env::temp_dir(), 0o700)?;
    let parts =
        files.iter().filter(|file| file.ends_with(CONFIGURATION) || file.as_os_str().as_bytes().ends_with(b".conf"));
    let configuration = parts.map(fs::read).collect::<Result<Vec<_>, _>>()?.join(&b'\n');
    fs::create_dir_all(root.path().join(&below))?;
    fs::write(root.path().join(below).join(CONFIGURATION), configuration)?;

    let usual = ["/usr/sbin/iconvconfig", "/sbin/iconvconfig"].into_iter().map(PathBuf::from).find(|it| it.exists());
    let tool = usual.map_or_else(|| commands::find(Path::new("iconvconfig")), Ok).context("iconvconfig is missing")?;
    let made = root.path().join(TABLE);
    let mut command = Command::new(tool);
    let output =
        command.arg("--nostdlib").arg("--prefix").arg(root.path()).arg("-o").arg(&made).arg(folder).output()?;
    ensure!(output.status.success(), "iconvconfig: {}", Name::of(output.stderr.trim_ascii()));
    Ok(fs::read(made)?)
}
