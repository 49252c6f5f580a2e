//! What a command's name stands for: a file in PATH, and perhaps the interpreters that `#!` lines put before it.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rustix::fs::{Access, FileType, access};

use crate::error::{Cause, Error};
use crate::sys::Errno;
use crate::sys::file::FileSystem;
use crate::text;
use crate::text::{Text, items, join_path, split_path};

/// The kernel's limits: how much of a `#!` line it reads, and how many scripts may interpret each other.
pub const LONGEST_LINE: usize = 256;
pub const MOST_SCRIPTS: usize = 5;
pub const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

pub struct Command {
    pub path: Text,
    /// The first is `argv[0]`.
    pub words: Vec<Text>,
}

impl Command {
    /// Puts each script's interpreter before it, as the kernel does.
    pub fn without_scripts(mut self, search_path: Option<&[u8]>) -> Result<Command, Box<Error>> {
        for _ in 0..=MOST_SCRIPTS {
            let Some(line) = script_line(&FileSystem::OWN, &self.path) else { return Ok(self) };
            let mut interpreter = Command::of_line(&line, &|name| in_path(name, search_path).next());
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

    /// `env NAME` stands for that command, if `find` gives its path: it is the one that the user wants to run.
    pub fn of_line(line: &[u8], find: &dyn Fn(&[u8]) -> Option<Text>) -> Command {
        let (program, argument) = split_script_line(line);
        let is_plain = |byte: &u8| !b"\\'\"$#".contains(byte);
        let words: Vec<Text> = match argument.strip_prefix(b"-S") {
            Some(list) if list.iter().all(is_plain) => items(list, b" \t").map(<[u8]>::to_vec).collect(),
            _ => alloc::vec![argument.to_vec()],
        };
        let is_command = |word: &&Text| split_path(program).1 == b"env" && !word.starts_with(b"-");
        if let Some(path) = words.first().filter(is_command).and_then(|name| find(name)) {
            return Command { path, words };
        }
        let words = [program, argument].into_iter().filter(|word| !word.is_empty()).map(<[u8]>::to_vec).collect();
        Command { path: if program.contains(&b'/') { program.to_vec() } else { join_path(b".", program) }, words }
    }
}

/// What follows a script's `#!`.
pub fn script_line(files: &FileSystem, path: &[u8]) -> Option<Text> {
    let mut start = [0; LONGEST_LINE];
    files.open(path).ok()?.read_at(&mut start, 0).ok()?;
    let mut line = start.strip_prefix(b"#!")?.split(|byte| b"\n\0".contains(byte)).next()?;
    // Not `trim_ascii`: to the kernel, a carriage return is part of the name.
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = line {
        line = rest;
    }
    (!line.is_empty()).then(|| line.to_vec())
}

/// The interpreter, and its one argument, which may be empty.
pub fn split_script_line(line: &[u8]) -> (&[u8], &[u8]) {
    let is_blank = |byte: &u8| b" \t".contains(byte);
    let (program, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    (program, &rest[rest.iter().take_while(|byte| is_blank(byte)).count()..])
}

/// Each executable file that `name` may stand for, best first. A name with a slash is not searched for.
pub fn in_path(name: &[u8], search_path: Option<&[u8]>) -> impl Iterator<Item = Text> {
    let is_path = name.contains(&b'/');
    let folders = search_path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':').filter(move |_| !is_path);
    let paths = folders.map(|folder| join_path(if folder.is_empty() { b"." } else { folder }, name));
    paths.chain(is_path.then(|| name.to_vec())).filter(|path| {
        FileSystem::OWN.status(path).is_ok_and(|it| it.kind == FileType::RegularFile)
            && access(&path[..], Access::EXEC_OK).is_ok()
    })
}
