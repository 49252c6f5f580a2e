//! Finding the symbols that source code calls by a name.

use crate::output::Name;

/// The parts of the standard library that mangled names have short codes for.
const CODED: [&str; 11] = [
    "std",
    "allocator",
    "char_traits",
    "string",
    "istream",
    "ostream",
    "iostream",
    "basic_string",
    "basic_istream",
    "basic_ostream",
    "basic_iostream",
];

/// Parameters and template arguments may be left out.
pub struct SourceName<'a> {
    text: &'a str,
    clue: Clue<'a>,
}

/// What the mangled name must be like. Demangling every symbol of a large program would take seconds.
#[derive(Debug, PartialEq)]
enum Clue<'a> {
    Identifier(&'a str),
    GlobalOperator,
    InStd,
    None,
}

impl<'a> SourceName<'a> {
    pub fn new(text: &'a str) -> Self {
        SourceName { text, clue: Clue::of(text) }
    }

    pub fn matches(&self, symbol: &[u8]) -> bool {
        self.clue.fits(symbol) && self.is_demangled_from(symbol)
    }

    fn is_demangled_from(&self, symbol: &[u8]) -> bool {
        let (demangled, text) = (Name::demangled(symbol).0, self.text.as_bytes());
        let is_whole = |rest: &[u8]| matches!(rest, [] | [b'(' | b'<', ..] | [b'[', b'a', ..]);
        // An instance of a function template begins with its return type.
        let after_type = demangled.iter().position(|&byte| byte == b' ').map(|space| &demangled[space + 1..]);
        let is_template = |rest: &[u8]| rest.starts_with(b"<") && rest.ends_with(b")");
        demangled.strip_prefix(text).is_some_and(is_whole)
            || after_type.and_then(|name| name.strip_prefix(text)).is_some_and(is_template)
    }
}

impl<'a> Clue<'a> {
    fn of(text: &'a str) -> Self {
        let is_in_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
        let path = text.split(['(', '<', '[', '{']).next().unwrap_or_default();
        let is_keyword = |&(at, word): &(usize, &str)| {
            !path[..at].ends_with(is_in_word) && !path[at + word.len()..].starts_with(is_in_word)
        };
        let operator = path.match_indices("operator").find(is_keyword).map(|(at, _)| at);
        let scope = &path[..operator.unwrap_or(path.len())];
        // Words such as `vtable for` or a return type come before a space, and a lone word after one may be `int`.
        let qualified = match scope.rsplit_once(' ') {
            Some((_, last)) if !last.contains("::") && !last.starts_with(char::is_uppercase) => return Clue::None,
            words => words.map_or(scope, |(_, last)| last),
        };
        let is_spelled_out = |part: &&str| !part.is_empty() && part.chars().all(is_in_word) && !CODED.contains(part);
        match qualified.rsplit([':', '~']).find(is_spelled_out) {
            Some(identifier) => Clue::Identifier(identifier),
            None if operator == Some(0) => Clue::GlobalOperator,
            None if scope.starts_with("std::") => Clue::InStd,
            None => Clue::None,
        }
    }

    fn fits(&self, symbol: &[u8]) -> bool {
        // After the marks for a nested or local name and for its qualifiers.
        let start = || symbol.strip_prefix(b"_Z").and_then(|rest| rest.iter().find(|it| !b"ZLNKVRO".contains(it)));
        match *self {
            Clue::Identifier(identifier) => str::from_utf8(symbol).is_ok_and(|symbol| symbol.contains(identifier)),
            Clue::GlobalOperator => start().is_some_and(u8::is_ascii_lowercase),
            // Rust's `std` is spelled out.
            Clue::InStd => start() == Some(&b'S') || Clue::Identifier("3std").fits(symbol),
            Clue::None => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clue_passes_the_symbols_of_its_name_and_few_others() {
        for (text, symbol) in [
            ("operator new", "_Znwm"),
            ("operator<<", "_ZlsR5ShapeS0_"),
            ("shape::Box::operator()", "_ZN5shape3BoxclEv"),
            ("shape::make_operator", "_ZN5shape13make_operatorEv"),
            ("shape::Box::~Box", "_ZN5shape3BoxD1Ev"),
            ("shape::largest", "_ZN5shape7largestIiEEvT_"),
            ("typeinfo for shape::Box", "_ZTIN5shape3BoxE"),
            ("std::ostream::operator<<", "_ZNSolsEi"),
            ("std::string::size", "_ZNKSs4sizeEv"),
            ("shape::area", "_RNvCs1234_5shape4area"),
        ] {
            let name = SourceName::new(text);
            assert!(name.matches(symbol.as_bytes()), "{text}");
            assert!(!name.clue.fits(b"_ZN4llvm5Value7setNameEi"), "{text}");
        }
        assert!(SourceName::new("typeinfo for int").matches(b"_ZTIi"));
    }
}
