//! Counts admitted work. No way of sending bounds an actix mailbox, so this is the only bound.

use crate::model::{Error, Limits, Request};

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub requests: usize,
    pub rows: usize,
}

/// Releases and renewals are counted apart, so that acquires cannot crowd them out.
#[derive(Default)]
pub(super) struct Allowance([Load; 2]);

impl Allowance {
    pub fn take(&mut self, request: &Request, limits: &Limits) -> Result<(), Error> {
        let load = self.of(request);
        let rows = load.rows + request.row_count();
        if load.requests >= limits.max_requests_in_flight {
            let limit = limits.max_requests_in_flight;
            return Err(Error::Overloaded { setting: "max_requests_in_flight", limit });
        }
        let (setting, limit) = ("max_rows_in_flight", limits.max_rows_in_flight);
        // `overloaded` asks for a retry, and no retry would help this one.
        Error::within("the number of rows", request.row_count(), setting, limit)?;
        if rows > limit && request.row_count() > 0 {
            return Err(Error::Overloaded { setting, limit });
        }
        *load = Load { requests: load.requests + 1, rows };
        Ok(())
    }

    pub fn give_back(&mut self, request: &Request) {
        let load = self.of(request);
        load.requests -= 1;
        load.rows -= request.row_count();
    }

    pub fn total(&self) -> Load {
        let [a, b] = self.0;
        Load { requests: a.requests + b.requests, rows: a.rows + b.rows }
    }

    fn of(&mut self, request: &Request) -> &mut Load {
        &mut self.0[usize::from(request.wants_rows())]
    }
}
