//! How a load binds, and above all when it fills PLT slots.

use super::Definition;
use crate::elf::Rela;
use crate::elf::relocations::{Kind, addend_of, symbol_of};
use crate::object::{Object, ObjectId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PltPolicy {
    /// Every slot is bound at load time.
    #[default]
    Now,
    /// Slots wait for their first call, in objects that allow it.
    Lazy,
    /// Slots are never filled, so that auditors see every call. This overrules an object's BIND_NOW.
    Intercepted,
    /// The PLT is to be rewritten into direct jumps, so slots are bound at load time. If `is_lazy`, one whose
    /// function does not exist yet waits for its first call.
    Direct { is_lazy: bool },
}

impl PltPolicy {
    pub fn new(is_lazy: bool, is_direct: bool) -> PltPolicy {
        match (is_lazy, is_direct) {
            (_, true) => PltPolicy::Direct { is_lazy },
            (true, false) => PltPolicy::Lazy,
            (false, false) => PltPolicy::Now,
        }
    }

    /// Whether any slot may be left unbound.
    pub fn is_lazy(self) -> bool {
        !matches!(self, PltPolicy::Now | PltPolicy::Direct { is_lazy: false })
    }

    pub fn is_intercepted(self) -> bool {
        self == PltPolicy::Intercepted
    }

    pub fn is_direct(self) -> bool {
        matches!(self, PltPolicy::Direct { .. })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub plt: PltPolicy,
    /// LD_DYNAMIC_WEAK: a later strong definition wins over an earlier weak one.
    pub prefers_strong: bool,
    /// Every launch has libc call the loader, so those slots are bound at load time unless they are intercepted.
    pub libc: Option<ObjectId>,
}

impl Options {
    /// Whether the object's GOT[1] and GOT[2] are set up for lazy binding, so that slots may be left unbound.
    pub fn connects_plt(self, object: &Object) -> bool {
        let dynamic = object.dynamic();
        let allows = self.plt.is_intercepted() || !dynamic.binds_now();
        self.plt.is_lazy() && allows && !dynamic.plt_relocations.is_empty() && dynamic.got != 0
    }

    /// Whether this slot of such an object can be left: the trampoline keeps all that its caller has in registers,
    /// and filling it later takes one atomic store.
    #[inline]
    pub fn can_defer(self, object: &Object, slot: &Rela) -> bool {
        let is_marked = |mark| object.tables().symbol(symbol_of(slot)).is_ok_and(|it| it.st_other & mark != 0);
        let is_plain =
            !object.dynamic().variant_pcs_mark().is_some_and(is_marked) && addend_of(slot, Kind::PltSlot) == 0;
        let calls_loader = || Definition::at(object, symbol_of(slot)).is_ok_and(|it| it.is_undefined());
        let can_wait = slot.r_offset.is_multiple_of(8)
            && object.stays_writable(slot.r_offset)
            && !(self.libc == Some(object.id) && calls_loader());
        is_plain && (can_wait || self.plt.is_intercepted())
    }
}
