//! `$ORIGIN`, `$LIB` and `$PLATFORM`.

use crate::limits;
use crate::text::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// `leading` says that it is the whole first component, the only place that secure mode allows.
    Origin {
        leading: bool,
    },
    Lib,
    Platform,
}

/// Replaces the tokens in `text`. Returns nothing if one has no value, or the result is longer than any path.
pub fn expand<'a>(text: &[u8], mut value_of: impl FnMut(Token) -> Option<&'a [u8]>) -> Option<Text> {
    let (mut expanded, mut rest) = (Text::with_capacity(text.len()), text);
    while let Some(dollar) = rest.iter().position(|&byte| byte == b'$') {
        expanded.extend_from_slice(&rest[..dollar]);
        let at_start = rest.len() - dollar == text.len();
        rest = &rest[dollar + 1..];
        let (token, after) = if let Some(after) = strip_token(rest, b"ORIGIN") {
            (Token::Origin { leading: at_start && matches!(after, [] | [b'/', ..]) }, after)
        } else if let Some(after) = strip_token(rest, b"LIB") {
            (Token::Lib, after)
        } else if let Some(after) = strip_token(rest, b"PLATFORM") {
            (Token::Platform, after)
        } else {
            expanded.push(b'$');
            continue;
        };
        let value = value_of(token)?;
        if expanded.len() >= limits::PATH {
            return None;
        }
        expanded.extend_from_slice(value);
        rest = after;
    }
    expanded.extend_from_slice(rest);
    Some(expanded)
}

/// What follows `NAME` or `{NAME}` at the start of `text`.
fn strip_token<'a>(text: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let continues_name =
        |after: &&[u8]| after.first().is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match text.strip_prefix(b"{") {
        Some(braced) => braced.strip_prefix(name)?.strip_prefix(b"}"),
        None => text.strip_prefix(name).filter(|after| !continues_name(after)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Option<String> {
        let value = |token| match token {
            Token::Origin { leading: true } => Some(&b"/first"[..]),
            Token::Origin { leading: false } => Some(&b"/later"[..]),
            Token::Lib => Some(&b"lib64"[..]),
            Token::Platform => None,
        };
        expand(text.as_bytes(), value).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn tokens_are_whole_words() {
        assert_eq!(expanded("$ORIGIN/../${LIB}x/$ORIGIN").unwrap(), "/first/../lib64x//later");
        assert_eq!(expanded("$ORIGIN.d").unwrap(), "/later.d");
        assert_eq!(expanded("$ORIGINAL/$LIB_/${LIB/$").unwrap(), "$ORIGINAL/$LIB_/${LIB/$");
    }

    #[test]
    fn a_token_without_a_value_voids_the_text() {
        assert_eq!(expanded("/opt/$PLATFORM"), None);
    }
}
