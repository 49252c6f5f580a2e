//! The size and place of each thread's area for restartable sequences.

use super::descriptor;
use super::globals::Auxiliary;
use super::profile::Profile;
use crate::tls;

/// The size and alignment of `struct rseq` before it could grow. The kernel accepts no less.
const ORIGINAL_SIZE: u32 = 32;

#[derive(Clone, Copy)]
pub struct RseqArea {
    /// `__rseq_offset`: from the thread pointer.
    pub offset: isize,
    /// The length that is registered.
    pub size: u32,
    /// `__rseq_size`, once the area is registered. Zero if it is not to be.
    pub feature_size: u32,
}

impl RseqArea {
    /// Up to glibc 2.40 the area is a field of `struct pthread`. From 2.41 it lies in static TLS, and has the size and
    /// alignment that the kernel asks for. `kernel` is `None` if rseq is turned off: programs still read `cpu_id` then.
    pub fn place(profile: &Profile, kernel: Option<&Auxiliary>, tls: &mut tls::TlsLayout) -> RseqArea {
        if let Some(offset) = profile.thread.rseq_area {
            let feature_size = kernel.map_or(0, |_| profile.rseq_size);
            let offset = descriptor::offset(&profile.thread) + offset as isize;
            return RseqArea { offset, size: ORIGINAL_SIZE, feature_size };
        }
        let feature_size = kernel.map_or(0, |kernel| kernel.rseq_feature_size.max(profile.rseq_size));
        let size = feature_size.max(ORIGINAL_SIZE);
        let align = u64::from(kernel.map_or(0, |kernel| kernel.rseq_align).max(ORIGINAL_SIZE));
        let offset = tls.reserve(u64::from(size).next_multiple_of(align), align);
        RseqArea { offset: offset as isize, size, feature_size }
    }
}
