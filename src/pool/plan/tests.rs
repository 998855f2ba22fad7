use proptest::prelude::*;

use super::handles::{self, Handles};
use super::*;
use crate::placement::seeded;

const MIB: usize = 1 << 20;
const PEAK: usize = 1000 * MIB;
const PAGE: usize = 2 * MIB;
const POLL: Step = Step::Poll(Duration::ZERO);

fn budget(spent: f64) -> Budget {
    let mut budget = Budget::default();
    budget.reach(PEAK);
    budget.spend(spent);
    budget
}

/// A pool that is as large as its peak, and lacks 40 MiB.
fn facts(lenders: &[Lender]) -> Facts<'_> {
    Facts {
        pressure: Pressure::None,
        enters_headroom: false,
        budget: budget(0.0),
        size: PEAK,
        live: PEAK / 2,
        emptied_after: None,
        missing: Some(40 * MIB),
        lenders,
        busy: 0,
        has_fresh_events: false,
        max_waste: None,
        view: None,
    }
}

fn lender(member: usize, idle: usize, quiet_for: usize) -> Lender {
    Lender {
        member,
        idle,
        has_come_back: false,
        is_regular: false,
        is_rival: false,
        events: 1,
        fenced_with: None,
        quiet_for,
        allocs: 0,
    }
}

fn borrow(members: &[usize], micros: f64) -> Step {
    Step::Borrow(Loan { members: members.into(), micros })
}

/// The steps of a miss that none of them serves.
fn steps(facts: &Facts) -> Vec<Step> {
    let (mut steps, mut stage, mut lenders) = (Vec::new(), Stage::default(), facts.lenders.to_vec());
    while !matches!(steps.last(), Some(Step::Grow(_))) {
        let step;
        (step, stage) = next(&Facts { lenders: &lenders, ..facts.clone() }, stage);
        if let Step::Borrow(loan) = &step {
            lenders.retain(|lender| !loan.members.contains(&lender.member));
        }
        steps.push(step);
    }
    steps
}

#[test]
fn the_commons_are_tried_before_the_driver_is_asked() {
    assert_eq!(
        steps(&Facts { missing: None, ..facts(&[]) }),
        [Step::Place, POLL, Step::Grow(Growth::Demand)]
    );
}

#[test]
fn waste_within_the_slack_costs_no_event() {
    let lenders = [lender(0, 100 * MIB, 1)];
    let within = Facts { missing: Some(20 * MIB), ..facts(&lenders) };
    assert_eq!(steps(&within), [POLL, Step::Grow(Growth::Demand)]);
    assert_eq!(steps(&Facts { size: PEAK + MIB, ..within })[1], borrow(&[0], 2.0));
}

#[test]
fn quiet_streams_lend_together_and_then_busy_ones_from_the_largest_down() {
    let lenders =
        [lender(0, 50 * MIB, 0), lender(1, 4 * MIB, 1), lender(2, 60 * MIB, 0), lender(3, 4 * MIB, 1)];
    let loans = [borrow(&[1, 3], 4.0), borrow(&[2], 2.0 + MISS), borrow(&[0], 2.0 + MISS)];
    assert_eq!(steps(&facts(&lenders))[1..4], loans);
}

#[test]
fn a_busy_stream_keeps_its_scratch_while_enough_is_on_its_way() {
    let lenders = [lender(0, 50 * MIB, 0)];
    let waiting = Facts { busy: 40 * MIB, ..facts(&lenders) };
    assert_eq!(steps(&waiting), [POLL, Step::PriceView, Step::Grow(Growth::BusyStreams)]);
    assert_eq!(steps(&Facts { has_fresh_events: true, ..waiting })[1], Step::Poll(prices::EVENT_LATENCY));
}

#[test]
fn a_stream_lends_early_after_a_turn_or_a_long_quiet() {
    let is_early = |lender| steps(&facts(&[lender]))[0] != POLL;
    let after = |allocs| Lender { allocs, ..lender(0, PAGE, 0) };
    assert_eq!([TURN - 1, TURN].map(after).map(is_early), [false, true]);
    // A tenth of the peak pays for a miss and two event calls in this time.
    let enough = (10.0 * (MISS + 2.0) / QUIET_RENT) as usize;
    assert_eq!([enough - 1, enough + 1].map(|quiet| is_early(lender(0, PEAK / 10, quiet))), [false, true]);
}

#[test]
fn among_very_many_heaps_a_loan_pays_for_its_lenders_dearer_misses() {
    let of_runtime =
        |member| Lender { fenced_with: Some(1), is_regular: member > 0, ..lender(member, 10 * MIB, 1) };
    let lenders = [0, 1, 2].map(of_runtime);
    let among = |heaps| {
        let mut crowded = facts(&lenders);
        crowded.budget.note_heaps(heaps);
        steps(&crowded)[1].clone()
    };
    let prices = [2.0, 2.0 + 2.0 * (1000.0 * prices::HEAP_IN_A_MISS - MISS)];
    assert_eq!([64, 1000].map(among), prices.map(|micros| borrow(&[0, 1, 2], micros)));
}

#[test]
fn a_runtimes_heaps_share_the_price_of_their_events() {
    let of_runtime = |member| Lender { events: 32, fenced_with: Some(1), ..lender(member, 10 * MIB, 1) };
    let lenders = [of_runtime(0), lender(1, 10 * MIB, 1), of_runtime(2)];
    assert_eq!(steps(&facts(&lenders))[1], borrow(&[1, 0, 2], 66.0));
}

#[test]
fn small_pages_that_were_missed_are_lent_again_only_after_a_turn_or_under_pressure() {
    let missed = |quiet_for| [Lender { has_come_back: true, ..lender(0, PAGE, quiet_for) }];
    let lends = |facts: Facts| steps(&facts).iter().any(|step| matches!(step, Step::Borrow(_)));
    assert_eq!([TURN - 1, TURN].map(|quiet_for| lends(facts(&missed(quiet_for)))), [false, true]);
    assert!(lends(Facts { pressure: Pressure::Refused, ..facts(&missed(0)) }));
}

#[test]
fn a_rival_lends_only_under_pressure_or_after_a_rest() {
    let rival = [Lender { is_rival: true, ..lender(0, PEAK / 2, TURN) }];
    assert_eq!(steps(&facts(&rival)), [POLL, Step::PriceView, Step::Grow(Growth::OtherCaches)]);
    assert_eq!(steps(&Facts { pressure: Pressure::Refused, ..facts(&rival) })[1], borrow(&[0], 2.0));
    let (budget, rest) = (budget(0.0), (2.0 * MISS * TURN as f64 / RENT) as usize);
    assert_eq!([rest - 1, rest + 1].map(|quiet| has_rested(quiet, PEAK / 2, PEAK, &budget)), [false, true]);
    assert_eq!([TURN - 1, TURN].map(|quiet| has_rested(quiet, 0, PEAK, &budget)), [false, true]);
    let limit = PEAK + (PEAK as f64 * RIVAL_SLACK) as usize;
    assert_eq!([limit - MIB, limit].map(|size| spares_rivals(PEAK, size, MIB, None)), [true, false]);
    assert_eq!([MIB, PAGE].map(|len| spares_rivals(PEAK, PEAK + MIB, len, Some(PAGE))), [true, false]);
}

#[test]
fn a_stream_waits_only_above_the_users_cap() {
    let ties = |max_waste, busy| steps(&Facts { max_waste, busy, ..facts(&[]) }).contains(&Step::Tie);
    assert_eq!([None, Some(40 * MIB), Some(39 * MIB)].map(|cap| ties(cap, PAGE)), [false, false, true]);
    assert!(!ties(Some(0), 0));
}

#[test]
fn before_the_headroom_come_all_lenders_and_a_wait() {
    let lenders = [Lender { is_rival: true, ..lender(0, PAGE, 0) }];
    let within_slack = Facts { missing: Some(PAGE), busy: PAGE, ..facts(&lenders) };
    assert_eq!(steps(&within_slack), [POLL, Step::Grow(Growth::Demand)]);
    let first = [POLL, borrow(&[0], 2.0), Step::Tie, Step::Exchange, Step::PriceView];
    assert_eq!(steps(&Facts { enters_headroom: true, ..within_slack })[..5], first);
}

#[test]
fn under_pressure_no_step_is_too_dear() {
    let (lenders, view) = ([lender(0, PAGE, 0)], Some(Offer { bytes: PAGE, micros: BURST }));
    let tired = Facts { budget: budget(BURST), missing: Some(PAGE), size: 2 * PEAK, view, ..facts(&lenders) };
    assert_eq!(steps(&tired), [POLL, Step::Grow(Growth::OtherCaches)]);
    let grow = Growth::Fragmentation;
    let all = [POLL, borrow(&[0], 2.0), Step::Exchange, Step::PriceView];
    let pressed = steps(&Facts { pressure: Pressure::Refused, ..tired });
    assert_eq!((&pressed[..4], &pressed[5..]), (&all[..], &[Step::Grow(grow)][..]));
    assert!(matches!(pressed[4], Step::MapView(_)));
}

#[test]
fn a_pool_that_has_emptied_is_laid_out_afresh_once_in_a_turn() {
    let regroups =
        |live, after| steps(&Facts { live, emptied_after: after, ..facts(&[]) })[0] == Step::Regroup;
    assert_eq!([None, Some(TURN - 1), Some(TURN)].map(|after| regroups(0, after)), [false, false, true]);
    assert!(!regroups(PEAK / NEARLY_EMPTY, Some(TURN)));
}

#[test]
fn an_offer_may_spend_in_proportion_to_what_it_saves() {
    let half_large = (PEAK as f64 * LARGE_SHARE / 2.0) as usize;
    let takes = |spent, bytes, micros| budget(spent).accepts(Offer { bytes, micros });
    assert_eq!([0.24, 0.26].map(|part| takes(BURST / 2.0, half_large, part * BURST)), [true, false]);
    assert!(takes(BURST, 2 * half_large + PAGE, 10.0 * BURST), "a large share is always taken");
    assert!(takes(2.0 * BURST, half_large, 2.0), "an event is always in hand");
    assert!(!takes(0.0, 0, 0.0));
}

#[test]
fn waste_and_a_new_peak_refill_the_budget() {
    let offer = |micros| Offer { bytes: (PEAK as f64 * LARGE_SHARE / 2.0) as usize, micros };
    let after = |size, allocs| {
        let mut budget = budget(BURST);
        budget.advance(allocs, size);
        [0.49, 0.51].map(|part| budget.accepts(offer(part * RENT * 10_000.0)))
    };
    assert_eq!([after(PEAK, 1 << 30), after(PEAK * 3 / 2, 20_000)], [[false, false], [true, false]]);
    let mut doubled = budget(BURST);
    doubled.reach(2 * PEAK);
    assert_eq!([0.12, 0.13].map(|part| doubled.accepts(offer(part * BURST))), [true, false]);
}

#[test]
fn the_clock_never_goes_back_and_a_trim_forgets_the_peak() {
    let mut budget = Budget::default();
    budget.reach(0);
    budget.reach(PEAK);
    assert!(budget.accepts(Offer { bytes: MIB, micros: 10.0 * MISS }));
    [7, 5].into_iter().for_each(|now| budget.advance(now, PEAK));
    budget.forget_peak();
    assert_eq!((budget.now(), budget.peak()), (7, 0));
}

#[test]
fn a_miss_pauses_only_for_its_own_events_on_pages_that_it_lacks() {
    let pauses = |has_fresh_events, busy| {
        steps(&Facts { has_fresh_events, busy, ..facts(&[]) }).contains(&Step::Poll(prices::EVENT_LATENCY))
    };
    assert_eq!([pauses(true, PAGE), pauses(false, PAGE), pauses(true, 0)], [true, false, false]);
}

#[test]
fn a_view_is_priced_by_its_handles_and_grows_only_by_what_it_lacks() {
    assert_eq!(view_micros(5), 5.0 * prices::MAP + 5.0 * prices::UNMAP);
    // Up to 20 MiB are within the slack.
    let maps = |bytes| steps(&Facts { view: Some(Offer { bytes, micros: 0.0 }), ..facts(&[]) })[2].clone();
    assert_eq!([20 * MIB, 19 * MIB].map(maps), [Growth::Demand, Growth::Fragmentation].map(Step::MapView));
    let within = Facts { missing: Some(20 * MIB), pressure: Pressure::Refused, ..facts(&[]) };
    assert_eq!(steps(&within).last(), Some(&Step::Grow(Growth::Demand)));
}

#[test]
fn nearly_empty_is_a_share_of_what_was_held() {
    assert_eq!([MIB - 1, MIB].map(|live| is_nearly_empty(live, NEARLY_EMPTY * MIB)), [true, false]);
    assert_eq!(least_free_end(NEARLY_EMPTY * MIB), MIB);
}

#[test]
fn small_blocks_are_those_of_which_a_page_holds_two() {
    assert_eq!(2 * SMALL_LIMIT, PAGE);
}

#[test]
fn a_usual_handle_is_a_share_of_the_pool_in_whole_pages() {
    let usual = |size| handles::usual_len(size, PAGE);
    assert_eq!([0, HANDLES_PER_POOL * 5 * MIB].map(usual), [PAGE, 2 * PAGE]);
}

#[test]
fn a_growth_ends_in_no_scrap_of_a_handle() {
    let (usual, size) = (24 * MIB, HANDLES_PER_POOL * 24 * MIB);
    let handles = Handles::for_block(8 * MIB, size, usize::MAX, PAGE);
    let last = usual / BLOCKS_PER_HANDLE;
    assert_eq!([PAGE, usual, usual + PAGE].map(|len| handles.lengthen(len)), [last, usual, usual + last]);
}

#[test]
fn the_smallest_blocks_get_half_a_long_handle_and_none_gets_much_of_the_pool() {
    let first = |len, size| Handles::for_block(len, size, usize::MAX, PAGE).next_len(1 << 40);
    assert_eq!(first(PAGE, 80 << 30), LONG_HANDLE / 2);
    assert_eq!(first(LONG_HANDLE, LONG_HANDLES_PER_POOL * 4 * MIB), 4 * MIB);
}

#[test]
fn only_long_handles_of_a_huge_block_are_cut_up_and_only_for_far_smaller_blocks() {
    assert_eq!([PEAK / 2 - 1, PEAK / 2].map(|len| handles::is_huge(len, PEAK)), [false, true]);
    let alone = |usual| handles::is_huge(usual * HANDLES_PER_POOL, usize::MAX);
    assert_eq!([2 * LONG_HANDLE, 2 * LONG_HANDLE + PAGE].map(alone), [false, true]);
    let is_coarse =
        |usual| Handles::for_block(usual * HANDLES_PER_POOL, usual * HANDLES_PER_POOL, 0, PAGE).are_coarse;
    assert_eq!([LONG_HANDLE, LONG_HANDLE + PAGE].map(is_coarse), [false, true]);
    assert_eq!([LONG_HANDLE, LONG_HANDLE + PAGE].map(|len| handles::is_too_long(len, PAGE)), [false, true]);
}

fn lengths(handles: Handles, mut left: usize) -> Vec<usize> {
    std::iter::from_fn(|| Some(handles.next_len(left)).filter(|&len| len > 0).inspect(|len| left -= len))
        .collect()
}

#[test]
fn a_block_that_fills_the_device_has_few_handles_and_short_ones_at_its_tail() {
    let len = 80 << 30;
    let handles = Handles::for_block(len, len, 10 * MIB, PAGE);
    let lengths = lengths(handles, len);
    assert!(lengths.len() < 3 * HANDLES_PER_POOL && lengths.last() == Some(&PAGE), "{}", lengths.len());
    assert!(handles.are_coarse && handles::is_too_long(lengths[0], 8 * MIB));
    assert!(!handles::is_too_long(lengths[0], len / 2));
    assert!(!Handles::for_block(2 << 30, len, 10 * MIB, PAGE).are_coarse);
}

#[test]
fn a_weight_in_a_small_pool_has_one_handle() {
    assert_eq!(lengths(Handles::for_block(20 * MIB, 400 * MIB, usize::MAX, PAGE), 20 * MIB), [20 * MIB]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn handles_suit_their_block_and_overshoot_by_little(pages in 1..5000usize, others in 0..40_000usize, room in 0..1usize << 37) {
        let (len, size) = (pages * PAGE, (pages + others) * PAGE);
        let handles = Handles::for_block(len, size, room, PAGE);
        let backed = handles.lengthen(len);
        prop_assert!((len..=len + (size / BLOCKS_PER_HANDLE).min(room) / HANDLES_PER_POOL).contains(&backed));
        let longest = (len * BLOCKS_PER_HANDLE).max(LONG_HANDLE / 2).min((size / LONG_HANDLES_PER_POOL).max(PAGE));
        prop_assert!(lengths(handles, backed).iter().all(|handle| handle % PAGE == 0 && *handle <= longest));
    }
}
