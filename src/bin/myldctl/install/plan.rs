//! The steps from the system as it is to the one that is asked for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use myld::object::Role;

use super::state::{self, FOLDER, FORMER_LOADER, LEARNED, LOADER, TOOL, diverted, link};
use super::step::Step;
use super::{dpkg, files, initramfs};
use crate::system::{self, Loader};

pub fn install(loader: &Loader) -> Result<Vec<Step>> {
    let libc = state::libc()?;
    state::check(&libc)?;
    let differs = |one: &Path, other: &str| Ok::<_, std::io::Error>(Some(fs::read(one)?) != fs::read(other).ok());
    let tool = std::env::current_exe().context("cannot find myldctl's own file; is /proc mounted?")?;
    let original = state::original_target()?;
    let target = state::installed_target(&original)?;
    let is_linked = fs::read_link(link())? == target;
    let is_new = differs(&loader.path, LOADER)? || !is_linked;

    let mut steps = Vec::new();
    if !loader.serves_every_user(&system::map_file(&libc, Role::Library)?) {
        steps.push(Step::Learn(libc.clone()));
    }
    if is_new {
        steps.push(Step::Try { loader: loader.path.clone(), reference: state::own_loader(&libc)? });
    }
    if differs(&tool, TOOL)? {
        steps.push(Step::CopyTool(tool));
    }
    if fs::read_link(diverted(link())).ok().as_ref() != Some(&original) {
        steps.push(Step::Keep(original));
    }
    steps.extend(dpkg::to_divert()?.map(Step::Divert));
    let is_wanted = |path: &Path| path.parent().is_some_and(Path::is_dir) && !files::exists(path);
    let hooks = initramfs::hooks().into_iter().filter(|(path, ..)| is_wanted(Path::new(path)));
    steps.extend(hooks.map(|(path, text, mode)| Step::Hook(path, text, mode)));
    if is_new {
        steps.push(if is_linked { Step::Upgrade } else { Step::Switch(target) });
    }
    if files::exists(FORMER_LOADER) {
        steps.push(Step::Remove(FORMER_LOADER.into()));
    }
    Ok(steps)
}

pub fn uninstall() -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    // A link that is gone or leads to a damaged file is mended too.
    let is_ours = files::exists(FOLDER) || (link().is_symlink() && state::has_myld());
    if !is_ours {
        return Ok(steps);
    }
    if !state::is_glibcs(link()) {
        steps.push(Step::Restore(state::original_target().context("reinstall libc first")?));
    }
    steps.extend(dpkg::ours().into_iter().map(Step::Undivert));
    let learned = fs::read_to_string(LEARNED).unwrap_or_default();
    steps.extend(learned.lines().map(|path| Step::Forget(path.into())));
    let hooks = initramfs::hooks().map(|(path, ..)| PathBuf::from(path));
    let added = hooks.into_iter().chain([diverted(link())]).flat_map(|path| [files::draft_of(&path), path]);
    // The folder goes last, since it is the sign that there is more to remove.
    let added = added.chain([files::draft_of(link()), FOLDER.into()]);
    steps.extend(added.filter(|path| files::exists(path)).map(Step::Remove));
    Ok(steps)
}
