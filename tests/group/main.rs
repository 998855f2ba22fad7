//! Groups of real processes. `make test-groups` runs these on the fake driver too.

mod bad_input;
mod faults;
mod lending;
mod member;
mod puppet;
mod scene;
mod shared;
mod sweep;
mod top;

#[test]
#[ignore = "it is the process that the other tests start"]
fn act_as_member() {
    puppet::obey();
}
