//! What follows glibc's words when a load fails. None of this runs in a load that succeeds.

#![forbid(unsafe_code)]

use crate::error::Error;
use crate::graph::Graph;
use crate::search::Settings;
use crate::text;

/// Who is to read the notes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The user, on standard error, as the process ends.
    Launch,
    /// The program, through dlerror.
    Dlopen,
}

/// Adds notes to the errors of one load. `graph` still holds all that the load had mapped.
pub fn annotate(errors: &mut [Error], graph: &Graph, _settings: &Settings, occasion: Occasion) {
    for error in errors.iter_mut().filter(|error| error.is_not_found() && occasion == Occasion::Launch) {
        let chain = core::iter::successors(error.requester, |&id| graph.get(id)?.loader);
        error.notes.extend(
            chain.filter_map(|id| graph.get(id)).flat_map(|node| text!["  needed by ", node.object.path(), "\n"]),
        );
    }
}

/// `bytes` with control characters and invalid UTF-8 escaped, so that a name cannot steer a terminal or forge a line.
pub fn printable(bytes: &[u8]) -> text::Text {
    let mut out = text::Text::new();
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
