//! What the kernel leaves on a new process's stack: argc, then argv, the environment and the auxiliary vector.

use core::cell::Cell;
use core::ffi::{CStr, c_char};

pub struct InitialStack {
    /// From argc to the auxiliary vector's terminator. Removing entries leaves unused words at the end.
    words: &'static mut [u64],
    /// Where the auxiliary vector starts.
    auxiliary: usize,
    kernels_program: Cell<[u64; 3]>,
}

impl InitialStack {
    /// # Safety
    /// `pointer` must be the stack pointer that the process was entered with. Call this once.
    pub unsafe fn new(pointer: *mut u64) -> InitialStack {
        // SAFETY: the psABI (3.4.1) puts these null-terminated arrays here, and nothing else refers to them yet.
        unsafe {
            let mut end = *pointer as usize + 2;
            while *pointer.add(end) != 0 {
                end += 1;
            }
            let auxiliary = end + 1;
            end = auxiliary;
            while *pointer.add(end) != libc::AT_NULL {
                end += 2;
            }
            let words = core::slice::from_raw_parts_mut(pointer, end + 2);
            let stack = InitialStack { words, auxiliary, kernels_program: Cell::default() };
            let kinds = [libc::AT_PHDR, libc::AT_PHNUM, libc::AT_ENTRY];
            stack.kernels_program.set(kinds.map(|kind| stack.auxiliary(kind).unwrap_or(0)));
            stack
        }
    }

    /// AT_PHDR, AT_PHNUM and AT_ENTRY as the kernel gave them, whatever has been set since. Zeros once they
    /// have been taken.
    pub fn kernels_program(&self) -> [u64; 3] {
        self.kernels_program.get()
    }

    pub fn take_kernels_program(&self) -> [u64; 3] {
        self.kernels_program.take()
    }

    pub fn address(&self) -> u64 {
        self.words.as_ptr() as u64
    }

    pub fn argument_count(&self) -> usize {
        self.words[0] as usize
    }

    pub fn arguments_address(&self) -> u64 {
        self.address() + 8
    }

    pub fn environment_address(&self) -> u64 {
        self.address() + 8 * (self.argument_count() as u64 + 2)
    }

    pub fn auxiliary_address(&self) -> u64 {
        self.address() + 8 * self.auxiliary as u64
    }

    pub fn arguments(&self) -> impl Iterator<Item = &'static CStr> {
        self.words.iter().skip(1).take(self.argument_count()).map(|&address| string(address))
    }

    /// Each `NAME=value` whose first byte is one of `initials`; measuring all the others would be a waste.
    /// The borrow ends with the launch, since a program may overwrite them.
    pub fn variables(&self, initials: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        // SAFETY: each entry points at a string, which has at least its terminator.
        let wanted = |address: &&u64| initials.contains(unsafe { &*(**address as *const u8) });
        self.environment_words().iter().filter(wanted).map(|&address| string(address).to_bytes())
    }

    pub fn environment(&self) -> impl Iterator<Item = &[u8]> {
        self.environment_words().iter().map(|&address| string(address).to_bytes())
    }

    fn environment_words(&self) -> &[u64] {
        &self.words[self.argument_count() + 2..self.auxiliary - 1]
    }

    pub fn auxiliary_entries(&self) -> impl Iterator<Item = (u64, u64)> {
        let pairs = self.words[self.auxiliary..].chunks_exact(2).map(|pair| (pair[0], pair[1]));
        pairs.take_while(|&(kind, _)| kind != libc::AT_NULL)
    }

    pub fn auxiliary(&self, kind: u64) -> Option<u64> {
        self.auxiliary_entries().find(|entry| entry.0 == kind).map(|entry| entry.1)
    }

    /// AT_EXECFN, AT_PLATFORM or AT_BASE_PLATFORM.
    pub fn auxiliary_string(&self, kind: u64) -> Option<&'static CStr> {
        let is_string = [libc::AT_EXECFN, libc::AT_PLATFORM, libc::AT_BASE_PLATFORM].contains(&kind);
        self.auxiliary(kind).filter(|&address| is_string && address != 0).map(string)
    }

    pub fn random_bytes(&self) -> [u8; 16] {
        // SAFETY: AT_RANDOM points at 16 bytes on this stack.
        self.auxiliary(libc::AT_RANDOM).map_or([0; 16], |address| unsafe { *(address as *const [u8; 16]) })
    }

    /// Replaces them with new ones, if the kernel has any yet.
    pub fn renew_random_bytes(&mut self) {
        if let Some(address) = self.auxiliary(libc::AT_RANDOM) {
            let arguments = [address as usize, 16, libc::GRND_NONBLOCK as usize, 0];
            // SAFETY: AT_RANDOM points at 16 bytes on this stack, which are only ever read by value.
            unsafe { crate::arch::syscall(libc::SYS_getrandom, arguments) };
        }
    }

    /// Sets AT_PHDR, AT_PHNUM, AT_ENTRY or AT_BASE.
    pub fn set_auxiliary(&mut self, kind: u64, value: u64) {
        assert!([libc::AT_PHDR, libc::AT_PHNUM, libc::AT_ENTRY, libc::AT_BASE].contains(&kind));
        self.replace_auxiliary(kind, value);
    }

    pub fn set_executable_name(&mut self, name: &'static CStr) {
        self.replace_auxiliary(libc::AT_EXECFN, name.as_ptr() as u64);
    }

    fn replace_auxiliary(&mut self, kind: u64, value: u64) {
        let position = self.auxiliary_entries().position(|entry| entry.0 == kind);
        if let Some(position) = position {
            self.words[self.auxiliary + 2 * position + 1] = value;
        }
    }

    pub fn set_first_argument(&mut self, argument: &'static CStr) {
        if self.argument_count() > 0 {
            self.words[1] = argument.as_ptr() as u64;
        }
    }

    /// Drops the first `count` arguments. The rest moves down, so the stack pointer keeps its alignment.
    pub fn skip_arguments(&mut self, count: usize) {
        let count = count.min(self.argument_count());
        self.words[0] -= count as u64;
        self.remove(1, count);
    }

    /// Puts what `replace` makes of each variable in its place, and removes those of which it makes nothing.
    pub fn filter_variables(&mut self, replace: impl Fn(&CStr) -> Option<&CStr>) {
        let (start, end) = (self.argument_count() + 2, self.auxiliary - 1);
        let mut kept = start;
        for index in start..end {
            if let Some(variable) = replace(string(self.words[index])) {
                self.words[kept] = variable.as_ptr() as u64;
                kept += 1;
            }
        }
        self.remove(kept, end - kept);
    }

    /// Jumps to `entry` with this stack, but for `arguments` and with `more_variables`. It begins where the kernel's
    /// did, unless it has grown.
    ///
    /// # Safety
    /// `entry` must be code that starts a process, and no string may lie in a frame of the caller's.
    pub unsafe fn start_over(&self, entry: u64, arguments: &[&'static CStr], more_variables: &[&'static CStr]) -> ! {
        let address = |string: &&CStr| string.as_ptr() as u64;
        let mut words = alloc::vec![arguments.len() as u64];
        words.extend(arguments.iter().map(address).chain([0]));
        words.extend(self.environment_words().iter().copied().chain(more_variables.iter().map(address)).chain([0]));
        words.extend(self.auxiliary_entries().flat_map(<[u64; 2]>::from).chain([libc::AT_NULL, 0]));
        let growth = words.len().saturating_sub(self.words.len()).next_multiple_of(2);
        // SAFETY: the words end no later than the old ones, and below those are only our own frames.
        unsafe { crate::arch::start_over(entry, self.address() - 8 * growth as u64, &words) }
    }

    fn remove(&mut self, index: usize, count: usize) {
        self.words.copy_within(index + count.., index);
        self.auxiliary -= count;
    }
}

fn string(address: u64) -> &'static CStr {
    // SAFETY: this module passes only the kernel's pointers to strings on the initial stack, or `&'static CStr`s.
    unsafe { CStr::from_ptr(address as *const c_char) }
}
