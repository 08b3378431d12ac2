//! What one resource's queue knows about each row: who is trying it, who is believed to hold it,
//! and who stands in line.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use foldhash::HashMap;

use super::ticket::Id;
use crate::model::{Row, Xid};

#[derive(Clone, Default, PartialEq)]
pub(super) enum Belief {
    /// Free, for all that is known: worth an attempt.
    #[default]
    Free,
    Held(Xid),
    Rollbacking(Xid),
    /// Left to another coordinator, until the next probe.
    Yielded,
}

impl Belief {
    pub fn holder(&self) -> Option<&Xid> {
        match self {
            Self::Held(xid) | Self::Rollbacking(xid) => Some(xid),
            Self::Free | Self::Yielded => None,
        }
    }

    pub fn blocks(&self, xid: Option<&Xid>) -> bool {
        *self != Self::Free && (xid.is_none() || self.holder() != xid)
    }
}

/// What a request in line is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaits {
    /// An acquire, for the outcome of a rival's attempt.
    Turn,
    /// An acquire, for the holder to leave.
    Release,
    /// A check, for the holder to leave with nobody taking over.
    Vacancy,
}

/// A row that some blocked request names. Each such request stands in just one line, that of the
/// row that stopped it last, so a handoff costs the same however many are waiting.
#[derive(Default)]
pub(super) struct Line {
    /// The blocked requests that name the row, wherever they stand.
    pub named_by: usize,
    pub belief: Belief,
    /// The queue's count of events when the belief was formed. An older look cannot change it.
    pub believed_at: u64,
    /// An attempt that named the row has met someone's open transaction.
    pub stalled: bool,
    /// When this coordinator last asked whether another one had a better claim, and won.
    pub spell_began: Option<Instant>,
    standing: [BTreeSet<Id>; 3],
}

impl Line {
    pub fn standing(&self, awaits: Awaits) -> &BTreeSet<Id> {
        &self.standing[awaits as usize]
    }

    pub fn standing_mut(&mut self, awaits: Awaits) -> &mut BTreeSet<Id> {
        &mut self.standing[awaits as usize]
    }
}

#[derive(Default)]
pub(super) struct Lines {
    /// The one acquire that may try each row. This keeps rivals out of each other's batches, so
    /// that a refusal names only committed holders.
    turns: HashMap<Row, Id>,
    pub contended: BTreeMap<Row, Line>,
}

impl Lines {
    pub fn line(&mut self, row: &Row) -> &mut Line {
        self.contended.get_mut(row).expect("a blocked request names the row")
    }

    pub fn is_being_tried(&self, row: &Row) -> bool {
        self.turns.contains_key(row)
    }

    /// Takes the turns of `rows` up to the first that a rival has, and counts them.
    ///
    /// All requests go through their rows in one order, so they can keep turns while they wait for
    /// the next. A large one then gets through however many small ones keep arriving.
    pub fn take_turns(&mut self, rows: &[Row], id: Id) -> usize {
        self.turns.reserve(rows.len());
        rows.iter().take_while(|&row| *self.turns.entry(row.clone()).or_insert(id) == id).count()
    }

    pub fn end_turns(&mut self, rows: &[Row]) {
        for row in rows {
            self.turns.remove(row);
        }
        if self.turns.capacity() > 8192 + 8 * self.turns.len() {
            self.turns.shrink_to_fit();
        }
    }

    /// The oldest acquire that could make use of the row now.
    pub fn next_for(&self, row: &Row) -> Option<Id> {
        let line = self.contended.get(row).filter(|_| !self.is_being_tried(row))?;
        let waiter = line.standing(Awaits::Release).first().filter(|_| line.belief == Belief::Free);
        line.standing(Awaits::Turn).first().into_iter().chain(waiter).min().copied()
    }

    /// The lines of those of `rows` that have one, each with its row's index.
    pub fn of<'a>(&'a self, rows: &'a [Row]) -> impl Iterator<Item = (usize, &'a Line)> {
        rows.iter().enumerate().filter_map(|(index, row)| Some((index, self.contended.get(row)?)))
    }
}
