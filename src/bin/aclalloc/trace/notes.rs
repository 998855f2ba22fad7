//! The ways in which a file is not replayed as it was written.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    FailedAllocations,
    EmptyRequests,
    FreesFromBeforeRecording,
    FreesOnAnotherStream,
    UnendedLastLine,
    UnreadableTimes,
    UnreadableTags,
    NoHistory,
    ShortHistory,
    OnlyFrees,
    UncompletedFrees,
    HistoryGaps,
    SegmentGaps,
    OtherDevices,
    UnknownActions,
    MissingStacks,
    ManyFailures,
    ManyStreams,
    ManyTags,
}

impl Note {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::FailedAllocations => "skipped allocations that failed when they were recorded",
            Self::EmptyRequests => "skipped requests for 0 bytes and frees of NULL",
            Self::FreesFromBeforeRecording => "skipped frees of blocks from before the recording",
            Self::FreesOnAnotherStream => "moved frees to the stream of their allocation",
            Self::UnendedLastLine => "took a last line with no line end as complete",
            Self::UnreadableTimes => "left out the time axis, since a time is missing or is not HH:MM:SS",
            Self::UnreadableTags => {
                "replaced characters of a tag that are not Unicode, which may merge tags; save the file as UTF-8"
            }
            Self::ShortHistory => {
                "the snapshot has next to no history, so this is little more than its last moment; \
                 start recording before the work, and raise max_entries or history"
            }
            Self::OnlyFrees => "the history has no alloc entries, so all its blocks count as older than it",
            Self::UncompletedFrees => "ended blocks at free_requested, since their free_completed is missing",
            Self::HistoryGaps => "the history lacks the allocation or the free of some blocks",
            Self::SegmentGaps => {
                "left out the recorded reserved bytes, since segment_alloc or segment_free entries are missing"
            }
            Self::NoHistory => {
                "the snapshot has no history, so this is only its last moment; \
                 set history=on, or call torch.cuda.memory._record_memory_history(), before the work"
            }
            Self::OtherDevices => "took the busiest of several devices; --snapshot-device chooses another",
            Self::UnknownActions => "skipped entries whose action this release does not know",
            Self::MissingStacks => "shortened stacks that the file refers to but does not hold in full",
            Self::ManyStreams => "put the streams beyond the first 4,096 on the last of those",
            Self::ManyTags => "left out the tags beyond the first 4,096, and kept their blocks",
            Self::ManyFailures => {
                "left out failed requests, of which only the earliest and the last are kept"
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Occurrences {
    pub rows: u64,
    /// 0 for what concerns the whole file.
    pub first_line: u32,
}
