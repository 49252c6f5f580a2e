//! What a load tells the user and goes on after, in glibc's words.

use crate::text;
use crate::text::{Piece, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    /// Holds the words on a symbol version that cannot be checked.
    Version(Text),
    /// A library's variable has outgrown the program's copy of it.
    CopySize { name: Text },
    /// A 32-bit relocation cannot reach its target, as in code that was not compiled with -fPIC.
    Overflow { name: Text, kind: &'static str },
    /// The program has a COPY relocation against a protected variable.
    ProtectedData { name: Text, library: Text },
    /// The program has a canonical PLT entry for a protected function.
    ProtectedFunction { name: Text, library: Text },
}

impl Warning {
    /// What a launch of `program` prints.
    pub fn line(&self, program: &[u8]) -> Text {
        match self {
            Warning::Version(_) | Warning::CopySize { .. } | Warning::Overflow { .. } => {
                text![program, ": ", self, "\n"]
            }
            Warning::ProtectedData { .. } | Warning::ProtectedFunction { .. } => text!["warning: ", self, "\n"],
        }
    }
}

impl Piece for Warning {
    fn append_to(&self, out: &mut Text) {
        out.append(&mut match self {
            Warning::Version(words) => words.clone(),
            Warning::CopySize { name } => {
                text!["Symbol `", name, "' has different size in shared object, consider re-linking"]
            }
            Warning::Overflow { name, kind } => text!["Symbol `", name, "' causes overflow in ", kind, " relocation"],
            Warning::ProtectedData { name, library } => {
                text!["copy relocation against non-copyable protected symbol `", name, "' in `", library, "'"]
            }
            Warning::ProtectedFunction { name, library } => {
                let risk = "may break pointer equality";
                text!["direct reference to protected function `", name, "' in `", library, "' ", risk]
            }
        });
    }
}
