//! Calling an object's code. Whoever asked for the object to be loaded has chosen to trust that code.

use core::ffi::{CStr, c_char, c_int};
use core::mem::transmute;

use super::{Mapped, Mapping, Purpose};
use crate::arch::{VDSO_CLOCK_GETTIME, call_resolver};
use crate::elf::{Span, Symbol};
use crate::sys::stack::InitialStack;
use crate::text::Text;

/// What glibc passes to constructors.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub count: c_int,
    pub values: u64,
    pub environment: u64,
}

impl Mapped {
    /// Calls the resolver at a link-time address, if that is code.
    pub fn resolve_indirect(&self, resolver: u64) -> Option<u64> {
        // SAFETY: the address is in this object's code, which names it as a resolver.
        self.code_at(resolver).map(|address| unsafe { call_resolver(address) })
    }

    /// Calls a function that the object exports, with up to six integers.
    ///
    /// # Safety
    /// The arguments must be as that function requires.
    pub unsafe fn call(&self, function: u64, arguments: &[u64]) -> Option<u64> {
        type Function = extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64;
        // SAFETY: the address is in this object's code, and the psABI lets a function ignore further arguments.
        let function = unsafe { transmute::<u64, Function>(self.code_at(function)?) };
        let word = |index: usize| arguments.get(index).copied().unwrap_or(0);
        Some(function(word(0), word(1), word(2), word(3), word(4), word(5)))
    }

    /// Gives the process to another loader. Returns only if its entry point is not code.
    pub fn enter(&self, stack: &InitialStack, arguments: &[&'static CStr], more_variables: &[&'static CStr]) {
        if let Some(entry) = self.single(self.layout().outline.entry) {
            // SAFETY: the object names this address as its entry point, and the strings are static.
            unsafe { stack.start_over(entry, arguments, more_variables) }
        }
    }

    /// `getenv`, given the index of the symbol `__environ`. Its value is null until libc has started.
    #[cold]
    pub fn environment_variable(&self, symbol: u32, name: &[u8]) -> Option<Text> {
        let is_environ = |symbol: &&Symbol| self.tables().string_is(symbol.st_name, b"__environ");
        let environ = self.tables().symbol(symbol).ok().filter(is_environ)?.st_value;
        let span = Span { start: environ, size: 8 };
        // A value from the file, which may not be relocated yet, is no pointer to follow.
        let is_set_by_libc = self.purpose() == Purpose::Run && !self.stores(span);
        let list = self.read::<u64>(environ).filter(|&list| list != 0 && is_set_by_libc)? as *const *const c_char;
        // SAFETY: a program keeps `environ` a null-terminated list of strings, as `getenv` needs it.
        let entries = (0..).map(|index| unsafe { *list.add(index) }).take_while(|entry| !entry.is_null());
        // SAFETY: as above.
        let mut entries = entries.map(|entry| unsafe { CStr::from_ptr(entry) }.to_bytes());
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix(b"=")).map(<[u8]>::to_vec)
    }

    pub fn run_preinitializers(&self, arguments: Arguments) {
        self.functions(self.dynamic().preinit_array).for_each(|function| run(function, arguments));
    }

    pub fn run_initializers(&self, arguments: Arguments) {
        let functions = self.single(self.dynamic().init).into_iter().chain(self.functions(self.dynamic().init_array));
        functions.for_each(|function| run(function, arguments));
    }

    pub fn run_finalizers(&self) {
        let functions = self.functions(self.dynamic().fini_array).rev().chain(self.single(self.dynamic().fini));
        functions.for_each(|function| run(function, Arguments { count: 0, values: 0, environment: 0 }));
    }

    fn code_at(&self, address: u64) -> Option<u64> {
        (self.purpose() == Purpose::Run && self.layout().is_code(address)).then(|| self.address(address))
    }

    fn single(&self, function: u64) -> Option<u64> {
        self.code_at(function).filter(|_| function != 0)
    }

    /// Reads each entry only when its turn comes, since an earlier function may change a later entry.
    fn functions(&self, array: Span) -> impl DoubleEndedIterator<Item = u64> {
        let count = if self.purpose() == Purpose::Run { array.size as usize / 8 } else { 0 };
        (0..count).filter_map(move |index| self.read(array.start + 8 * index as u64)).filter(|&function| function != 0)
    }
}

/// Nanoseconds since 1970 as of the last tick. The vDSO reads that clock without a system call, on any clock source.
pub fn coarse_time(stack: &InitialStack) -> Option<i64> {
    let vdso = Mapped::parse(Mapping::adopt_vdso(stack)?.ok()?).ok()?;
    let tables = vdso.tables();
    let (_, function) = tables.hashed_symbols().find(|(_, it)| tables.string_is(it.st_name, VDSO_CLOCK_GETTIME))?;
    let mut time = [0i64; 2];
    let arguments = [libc::CLOCK_REALTIME_COARSE as u64, time.as_mut_ptr() as u64];
    // SAFETY: clock_gettime takes a clock and a timespec, whose layout `time` has.
    let status = unsafe { vdso.call(function.st_value, &arguments) }?;
    (status as c_int == 0).then(|| time[0] * 1_000_000_000 + time[1])
}

fn run(function: u64, Arguments { count, values, environment }: Arguments) {
    // SAFETY: the object lists this address as one of its constructors or destructors.
    unsafe { transmute::<u64, extern "C" fn(c_int, u64, u64)>(function)(count, values, environment) }
}
