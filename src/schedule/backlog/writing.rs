//! Keeps each xid's writes to one batch at a time.
//!
//! A second batch would wait in PostgreSQL for the first. And if the first one's reply were lost,
//! the second could confirm a release that the first then undoes.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::{model::Xid, schedule::messages::Job};

#[derive(Default)]
pub(super) struct Writing {
    in_flight: HashMap<Xid, InFlight>,
    /// The number of the batch that is being formed.
    batch: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum InFlight {
    /// More acquires of the xid may join them in the same batch.
    Acquires {
        batch: u64,
    },
    Update,
}

impl Writing {
    pub fn start_batch(&mut self) {
        self.batch += 1;
    }

    /// Says whether the job may join the batch that is being formed, and if so records it.
    pub fn try_add(&mut self, job: &Job) -> bool {
        let Some(xid) = written_xid(job) else { return true };
        let write = if job.is_acquire() {
            InFlight::Acquires { batch: self.batch }
        } else {
            InFlight::Update
        };
        match self.in_flight.entry(xid.clone()) {
            Entry::Vacant(idle) => {
                idle.insert(write);
                true
            }
            Entry::Occupied(busy) => job.is_acquire() && *busy.get() == write,
        }
    }

    /// The job's batch has come back.
    pub fn remove(&mut self, job: &Job) {
        if let Some(xid) = written_xid(job) {
            self.in_flight.remove(xid);
        }
    }
}

fn written_xid(job: &Job) -> Option<&Xid> {
    job.writer()?.xid()
}
