//! Writing a bundle's files.

use std::fs::{self, File, Permissions};
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use myld::elf::layout::Header;
use myld::search::bundle::Bundle;
use rustix::fs::Mode;
use rustix::process::umask;

use super::contents::{Contents, Item, Kind};
use super::libraries::path_of;
use super::output::Output;
use super::stand_ins;
use crate::cache::recorder::{self, Recorded};
use crate::output::{Name, with_progress};
use crate::paths::relative_path;
use crate::system::Loader;

/// Returns how many bytes its files have. `verify` sees the folder before that gets its name.
pub fn write(
    contents: &Contents,
    loader: &Loader,
    output: &Output,
    verify: impl Fn(&Path) -> Result<()>,
) -> Result<u64> {
    // A bundle is for every user.
    umask(Mode::WGRP | Mode::WOTH);
    output.make(|top| fill(contents, loader, top, verify))
}

fn fill(contents: &Contents, loader: &Loader, top: &Path, verify: impl Fn(&Path) -> Result<()>) -> Result<u64> {
    let mut writer = Writer { top, loader, contents, launcher: None, size: 0 };
    let items: Vec<_> = contents.items.iter().collect();
    for (place, item) in with_progress("copying", &items) {
        writer.write(place, item).with_context(|| format!("cannot copy {}", Name::of_path(&item.source)))?;
    }
    for (name, text) in
        [(Bundle::MANIFEST, &contents.manifest.file()[..]), (Bundle::PROFILE, contents.profile.as_bytes())]
    {
        let path = writer.prepare(path_of(name))?;
        File::create_new(&path)?.write_all_at(text, 0)?;
        writer.size += text.len() as u64;
    }
    stand_ins::write(contents, top)?;
    verify(top)?;
    let programs = items.iter().filter(|(_, item)| matches!(item.kind, Kind::Program));
    for place in with_progress("building", &programs.map(|(place, _)| place).collect::<Vec<_>>()) {
        writer.prebuild(place)?;
    }
    Ok(writer.size)
}

struct Writer<'a> {
    top: &'a Path,
    loader: &'a Loader,
    contents: &'a Contents,
    /// The first, of which the others are hard links.
    launcher: Option<PathBuf>,
    size: u64,
}

impl Writer<'_> {
    fn prepare(&self, place: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(self.top.join(place.parent().unwrap_or(place))).map(|()| self.top.join(place))
    }

    fn write(&mut self, place: &Path, item: &Item) -> io::Result<()> {
        let path = self.prepare(place)?;
        let mode = self.contents.privacy.mode_for(&item.source)?;
        match &item.kind {
            Kind::Folder => {
                fs::create_dir_all(&path)?;
                fs::set_permissions(&path, Permissions::from_mode(path.metadata()?.permissions().mode() & mode))
            }
            Kind::File => self.copy(&item.source, &path, mode).map(drop),
            Kind::Link(target) => symlink(relative_path(place.parent().unwrap_or(place), target), path),
            Kind::Program => self.write_launched(item, path, Bundle::program_of, mode),
            // Its launcher is executable, whatever it was.
            Kind::Script => self.write_launched(item, path, Bundle::script_of, mode | (mode & 0o444) >> 2),
        }
    }

    fn write_launched(
        &mut self,
        item: &Item,
        path: PathBuf,
        beside: fn(&[u8]) -> Vec<u8>,
        mode: u32,
    ) -> io::Result<()> {
        self.copy(&item.source, path_of(&beside(path.as_os_str().as_bytes())), mode)?;
        if self.launcher.as_ref().is_some_and(|first| fs::hard_link(first, &path).is_ok()) {
            return Ok(());
        }
        let launcher = self.copy(&self.loader.path, &path, 0o755)?;
        launcher.write_all_at(&Bundle::LAUNCHER_FLAGS.to_le_bytes(), offset_of!(Header, e_flags) as u64)?;
        self.launcher = Some(path);
        Ok(())
    }

    /// Without a closure a program only starts more slowly.
    fn prebuild(&mut self, place: &Path) -> Result<()> {
        let folder = self.top.join(path_of(Bundle::FOLDER));
        let program = Bundle::program_of(self.top.join(place).as_os_str().as_bytes());
        let mut command = recorder::command(&self.loader.path);
        command.env_clear().arg("--prebuild").arg(&folder).arg("--relocatable").arg(path_of(&program));
        let Recorded { file, reason, .. } = recorder::run(&mut command)?;
        reason.inspect(|why| log::warn!("{} has no prebuilt closure: {why}", Name::of_path(place)));
        self.size += file.map_or(Ok(0), |file| folder.join(path_of(&file.0)).metadata().map(|it| it.len()))?;
        Ok(())
    }

    /// Keeps the time, which Python's compiled files go by.
    fn copy(&mut self, source: &Path, path: &Path, mode: u32) -> io::Result<File> {
        let mut from = File::open(source)?;
        let mut to = File::options().write(true).create_new(true).mode(mode).open(path)?;
        self.size += match self.contents.rewritten.get(source) {
            Some(bytes) => io::copy(&mut bytes.as_slice(), &mut to)?,
            None => io::copy(&mut from, &mut to)?,
        };
        to.set_modified(from.metadata()?.modified()?)?;
        // A default access control list may have taken permissions away.
        to.set_permissions(Permissions::from_mode(mode)).map(|()| to)
    }
}
