//! Programs and scripts whose interpreter is absent. The kernel says of those only that a file is not found.

use std::collections::HashSet;

use myld::explain::Notes;
use myld::graph::inspect_file;
use myld::object::{Identity, Role};
use myld::runtime::ChildProgram;
use myld::runtime::command::{MOST_SCRIPTS, script_line, split_script_line};
use myld::sys::Errno;
use myld::sys::file::FileSystem;
use myld::text;

use crate::finding::{Finding, Kind};
use crate::output::Name;

const FILES: &FileSystem = &FileSystem::OWN;

pub fn missing_among<'a>(executed: impl Iterator<Item = &'a [u8]>) -> Vec<Finding> {
    let mut seen = HashSet::new();
    let is_new = |path: &&[u8]| FILES.status(path).is_ok_and(|it| seen.insert((it.stamp.device, it.stamp.inode)));
    executed.filter(is_new).filter_map(missing_for).collect()
}

fn missing_for(executed: &[u8]) -> Option<Finding> {
    let mut file = executed.to_vec();
    for _ in 0..=MOST_SCRIPTS {
        let line = script_line(FILES, &file);
        let interpreter = match &line {
            Some(line) => split_script_line(line).0.to_vec(),
            None => inspect_file(FILES, &file, Identity::apart(Role::Program)).ok()?.interpreter()?.to_vec(),
        };
        // A relative one depends on the folder that the process was in.
        let is_judged = interpreter.starts_with(b"/");
        if is_judged && matches!(FILES.status(&interpreter), Err(Errno::NOENT | Errno::NOTDIR)) {
            let mut notes = Notes::advising(match line {
                Some(_) => text!["install it, or correct the script's first line"],
                None => text!["install the C library that it was built for, or use `patchelf --set-interpreter`"],
            });
            notes.tell(match ChildProgram::at(executed) {
                Some(_) => text!["myld has stood in for it, but the kernel alone would refuse to start the program"],
                None => text!["the kernel refuses to start it, and says only that a file is not found"],
            });
            let message = text!["the interpreter of ", file, " is missing: ", interpreter];
            let finding = Finding::new(Kind::MissingInterpreter, &interpreter, message).explained(notes);
            return Some(Finding { file: Name(file), ..finding });
        }
        file = line.filter(|_| is_judged).map(|_| interpreter)?;
    }
    None
}
