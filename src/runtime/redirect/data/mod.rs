//! A bundle's programs find its data files at the paths that those had. Variables that told each library where to look
//! would reach the host's programs, so libc's functions that take a path are detoured. `overlay` has the rules.

mod descriptors;
mod functions;
mod libc_calls;
mod listings;
mod route;

use alloc::vec::Vec;

use self::descriptors::Seen;
use self::functions::{FUNCTIONS, Function};
use self::libc_calls::{LibcCalls, call_with};
use super::overlay::{Journal, Overlay};
use crate::arch::detours::{CallArguments, Handler, Next};
use crate::error::Result;
use crate::limits;
use crate::object::Object;
use crate::runtime::abi::bytes;
use crate::runtime::redirect::detour::{self, Detour};
use crate::runtime::state::process::process;
use crate::search::bundle::Bundle;
use crate::sys::Errno;
use crate::sys::file::FileSystem;
use crate::sys::process::die;
use crate::sys::shared::Once;
use crate::text;
use crate::text::Text;

static DATA: Once<DataFiles> = Once::empty();

struct DataFiles {
    overlay: Overlay,
    libc: LibcCalls,
    detours: Vec<Detour<Function>>,
}

/// # Safety
/// As for [`detour::install`].
#[inline(never)]
pub unsafe fn detour(bundle: &'static Bundle, libc: &Object) -> Result<()> {
    let folders = &process().plan.folders;
    let journal = Journal::new(bundle.root, folders.xdg_data.as_deref(), folders.home.as_deref());
    let Some(overlay) = Overlay::of(bundle, journal) else { return Ok(()) };
    let calls = LibcCalls::of(libc).unwrap_or_else(|| die("the bundle's libc lacks a standard function"));
    // SAFETY: as the caller promises.
    let detours = unsafe { detour::install::<DataFiles, _>(libc, FUNCTIONS) }?;
    DATA.get_or_init(|| DataFiles { overlay, libc: calls, detours });
    Ok(())
}

impl Handler for DataFiles {
    unsafe extern "C" fn divert(number: usize, arguments: &mut CallArguments) -> Next {
        let found = DATA.get().and_then(|data| Some((data, *data.detours.get(number)?)));
        let (data, Detour { call, original }) = found.unwrap_or_else(|| die("an unknown detour was called"));
        let registers @ [first, second, ..] = arguments.registers;
        // SAFETY: `call` says what the function's arguments are.
        let answer = unsafe {
            match call {
                Function::Files(operands, returns) => return route::call(data, original, registers, operands, returns),
                Function::RealPath { takes_buffer } => data.real_path(bytes(first as *const _)).map(|path| {
                    if !takes_buffer || second == 0 {
                        return data.libc.duplicate(&path);
                    }
                    (second as *mut u8).copy_from_nonoverlapping(text![path, "\0"].as_ptr(), path.len() + 1);
                    second
                }),
                Function::ChangeFolder { by_descriptor } => {
                    let entered = match by_descriptor {
                        true => data.enter(first as i32, b""),
                        false => bytes(first as *const _)
                            .filter(|path| !path.is_empty())
                            .and_then(|path| data.enter(libc::AT_FDCWD, path)),
                    };
                    entered.map(|entered| {
                        entered.inspect_err(|&errno| data.libc.set_errno(errno)).map_or(u64::MAX, |()| 0)
                    })
                }
                Function::ListDescriptor => data.locate(first as i32, b"").map(|Seen { path, is_lent }| {
                    let stream = call_with(original, first);
                    (stream != 0).then(|| listings::open(&data.overlay, &data.libc, stream, &path, is_lent));
                    stream
                }),
                Function::NextEntry => {
                    listings::find(first).map(|it| it.next(&data.overlay, |stream| call_with(original, stream)))
                }
                Function::Rewind => listings::find(first).map(|listing| {
                    call_with(original, listing.own_stream());
                    call_with(original, first)
                }),
                Function::CloseListing => {
                    listings::close(&data.libc, first);
                    None
                }
            }
        };
        answer.map_or(Next::jump_to(original), Next::return_with)
    }
}

impl DataFiles {
    fn locate(&self, start: i32, path: &[u8]) -> Option<Seen> {
        let seen = descriptors::locate(&self.overlay, start, path, false).ok()??;
        Some(self.overlay.resolve(&seen.path, true).map_or(seen, |path| Seen { path, is_lent: true }))
    }

    /// Makes the host's side of an included folder the working folder, and fails where the user may have none. In the
    /// bundle's side, `getcwd` and child processes would lead writes into the bundle.
    fn enter(&self, start: i32, given: &[u8]) -> Option<Result<(), Errno>> {
        // Without /proc there is no telling which folder a lent descriptor stands for.
        if given.is_empty() && descriptors::locate(&self.overlay, start, given, true).is_err() {
            return Some(Err(Errno::ACCESS));
        }
        let Seen { path, is_lent } = self.locate(start, given)?;
        let is_needed = is_lent || (self.overlay.covers(&path) && FileSystem::OWN.status(given).is_err());
        match is_needed && self.overlay.provide_folder(&path) {
            true => Some(rustix::process::chdir(&path[..])),
            false => (is_lent && given.is_empty()).then_some(Err(Errno::ACCESS)),
        }
    }

    /// The answer for a file that the bundle provides. It never leads into the bundle, as programs go on to write there.
    fn real_path(&self, given: Option<&[u8]>) -> Option<Text> {
        let Seen { path, is_lent } = self.locate(libc::AT_FDCWD, given.filter(|given| !given.is_empty())?)?;
        let source = self.overlay.source(&path).or_else(|| is_lent.then(|| path.clone()))?;
        let real = FileSystem::OWN.real_path(&source).filter(|real| FileSystem::OWN.status(real).is_ok())?;
        let seen = if self.overlay.is_in_bundle(&real) { self.overlay.original(&real).unwrap_or(path) } else { real };
        (seen.len() < limits::PATH).then_some(seen)
    }
}
