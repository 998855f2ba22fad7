//! An allowance of driver calls that refills as the program allocates.
//!
//! A workload that never repeats would never stop paying for thrift. When it has used up a ration,
//! the pool grows instead.

pub(super) struct Ration {
    burst: usize,
    /// Allocations that earn one unit.
    price: usize,
    /// In allocations.
    credit: usize,
    /// Units that are spent first, and the allocations until they lapse.
    bonus: usize,
    bonus_life: usize,
}

impl Ration {
    pub(super) fn full(burst: usize, price: usize) -> Self {
        Self { credit: burst * price, ..Self::empty(burst, price) }
    }

    pub(super) fn empty(burst: usize, price: usize) -> Self {
        Self { burst, price, credit: 0, bonus: 0, bonus_life: 0 }
    }

    pub(super) fn earn(&mut self, allocs: usize) {
        self.credit = self.credit.saturating_add(allocs).min(self.burst * self.price);
        self.bonus_life = self.bonus_life.saturating_sub(allocs);
        if self.bonus_life == 0 {
            self.bonus = 0;
        }
    }

    /// Adds a second burst, for the next `allocs` allocations.
    pub(super) fn grant_bonus(&mut self, allocs: usize) {
        (self.bonus, self.bonus_life) = (self.burst, allocs);
    }

    pub(super) fn allows(&self, units: usize) -> bool {
        self.credit >= self.cost(units)
    }

    pub(super) fn spend(&mut self, units: usize) {
        self.credit = self.credit.saturating_sub(self.cost(units));
        self.bonus = self.bonus.saturating_sub(units);
    }

    /// `scale` times the share of the ration that is used up.
    pub(super) fn scarcity(&self, scale: usize) -> usize {
        let full = self.burst * self.price;
        let used = if self.bonus > self.burst / 2 { 0 } else { full - self.credit };
        scale * used / full
    }

    fn cost(&self, units: usize) -> usize {
        units.saturating_sub(self.bonus) * self.price
    }
}
