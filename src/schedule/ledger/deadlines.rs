//! The unfinished requests, and the time by which each must be answered.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::schedule::ticket::{Id, Ticket};

/// Asking whether a caller has gone costs several cache misses, so each tick asks only so many. No
/// caller who has gone is granted rows meanwhile: the backlog asks again before it sends.
const CALLERS_A_TICK: usize = 512;

pub(super) struct Deadlines {
    request_timeout: Duration,
    entries: BTreeMap<Id, Entry>,
    ticks: u64,
}

struct Entry {
    ticket: Arc<Ticket>,
    /// `None` once it has passed. The request then stays until its attempt has provably ended.
    deadline: Option<Instant>,
}

impl Deadlines {
    pub fn new(request_timeout: Duration) -> Self {
        Self { request_timeout, entries: BTreeMap::new(), ticks: 0 }
    }

    pub fn insert(&mut self, ticket: Arc<Ticket>) {
        let deadline = Some(ticket.waits_until() + self.request_timeout);
        self.entries.insert(ticket.id, Entry { ticket, deadline });
    }

    pub fn get(&self, id: Id) -> &Arc<Ticket> {
        &self.entries[&id].ticket
    }

    pub fn remove(&mut self, id: Id) -> Arc<Ticket> {
        self.entries.remove(&id).expect("it is unfinished").ticket
    }

    /// In arrival order.
    pub fn tickets(&self) -> impl Iterator<Item = &Arc<Ticket>> {
        self.entries.values().map(|entry| &entry.ticket)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn are_all_answered(&self) -> bool {
        self.entries.values().all(|entry| entry.deadline.is_none())
    }

    pub fn tick_interval(&self) -> Duration {
        (self.request_timeout / 10).min(Duration::from_millis(50))
    }

    /// Answers the requests that would be overdue if the next tick came late, and returns them.
    pub fn time_out_overdue(&mut self, now: Instant) -> Vec<Arc<Ticket>> {
        let horizon = now + 2 * self.tick_interval();
        let mut overdue = vec![];
        for entry in self.entries.values_mut() {
            if entry.deadline.is_some_and(|deadline| deadline <= horizon) {
                entry.deadline = None;
                entry.ticket.time_out(self.request_timeout);
                overdue.push(entry.ticket.clone());
            }
        }
        overdue
    }

    /// Requests that are no longer wanted. In a crowd, each call looks at another part of it.
    pub fn some_unwanted(&mut self) -> Vec<Arc<Ticket>> {
        self.ticks += 1;
        let parts = self.entries.len().div_ceil(CALLERS_A_TICK) as u64;
        let part = self.entries.iter().filter(|&(id, _)| (id + self.ticks).is_multiple_of(parts));
        let tickets = part.map(|(_, entry)| &entry.ticket);
        tickets.filter(|ticket| !ticket.is_wanted()).cloned().collect()
    }

    pub fn fail_all(&mut self, cause: &str) {
        for entry in self.entries.values_mut() {
            entry.deadline = None;
            entry.ticket.fail(cause);
        }
    }
}
