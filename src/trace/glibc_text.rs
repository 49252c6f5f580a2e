//! Events as LD_DEBUG lines. Tools parse these, so they have glibc's form.

use super::{Event, NoDelete, Statistics};
use crate::error::Cause;
use crate::object::{NamespaceId, Object, Role};
use crate::text;
use crate::text::{Piece, Text};

/// An object prints as its path and namespace.
impl Piece for Object {
    #[inline(never)]
    fn append_to(&self, out: &mut Text) {
        crate::append![out; self.path(), self.namespace];
    }
}

impl Piece for NamespaceId {
    #[inline(never)]
    fn append_to(&self, out: &mut Text) {
        crate::append![out; " [", self.index(), "]"];
    }
}

pub fn lines(event: &Event, process: u32) -> Text {
    let body = body(event);
    body.split(|&byte| byte == b'\n').flat_map(|line| text![format_args!("{process:10}:\t"), line, "\n"]).collect()
}

fn body(event: &Event) -> Text {
    match *event {
        Event::Requested { name, namespace, by, by_dlopen } => {
            let how = if by_dlopen { ";  dynamically loaded by " } else { ";  needed by " };
            text!["\nfile=", name, namespace, how, by]
        }
        Event::SearchBegan { name, namespace } => text!["find library=", name, namespace, "; searching"],
        Event::SearchPath { folders, what, owner } => {
            text![" search path=", folders, "\t\t(", what, owner.map(|owner| text![" from file ", owner.path()]), ")"]
        }
        Event::AddedLibc { release, folder } => text!["using the added glibc ", release, " in ", folder],
        Event::SearchCache { path } => text![" search cache=", path],
        Event::Trying { path, .. } => text!["  trying file=", path],
        Event::Mapped { name, object } => {
            text!["file=", name, object.namespace, ";  generating link map\n", place(object)]
        }
        Event::VersionCheck { version, provider, user } => {
            text!["checking for version `", version, "' in file ", provider, " required by file ", user]
        }
        Event::Scopes { object, scopes } => {
            let members =
                |scope: &[&Object]| scope.iter().flat_map(|member| text![" ", member.path()]).collect::<Text>();
            let lines =
                scopes.iter().enumerate().flat_map(|(at, scope)| text![" scope ", at, ":", members(scope), "\n"]);
            text!["object=", object, "\n", lines.collect::<Text>()]
        }
        Event::TlsModule { object, id } => text!["tls: assign modid ", id, " to ", object],
        Event::NoLandingPads(object) => text!["security: not compatible with AArch64 BTI: ", object.path()],
        Event::Relocating { object, lazy } => {
            text!["\nrelocation processing: ", object.path(), lazy.then_some(" (lazy)")]
        }
        Event::Lookup { name, object } => text!["symbol=", name, ";  lookup in file=", object],
        Event::Binding { user, provider, name, version, protected } => {
            let kind = if protected { "protected" } else { "normal" };
            let version = version.map(|version| text![" [", version, "]"]);
            text!["binding file ", user, " to ", provider, ": ", kind, " symbol `", name, "'", version]
        }
        Event::CallingPreinit(object) => text!["\ncalling preinit: ", object.path(), "\n"],
        Event::CallingInit(object) => text!["\ncalling init: ", object.path(), "\n"],
        Event::CallingFini(object) => {
            text!["\ncalling fini: ", (object.role != Role::Program).then(|| object.path()), object.namespace, "\n"]
        }
        Event::TransferringControl(program) => {
            text!["\ninitialize program: ", program.path(), "\n\n\ntransferring control: ", program.path(), "\n"]
        }
        Event::Opened { object, count } => text!["opening file=", object, "; direct_opencount=", count, "\n"],
        Event::Closed { object, count } => text!["\nclosing file=", object.path(), "; direct_opencount=", count],
        Event::Unloaded(object) => text!["\nfile=", object, ";  destroying link map"],
        Event::NoDelete { object, cause } => match cause {
            NoDelete::UniqueSymbol => text!["marking ", object, " as NODELETE due to unique symbol"],
            NoDelete::ReferenceFrom(user) if user.role == Role::Program => {
                text!["marking ", object, " as NODELETE due to reference from main program"]
            }
            NoDelete::ReferenceFrom(user) => text!["marking ", object, " as NODELETE due to reference from ", user],
            NoDelete::Reopened => text!["marking ", object, " as NODELETE"],
            NoDelete::Loaded => text!["activating NODELETE for ", object],
        },
        Event::Failed { error, .. } | Event::LookupFailed(error) => {
            let occasion = match error.cause {
                Cause::UndefinedSymbol { .. } => "symbol lookup error",
                Cause::MissingVersion { .. } => "version lookup error",
                _ => "error while loading shared libraries",
            };
            text![error.file, ": error: ", occasion, ": ", error.cause, " (fatal)"]
        }
        Event::Statistics(statistics) => launch_statistics(statistics),
        Event::FinalStatistics(statistics) => text![
            "\nruntime linker statistics:",
            figure("final number of relocations", statistics.lookups),
            figure("final number of relocations from cache", statistics.reused_lookups),
        ],
        Event::Cache { outcome, mode, reason, .. } => {
            text!["cache: ", mode, " ", outcome.name(), (!reason.is_empty()).then_some(": "), reason]
        }
        Event::SearchEnded | Event::Begin { .. } | Event::End { .. } | Event::Dirty { .. } => Text::new(),
        Event::Linked { .. } | Event::Rooted { .. } | Event::MadeGlobal(_) | Event::Executing(_) => Text::new(),
    }
}

fn place(object: &Object) -> Text {
    let outline = &object.layout().outline;
    let (dynamic, base, size) =
        (object.address(outline.dynamic.start), object.bias(), object.range().end - object.range().start);
    let (entry, headers, count) = (object.address(outline.entry), object.headers_address(), outline.header_count);
    text![
        format_args!("  dynamic: {dynamic:#018x}  base: {base:#018x}   size: {size:#018x}\n"),
        format_args!("    entry: {entry:#018x}  phdr: {headers:#018x}  phnum: {count:18}\n"),
    ]
}

fn figure(label: &str, value: u64) -> Text {
    text![format_args!("\n{label:>38}: {value}")]
}

fn launch_statistics(statistics: &Statistics) -> Text {
    let share = |cycles: u64| {
        let permille = cycles * 1000 / statistics.total_cycles.max(1);
        text![" cycles (", permille / 10, ".", permille % 10, "%)"]
    };
    text![
        "\nruntime linker statistics:",
        figure("total startup time in dynamic loader", statistics.total_cycles),
        " cycles",
        figure("time needed for relocation", statistics.relocation_cycles),
        share(statistics.relocation_cycles),
        figure("number of relocations", statistics.lookups),
        figure("number of relocations from cache", statistics.reused_lookups),
        figure("number of relative relocations", statistics.rebases),
        figure("time needed to load objects", statistics.loading_cycles),
        share(statistics.loading_cycles),
    ]
}
