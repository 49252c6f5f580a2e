//! Calling IFUNC resolvers, which get the hardware capabilities as arguments.

use core::mem::transmute;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::cpu::auxiliary;

/// In the first argument, says that there is a second.
const HAS_TABLE: u64 = 1 << 62;
const AT_HWCAP3: libc::c_ulong = 29;
const AT_HWCAP4: libc::c_ulong = 30;

static OFFERS_FOUR_WORDS: AtomicBool = AtomicBool::new(false);

/// Makes the second argument as long as later releases of glibc have it. Call it before any resolver.
pub fn offer_four_words() {
    OFFERS_FOUR_WORDS.store(true, Relaxed);
}

/// # Safety
/// `address` must be that of a resolver.
pub unsafe fn call_resolver(address: u64) -> u64 {
    let [first, second, third, fourth] = [libc::AT_HWCAP, libc::AT_HWCAP2, AT_HWCAP3, AT_HWCAP4].map(auxiliary);
    // `__ifunc_arg_t` begins with its own size.
    let table = [if OFFERS_FOUR_WORDS.load(Relaxed) { 40 } else { 24 }, first, second, third, fourth];
    // SAFETY: as the caller promises.
    unsafe { transmute::<u64, extern "C" fn(u64, &[u64; 5]) -> u64>(address)(first | HAS_TABLE, &table) }
}
