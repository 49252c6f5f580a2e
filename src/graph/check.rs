//! What must hold between mapped objects before any is relocated.

use alloc::boxed::Box;

use super::Graph;
use crate::arch::ISA_NEEDED_PROPERTY;
use crate::elf::versions::Version;
use crate::elf::{Contents, notes};
use crate::error::{Cause, Error, Result};
use crate::object::Object;
use crate::text;
use crate::text::Text;
use crate::trace::{self, Event};

pub enum VersionFault {
    Missing(Box<Error>),
    /// The load can go on; a launch prints this after the program's name.
    Warning(Text),
}

/// Whether `provider` defines a version that `user` needs. `None` if it has no versions at all.
#[inline]
pub fn offers_version(provider: &Object, user: &Object, need: &Version) -> Option<bool> {
    let (defined, name) = (&provider.versions().ok()?.defined, user.tables().string(need.name.into()).ok()?);
    let is_it = |version: &Version| version.hash == need.hash && provider.tables().string_is(version.name, name);
    (!defined.is_empty()).then(|| defined.iter().any(is_it))
}

/// Checks that each version that `user` needs is defined by the library that it names.
pub fn check_versions(graph: &Graph, user: &Object, mut report: impl FnMut(VersionFault)) -> Result<()> {
    let malformed = |fault| Error::of(user, fault);
    for needs in user.versions().map_err(malformed)?.needed.chunk_by(|one, next| one.file == next.file) {
        let file = user.tables().string(needs[0].file.into()).map_err(malformed)?;
        // In a listing the library may be missing, which is reported already.
        let Some(provider) = graph.find_name(user.namespace, file).map(|node| &*node.object) else { continue };
        let defined = &provider.versions().map_err(|fault| Error::of(provider, fault))?.defined;
        for need in needs {
            let version = user.tables().string(need.name.into()).map_err(malformed)?;
            trace::emit(Event::VersionCheck { version, provider, user });
            if offers_version(provider, user, need) == Some(true) {
                continue;
            }
            let warn = |what: Text| {
                VersionFault::Warning(text![provider.path(), ": ", what, " (required by ", user.path(), ")"])
            };
            report(if defined.is_empty() {
                warn(text!["no version information available"])
            } else if need.is_weak() {
                warn(text!["weak version `", version, "' not found"])
            } else {
                let cause = Cause::MissingVersion {
                    version: version.to_vec(),
                    provider: provider.id,
                    required_by: user.path().to_vec(),
                };
                VersionFault::Missing(Error::new(provider.path(), cause).requested_by(user.id))
            });
        }
    }
    Ok(())
}

pub fn check_isa_level(object: &Object, supported: u32) -> Result<()> {
    let properties = object.bytes(object.layout().outline.properties);
    let needed = ISA_NEEDED_PROPERTY.and_then(|property| notes::property(properties?, property)).unwrap_or(0);
    if needed & !supported == 0 { Ok(()) } else { Err(Error::of(object, Cause::IsaLevel)) }
}
