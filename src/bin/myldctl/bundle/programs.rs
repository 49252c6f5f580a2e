//! The programs and scripts that are named, and the interpreters of those scripts.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use myld::elf::dynamic::DT_NEEDED;
use myld::object::Role;
use myld::release::Release;
use myld::runtime::command::{Command, MOST_SCRIPTS, script_line};
use myld::search::bundle::{Bundle, key};
use myld::search::libc_set::LibcSet;
use myld::sys::file::FileSystem;
use myld::text;

use super::contents::{Contents, Kind};
use crate::inspect::Inspection;
use crate::output::Name;
use crate::paths::path_of;
use crate::target::Target;
use crate::{commands, system};

pub struct Program {
    /// In the bundle.
    pub place: PathBuf,
    /// Without symbolic links.
    pub path: PathBuf,
    /// As it was named or found in PATH.
    given: PathBuf,
    form: Form,
}

enum Form {
    Dynamic(Rc<Inspection>),
    Static,
    /// With its interpreter's path or name.
    Script(PathBuf),
}

pub fn find_all(names: &[PathBuf], libc: Option<Release>) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for name in names {
        let found = find_with_interpreters(name, &Target::on_libc(libc));
        programs.extend(found.with_context(|| format!("cannot bundle {}", Name::of_path(name)))?);
    }
    Ok(programs)
}

fn find_with_interpreters(name: &Path, target: &Target) -> Result<Vec<Program>> {
    let mut programs = vec![Program::find(name, target)?];
    while let Some(Form::Script(interpreter)) = programs.last().map(|last| &last.form) {
        ensure!(programs.len() <= MOST_SCRIPTS, "too many scripts interpret each other");
        let found = Program::find(interpreter, target);
        programs.push(found.with_context(|| format!("its interpreter is {}", Name::of_path(interpreter)))?);
    }
    Ok(programs)
}

impl Program {
    fn find(name: &Path, target: &Target) -> Result<Program> {
        let given = commands::find(name)?;
        let path = given.canonicalize()?;
        let place = path_of(Bundle::PROGRAMS).join(given.file_name().unwrap_or_default());
        Ok(Program { place, form: Form::of(&path, target)?, path, given: std::path::absolute(given)? })
    }

    pub fn inspection(&self) -> Option<&Rc<Inspection>> {
        if let Form::Dynamic(inspection) = &self.form { Some(inspection) } else { None }
    }

    pub fn added_libc(&self) -> Option<&'static LibcSet> {
        self.inspection()?.settings.added_libc()
    }

    /// Adds its file, and the paths by which others may start it.
    pub fn add_to(&self, contents: &mut Contents) -> Result<()> {
        let place = self.place.as_os_str().as_bytes();
        let kind = match self.form {
            Form::Dynamic(_) => Kind::Program,
            Form::Static => Kind::File,
            Form::Script(_) => contents.manifest.add(key::SCRIPT, place).map(|()| Kind::Script)?,
        };
        contents.put(self.place.clone(), &self.path, kind)?;
        let folder = self.given.parent().context("it is in no folder")?.canonicalize()?;
        for path in [&self.given, &folder.join(self.place.file_name().unwrap_or_default()), &self.path] {
            // /bin is /usr/bin on most systems.
            let twin = path.strip_prefix("/usr").ok().map(|rest| Path::new("/").join(rest));
            for path in twin.iter().filter(|twin| twin.canonicalize().is_ok_and(|it| it == self.path)).chain([path]) {
                contents
                    .manifest
                    .add(key::PROGRAM, &text![place, " ", text::plain_path(path.as_os_str().as_bytes())])?;
            }
        }
        Ok(())
    }
}

impl Form {
    fn of(path: &Path, target: &Target) -> Result<Form> {
        if let Some(line) = script_line(&FileSystem::OWN, path.as_os_str().as_bytes()) {
            let interpreter = Command::of_line(&line, &|word| (!word.contains(&b'=')).then(|| word.to_vec())).path;
            if interpreter.contains(&b'/') && !interpreter.starts_with(b"/") {
                bail!("the path of its interpreter, {}, depends on the working folder", Name(interpreter));
            }
            return Ok(Form::Script(path_of(&interpreter).into()));
        }
        // An inspection explains what is wrong with a file.
        let explained = |error| target.inspect(path).err().unwrap_or(error);
        let object = system::map_file(path, Role::Program).map_err(explained)?;
        ensure!(object.layout().has_entry_point(), "it is a library: add it with --include");
        if object.interpreter().is_none() && object.dynamic().position(DT_NEEDED).is_none() {
            return Ok(Form::Static);
        }
        let inspection = target.inspect(path)?;
        ensure!(inspection.libc().is_some(), "it is not linked with glibc");
        Ok(Form::Dynamic(inspection.into()))
    }
}
