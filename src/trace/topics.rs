//! What LD_DEBUG can ask for.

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
    }
}

const NAMED: [(&str, Topics, &str); 12] = [
    ("libs", Topics::LIBS, "where each library is looked for"),
    ("reloc", Topics::RELOC, "each object as it is relocated"),
    ("files", Topics::FILES, "each file as it is mapped, opened and unloaded"),
    ("symbols", Topics::SYMBOLS, "each object in which a symbol is looked for"),
    ("bindings", Topics::BINDINGS, "the definition that each reference gets"),
    ("versions", Topics::VERSIONS, "each check of a symbol version"),
    ("scopes", Topics::SCOPES, "the objects that each object's lookups search"),
    ("all", Topics::STEPS, "all of the above"),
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

    pub fn parse(list: &[u8], mut unknown: impl FnMut(&[u8])) -> Topics {
        let topic = |item: &[u8]| NAMED.iter().find(|named| named.0.as_bytes() == item).map(|named| named.1);
        items(list, b" ,:").filter_map(|item| topic(item).ok_or_else(|| unknown(item)).ok()).collect()
    }

    #[cold]
    pub fn help() -> Text {
        let mut help = text!["Valid options for the LD_DEBUG environment variable are:\n\n"];
        for (name, _, meaning) in NAMED {
            help.extend(text![format_args!("  {name:12}{meaning}\n")]);
        }
        text![help, "\nThe lines go to standard error, or with LD_DEBUG_OUTPUT=NAME to the file NAME.PID.\n"]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_any_separator_and_report_unknown_words() {
        let mut unknown = Vec::new();
        let topics = Topics::parse(b"libs:lib, cache", |word| unknown.push(word.to_vec()));
        assert_eq!((topics, unknown), (Topics::LIBS | Topics::CACHE, vec![b"lib".to_vec()]));
    }
}
