//! Programs, and how random ones are drawn.
//!
//! Each has its own few kinds of stream and of request. If every program had them all, the one that makes
//! the library most careful would hide the faults of the others.

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;

use self::StreamKind::{Acl, Cupy, External, Legacy, PerThread, Torch};
use crate::idioms;

pub const MIB: usize = 1 << 20;
pub const PAGE: usize = 2 * MIB;
pub const STREAMS: usize = 4;
pub const TAGS: [&str; 2] = ["first", "second"];
pub const MODEL: &str = TAGS[1];
pub const DOORS: usize = 3;

pub type Tag = Option<&'static str>;

#[derive(Clone, Debug)]
pub struct Program {
    pub machine: Machine,
    pub limit: Option<usize>,
    /// Whether the scope of [`MODEL`] is that of a model that is loading, and each sleep a swap of that.
    pub has_model: bool,
    /// Whether PyTorch's hooks are set, or only its two functions.
    pub has_hooks: bool,
    pub streams: [(StreamKind, Option<Attachment>); STREAMS],
    pub doors: [Door; DOORS],
    pub ops: Vec<Op>,
}

/// What the fake driver plays.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub pace: Pace,
    pub has_pages: bool,
    /// Whether there is `cuCtxRecordEvent`.
    pub has_context_events: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Work ends only when the host waits for it, or at `Op::Progress`.
    Lazy,
    /// Work has ended before the next step, so the library reuses memory as early as it dares.
    Prompt,
    /// Work runs beside the program, with small delays.
    Uneven,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreamKind {
    /// From `aclrtCreateStream`.
    Acl,
    /// Made and destroyed by somebody who tells nobody.
    External,
    /// PyTorch's own, which lives for ever.
    Torch,
    /// CuPy's own: a blocking one, whose adapter reports its start and its end.
    Cupy,
    Legacy,
    PerThread,
}

#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    pub allocator: &'static str,
    pub tag: Tag,
}

/// The functions through which a block is allocated and freed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    Malloc,
    /// `Malloc` on a stream that is not attached.
    Callback,
    /// Likewise, and asks for the address of the last block that was freed.
    Advise,
    Torch,
    Cupy,
    /// A `torch.cuda.MemPool`'s.
    Segment,
}

/// Whose rules hold for a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Runtime {
    Program,
    Torch,
    Cupy,
}

/// How a block of `Door::Malloc` is freed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// On the stream that is now in the place of its own.
    AtHome,
    On(usize),
    OnOwnStream,
    AfterDevice,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug)]
pub struct Nap {
    /// `None` is the whole pool.
    pub tag: Tag,
    pub discards: bool,
    pub waits_for_own_streams: bool,
}

/// Blocks and graphs are counted from the newest. An operation that no right program could make just then
/// is left out.
#[derive(Clone, Debug)]
pub enum Op {
    /// In a capture, an input is only read, and filled afterwards.
    Allocate {
        stream: usize,
        size: usize,
        door: usize,
        is_input: bool,
    },
    Use {
        block: usize,
        stream: usize,
        access: Access,
        is_recorded: bool,
    },
    Free(usize, Release),
    /// Frees every block but this many, as when models are unloaded.
    Unload(usize),
    /// Allocates and frees a small block very often, since a pool may treat an old program differently.
    Age(usize),
    Attach(usize, Option<Attachment>),
    /// Destroys the stream without waiting, and makes another.
    Replace {
        stream: usize,
        reuses_handle: bool,
    },
    Synchronize(usize),
    /// Lets the work of one stream, or of all, end unseen.
    Progress(Option<usize>),
    Trim(usize),
    EmptyCache,
    ResetPeaks,
    /// Later blocks get this tag.
    Scope(Tag),
    Sleep(Nap),
    Wake(Tag),
    /// Within `body`, streams are counted from the one that begins the capture.
    Capture {
        stream: usize,
        announcer: Option<Runtime>,
        shares_pool: bool,
        body: Vec<Op>,
    },
    /// Takes a stream into the capture.
    Fork(usize),
    Replay {
        graph: usize,
        stream: usize,
    },
    DestroyGraph(usize),
    ResetDevice,
    /// The next call of the library has its nth driver call fail with this code.
    FailNext(u64, i32),
}

/// The operations other than allocating, using and freeing.
#[derive(Clone, Copy, PartialEq)]
enum Topic {
    Caches,
    Graphs,
    Resets,
    Sleep,
    Other,
}

/// What some of the programs are made of.
#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    /// How many programs it has in each round.
    pub turns: usize,
    most_ops: usize,
    pub allocators: &'static [&'static str],
    /// Limits and long blocks are so many times their usual size.
    scale: usize,
    doors: &'static [Door],
    kinds: &'static [StreamKind],
    /// The chance that a stream starts attached, and that there is a limit.
    attached: f64,
    limited: f64,
    /// It makes up half of the steps.
    idiom: Option<fn() -> BoxedStrategy<Vec<Op>>>,
    /// How many times as often as usual these topics come up, and the rest.
    rates: &'static [(Topic, u32)],
    other_rate: u32,
    has_model: bool,
}

const OWN_DOORS: &[Door] = &[Door::Malloc, Door::Callback, Door::Malloc, Door::Callback, Door::Advise];
const ALL_DOORS: &[Door] =
    &[Door::Malloc, Door::Callback, Door::Advise, Door::Torch, Door::Torch, Door::Cupy, Door::Segment];
const ALL_ALLOCATORS: &[&str] = &["pool", "thread_local", "direct"];
const POOL: Family = Family {
    name: "pool",
    turns: 2,
    most_ops: 200,
    allocators: &["pool"],
    scale: 1,
    doors: OWN_DOORS,
    kinds: &[Acl, Acl, External, External, Torch, Torch, Torch, Cupy, Legacy, PerThread],
    attached: 0.5,
    limited: 0.6,
    idiom: None,
    rates: &[],
    other_rate: 1,
    has_model: false,
};
/// Short programs on few topics, for faults that take several particular steps in a row.
const NARROW: Family = Family { turns: 4, most_ops: 50, limited: 0.1, other_rate: 0, ..POOL };
const WORKSPACES: Family = Family {
    turns: 7,
    kinds: &[Torch, Torch, Torch, Cupy],
    attached: 0.1,
    most_ops: 8,
    idiom: Some(idioms::with_graphs),
    rates: &[(Topic::Graphs, 4), (Topic::Caches, 2)],
    ..NARROW
};

pub const FAMILIES: [Family; 11] = [
    Family { name: "runtimes", doors: ALL_DOORS, ..POOL },
    Family { name: "graphs", turns: 3, doors: ALL_DOORS, rates: &[(Topic::Graphs, 4)], ..POOL },
    POOL,
    Family { name: "allocators", allocators: ALL_ALLOCATORS, doors: ALL_DOORS, ..POOL },
    // Only a large pool has handles of several pages.
    Family { name: "large", turns: 1, scale: 12, ..POOL },
    Family { name: "torch", doors: &[Door::Torch], ..WORKSPACES },
    Family { name: "cupy", doors: &[Door::Cupy], ..WORKSPACES },
    Family {
        name: "unpooled",
        turns: 6,
        allocators: &["thread_local", "thread_local", "direct"],
        doors: &[Door::Malloc, Door::Torch, Door::Cupy],
        kinds: &[Acl, Cupy],
        most_ops: 12,
        idiom: Some(idioms::drop_under_a_read),
        ..NARROW
    },
    Family {
        name: "naps",
        kinds: &[Acl],
        attached: 0.9,
        most_ops: 12,
        doors: &[Door::Malloc, Door::Torch],
        idiom: Some(idioms::sleep_under_a_read),
        rates: &[(Topic::Sleep, 2)],
        ..NARROW
    },
    Family {
        name: "resets",
        doors: ALL_DOORS,
        kinds: &[Torch, Cupy, External, Legacy],
        attached: 0.1,
        most_ops: 20,
        rates: &[(Topic::Resets, 100), (Topic::Sleep, 4)],
        ..NARROW
    },
    Family {
        name: "swaps",
        doors: &[Door::Malloc, Door::Callback, Door::Torch, Door::Cupy],
        most_ops: 60,
        limited: 0.001,
        rates: &[(Topic::Sleep, 6), (Topic::Resets, 0)],
        has_model: true,
        ..POOL
    },
];

impl Door {
    pub fn runtime(self) -> Runtime {
        match self {
            Self::Torch => Runtime::Torch,
            Self::Cupy => Runtime::Cupy,
            _ => Runtime::Program,
        }
    }
}

/// Mostly one, so that its heap gets fragmented enough for pages to be moved.
pub fn stream() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), 0..STREAMS]
}

pub fn recent() -> impl Strategy<Value = usize> {
    prop_oneof![0..2usize, 0..6usize, 0..64usize]
}

fn tag() -> impl Strategy<Value = Tag> {
    option::weighted(0.7, select(&TAGS[..]))
}

pub fn announcer() -> impl Strategy<Value = Option<Runtime>> {
    select(&[None, None, Some(Runtime::Program), Some(Runtime::Torch), Some(Runtime::Torch)][..])
}

fn one_of(mut weighted: Vec<(u32, BoxedStrategy<Op>)>) -> impl Strategy<Value = Op> {
    weighted.retain(|&(weight, _)| weight > 0);
    Union::new_weighted(weighted)
}

impl Family {
    /// Without the fake there are only the library's own streams and functions.
    pub fn programs(self, is_on_fake: bool) -> impl Strategy<Value = Program> {
        let (kinds, doors) = if is_on_fake { (self.kinds, self.doors) } else { (&[Acl][..], OWN_DOORS) };
        let pace = select(&[Pace::Lazy, Pace::Lazy, Pace::Prompt, Pace::Prompt, Pace::Uneven][..]);
        let machine = (pace, weighted(0.2), weighted(0.3)).prop_map(|(pace, lacks_pages, is_old)| Machine {
            pace,
            has_pages: !lacks_pages,
            has_context_events: !is_old,
        });
        let limit =
            option::weighted(self.limited, (12..48usize).prop_map(move |pages| self.scale * pages * PAGE));
        let streams =
            prop::array::uniform((select(kinds), option::weighted(self.attached, self.attachment())));
        let single = self.op(is_on_fake).prop_map(|op| vec![op]);
        let step = match self.idiom.filter(|_| is_on_fake) {
            Some(idiom) => prop_oneof![single, idiom()].boxed(),
            None => single.boxed(),
        };
        let ops = vec(step, 0..self.most_ops).prop_map(|steps| steps.concat());
        (machine, limit, weighted(0.75), streams, prop::array::uniform(select(doors)), ops).prop_map(
            move |(machine, limit, has_hooks, streams, doors, ops)| Program {
                machine,
                limit,
                has_model: self.has_model,
                has_hooks,
                streams,
                doors,
                ops,
            },
        )
    }

    fn rate(self, topic: Topic) -> u32 {
        self.rates.iter().find(|(listed, _)| *listed == topic).map_or(self.other_rate, |&(_, rate)| rate)
    }

    fn attachment(self) -> impl Strategy<Value = Attachment> {
        (select(self.allocators), option::weighted(0.2, select(&TAGS[..])))
            .prop_map(|(allocator, tag)| Attachment { allocator, tag })
    }

    /// Those that may also come during a capture, each with its weight.
    fn requests(self) -> Vec<(u32, BoxedStrategy<Op>)> {
        let size = prop_oneof![
            1..2000usize,
            1..2 * MIB,
            MIB..self.scale * 6 * MIB,
            (1..4usize).prop_map(|pages| pages * PAGE),
            MIB..self.scale * 24 * MIB
        ];
        let allocate = (stream(), size, prop_oneof![Just(0), 0..DOORS], weighted(0.25))
            .prop_map(|(stream, size, door, is_input)| Op::Allocate { stream, size, door, is_input });
        let use_block =
            (recent(), 0..STREAMS, select(&[Access::Read, Access::Read, Access::Write][..]), weighted(0.4))
                .prop_map(|(block, stream, access, is_recorded)| Op::Use {
                    block,
                    stream,
                    access,
                    is_recorded,
                });
        let release = prop_oneof![
            5 => Just(Release::AtHome),
            1 => stream().prop_map(Release::On),
            1 => Just(Release::OnOwnStream),
            1 => Just(Release::AfterDevice),
        ];
        // Keeping a large pool's bytes is slow.
        let nap = (tag(), weighted(if self.scale > 1 { 0.8 } else { 0.2 }), weighted(0.3))
            .prop_map(|(tag, discards, waits_for_own_streams)| Nap { tag, discards, waits_for_own_streams });
        vec![
            (60, allocate.boxed()),
            (30, use_block.boxed()),
            (54, (recent(), release).prop_map(|(block, release)| Op::Free(block, release)).boxed()),
            (3 * self.rate(Topic::Caches), prop_oneof![Just(0), 0..32 * MIB].prop_map(Op::Trim).boxed()),
            (6 * self.rate(Topic::Sleep).min(1), tag().prop_map(Op::Scope).boxed()),
            (3 * self.rate(Topic::Sleep), nap.prop_map(Op::Sleep).boxed()),
        ]
    }

    fn op(self, is_on_fake: bool) -> impl Strategy<Value = Op> {
        let replace = (0..STREAMS, any::<bool>())
            .prop_map(|(stream, reuses_handle)| Op::Replace { stream, reuses_handle });
        let attach = (stream(), option::weighted(0.6, self.attachment()));
        let mut ops = self.requests();
        ops.extend([
            (2 * self.rate(Topic::Other), (0..3usize).prop_map(Op::Unload).boxed()),
            (
                6 * self.rate(Topic::Other),
                attach.prop_map(|(stream, attachment)| Op::Attach(stream, attachment)).boxed(),
            ),
            (4 * self.rate(Topic::Other), replace.boxed()),
            (4, stream().prop_map(Op::Synchronize).boxed()),
            (3 * self.rate(Topic::Other), Just(Op::ResetPeaks).boxed()),
            (2 * self.rate(Topic::Sleep), tag().prop_map(Op::Wake).boxed()),
        ]);
        // It takes as long as many whole programs.
        if self.scale > 1 || !is_on_fake {
            ops.push((self.rate(Topic::Other), stream().prop_map(Op::Age).boxed()));
        }
        if is_on_fake {
            ops.extend([
                (6, option::of(0..STREAMS).prop_map(Op::Progress).boxed()),
                (2 * self.rate(Topic::Caches), Just(Op::EmptyCache).boxed()),
                (4 * self.rate(Topic::Graphs), self.capture().boxed()),
                (
                    6 * self.rate(Topic::Graphs),
                    (recent(), stream()).prop_map(|(graph, stream)| Op::Replay { graph, stream }).boxed(),
                ),
                (3 * self.rate(Topic::Graphs), recent().prop_map(Op::DestroyGraph).boxed()),
                (self.rate(Topic::Resets), Just(Op::ResetDevice).boxed()),
                (
                    8 * self.rate(Topic::Other),
                    (1..24u64, select(&[1, 2, 999][..]))
                        .prop_map(|(nth, code)| Op::FailNext(nth, code))
                        .boxed(),
                ),
            ]);
        }
        one_of(ops)
    }

    fn capture(self) -> impl Strategy<Value = Op> {
        let on_origin = (recent(), select(&[Access::Read, Access::Write][..]))
            .prop_map(|(block, access)| Op::Use { block, stream: 0, access, is_recorded: false });
        let mut ops = self.requests();
        ops.extend([(20, (1..STREAMS).prop_map(Op::Fork).boxed()), (30, on_origin.boxed())]);
        (stream(), announcer(), any::<bool>(), vec(one_of(ops), 0..10)).prop_map(
            |(stream, announcer, shares_pool, body)| Op::Capture { stream, announcer, shares_pool, body },
        )
    }
}
