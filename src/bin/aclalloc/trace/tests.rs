use std::io::{self, Read, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const CLEAN: &str = "\
Thread,Time,Action,Pointer,Size,Stream
7,10:00:00.000001,allocate,0x7f00,1048576,0
7,10:00:00.000002,allocate,0x7f10,512,0x55aa
7,10:00:00.000003,free,0x7f00,1048576,0
7,10:00:00.000004,allocate,0x7f00,2048,0x55aa
";

pub(super) fn read(bytes: impl AsRef<[u8]>) -> Result<Trace> {
    Trace::of_bytes(bytes.as_ref())
}

pub(super) fn failure(result: Result<Trace>) -> String {
    format!("{:#}", result.unwrap_err())
}

pub(super) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Copies of `file` in which a few runs of bytes are replaced: by nothing, by noise, or by another
/// part of the file.
pub(super) fn damaged(file: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let source = file.clone();
    let own_part = (0..file.len(), 1..24usize)
        .prop_map(move |(at, len)| source[at..].iter().take(len).copied().collect());
    let patch = prop_oneof![vec(any::<u8>(), 0..3), own_part];
    vec((any::<Index>(), prop_oneof![0..3usize, 0..24usize], patch), 1..4).prop_map(move |edits| {
        let mut bytes = file.clone();
        for (place, len, patch) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + len), patch);
        }
        bytes
    })
}

fn map_rows(change: impl Fn(Vec<&str>) -> String) -> String {
    CLEAN.lines().map(|line| change(line.split(',').collect()) + "\n").collect()
}

#[test]
fn pointers_become_slots_and_live_blocks_are_freed_at_the_end() {
    let trace = read(CLEAN).unwrap();
    let expected = [(1_048_576, 0, 0), (512, 1, 1), (0, 0, 0), (2048, 0, 1), (0, 1, 1), (0, 0, 1)]
        .map(|(size, slot, stream)| Event { size: NonZeroUsize::new(size), slot, stream, tag: 0 });
    assert_eq!(trace.events, expected);
    assert_eq!(trace.lines, [2, 3, 4, 5]);
    assert_eq!((trace.slots, trace.streams.len(), trace.peak_live_bytes), (2, 2, 1_049_088));
    assert!(trace.notes.is_empty());
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n,,,,,\n# a remark\n"),
        CLEAN.replace('\n', "\n#,\"an open remark\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(",0\n", ",(nil)\n"),
        CLEAN.replace("1048576", "\"1,048,576\""),
        CLEAN.replace("1048576", "1048576.0"),
        CLEAN.replace("free,0x7f00,1048576", "free,7F00,"),
        CLEAN.to_uppercase(),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{}", map_rows(|row| row[2..].join(","))),
        format!("{{draft}}\n{CLEAN}"),
        format!("[run 3]\n{CLEAN}"),
        format!("Size, action and \"more\nsep=,\n\n{CLEAN}{HEADER}"),
        map_rows(|row| format!("\"{}\"", row.join("\", \""))),
        map_rows(|row| [5, 4, 0, 2, 1, 3].map(|column| row[column]).join(",")),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let joined_gzip = [gzip(&CLEAN[..60]), gzip(&CLEAN[60..])].concat();
    let clean = read(CLEAN).unwrap();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, joined_gzip]) {
        let shown = String::from_utf8_lossy(&bytes);
        assert_eq!(read(&bytes).expect(&shown).events, clean.events, "{shown}");
    }
}

fn sizes(delimiter: char, column: &[&str]) -> Result<Vec<usize>> {
    let rows = column.iter().zip(1..).map(|(size, pointer)| format!("allocate@{pointer}@\"{size}\"@0\n"));
    let text = format!("Action@Pointer@Size@Stream\n{}", rows.collect::<String>());
    let trace = read(text.replace('@', &delimiter.to_string()))?;
    Ok(trace.events.iter().filter_map(|event| event.size).map(NonZeroUsize::get).collect())
}

#[test]
fn the_column_shows_whether_a_mark_starts_decimals() {
    for (column, expected) in [
        (["512.000", "4096.000"], [512, 4096]),
        (["512,000", "4096,000"], [512, 4096]),
        (["512.000", "1,024.000"], [512, 1024]),
        (["512,000", "1\u{202f}024,000"], [512, 1024]),
        (["512.000", "1.048.576"], [512_000, 1_048_576]),
        (["512,000", "1,000,000"], [512_000, 1_000_000]),
        (["1.024", "1.048.576"], [1024, 1_048_576]),
        (["512.000000", "1'024.0"], [512, 1024]),
        (["10,48,576", "512"], [1_048_576, 512]),
    ] {
        for delimiter in [',', ';', '\t'] {
            assert_eq!(sizes(delimiter, &column).unwrap(), expected, "{column:?} {delimiter}");
        }
    }
    assert_eq!(sizes(',', &["1,024", "2,000"]).unwrap(), [1024, 2000]);
    assert_eq!(sizes(';', &["2.000", "1.024"]).unwrap(), [2000, 1024]);
}

#[test]
fn a_size_with_two_readings_is_refused() {
    for (delimiter, column, cause) in [
        (',', ["512", "512.000"], "line 3: Size \"512.000\" may be 512 or 512000; save"),
        (';', ["512,000", "64,000"], "line 2: Size \"512,000\" may be 512 or 512000"),
        (',', ["1.500", "2.250"], "line 2: Size \"1.500\" may be a fraction or 1500"),
        (';', ["1,500", "2,250"], "line 2: Size \"1,500\" may be a fraction or 1500"),
        ('\t', ["4096.000", "1.500"], "line 3: Size \"1.500\" uses '.' in another way"),
        (',', ["512", "1,024.500"], "line 3: Size \"1,024.500\" is not a whole number"),
        (',', ["512", "1.024.00"], "line 3: Size \"1.024.00\" is not a whole number"),
    ] {
        let message = format!("{:#}", sizes(delimiter, &column).unwrap_err());
        assert!(message.starts_with(cause), "{message}");
    }
}

#[test]
fn a_tag_in_a_code_page_is_read_with_a_note() {
    let trace = read(b"Action,Pointer,Size,Stream,Tag\nallocate,1,8,0,mod\xe8le\n").unwrap();
    assert_eq!((&*trace.tags[1], trace.notes[&Note::UnreadableTags].first_line), ("mod\u{fffd}le", 2));
}

#[test]
fn rows_that_cannot_be_replayed_are_counted() {
    let odd = "\
7,0,allocate failure,(nil),99999999999,0
7,0,allocate,(nil),0,0
7,0,free,(nil),0,0
7,0,free,0x1234,64,0x99
7,0,free,0x7f10,512,0";
    let trace = read(format!("{CLEAN}{odd}")).unwrap();
    assert_eq!(trace.events, read(CLEAN).unwrap().events);
    let expected = [
        (Note::FailedAllocations, 1, 6),
        (Note::EmptyRequests, 2, 7),
        (Note::FreesFromBeforeRecording, 1, 9),
        (Note::FreesOnAnotherStream, 1, 10),
        (Note::UnendedLastLine, 1, 10),
    ];
    assert_eq!(
        trace.notes,
        expected.map(|(note, rows, first_line)| (note, Occurrences { rows, first_line })).into()
    );
}

#[test]
fn a_bad_row_is_named_by_line_and_cause() {
    for (row, cause) in [
        ("7,0,allocate,0x1", "expected 6 fields, found 4"),
        ("7,0,allocate,0x1,1,024,0", "expected 6 fields, found 7"),
        ("7,0,realloc\x1b,0x1,8,0", r#"Action "realloc\u{1b}""#),
        ("#N/A,0,allocate,0x1,8,0", "a row starts with #"),
        ("7,0,allocate,zz,8,0", "Pointer \"zz\""),
        ("7,0,allocate,0x1,8,", "Stream \"\""),
        ("7,0,allocate,0x1,-8,0", "Size \"-8\" is not a whole number"),
        ("7,0,allocate,0x1,0.125,0", "Size \"0.125\" is not a whole number"),
        ("7,0,allocate,0x1,18446744073709551616,0", "up to 64 bits"),
        ("7,0,allocate,0x1,18446744073709551615,0", "live bytes do not fit"),
        ("7,0,allocate,0x1,1.07E+09,0", "has been rounded"),
        ("7,0,\"allocate,0x1,8,0", "quotation mark"),
        ("7,0,allocate,0x7f10,8,0", "live since line 3"),
        ("7,0,free,0x7f10,8,0", "line 3 allocated 512"),
    ] {
        let message = failure(read(format!("{CLEAN}{row}\n").replace('\n', "\r\n")));
        assert!(message.starts_with("line 6: ") && message.contains(cause), "{message}");
    }
    let twice = failure(read(CLEAN.replace("allocate,0x7f00,2048", "free,0x7f00,2048")));
    assert_eq!(twice, "line 5: 0x7f00 is freed twice: line 4 has already freed it");
}

#[test]
fn a_file_that_is_no_trace_is_refused() {
    for (text, cause) in [
        ("", "the file is empty"),
        (HEADER, "no allocations"),
        ("PK\x03\x04", "a zip archive"),
        ("{\0\"\0", "UTF-16 with a byte-order mark"),
        (&CLEAN[HEADER.len()..], "no header up to line 4"),
        (&"x\n".repeat(1000), "no header up to line 100"),
        (&CLEAN.replace("Size", "Bytes"), "line 1: the header has no Size column"),
        (&CLEAN.replace("Time", "size"), "more than one Size column"),
    ] {
        let message = failure(read(text));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_cut_anywhere_in_the_last_row_or_the_gzip_data_is_reported() {
    let last_row = CLEAN.trim_end().rfind('\n').unwrap() + 1;
    for length in last_row + 1..CLEAN.len() - 1 {
        // Cut to `0`, the stream is another real one, which only the note can tell.
        match read(&CLEAN[..length]) {
            Ok(trace) => {
                assert!(CLEAN[..length].ends_with(",0") && trace.notes.contains_key(&Note::UnendedLastLine))
            }
            cut => assert!(failure(cut).starts_with("line 5 has no line end, so the file may be cut short")),
        }
    }
    let mut packed = gzip(CLEAN);
    for length in 2..packed.len() {
        let message = failure(read(&packed[..length]));
        assert!(message.contains("cut short"), "{length}: {message}");
    }
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert!(failure(read(packed)).contains("the gzip data is damaged"));
}

#[test]
fn tags_are_read_as_they_were_named() {
    let tagged = |cells: [&str; 5]| -> String {
        CLEAN.lines().zip(cells).map(|(line, cell)| format!("{line}{cell}\n")).collect()
    };
    for (cell, name) in [
        (",kv cache", "kv cache"),
        (r#","a,""b""""#, r#"a,"b""#),
        (r#","""a""""#, r#""a""#),
        (r#", "a""b" "#, r#"a"b"#),
        (",'=1+1", "=1+1"),
        (",''x", "'x"),
        (",模型", "模型"),
        (",\"a,\n\n#b\r\nc\"", "a,\n\n#b\nc"),
    ] {
        let trace = read(tagged([",Tag", cell, ",", ",ignored", ""])).unwrap();
        assert_eq!(trace.tags, ["", name]);
        assert_eq!(trace.events.iter().map(|event| event.tag).collect::<Vec<_>>(), [1, 0, 1, 0, 0, 0]);
    }

    let text = tagged([",Tag", ",weights", ",kv", ",weights", ",weights"]);
    for cut in 2..=",weights\n".len() {
        assert!(failure(read(&text[..text.len() - cut])).contains("may be cut short"), "{cut}");
    }
    let stray = tagged([",Tag", ",\"weights", ",\"kv\"", ",", ","]);
    assert_eq!(failure(read(stray)), "line 2: a quotation mark is not closed");
    assert!(
        failure(read(tagged([",Tag", ",", ",", ",", ",\"kv"])))
            .ends_with("not closed, so the file may be cut short")
    );
    let crowded = Trace::read(text.as_bytes(), Options::default(), Limits { tags: 1, ..LIMITS });
    let crowded = crowded.unwrap();
    assert_eq!(
        (crowded.events[1].tag, crowded.tags.len(), crowded.notes[&Note::ManyTags].first_line),
        (0, 2, 3)
    );
}

#[test]
fn times_are_kept_only_if_they_are_wanted_and_all_readable() {
    let timed = |text: &str| {
        Trace::read(text.as_bytes(), Options { with_story: true, ..Options::default() }, LIMITS).unwrap()
    };
    assert_eq!(timed(CLEAN).times, [0, 1, 2, 3]);
    assert!(read(CLEAN).unwrap().times.is_empty());
    let mangled = timed(&CLEAN.replace("10:00:00.000003", "00:00.0"));
    assert!(mangled.times.is_empty() && mangled.notes[&Note::UnreadableTimes].first_line == 4);
    let untimed = timed(&map_rows(|row| row[2..].join(",")));
    assert!(untimed.times.is_empty() && untimed.notes.is_empty());
}

#[test]
fn each_limit_refuses() {
    let bytes = CLEAN.len() as u64;
    let exact = Limits { line_bytes: 45, lines: 5, unpacked_bytes: bytes, streams: 2, ..LIMITS };
    Trace::read(CLEAN.as_bytes(), Options::default(), exact).unwrap();
    for (limits, cause) in [
        (Limits { line_bytes: 44, ..exact }, "line 5: longer than 44 bytes"),
        (Limits { lines: 4, ..exact }, "line 5: more than 4 lines"),
        (Limits { unpacked_bytes: 50, ..exact }, "line 2: more than 50 bytes"),
    ] {
        let message = failure(Trace::read(CLEAN.as_bytes(), Options::default(), limits));
        assert!(message.starts_with(cause), "{message}");
    }
    assert!(
        failure(Trace::read(io::repeat(0), Options::default(), LIMITS)).starts_with("line 1: longer than")
    );
}

#[test]
fn streams_beyond_the_limit_share_one() {
    let text = format!("{CLEAN}7,0,free,0x7f10,512,0x55aa\n");
    let trace = Trace::read(text.as_bytes(), Options::default(), Limits { streams: 1, ..LIMITS }).unwrap();
    assert_eq!((run(&trace), &trace.streams[..]), (1_049_088, &[0][..]));
    assert_eq!(trace.notes, [(Note::ManyStreams, Occurrences { rows: 2, first_line: 3 })].into());
}

#[test]
fn endless_blank_lines_are_refused() {
    let read =
        |file: &mut dyn Read| Trace::read(file, Options::default(), Limits { filler_bytes: 9, ..LIMITS });
    read(&mut CLEAN.replace('\n', &"\n".repeat(10)).as_bytes()).unwrap();
    let endless = read(&mut CLEAN.as_bytes().chain(io::repeat(b'\n')));
    assert_eq!(failure(endless), "line 15: more than 9 bytes with no row in them");
}

/// Checks the module's invariant, and returns the peak of live bytes.
pub(super) fn run(trace: &Trace) -> u64 {
    let mut slots: Vec<Option<Event>> = vec![None; trace.slots];
    let mut peak = 0;
    for &event in &trace.events {
        let before = std::mem::replace(&mut slots[event.slot as usize], event.size.map(|_| event));
        assert_eq!(before.map(|block| block.stream), event.size.is_none().then_some(event.stream));
        assert!((event.stream as usize) < trace.streams.len());
        peak =
            peak.max(slots.iter().flatten().flat_map(|block| block.size).map(|size| size.get() as u64).sum());
    }
    assert!(slots.iter().all(Option::is_none));
    peak
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_recording_keeps_its_sizes_and_its_peak(steps in vec((1..9usize, 1..1u64 << 40, 0..3u8), 1..60)) {
        let (mut text, mut live, mut sizes, mut peak) = (HEADER.to_owned(), [0; 9], Vec::new(), 0);
        for (pointer, fresh, stream) in steps {
            let (action, size) = if live[pointer] == 0 { ("allocate", fresh) } else { ("free", live[pointer]) };
            text += &format!("0,0,{action},{pointer:#x},{size},{stream:#x}\n");
            live[pointer] ^= size;
            sizes.push(live[pointer]);
            peak = peak.max(live.iter().sum());
        }
        let trace = read(text).unwrap();
        let read_sizes = trace.events.iter().map(|event| event.size.map_or(0, |size| size.get() as u64));
        prop_assert_eq!(read_sizes.take(sizes.len()).collect::<Vec<_>>(), sizes);
        prop_assert_eq!((run(&trace), trace.peak_live_bytes), (peak, peak));
    }

    #[test]
    fn a_damaged_file_is_refused_or_safe_to_replay(bytes in damaged(CLEAN.into())) {
        match read(bytes) {
            Ok(trace) => prop_assert_eq!(run(&trace), trace.peak_live_bytes),
            refused => prop_assert!(failure(refused).contains("line ")),
        }
    }

    #[test]
    fn a_damaged_archive_is_refused_or_safe_to_replay(bytes in damaged(gzip(CLEAN))) {
        if let Ok(trace) = read(bytes) {
            prop_assert_eq!(run(&trace), trace.peak_live_bytes);
        }
    }
}
