//! Every request from its admission to its answer: the order within each xid, the deadlines, and
//! whatever concerns more than one resource.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{
    Caller, Command, Job, Notice,
    allowance::Allowance,
    cycles::{Graph, Link},
    order::Order,
    ticket::{Id, Ticket},
};
use crate::model::{
    Answer, Error, Grant, KeyMode, Limits, MAX_HOLDERS, Outcome, Released, Request, Resource, Row,
    Stats, Wait, Xid,
};

const CALLERS_A_TICK: usize = 512;

pub(crate) enum Effect {
    Tell(Resource, Command),
    /// Its outcome goes to [`Ledger::settle`].
    Submit(Job),
}

pub(crate) struct Ledger {
    limits: Limits,
    key_mode: KeyMode,
    entries: BTreeMap<Id, Entry>,
    arrivals: Id,
    ticks: u64,
    allowance: Allowance,
    order: Order,
    /// The xids whose order may let more requests start. Looking once a flush, and not once a
    /// request, keeps a release of thousands of waiters from taking quadratic time.
    stirred: BTreeSet<Xid>,
    graph: Graph,
    /// The xids released or marked since the last tick, and in the tick before.
    ///
    /// Bob's attempt reads that Ann holds the row, Ann's release commits, and only then do we hear
    /// that Bob waits for her. Without this he would sleep until the next probe.
    changed: [HashSet<Xid>; 2],
    /// Why nothing more is admitted.
    stopped: Option<&'static str>,
    deadlocks: u64,
    effects: Vec<Effect>,
}

struct Entry {
    ticket: Arc<Ticket>,
    has_started: bool,
    is_waiting: bool,
    /// Why it was withdrawn. That is its answer, unless an attempt that was already sent decides.
    withdrawn: Option<Box<Error>>,
    /// `None` once it has been answered, and stays only until its attempt has provably ended.
    deadline: Option<Instant>,
}

impl Ledger {
    pub fn new(limits: Limits, key_mode: KeyMode) -> Self {
        Self {
            limits,
            key_mode,
            entries: BTreeMap::new(),
            arrivals: 0,
            ticks: 0,
            allowance: Allowance::default(),
            order: Order::default(),
            stirred: BTreeSet::new(),
            graph: Graph::default(),
            changed: Default::default(),
            stopped: None,
            deadlocks: 0,
            effects: vec![],
        }
    }

    pub fn admit(&mut self, mut request: Request, caller: Option<Box<dyn Caller>>, now: Instant) {
        if let Some(answer) = self.answer_at_once(&mut request).transpose() {
            return caller.map_or((), |caller| caller.answer(answer));
        }
        self.arrivals += 1;
        let ticket = Arc::new(Ticket::new(self.arrivals, request, now, caller));
        let entry = Entry {
            ticket: ticket.clone(),
            has_started: false,
            is_waiting: false,
            withdrawn: None,
            deadline: Some(ticket.waits_until() + self.limits.request_timeout),
        };
        self.entries.insert(ticket.id, entry);
        if self.order.enter(&ticket) {
            return self.start(ticket);
        }
        let xid = ticket.xid().expect("only requests with an xid are ordered");
        if !ticket.request.wants_rows() {
            let in_scope = self.order.takers(xid).filter(|it| ticket.request.cancels(&it.request));
            for id in in_scope.map(|it| it.id).collect::<Vec<_>>() {
                self.withdraw(id, Error::Cancelled);
            }
            self.stirred.insert(xid.clone());
        }
    }

    pub fn hear(&mut self, resource: &Resource, notice: Notice) {
        match notice {
            Notice::Done(id, answer) => self.finish(id, answer),
            Notice::Waiting(id) => {
                let entry = self.entries.get_mut(&id).expect("it is unfinished");
                entry.is_waiting = true;
                let ticket = entry.ticket.clone();
                self.graph.add_waiter(&ticket);
                self.stirred.extend(ticket.xid().cloned());
            }
            Notice::Holder(row, holder) => {
                if holder.as_ref().is_some_and(|xid| self.changed.iter().any(|it| it.contains(xid)))
                {
                    self.tell(resource, Command::Doubt(vec![row.clone()]));
                }
                self.graph.set_holder(resource, row, holder);
            }
        }
    }

    pub fn settle(&mut self, job: Job, outcome: Outcome) {
        if let Job::Write { ticket, .. } = job {
            return self.finish(ticket.id, outcome.into_answer());
        }
        let holders = if let Outcome::Seen(holders) = outcome { holders } else { vec![] };
        let (cycle, is_real) = self.graph.judge(&holders);
        if is_real {
            let edges = cycle.iter().map(Link::edge).collect();
            return self.withdraw(cycle[0].waiter.id, Error::Deadlock { cycle: edges });
        }
        for Link { waiter, row, .. } in cycle {
            self.tell(waiter.resource(), Command::Doubt(vec![row]));
        }
    }

    /// The xid's lease has lapsed, and it has been released and closed.
    pub fn expired(&mut self, xid: &Xid) {
        self.tell_behind(xid, |rows| Command::Released { xid: xid.clone(), rows });
        self.review_own_waiters(xid);
    }

    /// How often [`tick`](Self::tick) must be called while anything is unfinished.
    pub fn tick_interval(&self) -> Duration {
        (self.limits.request_timeout / 10).min(Duration::from_millis(50))
    }

    /// Answers whoever would be overdue by the next tick, and drops waiters whose callers have gone.
    pub fn tick(&mut self, now: Instant) {
        self.changed.swap(0, 1);
        self.changed[0].clear();
        self.graph.reopen();
        let timeout = self.limits.request_timeout;
        let horizon = now + 2 * self.tick_interval();
        // Asking after a caller costs several cache misses, so in a crowd each tick asks after a
        // part. No caller who has gone is granted rows meanwhile: the backlog asks again.
        let parts = self.entries.len().div_ceil(CALLERS_A_TICK) as u64;
        self.ticks += 1;
        let mut unwanted = vec![];
        for (&id, Entry { ticket, deadline, withdrawn, .. }) in &mut self.entries {
            let is_overdue = deadline.take_if(|deadline| *deadline <= horizon).is_some();
            if is_overdue {
                ticket.fail(&format!(
                    "the database did not finish within request_timeout, {timeout:?}"
                ));
            }
            let is_asked = is_overdue || (id + self.ticks).is_multiple_of(parts);
            if is_asked && withdrawn.is_none() && !ticket.is_wanted() {
                unwanted.push(id);
            }
        }
        // Each has been answered or has nobody to answer, so the reason reaches no one.
        unwanted.into_iter().for_each(|id| self.withdraw(id, Error::Cancelled));
    }

    /// Admits nothing more, and sends waiters away. Everything else runs its course.
    pub fn stop(&mut self, cause: &'static str) {
        self.stopped.get_or_insert(cause);
        let may_wait = self.entries.values().filter(|it| !it.ticket.request.wait().is_zero());
        for id in may_wait.map(|it| it.ticket.id).collect::<Vec<_>>() {
            self.withdraw(id, Error::unavailable(cause));
        }
    }

    /// Answers everyone now, because no outcome will ever come.
    pub fn abandon(&mut self, cause: &'static str) {
        self.stopped = Some(cause);
        for entry in self.entries.values_mut() {
            entry.ticket.fail(cause);
            entry.deadline = None;
        }
    }

    pub fn flush(&mut self) -> Vec<Effect> {
        for xid in mem::take(&mut self.stirred) {
            for ticket in self.order.clear(&xid, |ticket| self.entries[&ticket.id].is_waiting) {
                self.start(ticket);
            }
        }
        if let Some(look) = self.graph.accuse() {
            self.effects.push(Effect::Submit(Job::Look { look, ticket: None, asked: 0 }));
        }
        mem::take(&mut self.effects)
    }

    pub fn stopped(&self) -> Option<&'static str> {
        self.stopped
    }

    pub fn unfinished(&self) -> usize {
        self.entries.len()
    }

    pub fn has_answered_everyone(&self) -> bool {
        self.entries.values().all(|entry| entry.deadline.is_none())
    }

    /// The resources whose queues may have requests.
    pub fn busy_resources(&self) -> HashSet<&Resource> {
        self.entries.values().filter_map(|entry| Some(entry.ticket.request.rows()?.0)).collect()
    }

    pub fn stats(&self) -> Stats {
        let load = self.allowance.total();
        Stats {
            requests_in_flight: load.requests,
            rows_in_flight: load.rows,
            waiters: self.waiters().count(),
            deadlocks: self.deadlocks,
            ..Stats::default()
        }
    }

    pub fn waits(&self, now: Instant) -> Vec<Wait> {
        let describe = |ticket: &Arc<Ticket>| {
            let acquire = if let Request::Acquire(it) = &ticket.request { Some(it) } else { None };
            Wait {
                xid: ticket.xid().cloned(),
                branch_id: acquire.map(|it| it.branch_id),
                owner: acquire.and_then(|it| it.owner.clone()),
                resource_id: ticket.resource().masked(),
                blocked_by: self
                    .graph
                    .links(ticket)
                    .take(MAX_HOLDERS)
                    .map(|link| link.edge())
                    .collect(),
                waited: now - ticket.arrived,
                remaining: ticket.waits_until().saturating_duration_since(now),
            }
        };
        self.waiters().map(describe).collect()
    }

    fn waiters(&self) -> impl Iterator<Item = &Arc<Ticket>> {
        self.entries
            .values()
            .filter(|it| it.is_waiting && it.ticket.is_wanted())
            .map(|it| &it.ticket)
    }

    /// The answer to a request that needs no database. Any other is counted as admitted.
    fn answer_at_once(&mut self, request: &mut Request) -> Result<Option<Answer>, Error> {
        if let Some(cause) = self.stopped {
            return Err(Error::unavailable(cause));
        }
        self.limits.prepare(request, self.key_mode)?;
        Ok(match request {
            Request::Acquire(it) if it.rows.is_empty() => {
                Some(Answer::Grant(Grant { fence: None }))
            }
            Request::Check(it) if it.rows.is_empty() => Some(Answer::checked(vec![])),
            Request::ReleaseRows(it) if it.rows.is_empty() => {
                Some(Answer::Released(Released { rows: 0 }))
            }
            _ => self.allowance.take(request, &self.limits).map(|()| None)?,
        })
    }

    fn start(&mut self, ticket: Arc<Ticket>) {
        let entry = self.entries.get_mut(&ticket.id).expect("it is unfinished");
        if mem::replace(&mut entry.has_started, true) {
            return;
        }
        if ticket.request.wants_rows() {
            return self.tell(&ticket.resource().clone(), Command::Admit(ticket));
        }
        // One commit can serve one queue's waiters. The others hear of the release afterwards.
        let releases = ticket.xid().filter(|_| ticket.request.is_release());
        match releases.and_then(|xid| self.graph.held_by(xid).pop_first()) {
            Some((resource, rows)) => {
                self.tell(&resource, Command::Handoff { release: ticket, rows })
            }
            None => self.effects.push(Effect::Submit(Job::write(ticket))),
        }
    }

    fn withdraw(&mut self, id: Id, why: Error) {
        let Some(entry) = self.entries.get_mut(&id).filter(|it| it.withdrawn.is_none()) else {
            return;
        };
        entry.withdrawn = Some(Box::new(why));
        let ticket = entry.ticket.clone();
        ticket.withdraw();
        if !entry.has_started {
            self.finish(id, None);
        } else if ticket.request.wants_rows() {
            self.tell(ticket.resource(), Command::Review(id));
        }
    }

    fn finish(&mut self, id: Id, answer: Option<Result<Answer, Error>>) {
        let Entry { ticket, withdrawn, is_waiting, .. } =
            self.entries.remove(&id).expect("it is unfinished");
        self.allowance.give_back(&ticket.request);
        if is_waiting {
            self.graph.remove_waiter(&ticket);
        }
        if let (Some(xid), Some(Ok(_))) = (ticket.xid(), &answer) {
            self.announce(xid, &ticket.request);
        }
        let answer = answer.unwrap_or_else(|| match withdrawn {
            _ if ticket.may_have_applied() => {
                Err(Error::failed("the database's reply was lost", true))
            }
            why => Err(why.map_or(Error::Cancelled, |why| *why)),
        });
        self.deadlocks += u64::from(matches!(answer, Err(Error::Deadlock { .. })));
        ticket.answer(answer);
        if self.order.leave(&ticket) {
            self.stirred.extend(ticket.xid().cloned());
        }
    }

    /// Tells the waiters whom a committed request concerns.
    fn announce(&mut self, xid: &Xid, request: &Request) {
        let marks = matches!(request, Request::MarkRollbacking(_));
        if request.is_release() {
            self.tell_behind(xid, |rows| Command::Released { xid: xid.clone(), rows });
        }
        if marks || request.is_release() && !request.releases_all() {
            self.tell_behind(xid, Command::Doubt);
        }
        if marks {
            self.review_own_waiters(xid);
        }
    }

    /// Sends a command to each queue that has rows which it believes to be the xid's.
    fn tell_behind(&mut self, xid: &Xid, command: impl Fn(Vec<Row>) -> Command) {
        // With nothing in flight nobody can have read the old state, and no tick would clear this.
        if !self.entries.is_empty() {
            self.changed[0].insert(xid.clone());
        }
        for (resource, rows) in self.graph.held_by(xid) {
            self.tell(&resource, command(rows));
        }
    }

    /// A closed xid's waiters would only wait to be refused, so they are tried now.
    fn review_own_waiters(&mut self, xid: &Xid) {
        let waiters = self.order.takers(xid).filter(|it| self.entries[&it.id].is_waiting);
        self.effects
            .extend(waiters.map(|it| Effect::Tell(it.resource().clone(), Command::Review(it.id))));
    }

    fn tell(&mut self, resource: &Resource, command: Command) {
        self.effects.push(Effect::Tell(resource.clone(), command));
    }
}
