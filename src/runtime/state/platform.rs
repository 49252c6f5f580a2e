//! What can only be set up once the process's libc is known: its globals, and the first thread.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::process::{Process, process};
use crate::arch::page_size;
use crate::glibc::globals::Globals;
use crate::glibc::profile::Profile;
use crate::glibc::thread::ThreadArea;
use crate::glibc::tunables::Tunables;
use crate::sys::Errno;
use crate::sys::pages::{make_stack_executable, page_start};
use crate::sys::process::{die, print_error};
use crate::sys::shared::Once;
use crate::{text, tls};

/// What glibc's tunables for spare static TLS are by default.
const DEFAULT_OPTIONAL_TLS: u64 = 512;
const DEFAULT_NAMESPACES: u64 = 4;
const TLS_PER_NAMESPACE: u64 = 288;
/// The tunable that overrules what files say of executable stacks, and its two values that do.
const EXECUTABLE_STACKS: &str = "glibc.rtld.execstack";
const NEVER: u64 = 0;
const ALWAYS: u64 = 2;

static PLATFORM: Once<Platform> = Once::empty();

pub struct Platform {
    pub globals: Globals,
    pub tunables: Tunables,
    pub thread_area: ThreadArea,
    stacks_are_executable: AtomicBool,
}

pub fn if_started() -> Option<&'static Platform> {
    PLATFORM.get()
}

pub fn platform() -> &'static Platform {
    if_started().unwrap_or_else(|| {
        // Where there has been no launch at all, this ends the process with a better reason.
        process();
        die("called before libc was set up")
    })
}

impl Platform {
    /// Fixes the size of static TLS, and gives the calling thread, the only one, its thread pointer.
    #[inline(never)]
    pub fn start(
        process: &Process,
        profile: &'static Profile,
        auditors: usize,
        tls: &mut tls::TlsLayout,
    ) -> Result<&'static Platform, Errno> {
        let tunables = process.tunables(profile);
        tunables.warnings().iter().for_each(|warning| print_error(&text![format_args!("{warning}\n")]));
        let features = process.features(profile, &tunables);
        let globals = Globals::new(&process.exports, profile, &features, &process.auxiliary, &process.hooks);

        // The spare has glibc's size, since it is taken from every thread's stack. With auditors this happens at the
        // first one's load, so the others and the program's libc are yet to come.
        let number = |name, default| tunables.number(name).map_or(default, |it: u64| it.min(crate::limits::TLS_SIZE));
        let namespaces = number("glibc.rtld.nns", DEFAULT_NAMESPACES) + auditors as u64;
        tls.optional_room = number("glibc.rtld.optional_static_tls", DEFAULT_OPTIONAL_TLS);
        let spare = namespaces * TLS_PER_NAMESPACE + tls.optional_room;
        let use_rseq = tunables.number("glibc.pthread.rseq") != Some(0);
        let thread_area = ThreadArea::new(profile, &process.auxiliary, use_rseq, tls, spare);
        globals.set_static_tls(thread_area.static_size() as u64, thread_area.align as u64);
        thread_area.start_first(&globals, &process.exports, &process.auxiliary)?;
        let platform = Platform { globals, tunables, thread_area, stacks_are_executable: AtomicBool::new(false) };
        if platform.tunables.number(EXECUTABLE_STACKS) == Some(ALWAYS) {
            platform.make_stacks_executable(process)?;
        }
        Ok(PLATFORM.get_or_init(|| platform))
    }

    pub fn has_executable_stacks(&self) -> bool {
        self.stacks_are_executable.load(Relaxed)
    }

    /// For the first stack, those of the threads that exist, and those to come.
    pub fn make_stacks_executable(&self, process: &Process) -> Result<(), Errno> {
        if self.has_executable_stacks() {
            return Ok(());
        }
        if self.tunables.number(EXECUTABLE_STACKS) == Some(NEVER) {
            return Err(Errno::INVAL);
        }
        let top = page_start(process.exports.fixed.stack_end.load(Relaxed));
        make_stack_executable(top..top + page_size(), true)?;
        self.globals.set_stack_permissions(true);
        tls::with_registry(|registry| {
            let threads = registry.areas().map(|area| self.thread_area.descriptor(area));
            threads.filter(|it| !it.has_user_stack()).try_for_each(|it| make_stack_executable(it.stack(), false))
        })?;
        self.stacks_are_executable.store(true, Relaxed);
        Ok(())
    }
}
