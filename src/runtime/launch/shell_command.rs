//! `myld NAME` for a command in PATH, and `myld SCRIPT`. glibc's loader refuses both, so they are tried only once a
//! launch has failed. myld then starts again with the real program's path, which the cache can go by.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::CStr;

use rustix::fs::{FileType, Mode as Permissions};

use super::command_line::CommandLine;
use super::relaunch::lasting;
use crate::error::{Cause, Error};
use crate::runtime::state::config::{Config, Mode};
use crate::sys::Errno;
use crate::sys::file::FileSystem;
use crate::sys::process::execute;
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Text, items, join_path, split_path};

/// The kernel's limits: how much of a `#!` line it reads, and how many scripts may interpret each other.
const LONGEST_LINE: usize = 256;
const MOST_SCRIPTS: usize = 5;
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

pub struct Command {
    pub path: Text,
    /// The first is `argv[0]`.
    pub words: Vec<Text>,
}

/// Returns only if the program of `line`, which failed with `error`, is neither a command nor a script that can run.
#[cold]
pub fn start(config: &Config, stack: &InitialStack, line: &CommandLine, error: Box<Error>) -> Box<Error> {
    let applies = !config.secure && matches!(config.mode, Mode::Run | Mode::List);
    let Some(name) = line.program.map(CStr::to_bytes).filter(|_| applies) else { return error };
    let search_path = stack.variables(b"P").find_map(|it| it.strip_prefix(b"PATH="));
    // The search for a library may have ended at something else of that name, such as the folder /lib/python3.
    let in_path = if name.contains(&b'/') { None } else { find_command(name, search_path) };
    let may_be_script = matches!(error.cause, Cause::Malformed(_)) && !error.is_not_found();
    let Some(path) = in_path.or_else(|| may_be_script.then(|| error.file.clone())) else { return error };
    let mut command = Command { path, words: alloc::vec![name.to_vec()] };
    if config.mode == Mode::Run && !config.warm {
        command = match command.without_scripts(search_path) {
            Ok(command) => command,
            Err(error) => return error,
        };
    }
    if let Some(myld) = stack.auxiliary_string(libc::AT_EXECFN).filter(|_| command.path != error.file) {
        // An `--argv0` of the user's comes later, and so counts.
        let first = [myld, c"--argv0", lasting(&command.words[0])].into_iter().chain(line.options.iter().copied());
        let rest = command.words[1..].iter().map(|word| lasting(word)).chain(stack.arguments().skip(1));
        let words = first.chain([c"--", lasting(&command.path)]).chain(rest);
        let vector: Vec<usize> = words.map(|word| word.as_ptr() as usize).chain([0]).collect();
        execute(myld, vector.as_ptr() as usize, stack.environment_address() as usize);
    }
    error
}

impl Command {
    /// Puts each script's interpreter before it, as the kernel does.
    pub fn without_scripts(mut self, search_path: Option<&[u8]>) -> Result<Command, Box<Error>> {
        for _ in 0..=MOST_SCRIPTS {
            let Some(line) = first_line(&self.path) else { return Ok(self) };
            let mut interpreter = Command::of_line(&line, search_path);
            if let Err(errno) = FileSystem::OWN.status(&interpreter.path) {
                let mut error = Error::new(&interpreter.path, Cause::CannotOpen(errno));
                error.notes = text!["  it is the interpreter of ", crate::explain::printable(&self.path), "\n"];
                error.notes.extend(b"  fix: install it, or correct the script's first line\n");
                return Err(error);
            }
            self.words[0] = self.path;
            interpreter.words.append(&mut self.words);
            self = interpreter;
        }
        Err(Error::new(&self.path, Cause::CannotOpen(Errno::LOOP)))
    }

    /// `env NAME` stands for that command: it is the one that the user wants myld to load.
    fn of_line(line: &[u8], search_path: Option<&[u8]>) -> Command {
        let (program, argument) = line.split_at(line.iter().position(|it| b" \t".contains(it)).unwrap_or(line.len()));
        let argument = argument.trim_ascii_start();
        let is_plain = |byte: &u8| !b"\\'\"$#".contains(byte);
        let words: Vec<Text> = match argument.strip_prefix(b"-S") {
            Some(list) if list.iter().all(is_plain) => items(list, b" \t").map(<[u8]>::to_vec).collect(),
            _ => alloc::vec![argument.to_vec()],
        };
        let is_command = |word: &&Text| split_path(program).1 == b"env" && !word.starts_with(b"-");
        if let Some(path) = words.first().filter(is_command).and_then(|name| find_command(name, search_path)) {
            return Command { path, words };
        }
        let words = [program, argument].into_iter().filter(|word| !word.is_empty()).map(<[u8]>::to_vec).collect();
        Command { path: if program.contains(&b'/') { program.to_vec() } else { join_path(b".", program) }, words }
    }
}

/// What follows a script's `#!`.
fn first_line(path: &[u8]) -> Option<Text> {
    let mut start = [0; LONGEST_LINE];
    FileSystem::OWN.open(path).ok()?.read_at(&mut start, 0).ok()?;
    let mut line = start.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?;
    // Not `trim_ascii`: to the kernel, a carriage return is part of the name.
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = line {
        line = rest;
    }
    (!line.is_empty()).then(|| line.to_vec())
}

fn find_command(name: &[u8], search_path: Option<&[u8]>) -> Option<Text> {
    let can_run = |path: &Text| {
        let execute = Permissions::XUSR | Permissions::XGRP | Permissions::XOTH;
        FileSystem::OWN
            .status(path)
            .is_ok_and(|it| it.kind == FileType::RegularFile && it.permissions.intersects(execute))
    };
    if name.contains(&b'/') {
        return Some(name.to_vec()).filter(can_run);
    }
    let folders = search_path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':');
    folders.map(|folder| join_path(if folder.is_empty() { b"." } else { folder }, name)).find(can_run)
}
