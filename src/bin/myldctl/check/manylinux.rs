//! What a wheel's manylinux tag lets it take from the system. PEP 600 leaves the details to auditwheel, whose policy the
//! tables here follow.

use myld::arch::machine::{OTHER, OWN};
use myld::explain::{Blame, Notes, needed, versions};
use myld::object::Object;
use myld::text;
use myld::text::Text;

use crate::finding::{Finding, Kind, Symbol};

/// Each group of libraries, after the first tag that allows it.
const LIBRARIES: [(u64, &str); 3] = [
    (
        5,
        "libc.so.6 libm.so.6 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 libresolv.so.2 libnsl.so.1 libanl.so.1 \
         libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libX11.so.6 libXext.so.6 libXrender.so.1 libICE.so.6 \
         libSM.so.6 libGL.so.1 libglib-2.0.so.0 libgobject-2.0.so.0 libgthread-2.0.so.0",
    ),
    (12, "libexpat.so.1"),
    (24, "libmvec.so.1"),
];

const FAMILIES: [&str; 4] = ["GLIBCXX_", "CXXABI_", "GCC_", "ZLIB_"];
/// From each tag on, the newest version of those families. Of two processors' versions, it is the later.
const NEWEST: [(u64, [&str; 4]); 10] = [
    (5, ["3.4.8", "1.3.1", "4.2.0", "1.2"]),
    (12, ["3.4.13", "1.3.3", "4.3.0", "1.2.2.4"]),
    (17, ["3.4.19", "1.3.7", "4.8.0", "1.2.5.2"]),
    (24, ["3.4.22", "1.3.10", "4.8.0", "1.2.5.2"]),
    (27, ["3.4.24", "1.3.11", "7.0.0", "1.2.9"]),
    (31, ["3.4.28", "1.3.12", "7.0.0", "1.2.9"]),
    (34, ["3.4.29", "1.3.13", "11.0", "1.2.9"]),
    (35, ["3.4.30", "1.3.13", "12.0.0", "1.2.9"]),
    (37, ["3.4.30", "1.3.13", "12.0.0", "1.2.12"]),
    (39, ["3.4.33", "1.3.15", "14.0.0", "1.2.12"]),
];
/// Of a later tag, only the release of glibc is known.
const LAST_KNOWN: u64 = 41;

pub struct Manylinux {
    /// The tag promises glibc 2.MINOR.
    minor: u64,
    is_for_aarch64: bool,
}

/// A version beyond the tag's limit for its family.
struct Excess<'a> {
    version: &'a [u8],
    family: &'a [u8],
    number: &'a [u8],
    limit: Text,
}

impl Manylinux {
    /// A wheel may have several tags, with dots between them, and must keep the promise of each.
    pub fn oldest_in(platforms: &str) -> Option<Manylinux> {
        let minor = |tag: &str| match tag.strip_prefix("manylinux")?.split('_').collect::<Vec<_>>()[..] {
            ["", "2", minor, ..] => minor.parse().ok(),
            ["1", ..] => Some(5),
            ["2010", ..] => Some(12),
            ["2014", ..] => Some(17),
            _ => None,
        };
        let minor = platforms.split('.').filter_map(minor).min()?;
        Some(Manylinux { minor, is_for_aarch64: platforms.ends_with("_aarch64") })
    }

    /// One warning for each library and each family of versions that the tag does not allow.
    pub fn warnings(&self, file: &Object, is_in_wheel: impl Fn(&[u8]) -> bool) -> Vec<Finding> {
        let libraries = needed(file).filter(|name| !is_in_wheel(name) && !self.allows_library(name));
        let advice = || text!["put the library into the wheel, as `auditwheel repair` does"];
        let mut warnings: Vec<_> = libraries.map(|name| self.warning(file, name, Text::new(), advice())).collect();

        let demands = versions::demanded(file).filter(|(library, _)| !is_in_wheel(library));
        let mut excess: Vec<_> = demands.filter_map(|(_, version)| self.excess(version)).collect();
        excess.sort_by(|one, other| one.family.cmp(other.family).then(versions::compare(other.number, one.number)));
        excess.dedup_by_key(|it| it.family);
        warnings.extend(excess.into_iter().map(|Excess { version, family, limit, .. }| {
            let advice = text!["build it on a ", self.name(), " system, or give it the tag of `auditwheel show`"];
            let symbols = versions::symbols_needing(file, version).into_iter();
            let symbols = symbols.map(|name| Symbol::new(name, Some(version))).collect();
            Finding { symbols, ..self.warning(file, version, text![": it ends at ", family, limit], advice) }
        }));
        warnings
    }

    fn name(&self) -> Text {
        text!["manylinux_2_", self.minor]
    }

    fn warning(&self, file: &Object, need: &[u8], limit: Text, advice: Text) -> Finding {
        let mut notes = Notes::advising(advice);
        notes.blame(Blame::Platform, &text![self.name(), " with ", need]);
        let message = text![file.path(), " needs ", need, ", which the tag ", self.name(), " does not allow", limit];
        Finding::new(Kind::WheelTag, file.path(), message).explained(notes)
    }

    fn allows_library(&self, name: &[u8]) -> bool {
        let groups = LIBRARIES.iter().filter(|(first, _)| *first <= self.minor);
        let allowed = groups.flat_map(|(_, names)| names.split(' ')).map(str::as_bytes);
        allowed.chain([OWN.loader_soname, OTHER.loader_soname]).any(|it| it == name)
    }

    fn excess<'a>(&self, version: &'a [u8]) -> Option<Excess<'a>> {
        // On AArch64, the systems that two of the tags stand for have a little more.
        let (glibc, others) = match self.minor {
            17 if self.is_for_aarch64 => (18, 17),
            26 if self.is_for_aarch64 => (26, 27),
            minor => (minor, minor),
        };
        let (family, number, limit) = match (versions::glibc_release(version), versions::split(version)) {
            (Some(release), _) => (&b"GLIBC_"[..], release, text!["2.", glibc]),
            (None, (family, number)) => {
                let column = FAMILIES.iter().position(|it| it.as_bytes() == family).filter(|_| others <= LAST_KNOWN)?;
                (family, number, text![NEWEST.iter().rfind(|(first, _)| *first <= others)?.1[column]])
            }
        };
        versions::compare(number, &limit).is_gt().then_some(Excess { version, family, number, limit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(platforms: &str, version: &str) -> bool {
        Manylinux::oldest_in(platforms).unwrap().excess(version.as_bytes()).is_none()
    }

    #[test]
    fn the_oldest_tag_sets_the_limits() {
        let tags = "manylinux_2_28_x86_64.manylinux2014_x86_64";
        assert!(["GLIBC_2.17", "GLIBCXX_3.4.19", "CXXABI_TM_1", "OTHER_9"].iter().all(|it| allows(tags, it)));
        assert!(!["GLIBC_2.18", "GLIBCXX_3.4.20", "GCC_7.0.0", "GLIBC_ABI_DT_RELR"].iter().any(|it| allows(tags, it)));
        assert!(allows("manylinux2014_aarch64", "GLIBC_2.18"));
        assert!(allows("manylinux_2_36_x86_64", "GLIBC_ABI_DT_RELR"));
        assert!(!allows("manylinux_2_39_x86_64", "GLIBC_ABI_GNU2_TLS"));
        assert!(allows("manylinux_2_50_x86_64", "GLIBCXX_3.4.40"));
        assert!(["linux_x86_64", "musllinux_1_2_x86_64", "any"].iter().all(|it| Manylinux::oldest_in(it).is_none()));
    }
}
