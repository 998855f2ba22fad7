//! Offers by their tokens. A token holds the id of its process's desk, so it is all that a caller needs.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::desk;
use super::parcel::{Contents, Fetch, Parcel, Purpose};
use crate::error::{Error, ErrorCode, Result};
use crate::group::connection::Connection;
use crate::group::member::timeout;
use crate::group::message::{Message, malformed};
use crate::process::PerProcess;
use crate::sync::Mutex;

/// The top bit stays clear, since programs keep tokens in signed numbers.
const SERIAL_BITS: u32 = u64::BITS - 1 - desk::ID_BITS;
/// There is no other way to the memory, so a busy process gets more time than a neighbour would.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

/// Makes the parcel that follows so many pieces, on a helper thread.
type Source = Arc<dyn Fn(usize) -> Result<Parcel> + Send + Sync>;

/// Which of the user's processes may fetch an offer.
pub(crate) enum Admission {
    Any,
    Listed(Vec<i32>),
}

struct Terms {
    purpose: Purpose,
    admission: Admission,
    source: Source,
}

#[derive(Default)]
struct Offers {
    by_token: HashMap<u64, Terms>,
    last_serial: u64,
}

static OFFERS: PerProcess<Mutex<Offers>> = PerProcess::new(Mutex::default);

/// Dropping it withdraws the offer. What has been fetched stays with those who have it.
pub(crate) struct Offer {
    pub(crate) token: u64,
}

impl Offer {
    pub(crate) fn new(
        purpose: Purpose,
        admission: Admission,
        source: impl Fn(usize) -> Result<Parcel> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (id, mut offers) = (desk::open(answer)?, OFFERS.get().lock());
        let serials = (1..=1 << SERIAL_BITS).map(|step| (offers.last_serial + step) % (1 << SERIAL_BITS));
        let token = serials
            .map(|serial| id << SERIAL_BITS | serial)
            .find(|token| !offers.by_token.contains_key(token));
        let token = token.ok_or_else(|| Error::out_of_memory("this process has exported too many things"))?;
        offers.last_serial = token % (1 << SERIAL_BITS);
        offers.by_token.insert(token, Terms { purpose, admission, source: Arc::new(source) });
        Ok(Self { token })
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let terms = OFFERS.get().lock().by_token.remove(&self.token);
        drop(terms);
    }
}

/// Whether this process gave the token out.
pub(crate) fn is_own(token: u64) -> bool {
    desk::own_id() == Some(token >> SERIAL_BITS)
}

/// Adds processes to the list of one of this process's offers.
pub(crate) fn admit(token: u64, purpose: Purpose, pids: &[i32]) -> Result<()> {
    let mut offers = OFFERS.get().lock();
    let terms = offers.by_token.get_mut(&token).filter(|terms| terms.purpose == purpose);
    let terms =
        terms.ok_or_else(|| Error::refused("this process has not exported that, or has given it up"))?;
    if let Admission::Listed(admitted) = &mut terms.admission {
        admitted.extend(pids);
        admitted.sort_unstable();
        admitted.dedup();
    }
    Ok(())
}

/// Gets the parcel that follows so many pieces. No lock may be held.
pub(crate) fn fetch(token: u64, purpose: Purpose, skipped: usize) -> Result<Parcel> {
    let deadline = Instant::now() + timeout().max(LEAST_PATIENCE);
    let connection = desk::call(token >> SERIAL_BITS).map_err(|error| {
        Error::refused(format!(
            "the memory was never exported, or its process has ended, is another user's or has another /dev/shm \
             ({error})"
        ))
    })?;
    connection.send(&Fetch { token, purpose, skipped, pid: std::process::id() }, deadline)?;
    let message = connection.receive(deadline)?;
    let contents: Contents = message.read()?;
    if message.descriptors.len() < contents.pieces.len()
        || contents.pieces.is_empty() == contents.legacy.is_none()
    {
        return Err(malformed("it lacks the memory that it describes"));
    }
    Ok(Parcel { contents, files: message.descriptors })
}

fn answer(request: &Message, caller: &Connection) -> Result<()> {
    let (request, deadline): (Fetch, _) = (request.read()?, Instant::now() + LEAST_PATIENCE);
    // The kernel has no number for a process in another container.
    let pid = if caller.pid == 0 { request.pid } else { caller.pid };
    match source_for(&request, pid).and_then(|source| source(request.skipped)) {
        Ok(Parcel { contents, files }) => {
            caller.send_with(&contents, &Vec::from_iter(files.iter().map(AsFd::as_fd)), deadline)
        }
        // It is the caller's mistake, and so is not for this process's log.
        Err(refusal) if refusal.code() == ErrorCode::RT_PARAM_INVALID => caller.send(&refusal, deadline),
        Err(error) => Err(error),
    }
}

fn source_for(request: &Fetch, pid: u32) -> Result<Source> {
    let (offers, owner) = (OFFERS.get().lock(), std::process::id());
    match offers.by_token.get(&request.token).filter(|terms| terms.purpose == request.purpose) {
        None => {
            Err(Error::refused(format!("process {owner} has freed that memory, or no longer exports it")))
        }
        Some(Terms { admission: Admission::Listed(admitted), .. }) if !admitted.contains(&(pid as i32)) => {
            Err(Error::refused(format!(
                "process {pid} is not on the list of those that process {owner} admits to that memory; the \
                 exporter must add its pid, or export with the flag that disables the check"
            )))
        }
        Some(terms) => Ok(Arc::clone(&terms.source)),
    }
}
