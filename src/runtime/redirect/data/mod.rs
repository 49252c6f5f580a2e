//! A bundle's programs find its files at the paths that those had. Variables that told each library where to look would
//! reach the host's programs, so libc's system calls are given other paths. `overlay` has the rules.

mod descriptors;
mod folders;
mod listings;
mod programs;
mod route;
mod start;

use self::programs::Programs;
pub use self::start::start_script;
use super::hook;
use super::overlay::{Journal, Overlay};
use crate::arch::call_sites::{Reply, Supervisor, SystemCall};
use crate::error::{Error, Result};
use crate::glibc::file_calls::{FileCall, Name};
use crate::memory::MapError;
use crate::object::Object;
use crate::plan::launcher_beside;
use crate::runtime::load::commit::ADAPT_LIBC;
use crate::runtime::state::process::process;
use crate::search::bundle::{Bundle, key};
use crate::sys::Errno;
use crate::sys::shared::Once;
use crate::sys::stack::InitialStack;
use crate::text;

static FILES: Once<BundledFiles> = Once::empty();

struct BundledFiles {
    overlay: Overlay,
    programs: Programs,
    /// The path of the table that names libc's converters, if that libc is the bundle's.
    character_sets: Option<&'static [u8]>,
}

#[inline(never)]
pub fn begin(bundle: &'static Bundle, stack: &InitialStack, program: &Object) {
    let folders = &process().plan.folders;
    let journal = Journal::new(bundle.root, folders.xdg_data.as_deref(), folders.home.as_deref());
    let programs = Programs::new(bundle, launcher_beside(program.path()).unwrap_or_default(), stack);
    let table = bundle.values(key::GCONV).find_map(|line| line.splitn(2, |&byte| byte == b' ').nth(1));
    let character_sets = table.filter(|table| !bundle.is_hosts_converter(table));
    FILES.get_or_init(|| BundledFiles { overlay: Overlay::of(bundle, journal), programs, character_sets });
    ADAPT_LIBC.get_or_init(|| take_over);
}

/// # Safety
/// As for [`hook::install`].
#[inline(never)]
pub unsafe fn take_over(libc: &Object) -> Result<()> {
    // SAFETY: as the caller promises.
    let hooked = unsafe { hook::install::<BundledFiles>(libc) };
    hooked.map_err(|errno| Error::of(libc, MapError::Segment(errno)))
}

impl Supervisor for BundledFiles {
    unsafe extern "C" fn reply(call: &SystemCall) -> Reply {
        // SAFETY: the table says what the call's arguments are.
        FileCall::of(call.number).and_then(|kind| unsafe { FILES.get()?.answer(kind, call) }).into()
    }
}

impl BundledFiles {
    /// The call's result. `None` if it can go ahead as it is.
    #[inline(never)]
    unsafe fn answer(&self, kind: FileCall, call: &SystemCall) -> Option<isize> {
        let (overlay, [first, second, third, ..]) = (&self.overlay, call.arguments);
        // SAFETY: `kind` describes the call, and so which argument is a buffer and which its size.
        unsafe {
            match kind {
                FileCall::One(name, usage) => route::make(self, call, &[(name, usage)]),
                FileCall::Two(operands) => route::make(self, call, &operands),
                FileCall::Execute(name) => start::start(self, call, name).map(failure),
                FileCall::ChangeFolder(name) => {
                    let (start, given) = route::named(call, name);
                    let is_valid = if matches!(name, Name::Path(_)) { !given.is_empty() } else { start >= 0 };
                    is_valid.then(|| folders::enter(overlay, start, given))?.map(|it| it.map_or_else(failure, |()| 0))
                }
                FileCall::WorkingFolder => folders::current(overlay).map(|it| fill(first, second, &text![it, "\0"])),
                FileCall::List => {
                    let (descriptor, size) = (descriptors::borrow(first as i32)?, u64::from(third as u32));
                    let folder = descriptors::locate(overlay, first as i32, b"", false).ok()??.path;
                    let records =
                        overlay.covers(&folder).then(|| listings::next(overlay, descriptor, &folder, size as usize))?;
                    Some(records.map_or_else(failure, |records| fill(second, size, &records)))
                }
            }
        }
    }
}

/// What the kernel returns for it.
fn failure(errno: Errno) -> isize {
    -errno.raw_os_error() as isize
}

/// # Safety
/// `buffer` must be null, or have `size` bytes.
unsafe fn fill(buffer: u64, size: u64, answer: &[u8]) -> isize {
    match buffer {
        _ if answer.len() as u64 > size => failure(Errno::RANGE),
        0 => failure(Errno::FAULT),
        _ => {
            // SAFETY: as the caller promises.
            unsafe { answer.as_ptr().copy_to(buffer as *mut u8, answer.len()) };
            answer.len() as isize
        }
    }
}
