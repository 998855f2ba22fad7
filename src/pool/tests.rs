//! The pool alone, on the host's pages, with books of its own and no router.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::{Claim, Pool, Seat};
use crate::books::tag::TagId;
use crate::books::{Books, Patience, blocks};
use crate::device::{self, RawStream};
use crate::order::{After, Runtime, Stream};
use crate::placement::{overlap, seeded};

#[derive(Clone, Debug)]
enum Op {
    Allocate { on_cpu: bool, is_tagged: bool, size: usize },
    Free(Index),
    Release(usize),
}

fn any_op() -> impl Strategy<Value = Op> {
    let size = prop_oneof![1..1usize << 20, 1..40usize << 20];
    prop_oneof![
        4 => (any::<(bool, bool)>(), size).prop_map(|((on_cpu, is_tagged), size)| Op::Allocate { on_cpu, is_tagged, size }),
        3 => any::<Index>().prop_map(Op::Free),
        1 => (0..64usize << 20).prop_map(Op::Release),
    ]
}

fn free(block: blocks::Found) {
    let (owner, mut fences) = (block.owner(), Vec::new());
    owner.retire(block, After::OwnStream, &mut fences).unwrap();
    fences.iter().for_each(|fence| fence.wait().unwrap());
    owner.reclaim(block.index()).unwrap();
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn blocks_never_overlap_and_all_memory_comes_back(ops in vec(any_op(), 0..120)) {
        let books: &Books = Box::leak(Box::new(Books::new(device::host())));
        let (pool, tag) = (Pool::new(books), crate::books::naming::hold("pool alone").unwrap().keep());
        let mut live: Vec<blocks::Found> = Vec::new();
        let range = |block: &blocks::Found| block.address()..block.address() + block.size();
        for op in ops {
            match op {
                Op::Allocate { on_cpu, is_tagged, size } => {
                    let stream = Stream::new(device::host(), if on_cpu { RawStream::CPU } else { RawStream::LEGACY });
                    let seat = Seat::on(stream, Runtime::Program, if is_tagged { tag } else { TagId::NONE }).unwrap();
                    let request = pool.request(&seat, Claim::Stream(seat.tenant), size).unwrap();
                    let serve = || pool.serve(&request);
                    let block = request.heap.account.map_or_else(serve, |account| account.spend(size, serve));
                    let block = blocks::find(block.unwrap().handle()).unwrap();
                    prop_assert!(live.iter().all(|other| overlap(&range(other), &range(&block)).is_empty()));
                    live.push(block);
                }
                Op::Free(_) if live.is_empty() => {}
                Op::Free(pick) => free(live.swap_remove(pick.index(live.len()))),
                Op::Release(bytes) => drop(pool.release(bytes, Patience::None).unwrap()),
            }
            pool.state.lock().assert_valid();
            prop_assert_eq!(pool.state.lock().size(), books.ledger.reserved());
        }
        live.into_iter().for_each(free);
        pool.release(usize::MAX, Patience::Wait).unwrap();
        prop_assert_eq!(books.ledger.reserved(), 0);
    }
}
