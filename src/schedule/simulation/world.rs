//! The actors' mailboxes, the network and the clock, all moved by one random number generator.

use std::{
    collections::VecDeque,
    env, mem,
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    callers::{Call, Callers, RESOURCES},
    promises::Promises,
    table::Table,
};
use crate::{
    model::{
        Acquire, Failure, FailureKind, KeyMode, Limits, MarkRollbacking, Outcome,
        ReleaseTransaction, Request, Resource, Write, Xid,
    },
    schedule::{Backlog, Batch, Command, Effect, Holders, Job, Ledger, Notice, Queue, Work},
};

const CALLS: usize = 60;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// The number that the second writer's acquires carry.
pub const FOREIGN: usize = usize::MAX >> 1;

/// The queue that sent a job, or else the ledger.
type Sender = Option<usize>;

enum ToLedger {
    Notice(usize, Notice),
    Settled(Job, Outcome),
}

enum ToQueue {
    Command(Command),
    Settled(Job, Outcome),
}

struct Flight {
    batch: Batch<Sender>,
    /// What the store has made of it, while that is on its way back.
    result: Option<Result<Vec<Outcome>, Failure>>,
}

pub struct World {
    rng: StdRng,
    pub now: Instant,
    pub step: usize,
    pub table: Table,
    pub calls: Vec<Call>,
    /// Whether anything has happened that the scheduler can only find out by probing.
    pub is_disturbed: bool,
    promises: Promises,
    callers: Callers,
    /// Of every thousand batches and steps: how many fail, and how many are the second writer's.
    faults: u32,
    rivalry: u32,
    traces: bool,

    holders: Holders,
    ledger: Ledger,
    ledger_mail: VecDeque<ToLedger>,
    next_tick: Instant,
    queues: Vec<(Resource, Queue, VecDeque<ToQueue>)>,
    backlog: Backlog<Sender>,
    backlog_mail: VecDeque<(Vec<Job>, Sender)>,
    flights: Vec<Flight>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let limits = Limits { request_timeout: REQUEST_TIMEOUT, ..Limits::default() };
        let holders = Holders::default();
        let queue = |name: &str| {
            let resource: Resource = name.parse().unwrap();
            (resource.clone(), Queue::new(resource, holders.clone()), VecDeque::new())
        };
        let now = Instant::now();
        Self {
            now,
            step: 0,
            table: Table::default(),
            calls: vec![],
            is_disturbed: false,
            promises: Promises::default(),
            callers: Callers::new(&mut rng),
            faults: *[0, 0, 30, 300].choose(&mut rng).unwrap(),
            rivalry: *[0, 0, 5, 50].choose(&mut rng).unwrap(),
            traces: env::var_os("ROWLOCK_TEST_SEED").is_some(),
            ledger: Ledger::new(limits, KeyMode::Normalized, holders.clone()),
            ledger_mail: VecDeque::new(),
            next_tick: now,
            queues: RESOURCES.map(queue).into(),
            backlog: Backlog::new(rng.random_range(1..=3)),
            backlog_mail: VecDeque::new(),
            flights: vec![],
            holders,
            rng,
        }
    }

    /// Plays the whole run, and returns its number of steps.
    pub fn run(mut self) -> usize {
        // Of every hundred steps, how many bring a request: on top of each other, or one by one.
        let haste = *[1, 4, 20].choose(&mut self.rng).unwrap();
        while self.calls.len() < CALLS || self.ledger.unfinished() > 0 || !self.is_quiet() {
            self.step += 1;
            assert!(self.step < 1_000_000, "the scheduler spins");
            let calls_left = self.calls.len() < CALLS;
            match self.rng.random_range(0..100) {
                _ if calls_left && self.chance(self.rivalry) => self.second_writer(),
                n if n < haste && calls_left => self.call(),
                20..50 if self.is_quiet() && calls_left => self.call(),
                _ if self.is_quiet() => self.pass_time(Duration::MAX),
                20 if self.chance(200) => self.hang_up(),
                21 if self.chance(self.faults) => self.hang(),
                22..25 => self.pass_time(Duration::from_millis(1)),
                25..40 => self.run_ledger(),
                40..60 => self.run_queue(),
                60..75 => self.run_backlog(),
                _ => self.run_store(),
            }
            let mut promises = mem::take(&mut self.promises);
            promises.check(&mut self);
            self.promises = promises;
        }
        assert!(self.calls.iter().all(|call| call.answer.is_some()), "a request has no answer");
        assert!(
            self.queues.iter().all(|(_, queue, _)| queue.is_empty()),
            "a queue has kept something"
        );
        assert!(self.holders.is_empty(), "a belief has outlived its waiters");
        self.step
    }

    /// Whether nothing will happen until the clock moves or a request arrives.
    pub fn is_quiet(&self) -> bool {
        self.ledger_mail.is_empty()
            && self.backlog_mail.is_empty()
            && self.flights.is_empty()
            && self.queues.iter().all(|(_, _, mail)| mail.is_empty())
    }

    pub fn trace(&self, event: std::fmt::Arguments<'_>) {
        if self.traces {
            println!("{:>6} {event}", self.step);
        }
    }

    fn chance(&mut self, in_a_thousand: u32) -> bool {
        self.rng.random_ratio(in_a_thousand, 1000)
    }

    /// How many messages an actor takes in before it acts.
    fn gulp(&mut self) -> usize {
        *[1, 2, 100].choose(&mut self.rng).unwrap()
    }

    fn call(&mut self) {
        let request = self.callers.request(self.calls.len(), &mut self.rng);
        self.trace(format_args!("call {}: {request:?}", self.calls.len()));
        let call = Call::new(request.clone(), self.now, self.step);
        self.ledger.admit(request, Some(Box::new(call.mailbox.clone())), self.now);
        self.calls.push(call);
        self.flush_ledger();
    }

    fn hang_up(&mut self) {
        if let Some(call) = self.calls.choose(&mut self.rng) {
            call.mailbox.lock().unwrap().has_gone = true;
        }
    }

    /// The store stands still for long enough that deadlines pass.
    fn hang(&mut self) {
        let until = self.now + Duration::from_millis(self.rng.random_range(1..1500));
        while self.now < until {
            self.pass_time(until - self.now);
        }
    }

    /// Moves the clock by at most `span`, and no further than to the next timer.
    fn pass_time(&mut self, span: Duration) {
        let alarms = self.queues.iter().filter_map(|(_, queue, _)| queue.alarm());
        let next = alarms.fold(self.next_tick, Instant::min).max(self.now);
        self.now += span.min(next - self.now);
        if self.next_tick <= self.now {
            self.next_tick = self.now + self.ledger.tick_interval();
            self.ledger.tick(self.now);
            self.flush_ledger();
            self.backlog.tick();
            self.flush_backlog();
        }
        for index in 0..self.queues.len() {
            if self.queues[index].1.alarm().is_some_and(|alarm| alarm <= self.now) {
                self.flush_queue(index);
            }
        }
    }

    fn run_ledger(&mut self) {
        for _ in 0..self.gulp() {
            match self.ledger_mail.pop_front() {
                Some(ToLedger::Notice(from, notice)) => {
                    self.ledger.handle(&self.queues[from].0, notice)
                }
                Some(ToLedger::Settled(job, outcome)) => self.ledger.settle(job, outcome),
                None => break,
            }
        }
        self.flush_ledger();
    }

    fn flush_ledger(&mut self) {
        for effect in self.ledger.flush() {
            match effect {
                Effect::Submit(job) => self.backlog_mail.push_back((vec![job], None)),
                Effect::Tell(to, command) => {
                    let (_, _, mail) = self.queues.iter_mut().find(|(it, ..)| *it == to).unwrap();
                    mail.push_back(ToQueue::Command(command));
                }
            }
        }
    }

    fn run_queue(&mut self) {
        let (index, gulp) = (self.rng.random_range(0..self.queues.len()), self.gulp());
        let (_, queue, mail) = &mut self.queues[index];
        for message in mail.drain(..gulp.min(mail.len())) {
            match message {
                ToQueue::Command(command) => queue.handle(command),
                ToQueue::Settled(job, outcome) => queue.settle(job, outcome, self.now),
            }
        }
        self.flush_queue(index);
    }

    fn flush_queue(&mut self, index: usize) {
        let (jobs, notices) = self.queues[index].1.flush(self.now);
        for notice in notices {
            match &notice {
                Notice::Waiting(id) => self.calls[*id as usize - 1].waiting_since = Some(self.step),
                Notice::NewHolder(row, xid) => {
                    self.trace(format_args!("queue {index} believes {row:?} is {xid:?}'s"))
                }
                Notice::Finished(id, _) | Notice::Stalled(id) => {
                    self.calls[*id as usize - 1].stepped_aside = true
                }
            }
            self.ledger_mail.push_back(ToLedger::Notice(index, notice));
        }
        for job in &jobs {
            if let Job::Look { ticket, .. } = job {
                self.calls[ticket.id as usize - 1].stepped_aside = true;
            }
        }
        self.backlog_mail.extend((!jobs.is_empty()).then_some((jobs, Some(index))));
    }

    fn run_backlog(&mut self) {
        for _ in 0..self.gulp() {
            let Some((jobs, sender)) = self.backlog_mail.pop_front() else { break };
            jobs.into_iter().for_each(|job| self.backlog.push(job, sender));
        }
        self.flush_backlog();
    }

    fn flush_backlog(&mut self) {
        while let Some(batch) = self.backlog.next_batch(self.now) {
            let others = self.flights.iter().map(|flight| flight.batch.work());
            Promises::check_departure(&self.calls, &batch.work(), others);
            self.flights.push(Flight { batch, result: None });
        }
        for (sender, job, outcome) in self.backlog.take_finished() {
            if let (Some(ticket), Outcome::Stalled) = (job.ticket(), &outcome) {
                self.calls[ticket.id as usize - 1].stepped_aside = true;
            }
            match sender {
                Some(index) => self.queues[index].2.push_back(ToQueue::Settled(job, outcome)),
                None => self.ledger_mail.push_back(ToLedger::Settled(job, outcome)),
            }
        }
    }

    /// Moves any one batch on: into the table, or back with its result.
    fn run_store(&mut self) {
        if self.flights.is_empty() {
            return;
        }
        let Flight { batch, result } =
            self.flights.swap_remove(self.rng.random_range(..self.flights.len()));
        if let Some(result) = result {
            self.backlog.settle(batch, result, self.now);
            return self.flush_backlog();
        }
        let failures = [
            FailureKind::Stalled,
            FailureKind::TooManyRows,
            FailureKind::Rejected,
            FailureKind::Interrupted,
            FailureKind::Unreachable,
            FailureKind::Lost,
        ];
        let failure = self
            .chance(self.faults)
            .then(|| failures.choose(&mut self.rng).unwrap().because("fault"));
        self.is_disturbed |= failure.is_some();
        let result = match failure {
            None => Ok(self.commit(&batch.work())),
            Some(lost) if lost.kind == FailureKind::Lost && self.chance(700) => {
                self.commit(&batch.work());
                Err(lost)
            }
            Some(failure) => Err(failure),
        };
        self.trace(format_args!("{:?}\n         -> {result:?}", batch.work()));
        self.flights.push(Flight { batch, result: Some(result) });
    }

    fn commit(&mut self, work: &Work<'_>) -> Vec<Outcome> {
        match work {
            Work::Looks(looks) => {
                self.promises.note_look(&self.table, &self.calls);
                looks.iter().map(|look| self.table.look(look)).collect()
            }
            Work::Writes(writes) => self.table.write(writes, |write| {
                let interferes = self.rng.random_ratio(2 * self.rivalry, 1000);
                self.is_disturbed |= interferes;
                interferes.then_some(if write.gives_way {
                    Outcome::GaveWay
                } else {
                    Outcome::Missed
                })
            }),
        }
    }

    /// Another coordinator, with transactions of its own.
    fn second_writer(&mut self) {
        let xid: Xid = format!("rival{}", self.rng.random_range(0..2)).parse().unwrap();
        let (resource, rows) = self.callers.rows(&mut self.rng);
        self.table.closed.remove(&xid);
        let request = match self.rng.random_range(0..10) {
            0..5 => Request::Acquire(
                Acquire::new(xid, 1, resource, rows).transaction_id(FOREIGN as i64),
            ),
            5 => Request::MarkRollbacking(MarkRollbacking::new(xid)),
            _ => Request::ReleaseTransaction(ReleaseTransaction::new(xid)),
        };
        self.trace(format_args!("elsewhere: {request:?}"));
        self.table.write(&[Write { request: &request, gives_way: false }], |_| None);
        self.is_disturbed = true;
    }
}
