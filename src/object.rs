//! One loaded ELF file, and the facts about it that never change.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ops::Deref;

use bytemuck::{Pod, Zeroable};

use crate::elf::dynamic::{DF_SYMBOLIC, DT_RPATH, DT_RUNPATH, DT_SONAME};
use crate::elf::versions::Versions;
use crate::elf::{Contents, Malformed, Part, effort};
use crate::memory::{Mapped, Purpose};
use crate::sys::file::{FileSystem, Stamp, read_link};
use crate::sys::shared::Once;
use crate::text::{Text, split_path, until_nul};

/// An object's place in the graph. It is used again after the object is unloaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct ObjectId(pub u32);

impl ObjectId {
    pub const PROGRAM: ObjectId = ObjectId(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The `Lmid_t` of dlmopen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceId(pub u8);

impl NamespaceId {
    pub const BASE: NamespaceId = NamespaceId(0);

    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Program,
    Library,
    /// myld itself, which has relocated itself and has no constructors.
    Loader,
    Vdso,
}

/// What an object is to be in its graph.
#[derive(Clone, Copy)]
pub struct Identity {
    pub id: ObjectId,
    pub namespace: NamespaceId,
    pub role: Role,
}

impl Identity {
    /// In the first namespace.
    pub fn base(id: ObjectId, role: Role) -> Identity {
        Identity { id, namespace: NamespaceId::BASE, role }
    }

    /// For a file that is only looked at, and joins no graph.
    pub fn apart(role: Role) -> Identity {
        Identity::base(ObjectId::PROGRAM, role)
    }
}

/// Where an object came from.
#[derive(Clone)]
pub struct Source {
    /// The path as it was opened. For a program that the kernel mapped, its argv[0].
    pub path: CString,
    /// `None` for an object that the kernel mapped.
    pub stamp: Option<Stamp>,
    /// `path` joined to the working directory of the time, if it was relative.
    absolute: Option<Text>,
}

impl Source {
    pub fn kernel(name: &[u8]) -> Source {
        Source { path: CString::new(until_nul(name)).unwrap_or_default(), stamp: None, absolute: None }
    }

    pub fn file(files: &FileSystem, path: &[u8], stamp: Stamp) -> Source {
        let absolute = if path.starts_with(b"/") { None } else { files.absolute(path) };
        Source { stamp: Some(stamp), absolute, ..Source::kernel(path) }
    }
}

pub struct Object {
    pub id: ObjectId,
    pub namespace: NamespaceId,
    pub role: Role,
    pub source: Source,
    /// Its own definitions come first in its lookups: DF_SYMBOLIC, unless RTLD_DEEPBIND loaded it.
    pub is_symbolic: bool,
    mapped: Mapped,
    versions: Once<Result<Versions, Malformed>>,
    origin: Once<Option<Text>>,
}

impl Object {
    pub fn new(Identity { id, namespace, role }: Identity, source: Source, mapped: Mapped) -> Object {
        let is_symbolic = mapped.dynamic().has_flag(DF_SYMBOLIC);
        Object { id, namespace, role, source, is_symbolic, mapped, versions: Once::empty(), origin: Once::empty() }
    }

    pub fn is_mapped_by_kernel(&self) -> bool {
        self.source.stamp.is_none()
    }

    pub fn path(&self) -> &[u8] {
        self.source.path.as_bytes()
    }

    /// Whether myld relocates the object and runs its constructors.
    pub fn is_ours_to_link(&self) -> bool {
        matches!(self.role, Role::Program | Role::Library)
    }

    /// Whether it only stands for the loader in a further namespace.
    pub fn is_a_view(&self) -> bool {
        self.role == Role::Loader && self.namespace != NamespaceId::BASE
    }

    #[inline(always)]
    pub fn versions(&self) -> Result<&Versions, Malformed> {
        self.versions.get_or_init(|| Versions::parse(self.tables())).as_ref().map_err(|&fault| fault)
    }

    /// The string of a dynamic entry with a standard tag.
    pub fn string(&self, tag: u64) -> Option<&[u8]> {
        self.tables().string(self.dynamic_entry(self.dynamic().position(tag)?)?.d_val).ok()
    }

    /// The tag and string of each dynamic entry with one of these tags, in the file's order.
    pub fn strings(&self, tags: &[u64]) -> Result<Vec<(u64, &[u8])>, Malformed> {
        let entries = self.dynamic_entries().filter(|entry| tags.contains(&{ entry.d_tag }));
        entries.map(|entry| Ok((entry.d_tag, self.tables().string(entry.d_val)?))).collect()
    }

    pub fn soname(&self) -> Option<&[u8]> {
        self.string(DT_SONAME)
    }

    pub fn interpreter(&self) -> Option<&[u8]> {
        self.bytes(self.layout().outline.interpreter).map(until_nul).filter(|path| !path.is_empty())
    }

    /// What `$ORIGIN` stands for. The program's symlinks are resolved, however it was started; a library's are not.
    pub fn origin(&self, files: &FileSystem) -> Option<&[u8]> {
        let find = || {
            let opened = self.source.absolute.as_deref().unwrap_or(self.path());
            let path = match (self.role, self.source.stamp) {
                (Role::Program, None) => read_link(b"/proc/self/exe")?,
                (Role::Program, Some(_)) => files.resolve(opened).unwrap_or_else(|| opened.to_vec()),
                _ => opened.to_vec(),
            };
            path.starts_with(b"/").then(|| split_path(&path).0.to_vec())
        };
        self.origin.get_or_init(find).as_deref()
    }

    /// For a cached launch, which has checked the origin that the recorded one worked out.
    pub fn set_origin(&self, origin: &[u8]) {
        self.origin.get_or_init(|| Some(origin.to_vec()));
    }

    /// The origin, if anything so far has depended on it.
    pub fn origin_if_asked(&self) -> Option<&[u8]> {
        self.origin.get()?.as_deref()
    }

    /// Whether a place that relocation may write to can still be written after the load.
    pub fn stays_writable(&self, place: u64) -> bool {
        let in_data = || self.layout().segment_at(place).is_some_and(|segment| segment.is_writable());
        !self.layout().relro_pages().contains(place) && (!self.dynamic().has_text_relocations() || in_data())
    }

    /// Checks what is only used later, so that a bad file fails before any of it runs.
    pub fn check(&self) -> Result<(), Malformed> {
        let dynamic = self.dynamic();
        let is_unreadable = |tag| dynamic.position(tag).is_some() && self.string(tag).is_none();
        if [DT_SONAME, DT_RPATH, DT_RUNPATH].into_iter().any(is_unreadable) {
            return Err(Malformed::Bad(Part::Strings));
        }
        if [dynamic.init, dynamic.fini].iter().any(|&function| function != 0 && !self.layout().is_code(function)) {
            return Err(Malformed::Bad(Part::Initializers));
        }
        let versions = self.versions()?;
        if self.purpose() == Purpose::Inspect {
            effort::check(self.tables(), self.dynamic_entries(), versions)
        } else {
            Ok(())
        }
    }
}

impl Deref for Object {
    type Target = Mapped;

    fn deref(&self) -> &Mapped {
        &self.mapped
    }
}
