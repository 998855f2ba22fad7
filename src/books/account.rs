//! What one tag holds on one device, and its budget.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::blocks::{self, Block};
use super::ledger::{Counters, Usage};
use super::tag::TagId;
use super::tag::names::PAST_FIGURES;
use crate::detours;
use crate::error::{Cause, Error, Result};
use crate::order::graphs::GraphPool;
use crate::sync::Mutex;

#[repr(C, align(128))]
#[derive(Default)]
pub(crate) struct Account {
    /// With `in_flight`.
    live: AtomicUsize,
    /// The budget's complement, so that 0 is none.
    unbudgeted: AtomicUsize,
    pub(crate) peak_live: AtomicUsize,
    /// A blend counts nothing itself, and passes all on to these.
    wholes: Vec<&'static Self>,
    /// The bytes of requests that may still fail. They take up budget, but are not live.
    in_flight: Mutex<usize>,
    pub(crate) failed: AtomicUsize,
    /// The bytes that the pool keeps for the tag, however idle they are.
    pub(crate) floor: AtomicUsize,
    reserved: AtomicUsize,
    pub(crate) peak_reserved: AtomicUsize,
    /// Of blocks outside the pool.
    unpooled_allocs: AtomicUsize,
    unpooled_frees: AtomicUsize,
    /// What the counts of blocks are above the tag's own, from the slot's earlier names. It may wrap.
    others_blocks: AtomicUsize,
    /// Its frees that are pending, and its sections that sleep.
    pub(crate) ties: AtomicUsize,
    pub(crate) swaps: Swaps,
    heaps: Mutex<Vec<&'static Counters>>,
    graph_pools: Mutex<Vec<Arc<GraphPool>>>,
}

/// The sleeps and wakes of a tag, or of a device.
#[derive(Default)]
pub(crate) struct Swaps {
    pub(crate) sleeps: AtomicUsize,
    pub(crate) wakes: AtomicUsize,
    pub(crate) saved_bytes: AtomicUsize,
    pub(crate) restored_bytes: AtomicUsize,
    pub(crate) waited_ns: AtomicUsize,
}

impl Account {
    /// The accounts that count its blocks.
    pub(crate) fn counting(&self) -> impl Iterator<Item = &Self> {
        self.wholes.is_empty().then_some(self).into_iter().chain(self.wholes.iter().copied())
    }

    /// Counts bytes as live, if the budget allows. Returns the new sum.
    #[inline(always)]
    fn charge(&self, size: usize) -> Option<usize> {
        let budget = !self.unbudgeted.load(Relaxed);
        let within_budget = |live: usize| Some(live + size).filter(|&sum| sum <= budget);
        self.live.fetch_update(Relaxed, Relaxed, within_budget).ok().map(|before| before + size)
    }

    fn settled(&self) -> usize {
        let in_flight = self.in_flight.lock();
        self.live.load(Relaxed) - *in_flight
    }

    #[cold]
    pub(crate) fn note_peak(&self) {
        self.counting().for_each(|each| _ = each.peak_live.fetch_max(each.settled(), Relaxed));
    }

    #[inline(always)]
    pub(crate) fn refund(&self, size: usize) {
        if self.wholes.is_empty() {
            _ = self.live.fetch_sub(size, Relaxed)
        } else {
            refund_all(&self.wholes, size)
        }
    }

    /// For an allocation that cannot fail any more. False if the budget does not allow it.
    #[inline(always)]
    pub(crate) fn try_spend(&self, size: usize) -> bool {
        if !self.wholes.is_empty() {
            return self.try_spend_of_wholes(size);
        }
        self.charge(size).inspect(|&live| self.mind_peak(live)).is_some()
    }

    #[inline(never)]
    fn try_spend_of_wholes(&self, size: usize) -> bool {
        let charged = self.wholes.iter().take_while(|whole| whole.charge(size).is_some()).count();
        if charged < self.wholes.len() {
            refund_all(&self.wholes[..charged], size);
            return false;
        }
        self.wholes.iter().for_each(|whole| whole.mind_peak(whole.live.load(Relaxed)));
        true
    }

    #[inline(always)]
    fn mind_peak(&self, live: usize) {
        // The debug checks have yet to take their guards off the size.
        if live > self.peak_live.load(Relaxed) && !detours::is_debugging() {
            self.note_peak();
        }
    }

    /// Runs `allocate` if the budget allows. `note_peak` must follow.
    pub(crate) fn spend(&self, size: usize, allocate: impl FnOnce() -> Result<Block>) -> Result<Block> {
        match self.wholes[..] {
            [plain, model] => plain.spend_own(size, || model.spend_own(size, allocate)),
            [model] => model.spend_own(size, allocate),
            _ => self.spend_own(size, allocate),
        }
    }

    fn spend_own(&self, size: usize, allocate: impl FnOnce() -> Result<Block>) -> Result<Block> {
        let mut in_flight = self.in_flight.lock();
        self.charge(size).ok_or_else(|| {
            Error::out_of_memory("the budget of its tag leaves no room").because(Cause::OverBudget)
        })?;
        *in_flight += size;
        drop(in_flight);
        let outcome = allocate();
        let mut in_flight = self.in_flight.lock();
        *in_flight -= size;
        outcome.inspect_err(|_| self.refund(size))
    }

    pub(crate) fn has_room_for(&self, size: usize) -> bool {
        self.counting()
            .all(|each| each.budget().is_none_or(|most| each.settled().saturating_add(size) <= most))
    }

    /// Like `spend`, for an allocator that knows nothing of tags. The block carries its tag instead.
    pub(crate) fn spend_unpooled(
        &self,
        tag: TagId,
        size: usize,
        allocate: impl FnOnce() -> Result<Block>,
    ) -> Result<Block> {
        let block = self.spend(size, allocate)?;
        blocks::find(block.handle()).expect("it was just issued").label(tag);
        self.add(|each| &each.unpooled_allocs, 1);
        self.gain(size);
        Ok(block)
    }

    pub(crate) fn refund_unpooled(&self, size: usize) {
        self.add(|each| &each.unpooled_frees, 1);
        self.lose(size);
        self.refund(size);
    }

    pub(crate) fn has_unpooled_blocks(&self) -> bool {
        self.unpooled_allocs.load(Relaxed) != self.unpooled_frees.load(Relaxed)
    }

    pub(crate) fn enrol(&self, heap: &'static Counters) {
        self.counting().for_each(|each| each.heaps.lock().push(heap));
    }

    /// Notes that the pool's graphs use the tag's memory, also once all its blocks are freed.
    pub(crate) fn serve_graphs(&self, pool: &Arc<GraphPool>) {
        for each in self.counting() {
            let mut pools = each.graph_pools.lock();
            pools.retain(|known| !known.is_gone() && !Arc::ptr_eq(known, pool));
            pools.push(Arc::clone(pool));
        }
    }

    pub(crate) fn add(&self, count: impl Fn(&Self) -> &AtomicUsize, amount: usize) {
        self.counting().for_each(|each| _ = count(each).fetch_add(amount, Relaxed));
    }

    pub(crate) fn subtract(&self, count: impl Fn(&Self) -> &AtomicUsize, amount: usize) {
        self.add(count, amount.wrapping_neg());
    }

    /// Notes physical memory that has become the tag's.
    pub(crate) fn gain(&self, bytes: usize) {
        for each in self.counting() {
            each.peak_reserved.fetch_max(each.reserved.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        }
    }

    pub(crate) fn lose(&self, bytes: usize) {
        self.subtract(|each| &each.reserved, bytes);
    }

    pub(crate) fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    pub(crate) fn budget(&self) -> Option<usize> {
        Some(!self.unbudgeted.load(Relaxed)).filter(|&budget| budget != usize::MAX)
    }

    pub(crate) fn usage(&self) -> Usage {
        let (others, pooled) = (self.others_blocks.load(Relaxed), Usage::of(&self.heaps.lock()));
        Usage {
            live: self.settled(),
            allocs: (pooled.allocs + self.unpooled_allocs.load(Relaxed)).wrapping_sub(others),
            frees: (pooled.frees + self.unpooled_frees.load(Relaxed)).wrapping_sub(others),
            ..pooled
        }
    }

    /// Whether nothing but an idle cache is left of the tag, so that another may take its place.
    pub(crate) fn is_spent(&self) -> bool {
        self.live.load(Relaxed) == 0
            && self.ties.load(Relaxed) == 0
            && self.graph_pools.lock().iter().all(|pool| pool.is_gone())
    }

    /// With the peaks first.
    fn lasting_counts(&self) -> [&AtomicUsize; PAST_FIGURES - 1] {
        let Swaps { sleeps, wakes, saved_bytes, restored_bytes, waited_ns } = &self.swaps;
        [
            &self.peak_live,
            &self.peak_reserved,
            &self.failed,
            sleeps,
            wakes,
            saved_bytes,
            restored_bytes,
            waited_ns,
        ]
    }

    /// What is worth keeping of a tag that is spent. The count of its blocks comes last.
    pub(super) fn past(&self) -> [usize; PAST_FIGURES] {
        let (counts, blocks) = (self.lasting_counts(), self.usage().frees);
        std::array::from_fn(|at| counts.get(at).map_or(blocks, |count| count.load(Relaxed)))
    }

    /// For a new holder of an empty tag, with its `past`.
    pub(super) fn resume(&self, [counts @ .., blocks]: [usize; PAST_FIGURES]) {
        self.others_blocks.fetch_add(self.usage().frees.wrapping_sub(blocks), Relaxed);
        self.lasting_counts().into_iter().zip(counts).for_each(|(count, past)| count.store(past, Relaxed));
        self.peak_reserved.fetch_max(self.reserved(), Relaxed);
    }

    pub(super) fn clear_peaks(past: &mut [usize; PAST_FIGURES]) {
        past[..2].fill(0);
    }

    pub(super) fn reset_peaks(&self) {
        self.peak_live.store(self.settled(), Relaxed);
        self.peak_reserved.store(self.reserved(), Relaxed);
    }
}

#[inline(never)]
fn refund_all(accounts: &[&Account], size: usize) {
    accounts.iter().for_each(|each| _ = each.live.fetch_sub(size, Relaxed));
}

pub(crate) fn is_over_budget(error: &Error) -> bool {
    error.cause() == Cause::OverBudget
}

/// Whether it is for want of the device's memory, which others than the tag could give.
pub(crate) fn is_device_short(error: &Error) -> bool {
    error.is_out_of_memory() && !is_over_budget(error)
}

/// The accounts of one device.
pub(crate) struct Accounts {
    device_bytes: usize,
    by_tag: Mutex<BTreeMap<TagId, &'static Account>>,
    pub(crate) swaps: Swaps,
}

impl Accounts {
    pub(crate) fn new(device_bytes: usize) -> Self {
        Self { device_bytes, by_tag: Mutex::default(), swaps: Swaps::default() }
    }

    /// `None` for untagged blocks.
    pub(crate) fn of(&self, tag: TagId) -> Option<&'static Account> {
        (tag != TagId::NONE).then(|| self.get(tag).unwrap_or_else(|| self.open(tag)))
    }

    /// `None` too if the tag was never used on the device.
    pub(crate) fn get(&self, tag: TagId) -> Option<&'static Account> {
        self.by_tag.lock().get(&tag).copied()
    }

    fn open(&self, tag: TagId) -> &'static Account {
        let wholes = tag.wholes().filter(|&whole| whole != tag).filter_map(|whole| self.of(whole)).collect();
        self.by_tag.lock().entry(tag).or_insert_with(|| {
            let account: &Account = Box::leak(Box::new(Account { wholes, ..Account::default() }));
            self.apply_settings(tag, account);
            account
        })
    }

    /// Those of the named tags.
    pub(crate) fn all(&self) -> Vec<(TagId, &'static Account)> {
        let by_tag = self.by_tag.lock();
        by_tag
            .iter()
            .filter(|(tag, _)| tag.blend().is_none())
            .map(|(&tag, &account)| (tag, account))
            .collect()
    }

    /// The named tag whose budget has the least room for a tag's blocks.
    pub(crate) fn tightest(&self, tag: TagId) -> TagId {
        let room = |account: &Account| account.budget().map(|most| most.saturating_sub(account.settled()));
        tag.wholes().min_by_key(|&whole| self.of(whole).and_then(room).unwrap_or(usize::MAX)).unwrap_or(tag)
    }

    /// Takes over the tag's present settings.
    pub(crate) fn update(&self, tag: TagId) {
        self.by_tag.lock().get(&tag).inspect(|account| self.apply_settings(tag, account));
    }

    fn apply_settings(&self, tag: TagId, account: &Account) {
        let settings = tag.settings();
        let [budget, floor] = [settings.budget, settings.reserve]
            .map(|amount| amount.flatten().map(|amount| amount.bytes(self.device_bytes)));
        account.unbudgeted.store(!budget.unwrap_or(usize::MAX), Relaxed);
        account.floor.store(floor.unwrap_or(0), Relaxed);
    }
}
