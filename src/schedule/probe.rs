//! When to ask the table about contended rows. All waiters of a resource share one probe, which is
//! how they see releases made elsewhere.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    Job,
    lines::{Awaits, Lines},
};
use crate::model::{Look, MAX_BATCH_ROWS, Resource, Row};

/// How long a row may lie idle while coordinators take turns at it.
const FASTEST: Duration = Duration::from_millis(2);

const SLOWEST: Duration = Duration::from_millis(250);

/// Keeps a probe of many rows to a small part of the database's time.
const PAUSE_PER_ROW: Duration = Duration::from_micros(100);

/// A claim must last until the next probe has renewed it, or its waiter has been sent.
const CLAIM_MARGIN: Duration = Duration::from_millis(100);

pub(super) struct Probe {
    /// Rows to read as soon as nobody is trying them.
    pub doubts: BTreeSet<Row>,
    interval: Duration,
    /// When the last round began. `None` while nobody waits.
    began: Option<Instant>,
    in_flight: usize,
}

impl Probe {
    pub fn new() -> Self {
        Self { doubts: BTreeSet::new(), interval: FASTEST, began: None, in_flight: 0 }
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
        (self.began, self.interval) = (None, FASTEST);
        self.doubts.clear();
    }

    /// When the next round begins, unless a probe has yet to return.
    pub fn due(&self, lines: &Lines) -> Option<Instant> {
        Some(self.began.filter(|_| self.in_flight == 0)? + self.pause(lines))
    }

    /// The looks to send now, given that somebody waits.
    pub fn looks(
        &mut self,
        lines: &Lines,
        resource: &Resource,
        asked: u64,
        now: Instant,
    ) -> Vec<Job> {
        self.began.get_or_insert(now);
        if self.due(lines).is_some_and(|due| due <= now) {
            self.doubts.extend(lines.contended.keys().cloned());
            (self.began, self.interval) = (Some(now), SLOWEST.min(2 * self.pause(lines)));
        }
        if self.in_flight > 0 || self.doubts.is_empty() {
            return vec![];
        }
        let (mut claimed, mut watched) = (vec![], vec![]);
        for row in self.doubts.extract_if(.., |row| !lines.is_being_tried(row)) {
            match lines.contended.get(&row).map(|line| line.standing(Awaits::Release).is_empty()) {
                Some(false) => claimed.push((resource.clone(), row)),
                Some(true) => watched.push((resource.clone(), row)),
                None => {}
            }
        }
        let mut jobs = vec![];
        for (rows, claim) in [(claimed, Some(self.pause(lines) + CLAIM_MARGIN)), (watched, None)] {
            jobs.extend(rows.chunks(MAX_BATCH_ROWS).map(|rows| Job::Look {
                look: Look { rows: rows.to_vec(), except: None, claim },
                ticket: None,
                asked,
            }));
        }
        self.in_flight = jobs.len();
        jobs
    }

    fn pause(&self, lines: &Lines) -> Duration {
        let rows = u32::try_from(lines.contended.len()).unwrap_or(u32::MAX);
        self.interval.max(PAUSE_PER_ROW * rows).min(SLOWEST)
    }
}
