//! `struct link_map`, from the maps of objects whose headers are known.

use anyhow::Result;
use goblin::elf64::dynamic::DT_STRTAB;

use super::draft::Draft;
use super::probe::Probe;
use super::report::{Dump, INT, Report, SHORT, WORD, holding, satisfying};

/// The members that <link.h> declares.
const PUBLIC_SIZE: usize = 40;
/// A name, a successor and a flag. The name's characters follow it.
const NAME_NODE_SIZE: u64 = 24;
/// The bit fields lie together, so that experiments can keep to the bits around the type.
const BIT_FIELDS_SPAN: usize = 128;

/// `l_type`.
const PROGRAM: u64 = 0;
const LIBRARY: u64 = 1;
const OPENED: u64 = 2;

pub fn learn(probe: &Probe, seen: &Report, draft: &mut Draft) -> Result<()> {
    let size = header(seen, draft)?;
    let names = ["program", "libc", "vdso_map", "plugin", "rigid", "guest"];
    let maps = seen.dumps(names)?.map(|map| Dump { bytes: &map.bytes[..size.min(map.bytes.len())], ..map });
    let [_, libc, _, plugin, rigid, _] = maps;
    let holding_own = |name: &str, width| {
        let [of_libc, of_plugin, of_rigid] = ["libc", "plugin", "rigid"].map(|it| seen.number(&format!("{it}.{name}")));
        let offsets = holding(width, [libc, plugin, rigid], [of_libc?, of_plugin?, of_rigid?]);
        anyhow::Ok(offsets.into_iter().filter(|&offset| offset >= PUBLIC_SIZE))
    };
    let strtab = holding_own("strtab_entry", WORD)?;
    draft.only("link_map.info", strtab.filter_map(|element| element.checked_sub(DT_STRTAB as usize * WORD)))?;
    for name in ["info_gnu_hash", "phdr", "entry", "gnu_buckets", "gnu_chain_zero", "map_start", "map_end"] {
        draft.only(&format!("link_map.{name}"), holding_own(name, WORD)?)?;
    }
    let phnum = draft.only("link_map.phnum", holding_own("phnum", SHORT)?)?;
    draft.only("link_map.nbuckets", holding_own("nbuckets", INT)?)?;
    draft.put("link_map.tls_offset", seen.offset("link_map_l_tls_offset")?);
    draft.put("link_map.tls_modid", seen.offset("link_map_l_tls_modid")?);
    draft.only("link_map.tls_dtor_count", holding(WORD, [plugin, rigid], [seen.number("destructors")?, 0]))?;
    bit_fields(probe, maps, phnum, draft)
}

/// Returns the struct's size.
fn header(seen: &Report, draft: &mut Draft) -> Result<usize> {
    let [plugin, guest, second_guest] = seen.dumps(["plugin", "guest", "second_guest"])?;
    // An opened object's allocation holds its map, one pointer, and the node of its first name.
    let node_at = |address: u64| {
        let offset = usize::try_from(address.checked_sub(plugin.address)?).ok()?;
        (plugin.word(offset)? == address + NAME_NODE_SIZE).then_some(offset)
    };
    let pointers =
        satisfying(WORD, [plugin], |offset, [value]| node_at(value).is_some_and(|node| node > offset + WORD));
    let libname = draft.only("link_map.libname", pointers.into_iter().take(1))?;
    let size = draft.only("link_map.size", plugin.word(libname).and_then(node_at).map(|node| node - WORD))?;

    let inside = |offsets: Vec<usize>| offsets.into_iter().filter(|&offset| offset < size);
    let [program, vdso] = seen.dumps(["program", "vdso_map"])?;
    let maps = [program, vdso, plugin];
    draft.only("link_map.real", inside(holding(WORD, maps, maps.map(|map| map.address))))?;
    draft.only("link_map.ns", inside(holding(WORD, [program, plugin, guest, second_guest], [0, 0, 1, 2])))?;
    Ok(size)
}

/// `maps` are those of the program, libc, the vDSO, the plug-in, its rigid copy, and a copy in another namespace.
fn bit_fields(probe: &Probe, maps: [Dump; 6], phnum: usize, draft: &mut Draft) -> Result<()> {
    let known = draft.offsets("link_map");
    let is_unknown = |byte: usize| !known.contains(&(byte / INT * INT)) && byte >= PUBLIC_SIZE;
    let size = maps.iter().map(|map| map.bytes.len()).min().unwrap_or(0);
    let bits = |width: usize| (0..8 * size).filter(move |bit| bit % 8 + width <= 8).filter(|bit| is_unknown(bit / 8));
    let values = |bit: usize, mask: u8| maps.map(|map| u64::from(map.bytes[bit / 8] >> (bit % 8) & mask));

    let types: Vec<_> =
        bits(2).filter(|&bit| values(bit, 3) == [PROGRAM, LIBRARY, LIBRARY, OPENED, OPENED, OPENED]).collect();
    let type_bit = draft.only("link_map.type_bit", probe.confirm("type_bit", 0, &types)?)?;
    // Pointers lie near the bit fields too, and their bits are random.
    let is_pointer =
        |bit: usize| maps.iter().any(|map| map.word(bit / 64 * WORD).is_some_and(|word| points_near(word, &maps)));
    let flags = || {
        bits(1)
            .filter(|&bit| bit.abs_diff(type_bit) < BIT_FIELDS_SPAN && (bit / 64 == type_bit / 64 || !is_pointer(bit)))
    };
    draft.only("link_map.ld_readonly_bit", flags().filter(|&bit| values(bit, 1) == [0, 0, 1, 0, 1, 0]))?;
    let set_in_libraries: Vec<_> = flags().filter(|&bit| matches!(values(bit, 1), [_, 1, _, 1, 1, 1])).collect();
    draft.only("link_map.contiguous_bit", probe.confirm("contiguous_bit", phnum, &set_in_libraries)?)?;
    Ok(())
}

fn points_near(word: u64, maps: &[Dump]) -> bool {
    maps.iter().any(|map| word.abs_diff(map.address) < 1 << 32)
}
