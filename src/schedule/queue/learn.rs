//! What a queue makes of the outcomes of its attempts, looks and probes.

use std::time::{Duration, Instant};

use super::{Place, Queue};
use crate::{
    model::{Answer, Error, Holder, Outcome, Request, Row, Status, Xid},
    schedule::{
        Job, Notice,
        lines::{Awaits, Belief},
        ticket::{Id, Ticket},
    },
};

/// How long a stalled acquire leaves its other rows to other requests, between two attempts.
const STALL_PAUSE: Duration = Duration::from_millis(100);

impl Queue {
    pub fn settle(&mut self, job: Job, outcome: Outcome, now: Instant) {
        self.clock += 1;
        match job {
            Job::Write { ticket, .. } if !ticket.request.wants_rows() => {
                let rows = self.handoffs.remove(&ticket.id).expect("it was handed to this queue");
                if !(ticket.request.releases_all() && matches!(outcome, Outcome::Done(Ok(_)))) {
                    self.probe.doubts.extend(rows);
                }
                self.notices.push(Notice::Done(ticket.id, outcome.into_answer()));
            }
            Job::Write { ticket, gives_way, .. } => {
                self.attempted(&ticket, gives_way, outcome, now)
            }
            Job::Look { ticket: Some(ticket), asked, .. } => {
                self.entry(ticket.id).place = Place::Idle;
                let Outcome::Seen(holders) = outcome else {
                    return self.finish(ticket.id, outcome.into_answer());
                };
                self.observe(ticket.rows().iter(), &holders, ticket.xid(), asked);
                self.refuse_or_wait(&ticket, holders, now);
            }
            Job::Look { ticket: None, look, asked } => {
                self.probe.returned();
                if let Outcome::Seen(holders) = outcome
                    && self.observe(look.rows.iter().map(|(_, row)| row), &holders, None, asked)
                {
                    self.probe.hurry();
                }
            }
        }
    }

    fn attempted(&mut self, ticket: &Ticket, gave_way: bool, outcome: Outcome, now: Instant) {
        let (id, rows) = (ticket.id, ticket.rows());
        self.entry(id).place = Place::Idle;
        self.end_turns(id);
        if !(matches!(outcome, Outcome::Done(_) | Outcome::Dropped) || now >= ticket.waits_until())
            || outcome == Outcome::Stalled
        {
            self.list(id);
        }
        let contended: Vec<&Row> = self.lines.of(rows).map(|(index, _)| &rows[index]).collect();
        contended.iter().for_each(|row| self.lines.line(row).stalled = outcome == Outcome::Stalled);
        match outcome {
            Outcome::Done(Ok(grant)) => {
                for row in contended {
                    if gave_way {
                        self.lines.line(row).spell_began = Some(now);
                    }
                    self.granted(ticket, row);
                }
                self.finish(id, Some(Ok(grant)));
            }
            Outcome::Done(_) | Outcome::Dropped => self.finish(id, outcome.into_answer()),
            Outcome::Seen(holders) => {
                self.observe(rows.iter(), &holders, ticket.xid(), self.clock);
                self.refuse_or_wait(ticket, holders, now);
            }
            Outcome::Missed => drop(self.ready.insert(id)),
            Outcome::GaveWay => {
                for row in contended {
                    if self.lines.line(row).belief == Belief::Free {
                        self.believe(row, Belief::Yielded);
                    }
                }
                self.probe.hurry();
                self.ready.insert(id);
            }
            Outcome::Stalled => {
                // Those behind it give up the turns that they have kept at their other rows.
                for row in contended {
                    self.ready.extend(self.lines.line(row).standing(Awaits::Turn));
                }
                self.start_waiting(ticket, now);
                self.timers.insert((now + STALL_PAUSE, id));
            }
        }
    }

    /// The table has named `holders` since the request arrived, so they can justify a refusal.
    fn refuse_or_wait(&mut self, ticket: &Ticket, holders: Vec<Holder>, now: Instant) {
        let first = holders.first();
        let gives_up = first
            .is_some_and(|it| it.lock.status == Status::Rollbacking || now >= ticket.waits_until());
        let locks = |holders: Vec<Holder>| holders.into_iter().map(|holder| holder.lock).collect();
        match (&ticket.request, first) {
            (Request::Acquire(acquire), _) if gives_up => {
                self.finish(
                    ticket.id,
                    Some(Err(Error::held(locks(holders), acquire.is_auto_commit()))),
                );
            }
            (Request::Acquire(_), _) => drop(self.ready.insert(ticket.id)),
            (_, Some(Holder { index, lock })) if !gives_up => {
                self.entry(ticket.id).saw = Some(lock.xid.clone());
                self.join_line(ticket.id, *index, Awaits::Vacancy, now);
                // Newer news than this look may have come and gone while it was away.
                let row = &ticket.rows()[*index];
                self.opened.push(row.clone());
                let is_stale = |belief: &Belief| {
                    matches!(belief, Belief::Rollbacking(_)) && belief.blocks(ticket.xid())
                };
                if !ticket.is_wanted()
                    || self
                        .lines
                        .line(row)
                        .belief
                        .holder()
                        .is_some_and(|xid| Some(xid) == ticket.xid())
                    || self.lines.of(ticket.rows()).any(|(_, line)| is_stale(&line.belief))
                {
                    self.ready.insert(ticket.id);
                }
            }
            _ => self.finish(ticket.id, Some(Ok(Answer::checked(locks(holders))))),
        }
    }

    fn granted(&mut self, ticket: &Ticket, row: &Row) {
        let xid = ticket.xid().expect("an acquire has an xid");
        // A handoff leaves no moment in which a look could see the row free. But it did come free
        // between its two holders, and a check that arrived earlier is owed that.
        let checks = self.lines.line(row).standing(Awaits::Vacancy).range(..ticket.id);
        let is_owed = |id: &Id| {
            let check = &self.entries[id];
            check.ticket.rows().len() == 1 && check.saw.as_ref() != Some(xid)
        };
        let checks: Vec<Id> = checks.copied().collect();
        for id in checks.into_iter().filter(is_owed).collect::<Vec<_>>() {
            self.finish(id, Some(Ok(Answer::checked(vec![]))));
        }
        if self.lines.contended.get(row).is_some_and(|line| line.belief.holder() != Some(xid)) {
            self.believe(row, Belief::Held(xid.clone()));
        }
    }

    /// Takes in what the table said about `rows` some time after `asked`, with the rows of `except`
    /// left out. Returns whether a holder has left without our knowing.
    fn observe<'a>(
        &mut self,
        rows: impl Iterator<Item = &'a Row>,
        holders: &[Holder],
        except: Option<&Xid>,
        asked: u64,
    ) -> bool {
        let mut holders: Vec<&Holder> = holders.iter().collect();
        holders.sort_unstable_by_key(|holder| holder.index);
        let (mut holders, mut surprised) = (holders.into_iter().peekable(), false);
        for (index, row) in rows.enumerate() {
            let lock = holders.next_if(|holder| holder.index == index).map(|holder| &holder.lock);
            let Some(line) = self.lines.contended.get(row) else { continue };
            let known = line.belief.holder();
            let belief = match lock {
                Some(lock) if lock.status == Status::Rollbacking => {
                    Belief::Rollbacking(lock.xid.clone())
                }
                Some(lock) => Belief::Held(lock.xid.clone()),
                None if known.is_some() && known == except => continue,
                None => Belief::Free,
            };
            // There is no telling which of the two is newer, so ask again.
            if line.believed_at > asked || self.lines.is_being_tried(row) {
                self.probe.doubts.extend((belief != line.belief).then(|| row.clone()));
                continue;
            }
            surprised |= known.is_some() && known != belief.holder();
            self.believe(row, belief);
        }
        surprised
    }

    pub(super) fn forget_holder(&mut self, xid: Option<&Xid>, rows: &[Row]) {
        for row in rows {
            if self.lines.contended.get(row).is_some_and(|line| line.belief.holder() == xid) {
                self.believe(row, Belief::Free);
            }
        }
    }

    /// Changes what is believed about a contended row, and wakes whom that concerns.
    pub(super) fn believe(&mut self, row: &Row, belief: Belief) {
        let line = self.lines.line(row);
        if line.belief == belief {
            return;
        }
        if line.belief.holder() != belief.holder() {
            self.notices.push(Notice::Holder(row.clone(), belief.holder().cloned()));
        }
        let names_row = |id: &Id| self.entries[id].ticket.rows().binary_search(row).is_ok();
        match &belief {
            Belief::Free => self.opened.push(row.clone()),
            // Re-entry does not queue.
            Belief::Held(xid) => {
                let own = self.waiting.range((Some(xid.clone()), 0)..=(Some(xid.clone()), Id::MAX));
                self.ready.extend(own.map(|&(_, id)| id).filter(names_row));
            }
            // A waiter has the row locked in its own database, and the rollback needs it.
            Belief::Rollbacking(_) => {
                self.ready.extend(self.waiting.iter().map(|&(_, id)| id).filter(names_row))
            }
            Belief::Yielded => {}
        }
        (line.belief, line.believed_at) = (belief, self.clock);
    }
}
