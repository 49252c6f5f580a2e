//! What LD_DEBUG can ask for.

use crate::release::{Behaviour, Release};
use crate::text;
use crate::text::{Text, items};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Topics: u32 {
        const LIBS = 1;
        const RELOC = 1 << 1;
        const FILES = 1 << 2;
        const SYMBOLS = 1 << 3;
        const BINDINGS = 1 << 4;
        const VERSIONS = 1 << 5;
        const SCOPES = 1 << 6;
        const STATISTICS = 1 << 7;
        const UNUSED = 1 << 8;
        const CACHE = 1 << 9;
        const HELP = 1 << 10;
        /// Not one of LD_DEBUG's: the events that MYLD_TRACE records.
        const JSON = 1 << 11;
        const TLS = 1 << 12;
        const SECURITY = 1 << 13;
        /// Not one of LD_DEBUG's: the events that `--json` prints.
        const OUTCOME = 1 << 14;
    }
}

const NAMED: [(&str, Topics, &str); 14] = [
    ("libs", Topics::LIBS, "where each library is looked for"),
    ("reloc", Topics::RELOC, "each object as it is relocated"),
    ("files", Topics::FILES, "each file as it is mapped, opened and unloaded"),
    ("symbols", Topics::SYMBOLS, "each object in which a symbol is looked for"),
    ("bindings", Topics::BINDINGS, "the definition that each reference gets"),
    ("versions", Topics::VERSIONS, "each check of a symbol version"),
    ("scopes", Topics::SCOPES, "the objects that each object's lookups search"),
    ("tls", Topics::TLS, "the module id that each object's TLS gets (from glibc 2.43)"),
    ("security", Topics::SECURITY, "each object that lacks branch protection (from glibc 2.43)"),
    ("all", Topics::STEPS.union(Topics::LATER), "all of the above"),
    ("statistics", Topics::STATISTICS, "counts and times of the launch"),
    ("unused", Topics::UNUSED, "list the program's unused dependencies, and exit"),
    ("cache", Topics::CACHE, "whether the launch cache was used, and if not, why"),
    ("help", Topics::HELP, "show this list, and exit"),
];

impl Topics {
    /// The topics that show the steps of an uncached load.
    pub const STEPS: Topics = Topics::from_bits_retain((1 << 7) - 1);
    /// The topics that also show constructors and destructors.
    pub const CALLS: Topics = Topics::STEPS.difference(Topics::SCOPES);
    /// Those that only later releases of glibc know.
    const LATER: Topics = Topics::TLS.union(Topics::SECURITY);

    /// Adds the topics that `list` names, as the loader of this release would.
    pub fn read(&mut self, list: &[u8], release: Release, mut unknown: impl FnMut(&[u8])) {
        let known = if release.has(Behaviour::DebugsTlsAndSecurity) { Topics::all() } else { !Topics::LATER };
        for item in items(list, b" ,:") {
            let excluded = item.strip_prefix(b"-").filter(|_| release.has(Behaviour::DebugExcludesTopics));
            let named = NAMED.iter().find(|named| named.0.as_bytes() == excluded.unwrap_or(item));
            match named.map(|named| named.1 & known).filter(|topics| !topics.is_empty()) {
                Some(topics) => self.set(topics, excluded.is_none()),
                None => unknown(item),
            }
        }
    }

    #[cold]
    pub fn help() -> Text {
        let mut help = text!["Valid options for the LD_DEBUG environment variable are:\n\n"];
        for (name, _, meaning) in NAMED {
            help.extend(text![format_args!("  {name:12}{meaning}\n")]);
        }
        help.extend(b"\nFrom glibc 2.44, a dash before a word leaves its topic out.");
        text![help, "\nThe lines go to standard error, or with LD_DEBUG_OUTPUT=NAME to the file NAME.PID.\n"]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(list: &str, release: u8) -> (Topics, String) {
        let (mut topics, mut unknown) = (Topics::empty(), Vec::new());
        topics.read(list.as_bytes(), Release(release), |word| unknown.push(word.escape_ascii().to_string()));
        (topics, unknown.join(" "))
    }

    #[test]
    fn lists_take_any_separator_and_report_unknown_words() {
        assert_eq!(read("libs:lib, cache", 36), (Topics::LIBS | Topics::CACHE, "lib".into()));
    }

    #[test]
    fn later_releases_know_more_words() {
        assert_eq!(read("all,tls,-files", 42), (Topics::STEPS, "tls -files".into()));
        assert_eq!(read("tls,-files", 43), (Topics::TLS, "-files".into()));
        assert_eq!(read("all,-files,-security", 44), ((Topics::STEPS - Topics::FILES) | Topics::TLS, String::new()));
    }
}
