use super::*;
use crate::arch::cpu::Cpu;
use crate::glibc::cpu_features::Features;
use crate::glibc::profile::BUILT_IN;
use crate::glibc::profile::installed::Glibc;

fn parse(profile: &'static Profile, environment: &[&'static str]) -> Tunables {
    Tunables::parse(profile, &TunableSources::of_variables(environment.iter().map(|variable| variable.as_bytes())))
}

#[test]
fn listing_and_warnings_match_glibc() {
    let environments: [&[&str]; 15] = [
        &[],
        &["GLIBC_TUNABLES="],
        &["GLIBC_TUNABLES=glibc.malloc.perturb=0x2A:glibc.malloc.top_pad=017:glibc.malloc.mxfast=\t+9"],
        &["GLIBC_TUNABLES=glibc.malloc.perturb=256:glibc.malloc.mmap_max=-1:glibc.malloc.top_pad=-2"],
        &["GLIBC_TUNABLES=glibc.malloc.perturb=12kB:glibc.malloc.check=1:glibc.rtld.nns="],
        &["GLIBC_TUNABLES=glibc.malloc.top_pad=99999999999999999999999"],
        &["GLIBC_TUNABLES=glibc.malloc.check=1:glibc.malloc.check=2"],
        &["GLIBC_TUNABLES=::junk:glibc.malloc=1:glibc.malloc.check=2"],
        &["GLIBC_TUNABLES=glibc.malloc.check=2:junk"],
        &["GLIBC_TUNABLES=glibc.malloc.check=2=3:glibc.malloc.perturb=1"],
        &["MALLOC_ARENA_MAX=2", "MALLOC_PERTURB_=3", "MALLOC_CHECK_=9", "MALLOC_UNKNOWN=1", "LD_HWCAP_MASK=0"],
        &["MALLOC_CHECK_=1", "GLIBC_TUNABLES=glibc.malloc.check=2:glibc.malloc.perturb=5", "MALLOC_PERTURB_=6"],
        &["GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2,-ERMS:glibc.cpu.x86_data_cache_size=4096"],
        &["GLIBC_TUNABLES=glibc.cpu.x86_non_temporal_threshold=0x100000:glibc.cpu.x86_rep_stosb_threshold=99"],
        &["GLIBC_TUNABLES=glibc.cpu.x86_non_temporal_threshold=5:glibc.cpu.x86_rep_movsb_threshold=5"],
    ];
    let cpu = Cpu::read();
    for glibc in Glibc::all() {
        for environment in environments {
            let expected = glibc.run_loader("--list-tunables", environment);
            let tunables = parse(glibc.profile(), environment);
            let mut listing = String::new();
            let features = Features::new(&cpu, glibc.profile(), &tunables);
            tunables.list(|name| features.tunable_in_effect(name), &mut listing).unwrap();
            let warnings: String = tunables.warnings().iter().map(|warning| format!("{warning}\n")).collect();
            let context = format!("{environment:?} under {}", glibc.root.display());
            for (ours, theirs) in listing.lines().zip(str::from_utf8(&expected.stdout).unwrap().lines()) {
                assert_eq!(ours, theirs, "{context}");
            }
            assert_eq!(listing.len(), expected.stdout.len(), "{context}");
            assert_eq!(warnings, str::from_utf8(&expected.stderr).unwrap(), "{context}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn libc_reads_by_id() {
    let tunables = parse(&BUILT_IN[0], &["MALLOC_PERTURB_=7", "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX:x=y"]);
    assert_eq!(tunables.by_id(3), Some(Reading { value: 7, is_int32: true, set_by_user: true }));
    assert_eq!(tunables.by_id(0), Some(Reading { value: 4, is_int32: false, set_by_user: false }));
    assert_eq!(tunables.by_id(37), None);
    let hwcaps = tunables.text("glibc.cpu.hwcaps").unwrap();
    assert_eq!((hwcaps, hwcaps.as_ptr() as u64), (&b"-AVX"[..], tunables.by_id(25).unwrap().value));
    assert_eq!(tunables.number("glibc.rtld.nns"), None);
}

// glibc 2.44 alone drops both.
#[test]
fn an_alias_stands_in_for_a_value_out_of_range() {
    let tunables = parse(&BUILT_IN[0], &["GLIBC_TUNABLES=glibc.malloc.check=7", "MALLOC_CHECK_=1"]);
    assert_eq!(tunables.number("glibc.malloc.check"), Some(1));
}

#[test]
fn the_environment_outranks_the_system_unless_that_locks() {
    let perturb = |system: &[(&'static str, bool)], variables: &[&'static [u8]]| {
        let name = b"glibc.malloc.perturb";
        let system =
            system.iter().map(|&(value, is_locked)| SystemTunable { name, value: value.as_bytes(), is_locked });
        Tunables::new(&BUILT_IN[0], &system.collect::<Vec<_>>(), variables).number("glibc.malloc.perturb")
    };
    for variable in [&b"MALLOC_PERTURB_=7"[..], b"GLIBC_TUNABLES=glibc.malloc.perturb=7"] {
        assert_eq!(perturb(&[("5", false)], &[variable]), Some(7));
        assert_eq!(perturb(&[("4", false), ("5", true)], &[variable]), Some(5));
        assert_eq!(perturb(&[("5", true), ("4", false)], &[variable]), Some(7));
        assert_eq!(perturb(&[("999", true)], &[variable]), Some(0));
    }
    assert_eq!(perturb(&[("5", true), ("4", false)], &[]), Some(4));
}

#[test]
fn secure_mode_is_asked_for_by_any_spelling_of_one() {
    let asks = |value| asks_for_secure_mode(format!("GLIBC_TUNABLES=glibc.rtld.enable_secure={value}").as_bytes());
    assert!(["1", "0x1", "01", " +1", "1:a=b"].into_iter().all(asks));
    assert!(!["0", "2", "1x", "", "1:junk", "1:glibc.rtld.enable_secure=0"].into_iter().any(asks));
}

#[test]
fn every_alias_passes_the_filter() {
    let aliases = BUILT_IN.iter().flat_map(|profile| profile.described_tunables()).map(|tunable| tunable.alias);
    for alias in aliases.filter(|alias| !alias.is_empty()) {
        assert!(is_set_by(alias.as_bytes()), "{alias}");
    }
}
