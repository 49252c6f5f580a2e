//! Why a load failed, and glibc's words for it. Programs parse those words, so explanations only ever follow them.

use alloc::boxed::Box;
use alloc::vec::Vec;

use crate::elf::Malformed;
use crate::memory::MapError;
use crate::object::{Object, ObjectId};
use crate::sys::Errno;
use crate::sys::errno::is_transient;
use crate::sys::process::FAILURE;
use crate::text::{Piece, Text};
use crate::{append, text};

pub type Result<T, E = Box<Error>> = core::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    /// The name or path that the message starts with; it may be empty.
    pub file: Text,
    /// What the loader's own messages call the file instead.
    pub alias: Option<Text>,
    pub cause: Cause,
    /// The object that asked for the file, version or symbol.
    pub requester: Option<ObjectId>,
    /// Whole lines that explain the failure.
    pub notes: Text,
    /// Equal for all the failures that one change would mend; empty if we cannot tell.
    pub culprit: Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    CannotOpen(Errno),
    CannotRead(Errno),
    Malformed(Malformed),
    Map(MapError),
    /// A program was asked for as a library.
    Executable {
        position_independent: bool,
    },
    /// Linked with `-z nodlopen`.
    NoDlopen,
    IsaLevel,
    NameTooLong,
    SearchPathTooLong,
    TooManyObjects,
    TooManyFailedSearches,
    OutOfMemory,
    /// A dependency's name has a token that is unknown here or not allowed in secure mode.
    Token,
    MissingVersion {
        version: Text,
        provider: ObjectId,
        required_by: Text,
    },
    UndefinedSymbol {
        name: Text,
        version: Option<Text>,
    },
    /// The program gives a second address to a protected symbol of a library that forbids it.
    ProtectedSymbol {
        name: Text,
    },
    StaticTlsFull,
    ExecutableStack(Errno),
    ThreadSetup(Errno),
    /// Holds what tells this libc from the supported ones.
    UnsupportedLibc(Text),
    /// The launch asks for shadow stacks, which only libc's own loader sets up.
    Hardening,
    /// RTLD_NOLOAD has found a file that is not loaded.
    NotLoaded,
    /// A dl function was called wrongly.
    Misuse(Misuse),
}

crate::named_enum! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Misuse {
        ModeBits = "invalid mode parameter",
        NoBindingMode = "invalid mode for dlopen()",
        GlobalInNamespace = "invalid mode",
        Namespace = "invalid namespace",
        InvalidNamespace = "invalid target namespace in dlmopen()",
        NoMoreNamespaces = "no more namespaces available for dlmopen()",
        NotOpen = "shared object not open",
        Handle = "invalid handle",
        NextOutsideObject = "RTLD_NEXT used in code not dynamically loaded",
        InfoRequest = "unsupported dlinfo request",
        /// dlopen or dlclose from an auditor, while a load is half done.
        DuringLoad = "objects cannot be opened or closed from an auditor while others are being mapped",
    }
}

impl Error {
    #[cold]
    pub fn new(file: &[u8], cause: impl Into<Cause>) -> Box<Error> {
        let (notes, culprit) = (Text::new(), Text::new());
        let (file, cause) = (file.to_vec(), cause.into());
        Box::new(Error { file, alias: None, cause, requester: None, notes, culprit })
    }

    /// A fault of `object` itself.
    #[cold]
    pub fn of(object: &Object, cause: impl Into<Cause>) -> Box<Error> {
        Error::new(object.path(), cause).requested_by(object.id)
    }

    pub fn requested_by(mut self: Box<Self>, requester: ObjectId) -> Box<Error> {
        self.requester = Some(requester);
        self
    }

    /// Once it has accepted a file's header, glibc goes back to calling the file by the name that was asked for.
    pub fn asked_for_as(mut self: Box<Self>, name: &[u8]) -> Box<Error> {
        let is_glibcs = match self.cause {
            Cause::Malformed(fault) => {
                matches!(fault, Malformed::NoSegments | Malformed::NoDynamicSection | Malformed::MisalignedSegment)
            }
            Cause::Map(_) | Cause::Executable { .. } | Cause::NoDlopen => true,
            _ => false,
        };
        self.alias = (is_glibcs && name != self.file).then(|| name.to_vec());
        self
    }

    /// Whether the search found no file that it could use.
    pub fn is_not_found(&self) -> bool {
        matches!(self.cause, Cause::CannotOpen(_) | Cause::Malformed(Malformed::OtherClass))
    }

    /// The file and the cause.
    pub fn headline(&self) -> Text {
        text![self.file, (!self.file.is_empty()).then_some(": "), self.cause]
    }

    /// What glibc's message calls the file.
    pub fn name(&self) -> &[u8] {
        self.alias.as_ref().unwrap_or(&self.file)
    }

    pub fn first_line(&self) -> Text {
        text![self.name(), (!self.name().is_empty()).then_some(": "), self.cause]
    }

    /// With the explanation, for a trace.
    pub fn whole_message(&self) -> Text {
        let notes = self.notes.strip_suffix(b"\n");
        text![self.first_line(), notes.map(|_| "\n"), notes]
    }

    /// What a failed launch of `program` prints.
    pub fn report(&self, program: &[u8]) -> Text {
        let occasion = match self.cause {
            Cause::UndefinedSymbol { .. } => "symbol lookup error: ",
            Cause::ProtectedSymbol { ref name } => {
                return text![program, ": ", name, ": ", self.first_line(), "\n", self.notes];
            }
            Cause::IsaLevel => return text![self.first_line(), "\n", self.notes],
            Cause::MissingVersion { .. } => "",
            _ => "error while loading shared libraries: ",
        };
        text![program, ": ", occasion, self.first_line(), "\n", self.notes]
    }

    pub fn exit_status(&self) -> i32 {
        if matches!(self.cause, Cause::MissingVersion { .. }) { 1 } else { FAILURE }
    }
}

impl Cause {
    /// Whether it is one of myld's own checks, which glibc's loader does not make.
    pub fn is_layout_or_limit(&self) -> bool {
        matches!(
            self,
            Cause::Malformed(Malformed::Bad(_) | Malformed::TooLarge(_) | Malformed::RelocationPlace(_))
                | Cause::SearchPathTooLong
                | Cause::TooManyObjects
                | Cause::TooManyFailedSearches
        )
    }

    /// Whether another try would fail in the same way, however healthy the machine and the process.
    pub fn is_the_files_own(&self) -> bool {
        !matches!(self, Cause::OutOfMemory) && !self.errno().is_some_and(is_transient)
    }

    pub fn errno(&self) -> Option<Errno> {
        match *self {
            Cause::CannotOpen(errno) | Cause::CannotRead(errno) | Cause::ExecutableStack(errno) => Some(errno),
            Cause::Map(MapError::Segment(errno) | MapError::Zeros(errno) | MapError::Protection(errno)) => Some(errno),
            Cause::ThreadSetup(errno) => Some(errno),
            Cause::OutOfMemory => Some(Errno::NOMEM),
            Cause::NameTooLong => Some(Errno::NAMETOOLONG),
            Cause::Misuse(
                Misuse::NoBindingMode
                | Misuse::GlobalInNamespace
                | Misuse::Namespace
                | Misuse::InvalidNamespace
                | Misuse::NoMoreNamespaces,
            ) => Some(Errno::INVAL),
            _ => None,
        }
    }

    /// glibc does not say why a mapping has failed.
    pub fn dlerrors_errno(&self) -> Option<Errno> {
        self.errno().filter(|_| !matches!(self, Cause::Map(_)))
    }

    /// As glibc words it for a preload or an auditor that it passes over, and as its translations know it.
    pub fn without_errno(&self) -> Text {
        if self.errno().is_some() { text![self.words()] } else { text![self] }
    }

    fn words(&self) -> &'static str {
        match self {
            Cause::CannotOpen(_) | Cause::NameTooLong => "cannot open shared object file",
            Cause::CannotRead(_) => "cannot read file data",
            Cause::Map(MapError::Segment(_)) => "failed to map segment from shared object",
            Cause::Map(MapError::Zeros(_)) => "cannot map zero-fill pages",
            Cause::Map(MapError::Protection(_)) => "cannot change memory protections",
            Cause::Executable { position_independent: false } => "cannot dynamically load executable",
            Cause::Executable { .. } => "cannot dynamically load position-independent executable",
            Cause::NoDlopen => "shared object cannot be dlopen()ed",
            Cause::IsaLevel => "CPU ISA level is lower than required",
            Cause::SearchPathTooLong => "search path is beyond the limit of 4 MiB",
            Cause::TooManyObjects => "beyond the limit of 60000 loaded objects",
            Cause::TooManyFailedSearches => "beyond the limit of 250000 paths tried for libraries that are missing",
            Cause::OutOfMemory => "cannot create shared object descriptor",
            Cause::Token => "empty dynamic string token substitution",
            Cause::ProtectedSymbol { .. } => "error due to GNU_PROPERTY_1_NEEDED_INDIRECT_EXTERN_ACCESS",
            Cause::StaticTlsFull => "cannot allocate memory in static TLS block",
            Cause::ExecutableStack(_) => "cannot enable executable stack as shared object requires",
            Cause::ThreadSetup(_) => "cannot set up thread-local storage",
            Cause::Hardening => crate::arch::UNSUPPORTED_HARDENING,
            Cause::NotLoaded => "shared object is not loaded",
            Cause::Misuse(misuse) => misuse.name(),
            Cause::Malformed(_)
            | Cause::MissingVersion { .. }
            | Cause::UndefinedSymbol { .. }
            | Cause::UnsupportedLibc(_) => "",
        }
    }
}

impl Piece for Cause {
    fn append_to(&self, out: &mut Text) {
        match self {
            Cause::Malformed(fault) => append![out; fault],
            Cause::MissingVersion { version, required_by, .. } => {
                append![out; "version `", version, "' not found (required by ", required_by, ")"]
            }
            Cause::UndefinedSymbol { name, version } => append![out; Undefined { name, version: version.as_deref() }],
            Cause::UnsupportedLibc(details) => append![out; "myld does not support this libc: ", details],
            plain => append![out; plain.words(), self.errno().map(|errno| text![": ", errno])],
        }
    }
}

/// The words of [`Cause::UndefinedSymbol`], for callers that must not allocate one.
pub struct Undefined<'a> {
    pub name: &'a [u8],
    pub version: Option<&'a [u8]>,
}

impl Piece for Undefined<'_> {
    fn append_to(&self, out: &mut Text) {
        append![out; "undefined symbol: ", self.name, self.version.map(|_| ", version "), self.version];
    }
}

/// A load reports all that it can; most steps end at their first error.
impl From<Box<Error>> for Vec<Error> {
    fn from(error: Box<Error>) -> Vec<Error> {
        alloc::vec![*error]
    }
}

impl From<Malformed> for Cause {
    fn from(fault: Malformed) -> Cause {
        Cause::Malformed(fault)
    }
}

impl From<MapError> for Cause {
    fn from(fault: MapError) -> Cause {
        Cause::Map(fault)
    }
}

impl From<Misuse> for Cause {
    fn from(misuse: Misuse) -> Cause {
        Cause::Misuse(misuse)
    }
}
