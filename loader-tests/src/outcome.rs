//! What a command did, and assertions about it.

use std::fmt;

use regex_lite::Regex;

#[derive(Clone, Debug)]
pub struct Outcome {
    /// The exit status, or 128 plus the number of the fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Standard output with a space for each line break, which keeps expectations on one line.
    pub fn said(&self) -> String {
        self.stdout.lines().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "exit status");
        self
    }

    /// Asserts that standard output or standard error matches a regular expression.
    #[track_caller]
    pub fn shows(&self, pattern: &str) -> &Self {
        assert!(self.matches(pattern), "nothing matches /{pattern}/");
        self
    }

    #[track_caller]
    pub fn lacks(&self, pattern: &str) -> &Self {
        assert!(!self.matches(pattern), "something matches /{pattern}/");
        self
    }

    /// Asserts that a line of standard error begins with `words`; an explanation may follow them.
    #[track_caller]
    pub fn complains(&self, words: &str) -> &Self {
        assert!(self.stderr.lines().any(|line| line.starts_with(words)), "no message begins with {words:?}");
        self
    }

    fn matches(&self, pattern: &str) -> bool {
        let regex = by_line(pattern);
        regex.is_match(&self.stdout) || regex.is_match(&self.stderr)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (stream, text) in [("out", &self.stdout), ("err", &self.stderr)] {
            text.lines().take(60).try_for_each(|line| writeln!(f, "  {stream}| {line}"))?;
        }
        write!(f, "  status {}", self.status)
    }
}

/// The first group of each match of `pattern` in `text`.
pub fn captures(pattern: &str, text: &str) -> Vec<String> {
    by_line(pattern).captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// `^` and `$` match at each line, and placeholders stand for themselves.
fn by_line(pattern: &str) -> Regex {
    let quote = |pattern: String, name| pattern.replace(name, &regex_lite::escape(name));
    Regex::new(&["{dir}", "{loader}", "{interp}"].into_iter().fold(format!("(?m){pattern}"), quote)).unwrap()
}
