//! The steps of an ending, which a guard and a scoped transaction share.

use super::{Guard, is_definite_loss, keeper::Phase};
use crate::{CloseReason, Error, Released};

/// Why an undo may not run.
pub(crate) enum MarkFailure {
    /// The mark was refused, or is not confirmed.
    NotMarked(Error),
    /// The xid is marked, but its rows had been lost.
    Lost(Error),
}

/// Why a release does not prove that the rows were held to the end.
pub(crate) enum ReleaseFailure {
    /// The release was refused, or is not confirmed.
    NotReleased(Error),
    /// The xid is released, but its rows had been lost, or that cannot be ruled out.
    Lost(Error),
}

impl Guard {
    /// Marks the xid rollbacking. Succeeds if an undo may run.
    pub(crate) async fn mark(&self) -> Result<(), MarkFailure> {
        self.keeper.enter(Phase::RollingBack);
        self.requests.mark().await.map_err(MarkFailure::NotMarked)?;
        if !self.keeper.was_granted() {
            return Ok(());
        }
        // A mark also succeeds for an xid whose rows someone else has released.
        let has_rows: Result<bool, Error> = self.requests.has_rows().await;
        match (self.known_loss(), has_rows) {
            (Some(loss @ Error::Closed { .. }), _) => Err(MarkFailure::Lost(loss)),
            (_, Ok(false)) => Err(MarkFailure::Lost(self.requests.closed(CloseReason::Released))),
            // A partition that has none of the rows can fail the listing, and must not stop the undo.
            (_, Ok(true) | Err(_)) => {
                self.keeper.watch_marked_rows();
                Ok(())
            }
        }
    }

    /// Releases and closes the xid. Succeeds if its rows were held until then.
    pub(crate) async fn release(&self) -> Result<Released, ReleaseFailure> {
        // A lease that runs out during a slow release was still good for all of the work.
        let known_loss: Option<Error> = self.known_loss().filter(is_definite_loss);
        self.keeper.enter(Phase::Releasing);
        let released = self.requests.release().await.map_err(ReleaseFailure::NotReleased)?;
        self.keeper.stop();
        if let Some(loss) = known_loss {
            return Err(ReleaseFailure::Lost(loss));
        }
        if released.rows > 0 || !self.keeper.was_granted() {
            return Ok(released);
        }
        // The rows may have gone since the keeper last looked. Or the release was repeated after a
        // lost reply, and then the xid is closed as `released`.
        match self.requests.why_closed().await.map_err(ReleaseFailure::Lost)? {
            CloseReason::Released | CloseReason::Rollbacking => Ok(released),
            reason => Err(ReleaseFailure::Lost(self.requests.closed(reason))),
        }
    }

    /// Stops renewing and watching. Until then, an ending that has failed keeps its lease.
    pub(crate) fn stop_keeping(&self) {
        self.keeper.stop();
    }
}
