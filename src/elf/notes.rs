//! ELF notes, and the GNU properties inside one.

use super::read;

const NT_GNU_PROPERTY_TYPE_0: u32 = 5;

/// The contents of the first GNU note of this type.
pub fn gnu_note(mut notes: &[u8], align: usize, wanted: u32) -> Option<&[u8]> {
    loop {
        let [name_size, size, kind]: [u32; 3] = read(notes, 0)?;
        let name = notes.get(12..12 + name_size as usize)?;
        let start = (12 + name.len()).next_multiple_of(align);
        let contents = notes.get(start..start + size as usize)?;
        if kind == wanted && name == b"GNU\0" {
            return Some(contents);
        }
        notes = notes.get((start + contents.len()).next_multiple_of(align)..)?;
    }
}

/// The value of a 32-bit GNU property.
pub fn property(notes: &[u8], wanted: u32) -> Option<u32> {
    let mut properties = gnu_note(notes, 8, NT_GNU_PROPERTY_TYPE_0)?;
    loop {
        let [kind, size]: [u32; 2] = read(properties, 0)?;
        if kind == wanted && size == 4 {
            return read(properties, 8);
        }
        properties = properties.get((8 + size as usize).next_multiple_of(8)..)?;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_property_is_found_after_others() {
        let words = [4, 32, 5, u32::from_le_bytes(*b"GNU\0"), 1, 4, 11, 0, 2, 4, 22, 0];
        let notes = bytemuck::cast_slice(&words);
        assert_eq!([1, 2, 3].map(|kind| super::property(notes, kind)), [Some(11), Some(22), None]);
        assert_eq!(super::property(&notes[..40], 2), None);
    }
}
