//! What an argument stands for: one file, or the binaries of a folder or a zip file.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use myld::explain::shell_word;
use myld::runtime::command::script_line;
use myld::search::matches_file;
use myld::text;
use myld::text::{Text, join_path, plain_path};
use rustix::fs::FileType;

use super::archive::{self, Unpacked};
use super::conda::{CondaEnvironment, NOT_ITS_OWN};
use super::context::{Entry, LoadContext};
use super::folder;
use super::manylinux::Manylinux;
use super::report::{Report, Rules};
use super::wheel::Wheel;
use crate::commands;
use crate::finding::{Finding, Kind};
use crate::output::Name;
use crate::paths::path_of;
use crate::target::{Target, Unloadable};

pub struct Input<'a> {
    pub name: Name,
    pub context: Rc<LoadContext<'a>>,
    pub entries: Vec<Entry>,
    /// Where the entries lie, unless the user has named the only one.
    pub folder: Option<Text>,
    /// What is wrong with the zip file or the virtual environment as a whole.
    pub fault: Option<Finding>,
    pub conda: Option<CondaEnvironment>,
    unpacked: Option<Unpacked>,
}

pub fn open_all<'a>(files: &[PathBuf], target: &'a Target, host: Option<&Path>, limit: u64) -> Result<Vec<Input<'a>>> {
    let bare = |shown: Option<&[u8]>| {
        anyhow::Ok(LoadContext { target, settings: Rc::new(target.settings(shown)?), host: None, hosted: Text::new() })
    };
    let host = host.map(|host| find_host(&bare(None)?, host).context("--host")).transpose()?;
    let context = |shown: Option<&[u8]>| -> Result<LoadContext<'a>> {
        let mut context = bare(shown)?;
        context.host = host.as_ref().map(|host| context.inspect(host)).transpose().context("--host")?;
        Ok(context)
    };
    let common = Rc::new(context(None)?);
    let open = |file: &PathBuf| {
        let (name, entry) = (Name::of_path(file), common.locate(file));
        let is_folder = common.files_of(&entry).status(&entry.path).is_ok_and(|it| it.kind == FileType::Directory);
        if is_folder {
            let folder = common.files_of(&entry).resolve(&entry.path).unwrap_or(entry.path);
            Input::of_folder(name, context(entry.is_outside.then_some(&folder))?, folder)
        } else if archive::is_zip(file) {
            let unpacked = Unpacked::new(Wheel::named(file, host.as_ref().map(|host| path_of(&host.path))))?;
            let folder = unpacked.folder.path().as_os_str().as_bytes().to_vec();
            Input::of_zip(file, context(Some(&folder))?, unpacked, limit)
        } else {
            let context = Rc::clone(&common);
            Ok(Input { name, context, entries: vec![entry], folder: None, fault: None, conda: None, unpacked: None })
        }
    };
    files.iter().map(open).collect()
}

/// A command may be a version manager's shim, and only running that would tell which program it starts.
fn find_host(context: &LoadContext, host: &Path) -> Result<Entry> {
    let is_script = |entry: &Entry| script_line(context.files_of(entry), &entry.path).is_some();
    let mut entry = context.locate(host);
    if is_script(&entry) {
        let script = Name::of(&entry.path);
        let advice = "name the program that it starts, which for Python is `sys.executable`";
        let is_command = entry.path != host.as_os_str().as_bytes() && context.target.root.is_none();
        let mut others = commands::all(host).filter(|_| is_command).map(|path| context.locate(&path));
        entry = others.find(|other| !is_script(other)).with_context(|| format!("{script} is a script: {advice}"))?;
        log::warn!("{script} is a script, so the host is {}; if that is wrong, {advice}", Name::of(&entry.path));
    }
    Ok(entry)
}

impl<'a> Input<'a> {
    fn of_folder(name: Name, mut context: LoadContext<'a>, folder: Text) -> Result<Input<'a>> {
        let (files, inside) = (&context.settings.files, |name: &[u8]| join_path(&folder, name));
        let conda = CondaEnvironment::at(files, &folder);
        let left_out: Vec<Text> = conda.iter().flat_map(|_| NOT_ITS_OWN.map(inside)).collect();
        let (paths, mut fault) = (folder::binaries(files, &folder, &left_out)?, None);
        let entry = |path| Entry { path, is_outside: false };
        // A conda environment has other programs' plug-ins too.
        let pythons_own = match conda {
            Some(_) => files.link_status(&inside(b"bin/python")).ok().map(|_| inside(b"lib/python")),
            None => files.status(&inside(b"pyvenv.cfg")).ok().map(|_| Text::new()),
        };
        if let Some(hosted) = pythons_own.filter(|_| context.host.is_none()) {
            match context.inspect(&entry(inside(b"bin/python"))) {
                Ok(python) => (context.host, context.hosted) = (Some(python), hosted),
                Err(Unloadable(finding)) => fault = Some(*finding),
            }
        }
        let entries = paths.into_iter().map(entry).collect();
        Ok(Input { name, context: Rc::new(context), entries, folder: Some(folder), fault, conda, unpacked: None })
    }

    fn of_zip(file: &Path, context: LoadContext<'a>, unpacked: Unpacked, limit: u64) -> Result<Input<'a>> {
        let (name, folder) = (Name::of_path(file), unpacked.folder.path().as_os_str().as_bytes().to_vec());
        let (paths, fault) = match unpacked.fill(file, limit) {
            Ok(()) => (folder::all_files(&context.settings.files, &folder)?, None),
            Err(error) => {
                let message = text![name.0, ": cannot be unpacked: ", format_args!("{error:#}")];
                (Vec::new(), Some(Finding::new(Kind::Unloadable, &name.0, message)))
            }
        };
        let entries = paths.into_iter().map(|path| Entry { path, is_outside: false }).collect();
        Ok(Input {
            name,
            context: Rc::new(context),
            entries,
            folder: Some(folder),
            fault,
            conda: None,
            unpacked: Some(unpacked),
        })
    }

    pub fn rules(&self, allow_undefined: bool) -> Rules<'static> {
        Rules {
            siblings: None,
            allow_undefined,
            assumes_python: self.folder.is_some() && self.context.host.is_none(),
            is_in_place: self.context.target.root.is_none() && self.unpacked.is_none(),
        }
    }

    pub fn manylinux(&self) -> Option<&Manylinux> {
        self.unpacked.as_ref()?.wheel.as_ref()?.manylinux.as_ref()
    }

    /// Each folder of the entries with what the user calls it, innermost first.
    fn folder_names(&self) -> Vec<(Text, Text)> {
        let Some(folder) = self.folder.as_deref().filter(|&folder| folder != b"/") else { return Vec::new() };
        let name = self.name.0.strip_suffix(b"/").unwrap_or(&self.name.0);
        let below = |top: &[u8], path: &[u8]| if path.is_empty() { top.to_vec() } else { join_path(top, path) };
        let rename =
            |(path, own): (&Path, String)| (below(folder, path.as_os_str().as_bytes()), below(name, own.as_bytes()));
        match self.unpacked.as_ref().and_then(|unpacked| unpacked.wheel.as_ref()) {
            Some(wheel) => wheel.folders().map(rename).into(),
            None => vec![(folder.to_vec(), name.to_vec())],
        }
    }

    /// Whether a pattern matches any run of components of the path that reports give the file.
    pub fn is_matched(&self, entry: &Entry, patterns: &[OsString]) -> bool {
        let mut runs = patterns.iter().map(|it| plain_path(it.as_bytes())).filter(|run| !run.is_empty());
        runs.any(|run| {
            let mut path = entry.path.clone();
            self.folder_names().iter().for_each(|(folder, name)| replace(&mut path, folder, name));
            [text!["*", run], text!["*", run, "/*"]].iter().any(|pattern| matches_file(pattern, &plain_path(&path)))
        })
    }

    /// A report on the host, if it would not even start.
    pub fn faults_of_host(&self) -> Option<Report> {
        let host = self.context.host.as_ref()?;
        let (settings, path) = (Rc::clone(&host.settings), host.file().path());
        let mut again = self.context.target.launch(settings, &host.settings.files, path).ok()?;
        Some(Report::of(&mut again, self.rules(false))).filter(|report| !report.ok)
    }

    /// Calls the folder what the user called it, and a zip file's temporary folder by the file's name.
    pub fn rename(&self, reports: &mut [Report]) {
        let is_zip = self.unpacked.is_some();
        // Inside a root, a path has its own meaning.
        if !is_zip && self.context.target.root.is_some() {
            return;
        }
        for (folder, name) in &self.folder_names() {
            reports.iter_mut().flat_map(Report::names).for_each(|text| replace(text, folder, name));
            // A command needs the whole path, if that lasts.
            let fixes = reports.iter_mut().flat_map(Report::findings).filter_map(|finding| finding.fix.as_mut());
            fixes.filter(|_| is_zip).for_each(|fix| replace(&mut fix.0, folder, &shell_word(name)));
        }
    }
}

/// Replaces `folder` where a path begins with it.
fn replace(text: &mut Text, folder: &[u8], name: &[u8]) {
    let (mut at, is_boundary) = (0, |byte: Option<&u8>| byte.is_none_or(|byte| b" ,:=()'".contains(byte)));
    while at < text.len() {
        let after = text.get(at + folder.len());
        let starts_path = text[at..].starts_with(folder) && is_boundary(text[..at].last());
        if starts_path && (after == Some(&b'/') || is_boundary(after)) {
            text.splice(at..at + folder.len(), name.iter().copied());
            at += name.len();
        }
        at += 1;
    }
}
