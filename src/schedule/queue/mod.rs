//! One resource's acquires and checks: which of them to try, and which to keep waiting.
//!
//! 1. Requests are considered in arrival order.
//! 2. An acquire is sent when no row of it is believed to be another xid's, and it has the turn
//!    at all of them.
//! 3. A blocked request that may wait stands in the line of one row that blocks it, with no turns.
//! 4. A blocked request that may not wait, or whose blocker is rollbacking, asks the table who
//!    holds its rows. It is refused with what the table says, or else considered again.

mod learn;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Command, Job, Notice,
    lines::{Awaits, Belief, Line, Lines},
    probe::Probe,
    ticket::{Id, Ticket},
};
use crate::model::{Answer, Error, Look, Request, Resource, Row, Xid};

/// How long a coordinator passes a row among its own waiters before it offers others a turn.
const SPELL: Duration = Duration::from_millis(20);

pub(crate) struct Queue {
    resource: Resource,
    entries: BTreeMap<Id, Entry>,
    lines: Lines,
    probe: Probe,
    /// Requests to consider at the next flush.
    ready: BTreeSet<Id>,
    /// Rows that may have become usable since the last flush.
    opened: Vec<Row>,
    /// The requests that have started to wait, by xid.
    waiting: BTreeSet<(Option<Xid>, Id)>,
    /// The releases in flight, each with the rows that it is expected to free.
    handoffs: BTreeMap<Id, Vec<Row>>,
    timers: BTreeSet<(Instant, Id)>,
    /// Counts events, to tell whether a look is older than a belief.
    clock: u64,
    jobs: Vec<Job>,
    notices: Vec<Notice>,
}

struct Entry {
    ticket: Arc<Ticket>,
    place: Place,
    /// It has the turn at this many of its rows, from the first.
    turns: usize,
    /// It has been blocked, so each of its rows has a line.
    is_listed: bool,
    /// Its xid has been closed, so it is sent to be refused, whoever holds its rows.
    insists: bool,
    /// The holder that a waiting check saw last.
    saw: Option<Xid>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// In `ready`, or about to be put there by a timer.
    Idle,
    /// In the line of its row with this index.
    InLine(usize, Awaits),
    /// With the backlog or the store.
    Away,
}

impl Queue {
    pub fn new(resource: Resource) -> Self {
        Self {
            resource,
            entries: BTreeMap::new(),
            lines: Lines::default(),
            probe: Probe::new(),
            ready: BTreeSet::new(),
            opened: vec![],
            waiting: BTreeSet::new(),
            handoffs: BTreeMap::new(),
            timers: BTreeSet::new(),
            clock: 0,
            jobs: vec![],
            notices: vec![],
        }
    }

    pub fn obey(&mut self, command: Command) {
        self.clock += 1;
        match command {
            Command::Admit(ticket) => {
                self.ready.insert(ticket.id);
                let place = Place::Idle;
                let entry =
                    Entry { ticket, place, turns: 0, is_listed: false, insists: false, saw: None };
                self.entries.insert(entry.ticket.id, entry);
            }
            Command::Review(id) => {
                if let Some(entry) = self.entries.get_mut(&id) {
                    entry.insists = true;
                    self.ready.insert(id);
                }
            }
            Command::Handoff { release, rows } => {
                // If the release frees less than was hoped, the waiters' attempts say so.
                self.forget_holder(release.xid(), &rows);
                self.handoffs.insert(release.id, rows);
                self.jobs.push(Job::write(release));
            }
            Command::Released { xid, rows } => self.forget_holder(Some(&xid), &rows),
            Command::Doubt(rows) => self.probe.doubts.extend(rows),
        }
    }

    /// Acts on everything that has happened, and returns the jobs and notices that follow from it.
    pub fn flush(&mut self, now: Instant) -> (Vec<Job>, Vec<Notice>) {
        while self.timers.first().is_some_and(|&(due, _)| due <= now) {
            self.ready.extend(self.timers.pop_first().map(|(_, id)| id));
        }
        let hands_off = !self.jobs.is_empty();
        while !(self.ready.is_empty() && self.opened.is_empty()) {
            self.serve(now);
        }
        if hands_off {
            for job in &mut self.jobs[1..] {
                if let Job::Write { follows, .. } = job {
                    *follows = true;
                }
            }
        }
        if self.waiting.is_empty() {
            self.probe.rest();
        } else {
            self.jobs.extend(self.probe.looks(&self.lines, &self.resource, self.clock, now));
        }
        (mem::take(&mut self.jobs), mem::take(&mut self.notices))
    }

    /// When the next flush is due if nothing else happens.
    pub fn alarm(&self) -> Option<Instant> {
        self.timers
            .first()
            .map(|&(due, _)| due)
            .into_iter()
            .chain(self.probe.due(&self.lines))
            .min()
    }

    /// Whether it has kept nothing.
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.lines.contended.is_empty() && self.handoffs.is_empty()
    }

    /// Rule 1. Then wakes the checks on the rows that nobody has taken.
    fn serve(&mut self, now: Instant) {
        let mut offered = 0;
        loop {
            self.ready
                .extend(self.opened[offered..].iter().filter_map(|row| self.lines.next_for(row)));
            offered = self.opened.len();
            let Some(id) = self.ready.pop_first() else { break };
            self.consider(id, now);
        }
        for row in self.opened.drain(..).filter(|row| !self.lines.is_being_tried(row)) {
            if let Some(line) =
                self.lines.contended.get(&row).filter(|it| it.belief == Belief::Free)
            {
                self.ready.extend(line.standing(Awaits::Vacancy));
            }
        }
    }

    fn consider(&mut self, id: Id, now: Instant) {
        let Some(entry) = self.entries.get(&id).filter(|entry| entry.place != Place::Away) else {
            return;
        };
        let (ticket, insists) = (entry.ticket.clone(), entry.insists);
        self.leave_line(id);
        if !ticket.is_wanted() {
            return self.finish(id, None);
        }
        if matches!(ticket.request, Request::Check(_)) {
            return self.look(&ticket);
        }
        let blockers =
            self.lines.of(ticket.rows()).filter(|(_, line)| line.belief.blocks(ticket.xid()));
        let is_rollbacking = |line: &Line| matches!(line.belief, Belief::Rollbacking(_));
        match blockers.min_by_key(|(_, line)| !is_rollbacking(line)).filter(|_| !insists) {
            None => self.attempt(&ticket, now),
            Some((_, line)) if is_rollbacking(line) || now >= ticket.waits_until() => {
                self.end_turns(id);
                self.look(&ticket);
            }
            Some((index, _)) => {
                self.end_turns(id);
                self.join_line(id, index, Awaits::Release, now);
            }
        }
    }

    /// Rule 2.
    fn attempt(&mut self, ticket: &Arc<Ticket>, now: Instant) {
        let (id, rows) = (ticket.id, ticket.rows());
        let entry = self.entries.get_mut(&id).expect("it is queued");
        entry.turns += self.lines.take_turns(&rows[entry.turns..], id);
        let taken = entry.turns;
        if taken < rows.len() {
            self.join_line(id, taken, Awaits::Turn, now);
            // Its turns would make others wait for an open transaction on a row that they do not name.
            if self.lines.line(&rows[taken]).stalled {
                self.end_turns(id);
            }
            return;
        }
        (entry.place, entry.insists) = (Place::Away, false);
        let in_spell =
            |(_, line): &(_, &Line)| line.spell_began.is_some_and(|began| now < began + SPELL);
        self.jobs.push(Job::Write {
            ticket: ticket.clone(),
            gives_way: now < ticket.waits_until()
                && self.lines.of(rows).filter(in_spell).count() < rows.len(),
            follows: false,
            alone: self.lines.of(rows).any(|(_, line)| line.stalled),
        });
    }

    /// Rule 4, and every attempt of a check.
    fn look(&mut self, ticket: &Arc<Ticket>) {
        if !ticket.request.wait().is_zero() {
            self.list(ticket.id);
        }
        self.entry(ticket.id).place = Place::Away;
        let rows = ticket.rows().iter().map(|row| (self.resource.clone(), row.clone())).collect();
        let look = Look { rows, except: ticket.xid().cloned(), claim: None };
        self.jobs.push(Job::Look { look, ticket: Some(ticket.clone()), asked: self.clock });
    }

    /// Rule 3.
    fn join_line(&mut self, id: Id, index: usize, awaits: Awaits, now: Instant) {
        let is_new = self.list(id);
        let entry = self.entry(id);
        entry.place = Place::InLine(index, awaits);
        let ticket = entry.ticket.clone();
        self.lines.line(&ticket.rows()[index]).standing_mut(awaits).insert(id);
        if self.start_waiting(&ticket, now) && is_new {
            // Its other rows may have holders too: rollbacking ones, or ones that close a cycle.
            let unknown =
                self.lines.of(ticket.rows()).filter(|(_, line)| line.belief == Belief::Free);
            self.probe.doubts.extend(unknown.map(|(index, _)| ticket.rows()[index].clone()));
        }
    }

    /// Returns false if the request may not wait, or has started to before.
    fn start_waiting(&mut self, ticket: &Ticket, now: Instant) -> bool {
        let starts =
            now < ticket.waits_until() && self.waiting.insert((ticket.xid().cloned(), ticket.id));
        if starts {
            self.timers.insert((ticket.waits_until(), ticket.id));
            self.notices.push(Notice::Waiting(ticket.id));
        }
        starts
    }

    fn leave_line(&mut self, id: Id) {
        let entry = self.entries.get_mut(&id).expect("it is queued");
        if let Place::InLine(index, awaits) = mem::replace(&mut entry.place, Place::Idle) {
            let row = &entry.ticket.rows()[index];
            self.lines.line(row).standing_mut(awaits).remove(&id);
            // If this request makes no use of the row, the next in line may.
            if awaits != Awaits::Vacancy {
                self.opened.push(row.clone());
            }
        }
    }

    /// Gives each of the request's rows a line. Returns false if that has been done before.
    fn list(&mut self, id: Id) -> bool {
        let entry = self.entries.get_mut(&id).expect("it is queued");
        if mem::replace(&mut entry.is_listed, true) {
            return false;
        }
        for row in entry.ticket.rows() {
            let line = self.lines.contended.entry(row.clone()).or_default();
            if line.named_by == 0 {
                line.believed_at = self.clock;
            }
            line.named_by += 1;
        }
        true
    }

    fn end_turns(&mut self, id: Id) {
        let entry = self.entries.get_mut(&id).expect("it is queued");
        let rows = &entry.ticket.rows()[..mem::take(&mut entry.turns)];
        self.lines.end_turns(rows);
        self.opened.extend(self.lines.of(rows).map(|(index, _)| rows[index].clone()));
    }

    fn finish(&mut self, id: Id, answer: Option<Result<Answer, Error>>) {
        self.leave_line(id);
        self.end_turns(id);
        let Entry { ticket, is_listed, .. } = self.entries.remove(&id).expect("it is queued");
        if is_listed {
            self.waiting.remove(&(ticket.xid().cloned(), id));
            self.timers.remove(&(ticket.waits_until(), id));
            for row in ticket.rows() {
                let line = self.lines.line(row);
                line.named_by -= 1;
                if line.named_by == 0 {
                    self.believe(row, Belief::Free);
                    self.lines.contended.remove(row);
                }
            }
        }
        self.notices.push(Notice::Done(id, answer));
    }

    fn entry(&mut self, id: Id) -> &mut Entry {
        self.entries.get_mut(&id).expect("it is queued")
    }
}
