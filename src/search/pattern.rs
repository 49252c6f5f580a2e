//! The patterns by which users name files.

use crate::text::{plain_path, split_path};

/// A pattern with a slash is for the whole path, and any other for its last component. `*` stands for any bytes,
/// slashes included, and `?` for one.
pub fn matches_file(pattern: &[u8], path: &[u8]) -> bool {
    if pattern.contains(&b'/') {
        matches(pattern, path) && !path.starts_with(b"/") || matches(pattern, &plain_path(path))
    } else {
        matches(pattern, split_path(path).1)
    }
}

fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // What follows the last star, and the text from where that was last tried.
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, text, retry) {
            ([b'*', rest @ ..], ..) => (pattern, retry) = (rest, Some((rest, text))),
            ([], [], _) => return true,
            ([wanted, rest @ ..], [byte, after @ ..], _) if wanted == byte || *wanted == b'?' => {
                (pattern, text) = (rest, after)
            }
            (.., Some((rest, [_, after @ ..]))) => (pattern, text, retry) = (rest, after, Some((rest, after))),
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pattern_covers_a_whole_name_or_path() {
        let matches = |&(pattern, path): &(&str, &str)| super::matches_file(pattern.as_bytes(), path.as_bytes());
        let hits =
            [("*", "a"), ("a*ab", "/x/aaab"), ("lib?.so*", "liba.so"), ("*/x/*", "/a/b/../x/y/z"), ("./a", "./a")];
        let misses = [("a", "ab"), ("a*a", "a"), ("?", ""), ("x*", "/x/a"), ("/b/*", "/b/../a")];
        assert!(hits.iter().all(matches) && !misses.iter().any(matches));
    }
}
