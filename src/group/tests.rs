//! The ledger, the messages and the sums, on their own.
