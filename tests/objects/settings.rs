use aclalloc::Allocator;
use aclalloc::settings::*;

use crate::*;

const MIB: u64 = 1 << 20;

type Call<'a> = dyn Fn(&str) -> Result<()> + 'a;

fn pairs(text: Result<&str>) -> Vec<(String, String)> {
    let pairs = text.unwrap().split(',').map(|setting| setting.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Each method, with each word that it takes.
fn everything() -> [Vec<(String, String)>; 3] {
    let (process, amount) = (Settings::new(), Amount::mib(2));
    let process = [Backend::Auto, Backend::Cuda, Backend::Host].into_iter().fold(process, Settings::backend);
    let process = [Peers::Auto, Peers::All, Peers::None].into_iter().fold(process, Settings::peers);
    let process = process.limit(amount).reserve(amount).max_waste(amount).idle_release(None).vmm(true);
    let process = process.no_trace().history(1).debug(true).tag("name").budget(amount);
    let process = process.headroom(amount).pinned_limit(amount).stacks(true).failure_snapshot(None);
    let process = process.group("name").group_limit(amount).guarantee(amount);
    let process = process.group_timeout(Duration::from_secs(1));
    let tag = TagSettings::new().budget(amount).reserve(amount).vmm(true);
    let kinds = [AllocatorKind::Pool, AllocatorKind::Direct, AllocatorKind::ThreadLocal];
    let stream = kinds.into_iter().fold(AttachSettings::new(), AttachSettings::allocator);
    let stream = stream.memory(MemoryKind::Device).memory(MemoryKind::PinnedHost);
    let stream = stream.capture(Capture::Detect).capture(Capture::Announced);
    let stream = stream.quiet(true).tag("name").tag_settings(&tag);
    let tag = tag.pinned(true).read_only(true).discard(true);
    [process.text(), tag.text(), stream.text()].map(pairs)
}

#[test]
fn the_builders_have_every_key_and_word_that_the_library_takes() {
    let (device, _turn) = device();
    let stream = Stream::new(device).unwrap();
    let calls: [&Call<'_>; 3] =
        [&aclalloc::configure, &|text| aclalloc::configure_tag("any", text), &|text| stream.attach(text)];
    let keys = listed_in(aclalloc::configure("?????????=1"), "with the keys ");
    for (call, typed) in calls.into_iter().zip(everything()) {
        for key in &keys {
            // The unknown key keeps a value that is taken from being applied.
            let refusal = call(&format!("{key}=?,?????????=1"));
            let message = refusal.clone().unwrap_err().to_string();
            let words =
                BTreeSet::from_iter(typed.iter().filter(|each| each.0 == *key).map(|each| each.1.clone()));
            assert_eq!(
                words.is_empty(),
                message.contains("give it to"),
                "see src/api/settings/: {key}: {message}"
            );
            if message.contains("must be one of") && !message.ends_with("on, off") {
                assert_eq!(words, listed_in(refusal, "must be one of "));
            }
        }
        assert!(typed.iter().all(|(key, _)| keys.contains(key)));
    }
}

#[test]
fn values_are_written_as_the_manual_has_them() {
    let settings = Settings::new().limit(Amount::Percent(12.5)).reserve(Amount::kib(3)).max_waste(None);
    let settings = settings.idle_release(Duration::from_millis(1500)).trace("off").debug(false);
    let expected = "limit=12.5%,reserve=3072,max_waste=none,idle_release=1.5s,trace=./off,debug=off";
    assert_eq!(settings.text(), Ok(expected));
    assert_eq!(Amount::gib(usize::MAX), Amount::Bytes(usize::MAX));
}

#[test]
fn typed_settings_take_effect() {
    let (device, _turn) = device();
    let stream = Stream::new(device).unwrap();
    Settings::new().limit(Amount::mib(8)).idle_release(Duration::from_secs(3600)).apply().unwrap();
    let (over_the_limit, info) = (stream.allocate(9 << 20), device.memory_info().unwrap());
    Settings::new().limit(None).idle_release(None).apply().unwrap();
    assert_fails(over_the_limit, ErrorCode::OUT_OF_MEMORY, "limit");
    assert_eq!(info.total, 8 << 20);

    let budget = TagSettings::new().budget(Amount::mib(10));
    AttachSettings::new().tag("Big: a=b").quiet(true).tag_settings(&budget).apply_to(&stream).unwrap();
    let _block = stream.allocate(9 << 20).unwrap();
    assert_fails(stream.allocate(2 << 20), ErrorCode::OUT_OF_MEMORY, "budget");
    let stats = device.tag_stats("Big: a=b").unwrap();
    assert_eq!((stats.live_bytes, stats.budget_bytes, stats.failed_count), (9 * MIB, Some(10 * MIB), 1));
    TagSettings::new().budget(None).apply_to("Big: a=b").unwrap();
    stream.allocate(2 << 20).unwrap();

    let direct = AttachSettings::new().allocator(AllocatorKind::Direct);
    let _buffer =
        Buffer::new(SIZE, &Allocator::built_in(device, direct.text().unwrap()).unwrap(), 1).unwrap();
    assert!(device.stats().unwrap().direct_occupied_bytes >= SIZE as u64);
}

#[test]
fn the_process_can_have_a_tag_and_a_budget() {
    let (device, _turn) = device();
    let stream = Stream::new(device).unwrap();
    Settings::new().tag("worker").budget(Amount::mib(1)).apply().unwrap();
    let (within, above) = (stream.allocate(SIZE), stream.allocate(1 << 20));
    Settings::new().budget(None).tag(None).apply().unwrap();
    assert_fails(above, ErrorCode::OUT_OF_MEMORY, "budget");
    let _untagged = stream.allocate(2 << 20).unwrap();
    assert_eq!(device.tag_stats("worker").unwrap().live_bytes, within.unwrap().size() as u64);
}

#[test]
fn a_bad_value_names_its_key_and_changes_nothing() {
    let (device, _turn) = device();
    let stream = Stream::new(device).unwrap();
    let tight = Settings::new().limit(Amount::Bytes(0));
    for (bad, cause) in [
        (tight.clone().reserve(Amount::Percent(101.0)), "reserve=101%"),
        (tight.clone().max_waste(Amount::Percent(f64::NAN)), "between 0% and 100%"),
        (tight.clone().idle_release(Duration::ZERO), "idle_release"),
        (tight.clone().history(usize::MAX), "history"),
        (tight.clone().trace("a,debug=on").vmm(true), "has a comma"),
        (tight.clone().trace(""), "is empty"),
        (tight.clone().tag("None"), "would mean no value"),
    ] {
        assert_fails(bad.apply(), ErrorCode::INVALID_PARAM, cause);
    }
    for name in ["a,budget=0", " padded", ""] {
        assert_fails(AttachSettings::new().tag(name).apply_to(&stream), ErrorCode::INVALID_PARAM, "\"tag");
    }
    stream.allocate(SIZE).unwrap();
}
