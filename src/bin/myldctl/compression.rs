//! The compressed formats of Debian's packages and lists.

use std::io::Read;

use anyhow::Result;

/// What a decompressor may remember of its output.
const LARGEST_WINDOW: u64 = 128 << 20;

/// `suffix` is that of the file's name. `None` for an unknown one.
pub fn decompressed<'a>(stored: impl Read + 'a, suffix: &[u8]) -> Result<Option<Box<dyn Read + 'a>>> {
    Ok(Some(match suffix {
        b"" => Box::new(stored),
        b".gz" => Box::new(flate2::read::MultiGzDecoder::new(stored)),
        b".lz4" => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
        b".xz" => Box::new(lzma_rust2::XzReader::new_mem_limit(stored, true, (LARGEST_WINDOW >> 10) as u32)),
        b".zst" => Box::new(ruzstd::decoding::StreamingDecoder::new_with_max_window_size(stored, LARGEST_WINDOW)?),
        _ => return Ok(None),
    }))
}
