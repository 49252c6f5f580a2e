//! A bundle's `bin/NAME` is a marked copy of myld. It takes no options, and starts the program that lies beside it.

use alloc::boxed::Box;
use core::ffi::CStr;
use core::iter::successors;
use core::mem::offset_of;

use super::command_line::CommandLine;
use crate::elf::layout::Header;
use crate::elf::{Contents, Span};
use crate::explain::printable;
use crate::glibc::profile::learned::read_text;
use crate::memory::Mapping;
use crate::runtime::state::config::Config;
use crate::search::bundle::Bundle;
use crate::sys::file::{FileSystem, read_link};
use crate::sys::process::{FAILURE, exit, print_error};
use crate::sys::stack::InitialStack;
use crate::text;
use crate::text::{Piece, lasting, split_path};

const FILES: FileSystem = FileSystem::OWN;

pub fn is_launcher(file: &Mapping) -> bool {
    let flags = Span { start: offset_of!(Header, e_flags) as u64, size: 4 };
    file.bytes(flags) == Some(&Bundle::LAUNCHER_FLAGS.to_le_bytes())
}

/// Returns the launcher's path, and the command line that it stands for. The stack stays as it is.
#[cold]
#[inline(never)]
pub fn enter(stack: &InitialStack, config: &mut Config) -> (&'static [u8], CommandLine) {
    let given = stack.auxiliary_string(libc::AT_EXECFN).map_or(&b""[..], CStr::to_bytes);
    if config.secure {
        // A hard link to it would choose the program.
        refuse(given, &"a bundle's program cannot run with raised privileges");
    }
    let path = read_link(b"/proc/self/exe").or_else(|| FILES.real_path(given));
    let path = &*path.unwrap_or_else(|| refuse(given, &"cannot find its own path")).leak();
    let parent = |path: &&'static [u8]| Some(&path[..path.iter().rposition(|&byte| byte == b'/')?]);
    let bundle = successors(parent(&path), parent).find_map(read).unwrap_or_else(|| {
        refuse(
            path,
            &text!["no folder above it has ", Bundle::MANIFEST, "; copy the whole bundle, or link to this file"],
        )
    });
    adopt(bundle, config);
    (path, CommandLine { program: Some(lasting(&Bundle::program_of(path))), ..CommandLine::default() })
}

/// Closures that are built into a bundle's own folder are for its launchers.
#[cold]
pub fn adopt_for_prebuilding(config: &mut Config) {
    let Some((root, Bundle::FOLDER)) = config.prebuild.map(split_path) else { return };
    read(root).into_iter().for_each(|bundle| adopt(bundle, config));
}

fn read(root: &'static [u8]) -> Option<Bundle<'static>> {
    let manifest = read_text(&FILES.open(&text![root, "/", Bundle::MANIFEST]).ok()?).ok()?.leak();
    Some(Bundle { root, manifest })
}

fn adopt(bundle: Bundle<'static>, config: &mut Config) {
    config.prebuilt_folder = Some(bundle.path(Bundle::FOLDER).leak());
    config.libc_profile = Some(bundle.path(Bundle::PROFILE).leak());
    // Another loader would take the host's libraries.
    config.strict = true;
    config.bundle = Some(Box::leak(bundle.into()));
}

fn refuse(launcher: &[u8], why: &dyn Piece) -> ! {
    print_error(&text!["myld: ", printable(launcher), ": ", why, "\n"]);
    exit(FAILURE)
}
