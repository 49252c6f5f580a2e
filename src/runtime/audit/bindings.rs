//! Showing auditors the functions that are bound, and the calls that go through PLT slots.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::auditor::{Auditor, Interest, ShownBinding, SymbolFlags};
use super::{auditors, count_call, is_audited, marks};
use crate::arch::interception::{Call, Interceptor};
use crate::arch::relocation_kind;
use crate::bind::{Definition, Options};
use crate::elf::Symbol;
use crate::elf::relocations::{Kind, type_of};
use crate::error::{Error, Result};
use crate::runtime::resolve::found::Resolution;
use crate::runtime::resolve::slots;
use crate::runtime::state::resident::{Binding, Mark, Resident};
use crate::runtime::state::world;
use crate::sys::shared::Once;

/// A reference from one object to a definition in another.
struct Reference<'a> {
    user: &'a Resident,
    provider: &'a Resident,
    definition: Definition<'a>,
}

/// One auditor, with its marks on both ends of a reference.
struct Listener<'a> {
    auditor: &'static Auditor,
    user: &'a Mark,
    provider: &'a Mark,
}

impl Listener<'_> {
    /// Whether it has asked to see the user's bindings, and whether the provider's.
    fn interest(&self) -> (bool, bool) {
        let has = |mark: &Mark, interest| Interest::from_bits_retain(mark.interest.load(Relaxed)).contains(interest);
        (has(self.user, Interest::AS_USER), has(self.provider, Interest::AS_PROVIDER))
    }
}

impl<'a> Reference<'a> {
    #[cold]
    fn new(user: &'a Resident, provider: &'a Resident, index: u32) -> Option<Self> {
        Some(Reference { user, provider, definition: Definition::at(&provider.object, index).ok()? })
    }

    fn listeners(&self) -> impl Iterator<Item = Listener<'a>> {
        let marks = marks(self.user).by_auditor.iter().zip(&marks(self.provider).by_auditor);
        auditors().iter().zip(marks).map(|(auditor, (user, provider))| Listener { auditor, user, provider })
    }

    fn subject(&self, listener: &Listener<'a>, address: u64) -> ShownBinding<'a> {
        ShownBinding {
            symbol: Symbol { st_value: address, ..*self.definition.symbol },
            index: self.definition.index(),
            name: Some(self.definition.name()).filter(|name| !name.is_empty()).unwrap_or(c"".to_bytes()),
            user: &listener.user.cookie,
            provider: &listener.provider.cookie,
        }
    }

    /// Lets each auditor in turn choose the address. `keep` gets the flags that each leaves.
    #[cold]
    fn bind(&self, mut address: u64, mut given: SymbolFlags, mut keep: impl FnMut(SymbolFlags)) -> u64 {
        for listener in self.listeners() {
            let (in_user, in_provider) = listener.interest();
            // For dlsym, glibc takes an interest in either end as enough.
            let is_interested =
                if given.contains(SymbolFlags::DLSYM) { in_user || in_provider } else { in_user && in_provider };
            if !is_interested {
                keep(SymbolFlags::NO_CALLS);
                continue;
            }
            let mut flags = given;
            let chosen = listener.auditor.bind(self.subject(&listener, address), &mut flags);
            if chosen != address {
                address = chosen;
                given |= SymbolFlags::REDIRECTED;
            }
            keep(flags | given);
        }
        address
    }
}

fn bind(user: &Resident, found: &Resolution, address: u64, flags: SymbolFlags) -> u64 {
    if auditors().is_empty() {
        return address;
    }
    Reference::new(user, &found.provider, found.index).map_or(address, |reference| reference.bind(address, flags, drop))
}

/// Returns the address that the slot is to get.
pub fn bind_lazily(user: &Resident, found: &Resolution, address: u64) -> u64 {
    bind(user, found, address, SymbolFlags::empty())
}

/// Returns dlsym's result. A `caller` of zero is libc or the loader, whose own lookups are not shown.
pub fn bind_for_dlsym(caller: u64, found: &Resolution, address: u64) -> u64 {
    if auditors().is_empty() || caller == 0 {
        return address;
    }
    let user = Arc::clone(world::current().caller(caller));
    bind(&user, found, address, SymbolFlags::DLSYM)
}

/// For the PLT slots that relocation has filled. RELRO must not be protected yet.
pub fn bind_eagerly(user: &Resident, options: Options) -> Result<()> {
    let object = &*user.object;
    if !is_audited(object.namespace) || marks(user).by_auditor.iter().all(|mark| mark.interest.load(Relaxed) == 0) {
        return Ok(());
    }
    let slots = object.tables().plt_relocations.iter().filter(|it| relocation_kind(type_of(it)) == Some(Kind::PltSlot));
    let is_lazy = options.connects_plt(object);
    for slot in slots.filter(|slot| !(is_lazy && options.can_defer(object, slot))) {
        if let Some(found) = slots::look_up(user, slot)? {
            let written =
                object.writer().update(slot.r_offset, |address| bind(user, &found, address, SymbolFlags::NO_CALLS));
            written.map_err(|fault| Error::of(object, fault))?;
        }
    }
    Ok(())
}

impl Binding {
    fn new(user: &Resident, slot: u64) -> Result<Binding> {
        let Some(found) = slots::look_up_for_call(user, slots::relocation(user, slot)?)? else {
            return Ok(Binding::default());
        };
        let (mut address, mut flags) = (found.address()?, Vec::new());
        if let Some(reference) = Reference::new(user, &found.provider, found.index) {
            address = reference.bind(address, SymbolFlags::empty(), |left| flags.push(AtomicU32::new(left.bits())));
        }
        Ok(Binding { provider: Arc::downgrade(&found.provider), index: found.index, address, flags })
    }

    fn of(user: &Resident, slot: u64) -> Result<&Binding> {
        slots::relocation(user, slot)?;
        let unbound = || user.object.tables().plt_relocations.iter().map(|_| Once::empty()).collect();
        let binding = &marks(user).bindings.get_or_init(unbound)[slot as usize];
        match binding.get() {
            Some(binding) => Ok(binding),
            None => Binding::new(user, slot).map(|new| binding.get_or_init(|| new)),
        }
    }

    /// Visits each auditor that has not set `muted`.
    fn show(
        &self,
        user: &Resident,
        muted: SymbolFlags,
        mut visit: impl FnMut(&Reference, &Listener, &mut SymbolFlags),
    ) {
        let Some(provider) = self.provider.upgrade() else { return };
        let Some(reference) = Reference::new(user, &provider, self.index) else { return };
        for (listener, kept) in reference.listeners().zip(&self.flags) {
            let mut flags = SymbolFlags::from_bits_retain(kept.load(Relaxed));
            if !flags.contains(muted) {
                visit(&reference, &listener, &mut flags);
                kept.fetch_or((flags & SymbolFlags::NO_CALLS).bits(), Relaxed);
            }
        }
    }
}

/// The loader's side of the trampoline that intercepts calls.
pub struct Calls;

impl Interceptor for Calls {
    extern "C" fn enter(call: &mut Call) -> u64 {
        let user = slots::user(call.handle);
        let binding = Binding::of(&user, call.slot).unwrap_or_else(|error| slots::fail(*error));
        let mut address = binding.address;
        binding.show(&user, SymbolFlags::NO_ENTER, |reference, listener, flags| {
            if address != binding.address {
                *flags |= SymbolFlags::REDIRECTED;
            }
            let subject = reference.subject(listener, address);
            let (chosen, stack_arguments) = call.edit_arguments(|it| listener.auditor.enter(subject, it, flags));
            address = chosen;
            if let Some(size) = stack_arguments {
                call.follow(size);
            }
        });
        count_call(call.return_address, address);
        address
    }

    extern "C" fn exit(call: &mut Call) {
        // An object that ends with a jump to dlclose is gone by now.
        let Some(user) = world::current().with_handle(call.handle).map(Arc::clone) else { return };
        let bindings = marks(&user).bindings.get();
        let Some(binding) = bindings.and_then(|bindings| bindings.get(call.slot as usize)?.get()) else { return };
        binding.show(&user, SymbolFlags::NO_EXIT, |reference, listener, _| {
            let subject = reference.subject(listener, binding.address);
            call.edit_results(|arguments, results| listener.auditor.exit(subject, arguments, results));
        });
    }
}
