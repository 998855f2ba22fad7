//! Interleaves traces by a fixed plan, so that the peak of their summed live bytes is known.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

pub const PROCESSES: usize = 4;
/// Each trace is cut into so many turns, and starts a quarter of them after the one before.
const TURNS: usize = 400;

/// A block's number, and its bytes unless this frees it.
type Event = (usize, Option<usize>);

pub struct Schedule {
    /// A process and its order.
    pub turns: Vec<(usize, String)>,
    pub peak: usize,
    /// The sum of each process's own.
    pub own_peaks: usize,
}

/// A gzipped log of RMM's, and then the frees of the blocks that it leaves live.
fn read(file: &Path) -> Vec<Event> {
    let (mut events, mut live) = (Vec::new(), BTreeMap::new());
    for line in BufReader::new(GzDecoder::new(File::open(file).unwrap())).lines() {
        match Vec::from_iter(line.unwrap().split(','))[..] {
            [_, _, "allocate", pointer, size, ..] => {
                live.insert(pointer.to_owned(), events.len());
                events.push((events.len(), Some(size.parse().unwrap())));
            }
            [_, _, "free", pointer, ..] => events.extend(live.remove(pointer).map(|number| (number, None))),
            _ => {}
        }
    }
    events.extend(live.into_values().map(|number| (number, None)));
    events
}

impl Schedule {
    pub fn of(files: &[PathBuf]) -> Self {
        let traces = Vec::from_iter(files.iter().cycle().take(PROCESSES).map(|file| read(file)));
        let (mut turns, mut live, mut own_peaks, mut peak) = (Vec::new(), [0; PROCESSES], [0; PROCESSES], 0);
        for tick in 0..2 * TURNS {
            for (process, events) in traces.iter().enumerate() {
                let turn = tick.checked_sub(process * TURNS / PROCESSES).filter(|&turn| turn < TURNS);
                let Some(turn) = turn else { continue };
                let mut order = String::from("replay");
                for &(number, size) in &events[events.len() * turn / TURNS..events.len() * (turn + 1) / TURNS]
                {
                    match size {
                        Some(size) => live[process] += size,
                        None => live[process] -= events[number].1.unwrap(),
                    }
                    write!(order, " {number}{}", size.map(|size| format!(":{size}")).unwrap_or_default())
                        .unwrap();
                    own_peaks[process] = own_peaks[process].max(live[process]);
                    peak = peak.max(live.iter().sum());
                }
                turns.push((process, order));
            }
        }
        Self { turns, peak, own_peaks: own_peaks.iter().sum() }
    }
}
