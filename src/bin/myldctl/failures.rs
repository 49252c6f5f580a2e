//! The loads that failed in a traced command, also those that the program kept to itself.

use std::collections::HashMap;
use std::io::{self, Write};

use myld::explain::{Blame, enumerate};
use myld::sys::file::FileSystem;
use serde::{Deserialize, Serialize};

use crate::output::{FAULT, Name, count, paint};
use crate::packages::Packages;

#[derive(Deserialize)]
struct Line {
    event: String,
    pid: u32,
    stage: String,
    file: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    cause: String,
}

#[derive(Serialize)]
pub struct Failure {
    /// `launch` or `dlopen`.
    stage: String,
    /// The program, or what was passed to dlopen.
    file: String,
    /// Unknown in a process that has only forked.
    program: Option<String>,
    times: u64,
    /// glibc's line and the explanation.
    message: String,
    cause: String,
}

impl Failure {
    fn missing_library(&self) -> Option<&[u8]> {
        self.cause.strip_prefix(Blame::Missing.name()).filter(|name| !name.contains('/')).map(str::as_bytes)
    }
}

/// In the order in which each first happened.
pub fn in_trace(trace: &[u8]) -> Vec<Failure> {
    let (mut failures, mut programs, mut positions) = (Vec::<Failure>::new(), HashMap::new(), HashMap::new());
    let lines = trace.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Line>(line).ok());
    for Line { event, pid, stage, file, message, cause } in lines {
        if event == "begin" && stage == "launch" {
            programs.insert(pid, file);
        } else if event == "failed" {
            let at = *positions.entry((file.clone(), message.clone())).or_insert(failures.len());
            match failures.get_mut(at) {
                Some(known) => known.times += 1,
                None => {
                    let program = programs.get(&pid).cloned();
                    failures.push(Failure { stage, file, program, times: 1, message, cause });
                }
            }
        }
    }
    failures
}

/// One block for each cause.
pub fn write(out: &mut dyn Write, failures: &[Failure]) -> io::Result<()> {
    let (mut blocks, mut positions) = (Vec::<Vec<&Failure>>::new(), HashMap::new());
    for failure in failures {
        let cause = if failure.cause.is_empty() { &failure.message } else { &failure.cause };
        let at = *positions.entry(cause).or_insert(blocks.len());
        blocks.resize_with(blocks.len().max(at + 1), Vec::new);
        blocks[at].push(failure);
    }
    let packages = Packages::of(&FileSystem::OWN, failures.iter().filter_map(Failure::missing_library));
    blocks.iter().try_for_each(|block| write_block(out, block[0], &block[1..], &packages))
}

fn write_block(out: &mut dyn Write, first: &Failure, others: &[&Failure], packages: &Packages) -> io::Result<()> {
    let program = first.program.as_ref().filter(|_| first.stage != "launch");
    let program = program.map_or(String::new(), |program| format!(" in {}", Name::of(program)));
    let times = if first.times > 1 { format!(", {}", count(first.times as usize, "time")) } else { String::new() };
    writeln!(
        out,
        "{} {} of {}{program}{times}",
        paint(FAULT, "failed:"),
        Name::of(&first.stage),
        Name::of(&first.file)
    )?;
    first.message.lines().try_for_each(|line| writeln!(out, "  {}", Name::of(line)))?;
    if let Some(hint) = first.missing_library().and_then(|library| packages.hint(library)) {
        writeln!(out, "    {}", Name(hint))?;
    }
    let files: Vec<_> = others.iter().map(|other| other.file.clone().into_bytes()).collect();
    if files.is_empty() { Ok(()) } else { writeln!(out, "  for the same cause: {}", Name(enumerate(&files, 3))) }
}
