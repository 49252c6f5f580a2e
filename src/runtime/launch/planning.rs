//! Making the plan from what the kernel has left on the stack.

use alloc::boxed::Box;
use core::ffi::CStr;

use super::program;
use crate::explain::printable;
use crate::glibc::secure;
use crate::memory::{self, Mapping};
use crate::plan::{Plan, System, split_variable};
use crate::release::Release;
use crate::runtime::cli::{self, CommandLine};
use crate::runtime::redirect::start_script;
use crate::runtime::state::placers::is_randomized;
use crate::search::Extensions;
use crate::sys::file::{FileSystem, read_link};
use crate::sys::process::{FAILURE, exit, print, print_error};
use crate::sys::sandbox;
use crate::sys::stack::InitialStack;
use crate::text::lasting;
use crate::trace::{self, Event, Stage, Topics};
use crate::{arch, text};

/// glibc's status for a listing that is asked of a program in secure mode.
const REFUSED_IN_SECURE_MODE: i32 = 5;
const FILES: &FileSystem = &FileSystem::OWN;

/// Leaves the stack with the arguments and the environment that the program is to have.
#[inline(never)]
pub fn make_plan(stack: &mut InitialStack, loader: &Mapping) -> (&'static Plan, CommandLine) {
    let system = read_system(stack, loader);
    let (own_name, is_privileged) = (stack.arguments().next().map(CStr::to_bytes), system.is_privileged);
    let own_path = || read_link(b"/proc/self/exe").or_else(|| own_name.filter(|_| !is_privileged).map(<[u8]>::to_vec));
    let plan = Box::leak(Box::new(Plan::new(FILES, system, stack.variables(Plan::INITIALS), own_path)));
    if !plan.diagnostics.warnings.is_empty() {
        print_error(&plan.diagnostics.warnings);
    }
    plan.secure.inspect(|&rules| clean_environment(stack, rules));
    let is_explicit = stack.auxiliary(libc::AT_ENTRY) == Some(loader.address(loader.layout().outline.entry));
    let line = match is_explicit {
        false => CommandLine::default(),
        true if program::has_launcher_mark(loader) => enter_bundle(stack, plan),
        true => name_program(cli::read_command_line(own_name.unwrap_or(b"myld"), stack, plan), plan),
    };
    plan.read_profile(FILES).and_then(|()| plan.find_libc(FILES)).unwrap_or_else(|why| refuse(None, &why));
    plan.recall_newer_libraries();
    (plan, line)
}

/// This settles which system calls are made from now on.
fn read_system(stack: &InitialStack, loader: &Mapping) -> System {
    let extensions = Extensions::read(FILES);
    extensions.release.inspect(|release| release.put_in_force());
    System {
        user: stack.auxiliary(libc::AT_EUID).unwrap_or(0) as u32,
        is_privileged: stack.auxiliary(libc::AT_SECURE).is_some_and(|flag| flag != 0),
        extensions,
        platform: stack.auxiliary_string(libc::AT_PLATFORM).map(|name| name.to_bytes().to_vec()),
        has_vdso: stack.auxiliary(libc::AT_SYSINFO_EHDR).is_some(),
        // An image made without randomization, as in a debugger, would give known addresses to all later launches.
        // And valgrind aborts if a library's data is not mapped from its own file.
        allows_images: is_randomized(stack) && !arch::valgrind::is_running(),
        maps_low: loader.bias() < arch::USUAL_MAPPINGS_START,
    }
}

#[cold]
fn clean_environment(stack: &mut InitialStack, rules: Release) {
    stack.filter_variables(|variable| match split_variable(variable.to_bytes()) {
        (b"GLIBC_TUNABLES", Some(list)) => Some(lasting(&secure::inherited_tunables(list, rules)?)),
        (name, _) => (!secure::removes(name, rules)).then_some(variable),
    });
}

/// Returns the command line that a launcher stands for.
#[cold]
#[inline(never)]
fn enter_bundle(stack: &InitialStack, plan: &mut Plan) -> CommandLine {
    let given = stack.auxiliary_string(libc::AT_EXECFN).map_or(&b""[..], CStr::to_bytes);
    let path = read_link(b"/proc/self/exe").or_else(|| FILES.real_path(given));
    let own_name = path.unwrap_or_else(|| refuse(Some(given), b"cannot find its own path")).leak();
    let entered = plan.enter_bundle(FILES, own_name).and_then(|()| start_script(plan, own_name, stack));
    entered.unwrap_or_else(|why| refuse(Some(own_name), &why));
    CommandLine { own_name, program: plan.program.as_deref().map(lasting), ..CommandLine::default() }
}

fn name_program(mut line: CommandLine, plan: &mut Plan) -> CommandLine {
    if let Some(carried) = plan.carried.as_ref().filter(|_| line.program.is_some()) {
        let resolved = read_link(&text!["/proc/self/fd/", carried.descriptor as u64]);
        line.program = resolved.as_deref().map(lasting).or(line.program);
    }
    let Some(path) = line.program.map(CStr::to_bytes) else { return line };
    plan.name_program(FILES, line.own_name, path);
    if plan.action.only_records() {
        plan.enter_bundle_to_record(FILES).unwrap_or_else(|why| refuse(Some(path), &why));
        line.program = plan.program.as_deref().map(lasting);
    }
    line
}

#[cold]
fn refuse(file: Option<&[u8]>, why: &[u8]) -> ! {
    print_error(&text!["myld: ", file.map(|file| text![printable(file), ": "]), why, "\n"]);
    exit(FAILURE)
}

/// Puts into force what the plan says about the whole process.
pub fn put_in_force(plan: &Plan, stack: &InitialStack) {
    let diagnostics = &plan.diagnostics;
    if diagnostics.debug.contains(Topics::HELP) {
        cli::succeed(&Topics::help());
    }
    if plan.is_secure() {
        program::occupy_standard_streams();
        if !plan.action.links() {
            exit(REFUSED_IN_SECURE_MODE);
        }
    }
    if plan.chooses_cache() {
        sandbox::consent();
    }
    if plan.huge_code {
        memory::read_large_code_as_huge_pages();
    }
    if diagnostics.show_auxv {
        print(&cli::auxiliary_vector(stack));
    }
    trace::start(diagnostics.debug, diagnostics.debug_output.as_deref(), diagnostics.trace_file.as_deref());
    trace::emit(Event::Begin { stage: Stage::Launch, file: stack.arguments().next().map(CStr::to_bytes) });
}
