//! Calling an object's code. Whoever asked for the object to be loaded has chosen to trust that code.

use core::ffi::{CStr, c_char, c_int};
use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;

use goblin::elf64::sym::{STT_GNU_IFUNC, st_type};

use super::{Mapped, Mapping, Purpose};
use crate::arch::{VDSO_CLOCK_GETTIME, call_resolver};
use crate::elf::{Span, Symbol};
use crate::sys::stack::InitialStack;
use crate::text::Text;

// The bits of `Mapping::progress`.
const LINKED: u8 = 1;
const PREINITIALIZED: u8 = 2;
const INITIALIZED: u8 = 4;
const FINALIZED: u8 = 8;

/// What glibc passes to constructors.
#[derive(Clone, Copy)]
pub struct Arguments {
    count: c_int,
    values: u64,
    environment: u64,
}

impl Arguments {
    pub fn of(stack: &InitialStack) -> Arguments {
        let (count, values) = (stack.argument_count() as c_int, stack.arguments_address());
        Arguments { count, values, environment: stack.environment_address() }
    }

    /// The addresses of argv and of the environment.
    pub fn vectors(&self) -> [usize; 2] {
        [self.values as usize, self.environment as usize]
    }

    /// With the environment that the symbol `__environ` has now, given its object and its index.
    pub fn with_environment(self, object: &Mapped, symbol: u32) -> Arguments {
        Arguments { environment: object.environ(symbol).unwrap_or(self.environment), ..self }
    }
}

impl Mapped {
    /// Until this is called, no safe method runs any of the object's code.
    ///
    /// # Safety
    /// The object's word fixups must have been applied, and the others must be before its constructors are asked for.
    pub unsafe fn declare_linked(&self) {
        self.progress.fetch_or(LINKED, Relaxed);
    }

    fn is_linked(&self) -> bool {
        self.is_relocated || self.progress.load(Relaxed) & LINKED != 0
    }

    /// Calls the resolver of the symbol with this index, if that is an IFUNC.
    pub fn resolve_symbol(&self, index: u32) -> Option<u64> {
        let symbol = self.tables().symbol(index).ok().filter(|it| st_type(it.st_info) == STT_GNU_IFUNC)?;
        // SAFETY: the object names this address as a resolver.
        unsafe { self.resolve_indirect(symbol.st_value) }
    }

    /// Calls the resolver at a link-time address, if that is code.
    ///
    /// # Safety
    /// A symbol or a relocation of the object's must name it as one.
    pub unsafe fn resolve_indirect(&self, resolver: u64) -> Option<u64> {
        // SAFETY: as the caller promises.
        self.code_at(resolver).filter(|_| self.is_linked()).map(|address| unsafe { call_resolver(address) })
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
        let list = self.environ(symbol).filter(|&list| list != 0)? as *const *const c_char;
        // SAFETY: a program keeps `environ` a null-terminated list of strings, as `getenv` needs it.
        let entries = (0..).map(|index| unsafe { *list.add(index) }).take_while(|entry| !entry.is_null());
        // SAFETY: as above.
        let mut entries = entries.map(|entry| unsafe { CStr::from_ptr(entry) }.to_bytes());
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix(b"=")).map(<[u8]>::to_vec)
    }

    /// A value from the file, which is not relocated yet, is no pointer to follow.
    fn environ(&self, symbol: u32) -> Option<u64> {
        let is_environ = |symbol: &&Symbol| self.is_linked() && self.tables().string_is(symbol.st_name, b"__environ");
        self.read(self.tables().symbol(symbol).ok().filter(is_environ)?.st_value)
    }

    pub fn run_preinitializers(&self, arguments: Arguments) {
        self.run_once(PREINITIALIZED, self.functions(self.dynamic().preinit_array), arguments);
    }

    pub fn run_initializers(&self, arguments: Arguments) {
        let functions = self.single(self.dynamic().init).into_iter().chain(self.functions(self.dynamic().init_array));
        self.run_once(INITIALIZED, functions, arguments);
    }

    pub fn run_finalizers(&self) {
        let functions = self.functions(self.dynamic().fini_array).rev().chain(self.single(self.dynamic().fini));
        self.run_once(FINALIZED, functions, Arguments { count: 0, values: 0, environment: 0 });
    }

    /// Does nothing a second time, or once the destructors have begun.
    fn run_once(
        &self,
        step: u8,
        functions: impl Iterator<Item = u64>,
        Arguments { count, values, environment }: Arguments,
    ) {
        if self.is_linked() && self.progress.fetch_or(step, Relaxed) & (step | FINALIZED) == 0 {
            for function in functions {
                // SAFETY: the object is linked, and lists this address as one of its constructors or destructors.
                unsafe { transmute::<u64, extern "C" fn(c_int, u64, u64)>(function)(count, values, environment) }
            }
        }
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
