//! The bundle's programs, under the paths and names by which they know themselves and each other.

use alloc::vec::Vec;
use core::ffi::CStr;

use crate::runtime::cli::command::{Command, DEFAULT_PATH, in_path, script_line};
use crate::runtime::redirect::overlay::{host, is_system, real_program};
use crate::search::bundle::{Bundle, key};
use crate::sys::file::{FileSystem, read_link};
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Text, items, join_path, plain_path, split_path};

const FILES: FileSystem = FileSystem::OWN;
/// An interpreter has its script's path among this many arguments, even after `env -S`.
const LEADING_ARGUMENTS: usize = 8;

pub struct Programs {
    bundle: &'static Bundle<'static>,
    launcher: Text,
    /// What the last component may be of a path that leads to that launcher, or to a script's.
    names: Vec<Text>,
    /// PATH, as it was at launch.
    search_path: Text,
}

impl Programs {
    pub fn new(bundle: &'static Bundle, launcher: Text, stack: &InitialStack) -> Programs {
        let scripts = bundle.values(key::SCRIPT);
        let arguments = stack.arguments().take(if scripts.clone().next().is_some() { LEADING_ARGUMENTS } else { 1 });
        let given = arguments.chain(stack.auxiliary_string(libc::AT_EXECFN)).map(CStr::to_bytes);
        let mut names = alloc::vec![text!["exe"], split_path(&launcher).1.to_vec()];
        for path in given.chain(scripts) {
            names.push(split_path(path).1.to_vec());
        }
        let search_path =
            stack.variables(b"P").find_map(|it| it.strip_prefix(b"PATH=")).unwrap_or(DEFAULT_PATH).to_vec();
        Programs { bundle, launcher, names, search_path }
    }

    /// The file to read for `path`, if that leads to this process's launcher or to a script's.
    pub fn own_file(&self, path: &[u8]) -> Option<Text> {
        self.names.iter().find(|name| *name == split_path(path).1)?;
        let real = FILES.real_path(path).filter(|real| *real == self.launcher || self.bundle.is_script(real))?;
        Some(contents(self.bundle, real, false))
    }

    /// The bundle's program that counts as being at `path`, though that is not included. Whoever is about to start
    /// one gives the PATH of its environment.
    pub fn helper(&self, path: &[u8], starter: Option<&[u8]>) -> Option<Text> {
        if let Some(program) = self.bundle.program_at(path) {
            return ((starter.is_some() && is_system(path)) || !host::has(path)).then_some(program);
        }
        // A search that has found nothing else finds it in the last folder.
        let (folder, name) = split_path(path);
        let lists = [&self.search_path, DEFAULT_PATH, starter.unwrap_or(DEFAULT_PATH)];
        let last = |list| items(list, b":").filter(|folder| folder.starts_with(b"/")).last();
        let list = lists.into_iter().find(|list| last(list).is_some_and(|last| plain_path(last) == folder))?;
        let is_lacking = |list| in_path(name, Some(list)).next().is_none();
        by_name(self.bundle, name).filter(|_| !host::has(path) && is_lacking(list) && is_lacking(&self.search_path))
    }
}

/// What a reader is to get for this file of the bundle's: the real program, if it is a launcher.
pub fn contents(bundle: &Bundle, file: Text, follows_link: bool) -> Text {
    let target = follows_link.then(|| read_link(&file)).flatten();
    let file = target.map(|target| plain_path(&join_path(split_path(&file).0, &target))).unwrap_or(file);
    match bundle.is_script(&file) {
        true => Bundle::script_of(&file),
        false => real_program(file),
    }
}

/// The command that a script's `#!` line stands for, if the bundle has its interpreter. The kernel would start the
/// host's. `name` is what the interpreter is to know the script by.
pub fn interpreter(bundle: &Bundle, script: &[u8], name: &[u8]) -> Option<Command> {
    let find = |name: &[u8]| if name.contains(&b'/') { bundle.program_at(name) } else { by_name(bundle, name) };
    let Command { path, mut words } = Command::of_line(&script_line(&FILES, script)?, &find);
    let is_found = || by_name(bundle, split_path(&path).1).filter(|found| *found == path);
    let path = bundle.program_at(&plain_path(&path)).or_else(is_found)?;
    // Python looks for its library from there.
    words[0].clone_from(&path);
    // A static interpreter sees only real files.
    words.push(if host::has(&Bundle::program_of(&path)) { name } else { script }.to_vec());
    Some(Command { path, words })
}

fn by_name(bundle: &Bundle, name: &[u8]) -> Option<Text> {
    let path = bundle.path(&join_path(Bundle::PROGRAMS, name));
    in_path(&path, None).next().filter(|_| !name.starts_with(b"."))
}
