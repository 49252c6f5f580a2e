//! An explanation, as lines that are safe to print.

use alloc::vec::Vec;

use crate::text;
use crate::text::{Piece, Text};

/// Equal for all the failures that one change would mend, in whichever file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Culprit {
    pub blame: Blame,
    pub subject: Text,
}

crate::named_enum! {
    /// What is wrong with a culprit's subject. The name stands before the subject.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub enum Blame {
        #[default]
        Unknown = "",
        Missing = "missing ",
        Unusable = "unusable ",
        Unsearched = "unsearched ",
        Uninherited = "uninherited ",
        Late = "late ",
        Platform = "built for ",
        Architecture = "",
        NotLinked = "not linked to ",
        Release = "release of ",
        StandardLibrary = "standard library of ",
        StringAbi = "string ABI of ",
        DebugMode = "debug mode of ",
        Linkage = "linkage of ",
        Copies = "copies of ",
        Clash = "clash of ",
        Undefined = "undefined ",
        NoHost = "no ",
    }
}

impl Piece for Culprit {
    fn append_to(&self, text: &mut Text) {
        crate::append![text; self.blame.name(), self.subject];
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Notes {
    /// One line each; those that belong to the one before are indented.
    pub facts: Vec<Text>,
    /// What to do; empty if we cannot tell.
    pub advice: Text,
    pub cause: Culprit,
    /// The files of the missing library's name that the facts tell of.
    pub copies: Vec<Text>,
}

impl Notes {
    pub fn advising(advice: Text) -> Notes {
        Notes { advice, ..Notes::default() }
    }

    #[inline(never)]
    pub fn tell(&mut self, fact: Text) {
        self.facts.push(fact);
    }

    /// The first advice stands, so the likeliest cause is looked for first.
    #[inline(never)]
    pub fn advise(&mut self, advice: Text) {
        if self.advice.is_empty() {
            self.advice = advice;
        }
    }

    /// The first cause stands too.
    #[inline(never)]
    pub fn blame(&mut self, blame: Blame, subject: &[u8]) {
        if self.cause.blame == Blame::Unknown {
            self.cause = Culprit { blame, subject: subject.to_vec() };
        }
    }

    pub fn lines(&self, with_advice: bool) -> Text {
        let mut lines = Text::new();
        self.facts.iter().for_each(|fact| lines.extend(text!["  ", printable(fact), "\n"]));
        if with_advice && !self.advice.is_empty() {
            lines.extend(text!["  fix: ", printable(&self.advice), "\n"]);
        }
        lines
    }
}

/// The first `most` items with commas between them, and how many more there are.
pub fn enumerate(items: &[Text], most: usize) -> Text {
    let (shown, rest) = items.split_at(most.min(items.len()));
    text![shown.join(&b", "[..]), (!rest.is_empty()).then(|| text![" and ", rest.len(), " more"])]
}

/// `bytes` with control characters and invalid UTF-8 escaped, so that a name cannot steer a terminal or forge a line.
pub fn printable(bytes: &[u8]) -> Text {
    let mut out = Text::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let encoded = character.encode_utf8(&mut buffer).as_bytes();
            if character.is_control() { out.extend(encoded.escape_ascii()) } else { out.extend(encoded) }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
    out
}

/// `bytes` as one word of a command that the user may paste into a shell.
pub fn shell_word(bytes: &[u8]) -> Text {
    if bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._+-".contains(byte)) {
        bytes.to_vec()
    } else if printable(bytes) == bytes && !bytes.contains(&b'\'') {
        text!["'", bytes, "'"]
    } else {
        text!["$'", bytes.escape_ascii().collect::<Text>(), "'"]
    }
}
