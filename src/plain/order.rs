//! The work that a block of an attachment must wait for before its memory leaves the stream.

use std::sync::Arc;

use crate::error::Result;
use crate::order::{After, Fence, Vouch, graphs};

pub(crate) fn fence_all_work(vouch: &Vouch, after: After, fences: &mut Vec<Arc<Fence>>) -> Result<()> {
    match after {
        After::Stream(stream) if !vouch.covers(stream) => {
            let own = &vouch.promise;
            fences.push(graphs::behind(stream, None)?);
            fences.push(if own.holds() { graphs::behind_promised(own, None) } else { graphs::soon(own) }?);
        }
        After::Stream(_) | After::OwnStream => fences.push(graphs::behind_promised(&vouch.promise, None)?),
        After::Device | After::Nothing => {}
    }
    Ok(())
}
