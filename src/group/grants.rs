//! What this process holds of one device, and the group's leave to hold it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::calls::Place;
use super::record::{Figures, Record, Wanted};
use super::seat::Seat;
use super::standing::{Standing, sum};
use crate::config::GroupSettings;
use crate::error::Result;
use crate::sync::Mutex;
use crate::trace::now_in_microseconds;

/// Outside a group it only counts, so that the process can join one at any time. Its lock comes after the pool's.
#[derive(Default)]
pub(crate) struct Grants(Mutex<State>);

#[derive(Default)]
struct State {
    held: usize,
    seat: Option<Seat>,
    /// The bytes of the shared memory that it holds, by the group's name and the entry. It outlasts a seat.
    shared: BTreeMap<(String, u64), usize>,
    /// Of the threads that are asking. Each `level` is what that thread adds.
    wants: Vec<Wanted>,
}

impl Grants {
    /// To be called before the driver is asked for the bytes.
    pub(crate) fn take(&self, bytes: usize) -> Result<()> {
        let mut state = self.0.lock();
        let level = state.held.saturating_add(bytes);
        state.seat.iter_mut().try_for_each(|seat| seat.grant(level, false))?;
        state.hold(level);
        Ok(())
    }

    /// To be called once the driver has them back.
    pub(crate) fn give_back(&self, bytes: usize) {
        let mut state = self.0.lock();
        let level = state.held.saturating_sub(bytes);
        state.hold(level);
    }

    /// Counts shared memory against the group: once, however many hold it, and until the last has released it or
    /// died. All holders name it by the same `entry`, which is not 0. Only the first can be refused for lack of
    /// room, and it calls this before it asks the driver.
    pub(crate) fn hold_shared(&self, group: &str, entry: u64, bytes: usize) -> Result<()> {
        let mut state = self.0.lock();
        state.seat_in(group).map_or(Ok(()), |seat| seat.hold_shared(entry, bytes))?;
        state.shared.insert((group.to_owned(), entry), bytes);
        Ok(())
    }

    pub(crate) fn release_shared(&self, group: &str, entry: u64) {
        let mut state = self.0.lock();
        state.shared.remove(&(group.to_owned(), entry));
        if let Some(seat) = state.seat_in(group) {
            seat.release_shared(entry);
        }
    }

    pub(crate) fn holds_shared(&self) -> bool {
        !self.0.lock().shared.is_empty()
    }

    /// The other living members' records, those of shared memory too.
    pub(super) fn others_records(&self) -> Result<Vec<Record>> {
        self.with_seat(Seat::others_records).unwrap_or(Ok(Vec::new()))
    }

    /// Makes sure of the whole guarantee, which others may have been holding when this process came.
    pub(crate) fn secure_guarantee(&self) -> Result<()> {
        self.with_seat(|seat| seat.grant(seat.own().stake.guarantee, true)).unwrap_or(Ok(()))
    }

    /// How much more the group's limit allows. If the ledger cannot be read, `take` says why.
    pub(crate) fn room(&self) -> usize {
        let standing = self.standing().ok().flatten();
        standing.map_or(usize::MAX, |standing| standing.ceiling().saturating_sub(standing.own.held))
    }

    /// The group's limit as of the last reading, if it has one.
    pub(crate) fn limit(&self) -> Option<usize> {
        self.with_seat(|seat| seat.own().stake.limit.or(seat.own().adopted_limit))?
    }

    pub(crate) fn is_member(&self) -> bool {
        self.0.lock().seat.is_some()
    }

    pub(crate) fn guarantee(&self) -> usize {
        self.with_seat(|seat| seat.own().stake.guarantee).unwrap_or(0)
    }

    /// Reads the ledger. `None` outside a group.
    pub(crate) fn standing(&self) -> Result<Option<Standing>> {
        self.with_seat(Seat::standing).transpose()
    }

    /// `None` outside a group.
    pub(crate) fn place(&self) -> Option<Place> {
        self.with_seat(|seat| seat.place.clone())
    }

    /// Leaves an answer in the ledger, for when this process cannot give one.
    pub(crate) fn publish(&self, figures: Figures) {
        self.with_seat(|seat| seat.edit(|own| own.figures = figures));
    }

    /// Takes a turn among those who ask, for at most so long.
    pub(crate) fn want(&self, patience: Duration) -> Want<'_> {
        let since = now_in_microseconds();
        Want { grants: self, wanted: Wanted { level: 0, since, until: since + patience.as_micros() as u64 } }
    }

    /// Takes a seat unless there is one, and the settings' terms. Says whether those are new.
    pub(super) fn sit(
        &self,
        settings: GroupSettings,
        new: impl FnOnce(usize) -> Result<Seat>,
    ) -> Result<bool> {
        let mut state = self.0.lock();
        if let Some(seat) = &mut state.seat {
            return seat.agree_to(settings);
        }
        let mut seat = new(state.held)?;
        for ((group, entry), &bytes) in &state.shared {
            if group == seat.place.folder.name() {
                seat.enter_shared(*entry, bytes)?;
            }
        }
        seat.agree_to(settings)?;
        state.seat = Some(seat);
        Ok(true)
    }

    pub(super) fn leave(&self) {
        self.0.lock().seat = None;
    }

    pub(super) fn repair(&self) -> Result<()> {
        self.with_seat(Seat::repair).unwrap_or(Ok(()))
    }

    fn with_seat<T>(&self, act: impl FnOnce(&mut Seat) -> T) -> Option<T> {
        self.0.lock().seat.as_mut().map(act)
    }
}

impl State {
    fn seat_in(&mut self, group: &str) -> Option<&mut Seat> {
        self.seat.as_mut().filter(|seat| seat.place.folder.name() == group)
    }

    fn hold(&mut self, level: usize) {
        self.held = level;
        self.edit(|own| own.held = level);
    }

    fn edit(&mut self, change: impl FnOnce(&mut Record)) {
        if let Some(seat) = &mut self.seat {
            seat.edit(change);
        }
    }
}

/// One request's turn. What it wants goes to no member that asks later, until it is dropped or has run out.
pub(crate) struct Want<'a> {
    grants: &'a Grants,
    wanted: Wanted,
}

impl Want<'_> {
    /// With 0 it keeps its turn, and holds up nobody.
    pub(crate) fn set(&mut self, bytes: usize) {
        self.replace(Wanted { level: bytes, ..self.wanted });
    }

    /// Goes before all others, since one of them may be stopped.
    pub(crate) fn jump_the_queue(&mut self) {
        self.replace(Wanted { level: self.wanted.level.max(1), since: 0, until: 0 });
    }

    fn replace(&mut self, wanted: Wanted) {
        let mut state = self.grants.0.lock();
        if let Some(at) = state.wants.iter().position(|known| *known == self.wanted) {
            state.wants.swap_remove(at);
        }
        self.wanted = wanted;
        state.wants.extend((wanted.level > 0).then_some(wanted));
        let together = state.wants.iter().copied().reduce(|left, right| Wanted {
            level: sum([left.level, right.level].into_iter()),
            since: left.since.min(right.since),
            until: left.until.max(right.until),
        });
        let together = together.map(|all| Wanted { level: all.level.saturating_add(state.held), ..all });
        state.edit(|own| own.wanted = together.unwrap_or_default());
    }
}

impl Drop for Want<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}
