//! Writing a bundle, whole or not at all.

use std::fs::{self, File, Permissions};
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use myld::elf::layout::Header;
use myld::search::bundle::Bundle;
use nix::sys::stat::{Mode, umask};

use super::contents::{Contents, Item, Kind};
use super::libraries::path_of;
use crate::cache::recorder;
use crate::output::{Name, with_progress};
use crate::paths::relative_path;
use crate::system::Loader;

/// Returns how many bytes its files have.
pub fn write(contents: &Contents, loader: &Loader, output: &Path) -> Result<u64> {
    let output = output.canonicalize().or_else(|_| std::path::absolute(output))?;
    let parent = output.parent().context("the root cannot be replaced")?;
    // A bundle is for every user.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    let made = fs::create_dir_all(parent).and_then(|()| {
        let draft = parent.canonicalize()?.join(format!(".myld-bundle-{}", std::process::id()));
        fs::create_dir(&draft).map(|()| draft)
    });
    let draft = made.with_context(|| format!("cannot write to {}", Name::of_path(parent)))?;
    let size = fill(contents, loader, &draft).and_then(|size| Ok(fs::rename(&draft, &output).map(|()| size)?));
    size.inspect_err(|_| _ = fs::remove_dir_all(&draft))
        .with_context(|| format!("cannot make {}", Name::of_path(&output)))
}

fn fill(contents: &Contents, loader: &Loader, top: &Path) -> Result<u64> {
    let mut writer = Writer { top, loader, launcher: None, size: 0 };
    let items: Vec<_> = contents.items.iter().collect();
    for (place, item) in with_progress("copying", &items) {
        writer.write(place, item).with_context(|| format!("cannot copy {}", Name::of_path(&item.source)))?;
    }
    for (name, text) in [(Bundle::MANIFEST, &contents.manifest.0[..]), (Bundle::PROFILE, contents.profile.as_bytes())] {
        let path = writer.prepare(path_of(name))?;
        File::create_new(&path)?.write_all_at(text, 0)?;
        writer.size += text.len() as u64;
    }
    let programs = items.iter().filter(|(_, item)| matches!(item.kind, Kind::Program));
    for place in with_progress("building", &programs.map(|(place, _)| place).collect::<Vec<_>>()) {
        writer.prebuild(place)?;
    }
    Ok(writer.size)
}

struct Writer<'a> {
    top: &'a Path,
    loader: &'a Loader,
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
        match &item.kind {
            Kind::Folder => fs::create_dir_all(path),
            Kind::File => self.copy(&item.source, &path).map(drop),
            Kind::Link(target) => symlink(relative_path(place.parent().unwrap_or(place), target), path),
            Kind::Program => {
                self.copy(&item.source, path_of(&Bundle::program_of(path.as_os_str().as_bytes())))?;
                if self.launcher.as_ref().is_some_and(|first| fs::hard_link(first, &path).is_ok()) {
                    return Ok(());
                }
                let launcher = self.copy(&self.loader.path, &path)?;
                launcher.write_all_at(&Bundle::LAUNCHER_FLAGS.to_le_bytes(), offset_of!(Header, e_flags) as u64)?;
                self.launcher = Some(path);
                launcher.set_permissions(Permissions::from_mode(0o755))
            }
        }
    }

    /// Without a closure a program only starts more slowly.
    fn prebuild(&mut self, place: &Path) -> Result<()> {
        let folder = self.top.join(path_of(Bundle::FOLDER));
        let program = Bundle::program_of(self.top.join(place).as_os_str().as_bytes());
        let mut command = Command::new(&self.loader.path);
        command.env_clear().arg("--prebuild").arg(&folder).arg("--relocatable").arg(path_of(&program));
        match recorder::run(&mut command)? {
            Ok(ready) => self.size += folder.join(path_of(&ready.file.unwrap_or_default().0)).metadata()?.len(),
            Err(why) => log::warn!("{} has no prebuilt closure: {why}", Name::of_path(place)),
        }
        Ok(())
    }

    /// Keeps the time, which Python's compiled files go by, and no permission but to execute.
    fn copy(&mut self, source: &Path, path: &Path) -> io::Result<File> {
        let (mut from, mut to) = (File::open(source)?, File::create_new(path)?);
        let metadata = from.metadata()?;
        self.size += io::copy(&mut from, &mut to)?;
        to.set_modified(metadata.modified()?)?;
        let mode = if metadata.permissions().mode() & 0o111 != 0 { 0o755 } else { 0o644 };
        to.set_permissions(Permissions::from_mode(mode)).map(|()| to)
    }
}
