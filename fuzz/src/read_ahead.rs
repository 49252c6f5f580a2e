//! The list of what to read ahead, which lies beside a prebuilt closure.

use myld::cache::{Anchor, UsedFiles};
use myld::elf::Span;
use myld::sys::hash_bytes;

use crate::{Target, sandbox};

pub const TARGET: Target = Target { name: "read_ahead", run, seeds };

/// The magic, then the checksum of the rest.
const HEADER_SIZE: usize = 16;

fn provider() -> Vec<u8> {
    sandbox::root().join(&sandbox::PROVIDER[1..]).into_os_string().into_encoded_bytes()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut used = UsedFiles { anchor: b"/opt/app".to_vec(), files: Vec::new() };
    used.add(b"/opt/app/lib/libone.so", 1 << 30, vec![Span { start: 0, size: 4096 }, Span { start: 1 << 20, size: 9 }]);
    used.add(b"/lib/libtwo.so", 500, vec![Span { start: 8, size: 100 }]);
    vec![used.encode(), UsedFiles::default().encode()]
}

/// Random changes never get past the checksum, so each input gets a second try with one that fits it.
fn run(input: &[u8]) -> bool {
    request(input);
    let Some(body) = input.get(HEADER_SIZE..).map(|body| &body[..body.len() & !7]) else { return false };
    request(&[&input[..8], &hash_bytes(body).to_le_bytes(), body].concat())
}

fn request(contents: &[u8]) -> bool {
    let Ok(mut used) = UsedFiles::read(&sandbox::file_with(contents)) else { return false };
    assert_eq!(UsedFiles::read(&sandbox::file_with(&used.encode())).as_ref(), Ok(&used));
    used.relocate(Anchor::new(b"/moved").unwrap());
    // A request opens paths in the machine's own root, so all parts are taken to be of one file of ours.
    let size = std::fs::metadata(sandbox::root().join(&sandbox::PROVIDER[1..])).unwrap().len();
    let mut ours = UsedFiles::default();
    used.files.into_iter().for_each(|file| ours.add(&provider(), size, file.parts));
    assert!(ours.request(u64::MAX) <= size);
    true
}
