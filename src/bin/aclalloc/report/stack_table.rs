//! The stacks that the page knows, as a tree of calls that fits a budget.
//!
//! The stacks that matter most come whole, the next ones as their sites alone, and the rest as one.

use indexmap::IndexSet;
use serde::Serialize;

use super::page::{encoded_length, shorten};
use crate::story::{SiteId, Story, telling_frames};
use crate::trace::{Frame, StackId};

/// Of a deeper stack, so many frames at each end are kept.
const END_FRAMES: usize = 24;
const MOST_NAME_CHARS: usize = 160;
/// What a call or a row takes in the page, at most.
const ITEM_BYTES: usize = 14;
/// A row may also take room in every moment.
const BUDGET_PER_ROW: usize = 100;
const ROOT: usize = 0;
const OTHERS: usize = 0;

#[derive(Serialize)]
pub(super) struct StackTable {
    /// Each is a function, a file, a line and whether it is the user's own.
    frames: Vec<(String, String, u32, bool)>,
    /// Each is its caller and a frame. They are numbered from 1, since 0 is the root.
    calls: Vec<(usize, usize)>,
    /// Each is an innermost call and the frame of its site.
    rows: Vec<(usize, usize)>,
    #[serde(skip)]
    row_of_stacks: Vec<usize>,
    /// The frames of the sites that were asked for.
    #[serde(skip)]
    pub(super) named_sites: Vec<usize>,
}

#[derive(Default)]
struct Tree {
    frames: IndexSet<Frame>,
    calls: IndexSet<(usize, usize)>,
    rows: IndexSet<(usize, usize)>,
    text_bytes: usize,
}

impl StackTable {
    /// Takes the sites that must be in it, and the stacks by falling importance.
    pub(super) fn new(story: &Story, named: &[SiteId], stacks: &[StackId], budget: usize) -> Self {
        let Story { trace, sites, .. } = story;
        let mut tree = Tree::default();
        let (others, gap) = (Frame::new("other sites", "", 0), Frame::new("…", "", 0));
        tree.add_row(&others, [&others]);
        let alone = |tree: &mut Tree, site| tree.add_row(sites.frame(site), [sites.frame(site)]);
        let named_rows = Vec::from_iter(named.iter().map(|&site| alone(&mut tree, site)));

        let mut row_of_stacks = vec![OTHERS; trace.stacks.count()];
        for &stack in stacks {
            let site = sites.of_stack(stack);
            let spent = tree.bytes().max(tree.rows.len() * BUDGET_PER_ROW);
            row_of_stacks[stack as usize] = if spent < budget / 3 * 2 {
                let mut frames = telling_frames(&trace.stacks, stack);
                frames.dedup();
                let mut frames =
                    Vec::from_iter(frames.into_iter().rev().map(|frame| trace.stacks.frame(frame)));
                if frames.len() > 2 * END_FRAMES {
                    frames.splice(END_FRAMES..frames.len() - END_FRAMES, [&gap]);
                }
                tree.add_row(sites.frame(site), frames)
            } else if spent < budget || tree.frames.contains(sites.frame(site)) {
                alone(&mut tree, site)
            } else {
                OTHERS
            };
        }
        Self {
            frames: tree.frames.iter().map(shown).collect(),
            named_sites: named_rows.into_iter().map(|row| tree.rows[row].1).collect(),
            calls: tree.calls.into_iter().collect(),
            rows: tree.rows.into_iter().collect(),
            row_of_stacks,
        }
    }

    pub(super) fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn row_of(&self, stack: StackId) -> usize {
        self.row_of_stacks[stack as usize]
    }
}

fn shown(frame: &Frame) -> (String, String, u32, bool) {
    let [function, file] = [&frame.function, &frame.file].map(|text| shorten(text, MOST_NAME_CHARS));
    (function, file, frame.line, frame.is_users_own())
}

impl Tree {
    fn bytes(&self) -> usize {
        self.text_bytes + ITEM_BYTES * (self.calls.len() + self.rows.len())
    }

    fn add_frame(&mut self, frame: &Frame) -> usize {
        self.frames.get_index_of(frame).unwrap_or_else(|| {
            self.text_bytes += encoded_length(&shown(frame));
            self.frames.insert_full(frame.clone()).0
        })
    }

    /// Takes the frames from the outermost.
    fn add_row<'a>(&mut self, site: &Frame, frames: impl IntoIterator<Item = &'a Frame>) -> usize {
        let innermost = frames.into_iter().fold(ROOT, |caller, frame| {
            let frame = self.add_frame(frame);
            self.calls.insert_full((caller, frame)).0 + 1
        });
        let site = self.add_frame(site);
        self.rows.insert_full((innermost, site)).0
    }
}
