//! The parts of libc's private ABI that only x86-64 has.

pub mod cpu_features;

use core::sync::atomic::Ordering::Relaxed;

use self::cpu_features::Features;
use super::profile::Profile;
use super::variables::Exports;
use crate::arch::{entry_points, tcb};
use crate::sys::record::Record;

/// The x87 control word that a process starts with.
const DEFAULT_FPU_CONTROL: u16 = 0x37f;

/// Tells libc and the entry points what `cpu_features` does not hold.
pub fn describe_processor(exports: &Exports, profile: &Profile, features: &Features) {
    let read_only = Record::of(&exports.fixed.rtld_global_ro);
    profile.read_only.fpu_control.inspect(|&field| read_only.set_u16(field, DEFAULT_FPU_CONTROL));
    entry_points::configure(features.save_area());
    exports.fixed.memset_threshold.store(features.memset_non_temporal_threshold(), Relaxed);
}

/// The vDSO's functions, each with the field of `_rtld_global_ro` that points to it.
pub fn vdso_functions(profile: &Profile) -> [(Option<usize>, &'static str); 6] {
    let fields = &profile.read_only;
    [
        (Some(fields.vdso_clock_gettime), "__vdso_clock_gettime"),
        (Some(fields.vdso_gettimeofday), "__vdso_gettimeofday"),
        (fields.vdso_time, "__vdso_time"),
        (fields.vdso_getcpu, "__vdso_getcpu"),
        (Some(fields.vdso_clock_getres), "__vdso_clock_getres"),
        (fields.vdso_getrandom, "__vdso_getrandom"),
    ]
}

/// Fills the first thread's `tcbhead_t`. libc copies the guards from there to each new thread.
pub fn set_guards(thread: Record, exports: &Exports, stack_guard: u64, pointer_guard: u64) {
    thread.set(tcb::SELF, thread.address(0));
    thread.set(tcb::THREAD, thread.address(0));
    thread.set(tcb::STACK_GUARD, stack_guard);
    thread.set(tcb::POINTER_GUARD, pointer_guard);
    exports.fixed.pointer_guard.store(pointer_guard, Relaxed);
}

/// Has the macros `$variables` and `$functions` export what only this processor's loader has.
#[macro_export]
macro_rules! processor_exports {
    ($variables:ident, $fixed:ident, $functions:ident, $private:ident) => {
        $variables!($fixed: $crate::glibc::variables::Fixed {
            __rtld_global_ro_memset_non_temporal_threshold = memset_threshold, 8;
        });
        $functions! { _dl_x86_get_cpu_features = $private::cpu_features; }
    };
}
