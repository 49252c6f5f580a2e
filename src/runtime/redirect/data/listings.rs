//! Listing a folder that both the bundle and the host have: `readdir` goes through one and then through the other.

use alloc::boxed::Box;
use core::mem::offset_of;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicPtr, AtomicU64};

use super::libc_calls::LibcCalls;
use crate::runtime::abi::bytes;
use crate::runtime::redirect::overlay::Overlay;
use crate::sys::shared::AppendList;
use crate::text;
use crate::text::Text;

/// It takes no lock, so that a fork cannot leave one held.
static SLOTS: AppendList<ListingSlot> = AppendList::empty();

#[derive(Default)]
struct ListingSlot {
    /// The program's `DIR`, or zero while the slot is free.
    stream: AtomicU64,
    listing: AtomicPtr<Listing>,
}

pub struct Listing {
    folder: Text,
    /// The program's `DIR` and ours, each with whether it is of the bundle's folder.
    streams: [(u64, bool); 2],
}

fn slot_of(stream: u64) -> Option<&'static ListingSlot> {
    SLOTS.iter().find(|slot| stream != 0 && slot.stream.load(SeqCst) == stream)
}

/// The program has opened `folder` as `stream`.
pub fn open(overlay: &Overlay, libc: &LibcCalls, stream: u64, folder: &[u8], is_bundles: bool) -> Option<()> {
    let other = libc.open_folder(&overlay.layers(folder)?[usize::from(is_bundles)])?;
    let listing = Box::new(Listing { folder: folder.to_vec(), streams: [(stream, is_bundles), (other, !is_bundles)] });
    let free = SLOTS.iter().find(|slot| slot.stream.compare_exchange(0, stream, SeqCst, SeqCst).is_ok());
    let slot = free.unwrap_or_else(|| SLOTS.push(ListingSlot { stream: stream.into(), ..ListingSlot::default() }));
    slot.listing.store(Box::into_raw(listing), SeqCst);
    Some(())
}

/// # Safety
/// `stream` must stay open while the result is used.
pub unsafe fn find<'a>(stream: u64) -> Option<&'a Listing> {
    // SAFETY: only `close` frees it.
    unsafe { slot_of(stream)?.listing.load(SeqCst).as_ref() }
}

/// # Safety
/// Nothing may use `stream` any more.
pub unsafe fn close(libc: &LibcCalls, stream: u64) {
    let Some(slot) = slot_of(stream) else { return };
    // SAFETY: `open` has boxed the listing, whose second stream is ours alone.
    unsafe { libc.close_folder(Box::from_raw(slot.listing.load(SeqCst)).own_stream()) };
    slot.stream.store(0, SeqCst);
}

impl Listing {
    pub fn own_stream(&self) -> u64 {
        self.streams[1].0
    }

    /// # Safety
    /// `read` must do what `readdir` does.
    pub unsafe fn next(&self, overlay: &Overlay, read: impl Fn(u64) -> u64) -> u64 {
        for (stream, is_bundles) in self.streams {
            while let entry @ 1.. = read(stream) {
                // SAFETY: an entry's name is a C string.
                let name = unsafe { bytes((entry as usize + offset_of!(libc::dirent64, d_name)) as *const _) };
                let is_shown = match name.unwrap_or_default() {
                    b"." | b".." => stream != self.own_stream(),
                    name => overlay.lists(&text![self.folder, "/", name], is_bundles),
                };
                if is_shown {
                    return entry;
                }
            }
        }
        0
    }
}
