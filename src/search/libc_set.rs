//! A glibc that `myldctl libc add` has stored, and which of a process's libraries it supplies.

use alloc::vec::Vec;

use crate::object::Object;
use crate::release::Release;
use crate::text;
use crate::text::{Text, items, join_path, split_path};

/// They share private interfaces, so a process must have them all from one build.
pub const GLIBC_LIBRARIES: &str = "libc.so.6 libm.so.6 libmvec.so.1 libpthread.so.0 libdl.so.2 librt.so.1 libutil.so.1 \
    libanl.so.1 libresolv.so.2 libnsl.so.1 libnss_files.so.2 libnss_dns.so.2 libnss_compat.so.2 libnss_hesiod.so.2 \
    libBrokenLocale.so.1 libc_malloc_debug.so.0 libthread_db.so.1 libmemusage.so libpcprofile.so";
/// The compiler's. Any copy serves the users of all older ones.
pub const RUNTIME_LIBRARIES: &str = "libstdc++.so.6 libgcc_s.so.1";

/// One glibc with its converters, and perhaps the compiler's runtime libraries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibcSet {
    pub release: Release,
    /// Has each library under its soname.
    pub folder: Text,
    /// No other user may be able to write its files.
    pub owner: u32,
    /// Of all its files.
    pub digest: u64,
    pub gconv: Option<GconvTable>,
    pub runtimes: Vec<RuntimeLibrary>,
}

/// Where a libc reads its table of character sets from. The converters lie beside that file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GconvTable {
    /// The link-time address of `path` in libc.
    pub address: u64,
    pub path: Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeLibrary {
    pub soname: Text,
    /// How many symbol versions it defines. A release never drops one, so this tells the newer of two copies.
    pub versions: usize,
}

impl RuntimeLibrary {
    pub fn of(library: &Object) -> Option<RuntimeLibrary> {
        let soname = library.soname().filter(|name| lists(RUNTIME_LIBRARIES, name))?.to_vec();
        Some(RuntimeLibrary { soname, versions: library.versions().ok()?.defined.len() })
    }
}

fn lists(names: &str, name: &[u8]) -> bool {
    items(names.as_bytes(), b" ").any(|listed| listed == name)
}

impl LibcSet {
    pub const CONVERTERS: &[u8] = b"gconv";

    /// Whether any set could have a library of this name.
    pub fn may_supply(name: &[u8]) -> bool {
        lists(GLIBC_LIBRARIES, name) || lists(RUNTIME_LIBRARIES, name)
    }

    pub fn path(&self, name: &[u8]) -> Text {
        join_path(&self.folder, name)
    }

    /// Whether a search for this name looks nowhere else.
    pub fn alone_supplies(&self, name: &[u8]) -> bool {
        lists(GLIBC_LIBRARIES, name)
    }

    pub fn runtime(&self, name: &[u8]) -> Option<&RuntimeLibrary> {
        self.runtimes.iter().find(|runtime| runtime.soname == name)
    }

    /// The set's own file for a path in the folder where its libc expects the converters.
    pub fn converter(&self, path: &[u8]) -> Option<Text> {
        let (folder, name) = split_path(path);
        (folder == split_path(&self.gconv.as_ref()?.path).0).then(|| self.path(&text![Self::CONVERTERS, "/", name]))
    }

    /// The set's file that is loaded in place of `library`, which a path or a search has led to.
    pub fn replacement(&self, library: &Object) -> Option<Text> {
        let soname = library.soname()?;
        let is_older = |other: RuntimeLibrary| self.runtime(soname).is_some_and(|own| own.versions > other.versions);
        let is_replaced = self.alone_supplies(soname) || RuntimeLibrary::of(library).is_some_and(is_older);
        is_replaced.then(|| self.path(soname))
    }
}
