//! The loader as a command: its options, what it prints in place of running a program, PATH and `#!`.

pub mod command;
mod help;
mod list_diagnostics;
pub mod listing;
mod options;
pub mod relaunch;
pub mod shell_command;

pub use help::auxiliary_vector;
pub use options::CommandLine;

use super::state::process::Process;
use crate::cache::data_files;
use crate::plan::{Action, Plan};
use crate::sys::process::{exit, print, print_error};
use crate::sys::stack::InitialStack;
use crate::text;
use crate::trace::Topics;

/// Adds the options to `plan`, and leaves the stack with the program's own arguments.
pub fn read_command_line(own_name: &'static [u8], stack: &mut InitialStack, plan: &mut Plan) -> CommandLine {
    let line = CommandLine::parse(stack.arguments(), plan).and_then(|line| match plan.action {
        _ if line.wants_version => succeed(&help::version()),
        Action::Help | Action::ListTunables | Action::ListDiagnostics => Ok(line),
        _ if line.helps.is_some_and(|launch| data_files::request_beside(launch).is_ok()) => exit(0),
        _ if line.helps.is_some() => Err(text!["the standard input is no list of data files"]),
        _ if line.program.is_some() || plan.diagnostics.debug.contains(Topics::HELP) => Ok(line),
        _ => Err(text!["missing program name"]),
    });
    let line = line.unwrap_or_else(|problem| {
        print_error(&help::misuse(own_name, &problem));
        exit(1)
    });
    stack.skip_arguments(line.consumed);
    CommandLine { own_name, ..line }
}

/// Returns only if the action needs a program.
#[inline]
pub fn describe_if_asked(process: &Process, stack: &InitialStack, line: &CommandLine) {
    match process.plan.action {
        Action::Help => succeed(&help::help(line.own_name, process)),
        Action::ListTunables => succeed(&help::tunables(process)),
        Action::ListDiagnostics => succeed(&list_diagnostics::list(process, stack)),
        _ => {}
    }
}

#[cold]
pub fn succeed(output: &[u8]) -> ! {
    print(output);
    exit(0)
}
