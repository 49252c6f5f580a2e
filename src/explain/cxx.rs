//! C++ names: as source code spells them, and what their mangling says about how they were compiled.

use alloc::string::String;
use core::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::limits;
use crate::sys::spare_stack::{SpareStack, run_on};
use crate::text::Text;

/// The demangler recurses, with up to 8 KiB for each level, or about 50 KiB if it is not optimized.
const DEEPEST: u32 = 96;
/// In a release build, less than a huge page.
const STACK: u64 = if cfg!(debug_assertions) { 16 << 20 } else { 1920 << 10 };
/// Substitutions let a short name stand for a huge one.
const LONGEST_SPELLING: usize = 16 << 10;

/// Namespaces that the standard libraries put into names, and that source code does not have.
const INLINE_NAMESPACES: [&str; 5] = ["__cxx11", "__1", "__ndk1", "__debug", "__cxx1998"];
const TYPEDEFS: [(&str, &str); 7] = [
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    ("std::basic_string<wchar_t, std::char_traits<wchar_t>, std::allocator<wchar_t> >", "std::wstring"),
    ("std::basic_string_view<char, std::char_traits<char> >", "std::string_view"),
    ("std::basic_ostream<char, std::char_traits<char> >", "std::ostream"),
    ("std::basic_istream<char, std::char_traits<char> >", "std::istream"),
    ("std::basic_iostream<char, std::char_traits<char> >", "std::iostream"),
    (" >", ">"),
];

/// The variant of the standard library that a name's types come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// libstdc++'s old ABI, or no type that tells.
    Plain,
    Cxx11,
    /// libstdc++ with `_GLIBCXX_DEBUG`.
    Debug,
    Libcxx,
}

impl Dialect {
    pub fn of(symbol: &[u8]) -> Dialect {
        let has = |part: &str| contains(symbol, part.as_bytes());
        match () {
            _ if has("St3__1") || has("St6__ndk1") => Dialect::Libcxx,
            _ if has("St7__debug") => Dialect::Debug,
            _ if has("St7__cxx11") || has("B5cxx11") => Dialect::Cxx11,
            _ => Dialect::Plain,
        }
    }
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}

/// A mangled name as in source code.
pub struct Spelling {
    /// With its scope and template arguments.
    pub name: String,
    /// The same with its parameters and qualifiers.
    pub whole: String,
}

impl Spelling {
    #[cold]
    pub fn of(symbol: &[u8]) -> Option<Spelling> {
        if !symbol.starts_with(b"_Z") || symbol.len() > limits::USUAL_NAME {
            return None;
        }
        // dlopen may be called on the smallest of stacks.
        run_on(Some(&mut SpareStack::new(STACK).ok()?), || Spelling::demangle(symbol))
    }

    fn demangle(symbol: &[u8]) -> Option<Spelling> {
        let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(DEEPEST)).ok()?;
        let spell = |options: DemangleOptions| {
            let mut out = Bounded(String::new());
            parsed.structured_demangle(&mut out, &options.no_return_type().recursion_limit(DEEPEST)).ok()?;
            Some(simplify(out.0))
        };
        Some(Spelling { name: spell(DemangleOptions::new().no_params())?, whole: spell(DemangleOptions::new())? })
    }
}

/// `symbol` as in source code if it is from C++, and otherwise as it stands.
pub fn source_name(symbol: &[u8]) -> Text {
    Spelling::of(symbol).map_or_else(|| symbol.to_vec(), |spelling| spelling.whole.into_bytes())
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        self.0.push_str(piece);
        if self.0.len() > LONGEST_SPELLING { Err(fmt::Error) } else { Ok(()) }
    }
}

fn simplify(mut name: String) -> String {
    for namespace in INLINE_NAMESPACES {
        name = name.replace(&["std::", namespace, "::"].concat(), "std::");
    }
    name = name.replace("[abi:cxx11]", "");
    for (long, short) in TYPEDEFS {
        name = name.replace(long, short);
    }
    // The default allocator of a container.
    while let Some(start) = name.rfind(", std::allocator<") {
        let mut depth = 0;
        let closes = |letter| {
            depth += i32::from(letter == '<') - i32::from(letter == '>');
            letter == '>' && depth == 0
        };
        let Some(length) = name[start..].find(closes) else { break };
        name.replace_range(start..=start + length, "");
    }
    name
}

/// The identifiers that a name begins with, read without the demangler, which is too slow for all of a library's
/// exports. They end at the first template argument, operator or parameter. A C name is its own only identifier.
pub fn identifiers(symbol: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (plain, mut rest, is_nested) = match symbol {
        [b'_', b'Z', b'T', b'V' | b'I' | b'S', b'N', rest @ ..] | [b'_', b'Z', b'N', rest @ ..] => (None, rest, true),
        [b'_', b'Z', b'T', b'V' | b'I' | b'S', rest @ ..] | [b'_', b'Z', rest @ ..] => (None, rest, false),
        _ => (Some(symbol), &[][..], false),
    };
    while is_nested && let [b'r' | b'V' | b'K' | b'R' | b'O', after @ ..] = rest {
        rest = after;
    }
    let mangled = core::iter::from_fn(move || {
        let identifier = take_identifier(&mut rest)?;
        while let Some(mut tag) = rest.strip_prefix(b"B") {
            take_identifier(&mut tag);
            rest = tag;
        }
        Some(identifier)
    });
    plain.into_iter().chain(mangled.take(if is_nested { usize::MAX } else { 1 }))
}

fn take_identifier<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let (identifier, after) = after.split_at_checked(str::from_utf8(digits).ok()?.parse().ok()?)?;
    *rest = after;
    Some(identifier)
}

/// Whether a namespace is named after a release, as `v10`, `icu_72` and `lts_20230802` are.
pub fn names_a_release(namespace: &[u8]) -> bool {
    let number = namespace.iter().rev().take_while(|byte| byte.is_ascii_digit() || **byte == b'_').count();
    match namespace.split_at(namespace.len() - number) {
        (b"v" | b"V", [b'0'..=b'9', ..]) => true,
        (_, number) => matches!(number, [b'_', b'0'..=b'9', ..]),
    }
}

/// Whether only the C++ runtime would define this symbol.
pub fn is_of_runtime(symbol: &[u8]) -> bool {
    let starts = "_ZSt _ZNSt _ZNKSt _ZNSs _ZNKSs _ZNSo _ZNSi _ZTISt _ZTVSt _ZTINSt _ZTVNSt _ZTVN10__cxxabiv1 \
        _Znw _Zna _Zdl _Zda __gxx_personality __cxa_";
    starts.split(' ').any(|start| symbol.starts_with(start.as_bytes()))
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn each_standard_library_is_spelled_as_in_source() {
        for (symbol, dialect) in [
            ("_Z1fRKSt6vectorISsSaISsEE", Dialect::Plain),
            ("_Z1fRKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS5_EE", Dialect::Cxx11),
            (
                "_Z1fRKNSt3__16vectorINS_12basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEEENS4_IS6_EEEE",
                Dialect::Libcxx,
            ),
        ] {
            assert_eq!(source_name(symbol.as_bytes()), b"f(std::vector<std::string> const&)");
            assert_eq!(Dialect::of(symbol.as_bytes()), dialect);
        }
    }

    #[test]
    fn a_name_that_is_too_deep_or_too_long_stays_mangled() {
        let deep = ["_Z1f", &"P".repeat(900), "i"].concat();
        let nested = ["_Z1f", &"1aI".repeat(200), "i", &"E".repeat(200)].concat();
        let doubling: String =
            "123456789ABCDEFGHIJKLMNOPQRSTUV".chars().map(|it| alloc::format!("S_IS{it}_S{it}_E")).collect();
        let huge = ["_Z1f1aIiES_IS0_S0_E", &doubling].concat();
        let negated = ["_Z1fIX", &"ng".repeat(400), "Li1EEEvv"].concat();
        for symbol in [&negated, &deep, &nested, &huge, "_Z", "_Z99x", "plain"] {
            assert_eq!(source_name(symbol.as_bytes()), symbol.as_bytes());
        }
    }

    #[test]
    fn identifiers_leave_out_qualifiers_tags_and_parameters() {
        let read = |symbol: &str| identifiers(symbol.as_bytes()).collect::<Vec<_>>().join(&b' ');
        assert_eq!(read("_ZNK3geo5Shape4nameB5cxx11Ev"), b"geo Shape name");
        assert_eq!(read("_Z4area5Shape"), b"area");
        assert_eq!(read("_ZN3geo3BoxIiE3getEv"), b"geo Box");
        assert_eq!(read("area"), b"area");
        assert_eq!(read("_Z99999999999999999999999x"), b"");
    }

    #[test]
    fn a_release_is_told_from_a_name_with_a_digit() {
        assert!(["v10", "icu_72", "Imath_3_1"].iter().all(|name| names_a_release(name.as_bytes())));
        assert!(!["Vec3", "v", "c10", "detail_"].iter().any(|name| names_a_release(name.as_bytes())));
    }
}
