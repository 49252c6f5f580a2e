//! The parts of libc's private ABI that only AArch64 has.

pub mod cpu_features;

use core::sync::atomic::Ordering::Relaxed;

use self::cpu_features::Features;
use super::profile::Profile;
use super::variables::Exports;
use crate::arch::ifunc;
use crate::sys::record::Record;

/// The release that made `__ifunc_arg_t` longer.
const FOUR_HWCAP_WORDS: u16 = 42;

/// Tells IFUNC resolvers what `cpu_features` does not hold.
pub fn describe_processor(_: &Exports, profile: &Profile, _: &Features) {
    if profile.cpu.tuning >= FOUR_HWCAP_WORDS {
        ifunc::offer_four_words();
    }
}

/// The vDSO's functions, each with the field of `_rtld_global_ro` that points to it.
pub fn vdso_functions(profile: &Profile) -> [(Option<usize>, &'static str); 4] {
    let fields = &profile.read_only;
    [
        (Some(fields.vdso_clock_gettime), "__kernel_clock_gettime"),
        (Some(fields.vdso_gettimeofday), "__kernel_gettimeofday"),
        (Some(fields.vdso_clock_getres), "__kernel_clock_getres"),
        (fields.vdso_getrandom, "__kernel_getrandom"),
    ]
}

/// All threads read the guards from the loader's variables, so the first thread's descriptor needs no header.
pub fn set_guards(_thread: Record, exports: &Exports, stack_guard: u64, pointer_guard: u64) {
    exports.fixed.stack_guard.store(stack_guard, Relaxed);
    exports.fixed.pointer_guard.store(pointer_guard, Relaxed);
}

/// Has the macros `$variables` and `$functions` export what only this processor's loader has.
#[macro_export]
macro_rules! processor_exports {
    ($variables:ident, $fixed:ident, $functions:ident, $private:ident) => {
        $variables!($fixed: $crate::glibc::variables::Fixed { __stack_chk_guard = stack_guard, 8; });
    };
}
