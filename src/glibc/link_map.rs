//! `struct link_map`: a mirror of an object for libc and debuggers. The loader keeps its own facts elsewhere.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Acquire;

use super::profile::{self, Profile};
use crate::arch::{self, TlsVariant};
use crate::elf::DynamicEntry;
use crate::elf::dynamic::{DT_GNU_HASH, STANDARD_TAGS};
use crate::elf::hash::HashTable;
use crate::object::{Object, Role};
use crate::sys::record::{Block, Record};
use crate::text::Text;
use crate::tls::Module;

// These are the same in every build.
const ADDR: usize = 0;
const NAME: usize = 8;
const LD: usize = 16;
const NEXT: usize = 24;
const PREV: usize = 32;
/// The one node of the list of names: a name, no successor, and a flag that keeps libc from freeing it.
const NAME_NODE_SIZE: usize = 24;

/// It points into its object, which must outlive it.
pub struct LinkMap {
    block: Block,
    layout: &'static profile::LinkMapLayout,
    own_name: u64,
}

impl LinkMap {
    /// Touches none of the object's pages.
    pub fn new(object: &Object, by_dlopen: bool, profile: &'static Profile) -> LinkMap {
        let layout = &profile.link_map;
        let names = layout.size.next_multiple_of(8);
        let name = if object.role == Role::Program { c"" } else { &object.source.path }.as_ptr() as u64;
        let link_map = LinkMap { block: Block::new(names + NAME_NODE_SIZE), layout, own_name: name };
        let (map, outline) = (link_map.block.record(), &object.layout().outline);
        let dynamic = object.address(outline.dynamic.start);
        // `dl_iterate_phdr` picks the namespace by its caller's address, and the loader's belongs to the first.
        let range = if object.is_a_view() { 0..0 } else { object.range() };
        for (offset, value) in [
            (ADDR, object.bias()),
            (NAME, name),
            (LD, if outline.dynamic.is_empty() { 0 } else { dynamic }),
            (layout.real, link_map.address()),
            (layout.ns, object.namespace.0.into()),
            (layout.libname, map.address(names)),
            (names, name),
            (names + 16, 1),
            (layout.phdr, object.headers_address()),
            (layout.entry, object.address(outline.entry)),
            (layout.map_start, range.start),
            (layout.map_end, range.end),
        ] {
            map.set(offset, value);
        }
        map.set_u16(layout.phnum, outline.header_count);
        link_map.describe_tables(object);
        for (bit, is_set) in [
            (layout.type_bit, object.role != Role::Program && !by_dlopen),
            (layout.type_bit + 1, by_dlopen),
            (layout.ld_readonly_bit, !object.layout().dynamic_is_writable()),
            (layout.contiguous_bit, !object.layout().has_holes()),
        ] {
            if is_set {
                map.set_bit(bit);
            }
        }
        link_map
    }

    /// `l_info`, and the hash table that libc's own dladdr reads.
    fn describe_tables(&self, object: &Object) {
        let (map, layout) = (self.block.record(), self.layout);
        let dynamic = object.address(object.layout().outline.dynamic.start);
        let standard_slots = (0..STANDARD_TAGS).map(|tag| (tag, layout.info + 8 * tag as usize));
        for (tag, slot) in standard_slots.chain([(DT_GNU_HASH, layout.info_gnu_hash)]) {
            if let Some(position) = object.dynamic().position(tag) {
                map.set(slot, dynamic + (position * size_of::<DynamicEntry>()) as u64);
            }
        }
        if let HashTable::Gnu(table) = &object.tables().hash {
            let chain_zero = (table.chains.as_ptr() as u64).wrapping_sub(4 * u64::from(table.first_symbol));
            map.set_u32(layout.nbuckets, table.buckets.len() as u32);
            map.set(layout.gnu_buckets, table.buckets.as_ptr() as u64);
            map.set(layout.gnu_chain_zero, chain_zero);
        }
    }

    /// This is also the object's dlopen handle.
    pub fn address(&self) -> u64 {
        self.block.address()
    }

    /// The address of `l_name`. Programs change it, as for a library that they have opened from a memfd.
    pub fn name(&self) -> u64 {
        self.block.record().word(NAME).load(Acquire)
    }

    /// A copy of `l_name`, if that is no longer the loader's own.
    #[inline]
    pub fn changed_name(&self) -> Option<Text> {
        let name = Some(self.name()).filter(|&name| name != self.own_name && name != 0)?;
        // SAFETY: libc and debuggers read it too, so the program must keep it a string.
        Some(unsafe { CStr::from_ptr(name as *const _) }.to_bytes().to_vec())
    }

    pub fn set_tls(&self, module: &Module) {
        let offset = module.offset.unwrap_or(0);
        let distance = if arch::TLS_VARIANT == TlsVariant::Two { -offset } else { offset };
        self.block.record().set(self.layout.tls_modid, module.id.into());
        self.block.record().set(self.layout.tls_offset, distance as u64);
    }

    /// What [`LinkMap::set_tls`] has stored, or zero.
    ///
    /// # Safety
    /// `address` must be a link map's.
    pub unsafe fn tls_module_at(address: u64, profile: &Profile) -> u32 {
        // SAFETY: as the caller promises.
        unsafe { Record::at(address, profile.link_map.size) }.word(profile.link_map.tls_modid).load(Acquire) as u32
    }

    /// Whether some thread has yet to run a `thread_local` destructor of this object. libc keeps the count.
    pub fn is_owed_destructors(&self) -> bool {
        self.block.record().word(self.layout.tls_dtor_count).load(Acquire) != 0
    }

    /// Links two maps as neighbours in their list.
    pub(super) fn link(previous: Option<&LinkMap>, next: Option<&LinkMap>) {
        next.inspect(|next| next.block.record().set(PREV, previous.map_or(0, LinkMap::address)));
        previous.inspect(|previous| previous.block.record().set(NEXT, next.map_or(0, LinkMap::address)));
    }
}
