//! When to ask the table about the rows that requests wait for. All waiters of a resource share one
//! such *probe*, which is how they see releases made elsewhere.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::lines::Lines;
use crate::{
    model::{Look, MAX_BATCH_ROWS, Resource, Row},
    schedule::ticket::Awaits,
};

/// How long a row may lie idle while coordinators take turns at it.
const FASTEST: Duration = Duration::from_millis(2);

const SLOWEST: Duration = Duration::from_millis(250);

/// Keeps a probe of many rows to a small part of the database's time.
const PAUSE_PER_ROW: Duration = Duration::from_micros(100);

/// A claim must last until the next probe has renewed it, or its waiter has been sent.
const CLAIM_MARGIN: Duration = Duration::from_millis(100);

pub(super) struct Probe {
    /// Rows to read as soon as nobody is trying them.
    to_refresh: BTreeSet<Row>,
    /// Between two rounds over all rows. It doubles with each round that finds nothing new.
    interval: Duration,
    /// When the last round began. `None` while nobody waits.
    last_round: Option<Instant>,
    in_flight: usize,
}

impl Probe {
    pub fn new() -> Self {
        Self { to_refresh: BTreeSet::new(), interval: FASTEST, last_round: None, in_flight: 0 }
    }

    /// Has these rows read without waiting for the next round.
    pub fn refresh(&mut self, rows: impl IntoIterator<Item = Row>) {
        self.to_refresh.extend(rows);
    }

    /// Rows are changing hands elsewhere, so looking often is worth it.
    pub fn hurry(&mut self) {
        self.interval = FASTEST;
    }

    pub fn returned(&mut self) {
        self.in_flight -= 1;
    }

    /// Nobody waits any more.
    pub fn rest(&mut self) {
        self.last_round = None;
        self.interval = FASTEST;
        self.to_refresh.clear();
    }

    /// When the next round begins, unless a probe has yet to return.
    pub fn due(&self, lines: &Lines) -> Option<Instant> {
        if self.in_flight > 0 {
            return None;
        }
        Some(self.last_round? + self.pause(lines))
    }

    /// The looks to send now, given that somebody waits.
    pub fn looks(&mut self, lines: &Lines, resource: &Resource, now: Instant) -> Vec<Look> {
        self.last_round.get_or_insert(now);
        if self.due(lines).is_some_and(|due| due <= now) {
            self.to_refresh.extend(lines.contended.keys().cloned());
            self.last_round = Some(now);
            self.interval = SLOWEST.min(2 * self.pause(lines));
        }
        if self.in_flight > 0 || self.to_refresh.is_empty() {
            return vec![];
        }
        // A row is claimed only for an acquire that would take it.
        let (mut claimed, mut watched) = (vec![], vec![]);
        for row in self.to_refresh.extract_if(.., |row| !lines.is_being_tried(row)) {
            let Some(line) = lines.contended.get(&row) else { continue };
            if line.awaiting(Awaits::Release).is_empty() {
                watched.push((resource.clone(), row));
            } else {
                claimed.push((resource.clone(), row));
            }
        }
        let mut looks = vec![];
        for (rows, claim) in [(claimed, Some(self.pause(lines) + CLAIM_MARGIN)), (watched, None)] {
            for rows in rows.chunks(MAX_BATCH_ROWS) {
                looks.push(Look { rows: rows.to_vec(), except: None, claim, needs_proof: false });
            }
        }
        self.in_flight = looks.len();
        looks
    }

    fn pause(&self, lines: &Lines) -> Duration {
        let rows = u32::try_from(lines.contended.len()).unwrap_or(u32::MAX);
        self.interval.max(PAUSE_PER_ROW * rows).min(SLOWEST)
    }
}
