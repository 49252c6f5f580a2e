//! What the loader can report.

use super::Topics;
use crate::error::Error;
use crate::object::{NamespaceId, Object, ObjectId};
use crate::release::Release;

crate::named_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Stage {
        /// From the loader's entry to the program's.
        Launch = "launch",
        /// Checking a cached launch, and mapping and fixing up what it lists.
        Replay = "replay",
        /// Finding and mapping all dependencies.
        Find = "find",
        /// Mapping one file.
        Map = "map",
        /// Looking up one object's symbols, or reading its cached fixups, and applying them.
        Bind = "bind",
        Record = "record",
        /// Setting up libc and threads, and running IFUNC resolvers.
        Commit = "commit",
        /// One object's constructors.
        Init = "init",
        Dlopen = "dlopen",
    }
}

crate::named_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum CacheOutcome {
        Hit = "hit",
        Miss = "miss",
        Recorded = "recorded",
        /// A file was there, and is stale or damaged.
        Rejected = "rejected",
        /// The cache was not consulted, or not written.
        Skipped = "skipped",
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub total_cycles: u64,
    pub loading_cycles: u64,
    pub relocation_cycles: u64,
    pub lookups: u64,
    /// Relocations that reused the lookup of the one before.
    pub reused_lookups: u64,
    pub rebases: u64,
}

/// Why dlclose will never unload an object.
#[derive(Clone, Copy)]
pub enum NoDelete<'a> {
    /// The first use of a unique symbol was bound to it.
    UniqueSymbol,
    /// An object that was loaded at launch was bound to it.
    ReferenceFrom(&'a Object),
    /// dlopen was called on it again, with RTLD_NODELETE.
    Reopened,
    /// The dlopen that loaded it has succeeded, with that flag, `-z nodelete` or a unique symbol.
    Loaded,
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Requested {
        name: &'a [u8],
        namespace: NamespaceId,
        by: &'a Object,
        by_dlopen: bool,
    },
    SearchBegan {
        name: &'a [u8],
        namespace: NamespaceId,
    },
    /// `folders` is a colon-separated list. `owner` is the file whose RPATH or RUNPATH it is.
    SearchPath {
        folders: &'a [u8],
        what: &'static str,
        owner: Option<&'a Object>,
    },
    SearchCache {
        path: &'a [u8],
    },
    /// `rule` names what leads the search to this path.
    Trying {
        path: &'a [u8],
        rule: &'static str,
    },
    SearchEnded,
    /// The process runs on this glibc of `myldctl libc add`.
    AddedLibc {
        release: Release,
        folder: &'a [u8],
    },
    Mapped {
        name: &'a [u8],
        object: &'a Object,
    },
    /// The object has been bound. With the next two events, a reader can work out what to.
    Linked {
        object: &'a Object,
        loader: Option<ObjectId>,
        needs: &'a [ObjectId],
        filtees: &'a [ObjectId],
        own_scope: &'a [ObjectId],
    },
    /// It follows the objects of a load.
    Rooted {
        root: ObjectId,
        is_deep: bool,
        preloads: &'a [ObjectId],
    },
    MadeGlobal(ObjectId),
    /// A carried process is about to execute this file.
    Executing(&'a [u8]),
    VersionCheck {
        version: &'a [u8],
        provider: &'a Object,
        user: &'a Object,
    },
    Scopes {
        object: &'a Object,
        scopes: &'a [alloc::vec::Vec<&'a Object>],
    },
    TlsModule {
        object: &'a Object,
        id: u64,
    },
    /// The processor checks indirect branches, but not those into this object.
    NoLandingPads(&'a Object),
    Relocating {
        object: &'a Object,
        lazy: bool,
    },
    Lookup {
        name: &'a [u8],
        object: &'a Object,
    },
    Binding {
        user: &'a Object,
        provider: &'a Object,
        name: &'a [u8],
        version: Option<&'a [u8]>,
        protected: bool,
    },
    CallingPreinit(&'a Object),
    CallingInit(&'a Object),
    CallingFini(&'a Object),
    TransferringControl(&'a Object),
    Opened {
        object: &'a Object,
        count: u64,
    },
    Closed {
        object: &'a Object,
        count: u64,
    },
    Unloaded(&'a Object),
    NoDelete {
        object: &'a Object,
        cause: NoDelete<'a>,
    },
    /// A launch or a dlopen of `file` has failed. The error has its notes.
    Failed {
        stage: Stage,
        file: &'a [u8],
        error: &'a Error,
    },
    /// dlsym has found nothing.
    LookupFailed(&'a Error),
    /// The moment to count the object's private pages: before or after its constructors.
    Dirty {
        object: &'a Object,
        after: Stage,
    },
    Statistics(&'a Statistics),
    FinalStatistics(&'a Statistics),
    Cache {
        outcome: CacheOutcome,
        mode: &'static str,
        reason: &'a [u8],
        /// The reason will pass within a second.
        is_transient: bool,
    },
    Begin {
        stage: Stage,
        file: Option<&'a [u8]>,
    },
    End {
        stage: Stage,
        file: Option<&'a [u8]>,
    },
}

impl Event<'_> {
    #[inline(always)]
    pub fn topics(&self) -> Topics {
        use Event::*;
        match self {
            SearchBegan { .. } | SearchPath { .. } | SearchCache { .. } | SearchEnded => Topics::LIBS,
            AddedLibc { .. } => Topics::LIBS.union(Topics::FILES).union(Topics::CACHE),
            Trying { .. } => Topics::LIBS.union(Topics::JSON),
            Requested { .. } | Opened { .. } | Closed { .. } => Topics::FILES,
            Mapped { .. } | Unloaded(_) => Topics::FILES.union(Topics::JSON),
            NoDelete { cause: self::NoDelete::Reopened | self::NoDelete::Loaded, .. } => Topics::FILES,
            NoDelete { .. } => Topics::BINDINGS,
            VersionCheck { .. } => Topics::VERSIONS,
            Scopes { .. } => Topics::SCOPES,
            TlsModule { .. } => Topics::TLS,
            NoLandingPads(_) => Topics::SECURITY,
            Relocating { .. } => Topics::RELOC,
            Lookup { .. } => Topics::SYMBOLS,
            Binding { .. } => Topics::BINDINGS,
            CallingPreinit(_) | CallingInit(_) | CallingFini(_) | TransferringControl(_) => Topics::CALLS,
            // A launch prints its failure in any case.
            Failed { stage: Stage::Launch, .. } => Topics::JSON.union(Topics::OUTCOME),
            Failed { .. } => Topics::CALLS.union(Topics::JSON),
            LookupFailed(_) => Topics::CALLS,
            Statistics(_) | FinalStatistics(_) => Topics::STATISTICS,
            Cache { .. } => Topics::CACHE.union(Topics::JSON).union(Topics::OUTCOME),
            Begin { .. } | End { .. } | Dirty { .. } => Topics::JSON,
            Linked { .. } | Rooted { .. } | MadeGlobal(_) | Executing(_) => Topics::JSON,
        }
    }
}

impl Stage {
    pub fn named(name: &str) -> Option<Stage> {
        use Stage::*;
        [Launch, Replay, Find, Map, Bind, Record, Commit, Init, Dlopen].into_iter().find(|stage| stage.name() == name)
    }
}
