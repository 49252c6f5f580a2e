//! What a thread's dlerror has to tell. Each namespace has a libc of its own, and so an error of its own.

use alloc::vec::Vec;

use crate::object::NamespaceId;
use crate::sys::Errno;
use crate::text::Text;

/// A failure in a dl function, in the parts that are translated separately. The parts keep their memory, since
/// programs probe for optional symbols by the thousand.
#[derive(Default)]
pub struct LastError {
    pub file: Text,
    /// With a terminating NUL.
    pub words: Text,
    pub errno: Option<Errno>,
    pub notes: Text,
    /// What dlerror returned last, with a terminating NUL.
    pub message: Text,
    /// Room for the next message, so that dlerror need not allocate. It takes turns with `message`.
    pub spare: Text,
    is_unread: bool,
}

#[derive(Default)]
pub struct LastErrors {
    by_namespace: Vec<LastError>,
    /// Where the thread's latest dl call failed, if the first namespace may ask for that error too.
    pub shared: Option<NamespaceId>,
}

impl LastErrors {
    #[inline]
    pub fn has_unread(&self) -> bool {
        self.by_namespace.iter().any(|error| error.is_unread)
    }

    /// For the caller to fill in.
    pub fn replace(&mut self, namespace: NamespaceId) -> &mut LastError {
        self.by_namespace.resize_with(self.by_namespace.len().max(namespace.index() + 1), LastError::default);
        let error = &mut self.by_namespace[namespace.index()];
        error.is_unread = true;
        error
    }

    /// The namespace's error if it is unread, which it then no longer is.
    pub fn take(&mut self, namespace: NamespaceId) -> Option<&mut LastError> {
        let error = self.by_namespace.get_mut(namespace.index())?;
        core::mem::take(&mut error.is_unread).then_some(error)
    }

    /// The same for dlerror. A function of another namespace that ends in `return dlerror()` seems to be its own
    /// caller, so the first namespace also gets the error of a call that has just failed elsewhere.
    pub fn take_for_dlerror(&mut self, namespace: NamespaceId) -> Option<&mut LastError> {
        self.take(
            self.shared.filter(|_| namespace == NamespaceId::BASE && !self.is_unread(namespace)).unwrap_or(namespace),
        )
    }

    fn is_unread(&self, namespace: NamespaceId) -> bool {
        self.by_namespace.get(namespace.index()).is_some_and(|error| error.is_unread)
    }
}
