//! What all reports share: JSON or text, colour, and names that are safe to print.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use serde::{Serialize, Serializer};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const FAULT: Style = AnsiColor::Red.on_default().bold();

static COLOURED: LazyLock<bool> =
    LazyLock::new(|| takes_escapes(io::stdout()) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));

fn takes_escapes(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `report` as JSON, or as `text` writes it.
    pub fn print<R: Serialize>(
        self,
        report: &R,
        text: impl FnOnce(&mut dyn Write, &R) -> io::Result<()>,
    ) -> Result<()> {
        print(|out| {
            if !self.json {
                return text(out, report);
            }
            serde_json::to_writer_pretty(&mut *out, report)?;
            writeln!(out)
        })
    }
}

/// Gives `write` the buffered standard output. A reader that has left is no error, so the exit status still holds.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// Tells why a command could not do its work. Names get into messages only as a [`Name`], which escapes them.
pub fn complain(error: &anyhow::Error) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "myldctl: {error:#}");
}

/// Sends warnings to standard error, and more if MYLDCTL_LOG asks for it.
pub fn start_log() {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("MYLDCTL_LOG", "warn"))
        .format(|out, record| match record.level() {
            log::Level::Warn => writeln!(out, "myldctl: warning: {}", record.args()),
            _ => writeln!(out, "myldctl: {}", record.args()),
        })
        .init();
}

/// Counts the items on standard error as they are taken, if that is a terminal.
pub fn with_progress<'a, T>(doing: &'a str, items: &'a [T]) -> impl Iterator<Item = &'a T> {
    let is_shown = takes_escapes(io::stderr());
    (0..=items.len()).map_while(move |index| {
        if is_shown {
            let line = items.get(index).map(|_| format!("{doing} {} of {}", index + 1, items.len()));
            // The work goes on without its progress line.
            let _ = write!(io::stderr(), "\r\x1b[K{}", line.unwrap_or_default());
        }
        items.get(index)
    })
}

/// `text` in a style, if the output is for a terminal that wants colour. A width applies to the text alone.
pub fn paint(style: Style, text: impl Display) -> impl Display {
    Painted(if *COLOURED { style } else { Style::new() }, text)
}

struct Painted<T>(Style, T);

impl<T: Display> Display for Painted<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.0)?;
        self.1.fmt(out)?;
        write!(out, "{:#}", self.0)
    }
}

/// "1 library", "2 libraries".
pub fn count(number: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{number} {stem}ies"),
        None => format!("{number} {noun}s"),
    }
}

/// A path or symbol name from a file. As text, its control characters and invalid bytes are escaped; in JSON, only the
/// invalid bytes are, as `\xff`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub Vec<u8>);

impl Name {
    pub fn of(bytes: impl AsRef<[u8]>) -> Name {
        Name(bytes.as_ref().to_vec())
    }

    pub fn of_path(path: impl AsRef<OsStr>) -> Name {
        Name::of(path.as_ref().as_bytes())
    }

    /// A symbol as its source code names it, if it is from C++ or Rust.
    pub fn demangled(symbol: &[u8]) -> Name {
        let rust = || Some(format!("{:#}", rustc_demangle::try_demangle(str::from_utf8(symbol).ok()?).ok()?));
        let cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok();
        let is_mangled = symbol.starts_with(b"_Z") || symbol.starts_with(b"_R");
        is_mangled.then(|| rust().or_else(cpp)).flatten().map_or_else(|| Name::of(symbol), Name::of)
    }
}

impl Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&String::from_utf8_lossy(&myld::explain::printable(&self.0)))
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&myld::trace::json_text(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_steer_a_terminal() {
        let name = Name::of(b"caf\xc3\xa9\x1b[2J\n\xff\xc2\x9b");
        assert_eq!(name.to_string(), r"café\x1b[2J\n\xff\xc2\x9b");
        assert_eq!(serde_json::to_value(&name).unwrap(), "café\x1b[2J\n\\xff\u{9b}");
    }

    #[test]
    fn only_mangled_names_are_demangled() {
        let demangled = |symbol: &str| Name::demangled(symbol.as_bytes()).to_string();
        assert_eq!(demangled("_ZN5shape4areaEi"), "shape::area(int)");
        assert_eq!(demangled("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangled("_RNvCs1234_5shape4area"), "shape::area");
        assert_eq!(demangled("i"), "i");
    }
}
