//! Merges the jobs of all resources into batches, and decides what follows a failed one.
//!
//! A batch is whatever arrived while the last one was in flight, so a lone request is sent at once.

use std::{
    collections::{VecDeque, hash_map::Entry},
    mem,
};

use foldhash::HashMap;

use super::Job;
use crate::model::{Error, Failure, Look, MAX_BATCH_ROWS, Outcome, Write, Xid};

/// Each xid in a batch takes a slot in PostgreSQL's shared table of locks, which has a few thousand.
const MAX_BATCH_JOBS: usize = 256;

/// A batch of so many writes is a sign of load, under which more jobs are about to arrive.
const CROWD: usize = 16;

/// Splitting by eight finds the one job that stalls a full batch in three steps.
const SPLIT: usize = 8;

/// Kinds of work that must not wait for each other.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Writes,
    Looks,
    /// Large and stalled jobs, one a batch.
    Alone,
}

struct Traffic<To> {
    /// Releases, renewals and handoffs first, so that a flood of acquires cannot make a lease lapse.
    queued: [VecDeque<Queued<To>>; 2],
    width: usize,
    batches_out: usize,
    jobs_out: usize,
    /// The jobs that a free lane waits for while another is busy.
    quorum: usize,
}

impl<To> Traffic<To> {
    fn len(&self) -> usize {
        self.queued.iter().map(VecDeque::len).sum()
    }

    fn can_send(&self) -> bool {
        let needed = if self.batches_out == 0 { 1 } else { self.quorum.max(1) };
        self.batches_out < self.width && self.len() >= needed
    }

    fn next(&mut self) -> Option<Queued<To>> {
        self.queued.iter_mut().find_map(VecDeque::pop_front)
    }

    fn queue_for(&mut self, queued: &Queued<To>) -> &mut VecDeque<Queued<To>> {
        let Queued { job, tolerates, .. } = queued;
        // Jobs that travel alone take turns, or two stalled releases would keep all others out.
        let is_urgent = *tolerates > 1
            && (!job.is_acquire() || matches!(job, Job::Write { follows: true, .. }));
        &mut self.queued[usize::from(!is_urgent)]
    }

    fn put_first(&mut self, queued: Queued<To>) {
        self.queue_for(&queued).push_front(queued);
    }

    fn put_last(&mut self, queued: Queued<To>) {
        self.queue_for(&queued).push_back(queued);
    }
}

struct Queued<To> {
    job: Job,
    to: To,
    /// The size of the largest batch that it may join.
    tolerates: usize,
    losses: u32,
}

/// Jobs that go to the store together, and must come back to [`Backlog::settle`].
pub(crate) struct Batch<To> {
    lane: Lane,
    jobs: Vec<Queued<To>>,
}

#[derive(Debug)]
pub(crate) enum Work<'a> {
    Writes(Vec<Write<'a>>),
    Looks(Vec<&'a Look>),
}

impl<To> Batch<To> {
    pub fn work(&self) -> Work<'_> {
        let (mut writes, mut looks) = (vec![], vec![]);
        for queued in &self.jobs {
            match &queued.job {
                &Job::Write { ref ticket, gives_way, .. } => {
                    writes.push(Write { request: &ticket.request, gives_way });
                }
                Job::Look { look, .. } => looks.push(look),
            }
        }
        if looks.is_empty() { Work::Writes(writes) } else { Work::Looks(looks) }
    }

    /// Its size, if it is a batch of writes.
    pub fn writes(&self) -> Option<usize> {
        matches!(self.jobs[0].job, Job::Write { .. }).then_some(self.jobs.len())
    }

    /// How often a reply for these jobs has been lost.
    pub fn losses(&self) -> u32 {
        self.jobs.iter().map(|queued| queued.losses).max().unwrap_or(0)
    }
}

/// `To` says where a job's outcome goes.
pub(crate) struct Backlog<To> {
    lanes: [Traffic<To>; 3],
    /// The xids with a write in flight, each with its batch if other acquires may join it there.
    ///
    /// A second batch would wait in PostgreSQL for the first. And if the first one's reply were
    /// lost, the second could confirm a release that the first then undoes.
    writing: HashMap<Xid, Option<u64>>,
    formed: u64,
    finished: Vec<(To, Job, Outcome)>,
}

impl<To> Backlog<To> {
    pub fn new(writers: usize) -> Self {
        let traffic = |width| Traffic {
            queued: Default::default(),
            width,
            batches_out: 0,
            jobs_out: 0,
            quorum: 0,
        };
        Self {
            lanes: [writers, 2, 2].map(traffic),
            writing: HashMap::default(),
            formed: 0,
            finished: vec![],
        }
    }

    pub fn push(&mut self, job: Job, to: To) {
        let lane = match job {
            _ if job.row_count() > MAX_BATCH_ROWS => Lane::Alone,
            Job::Write { alone: true, .. } => Lane::Alone,
            Job::Write { .. } => Lane::Writes,
            Job::Look { .. } => Lane::Looks,
        };
        let tolerates = if lane == Lane::Alone { 1 } else { MAX_BATCH_JOBS };
        self.lanes[lane as usize].put_last(Queued { job, to, tolerates, losses: 0 });
    }

    /// A batch that can be sent now.
    pub fn next_batch(&mut self) -> Option<Batch<To>> {
        [Lane::Writes, Lane::Looks, Lane::Alone].into_iter().find_map(|lane| self.form(lane))
    }

    /// The jobs that are over, for their senders.
    pub fn take_finished(&mut self) -> Vec<(To, Job, Outcome)> {
        mem::take(&mut self.finished)
    }

    /// Does what a hanging batch would otherwise put off: it drops withdrawn jobs, and ends the
    /// wait for a quorum.
    pub fn tick(&mut self) {
        for traffic in &mut self.lanes {
            traffic.quorum = 0;
            for queued in mem::take(&mut traffic.queued).into_iter().flatten() {
                if is_wanted(&queued.job) {
                    traffic.put_last(queued);
                } else {
                    self.finished.push((queued.to, queued.job, Outcome::Dropped));
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(|traffic| traffic.len() == 0)
    }

    fn form(&mut self, lane: Lane) -> Option<Batch<To>> {
        let traffic = &mut self.lanes[lane as usize];
        if !traffic.can_send() {
            return None;
        }
        // Left alone, callers that await their answers all end up in one batch, and the other
        // lanes idle. An equal share for each lane keeps them apart.
        let share = (traffic.len() + traffic.jobs_out).div_ceil(traffic.width);
        self.formed += 1;
        let (mut jobs, mut passed) = (vec![], vec![]);
        let (mut rows, mut room) = (0, MAX_BATCH_JOBS);
        while let Some(queued) = traffic.next() {
            if !is_wanted(&queued.job) {
                self.finished.push((queued.to, queued.job, Outcome::Dropped));
                continue;
            }
            let follows = matches!(queued.job, Job::Write { follows: true, .. });
            let is_full = jobs.len() >= room.min(queued.tolerates)
                || jobs.len() >= share && !follows
                || rows + queued.job.row_count() > MAX_BATCH_ROWS;
            if is_full && !jobs.is_empty() {
                traffic.put_first(queued);
                break;
            }
            if let Job::Write { ticket, .. } = &queued.job {
                let shared = queued.job.is_acquire().then_some(self.formed);
                match self.writing.entry(ticket.xid().expect("every write has an xid").clone()) {
                    Entry::Vacant(idle) => drop(idle.insert(shared)),
                    Entry::Occupied(busy) if shared.is_some() && *busy.get() == shared => {}
                    Entry::Occupied(_) => {
                        passed.push(queued);
                        continue;
                    }
                }
                ticket.mark_sent();
            }
            (rows, room) = (rows + queued.job.row_count(), room.min(queued.tolerates));
            jobs.push(queued);
        }
        passed.into_iter().rev().for_each(|queued| traffic.put_first(queued));
        if jobs.is_empty() {
            return None;
        }
        traffic.batches_out += 1;
        traffic.jobs_out += jobs.len();
        // Callers come back one by one, and the first few would spend a whole commit on themselves.
        let is_crowd = lane == Lane::Writes && jobs.len() >= CROWD;
        traffic.quorum = if is_crowd { jobs.len() * 3 / 4 } else { 0 };
        Some(Batch { lane, jobs })
    }

    pub fn settle(&mut self, batch: Batch<To>, result: Result<Vec<Outcome>, Failure>) {
        let Batch { lane, jobs } = batch;
        let size = jobs.len();
        self.lanes[lane as usize].batches_out -= 1;
        self.lanes[lane as usize].jobs_out -= size;
        for queued in &jobs {
            if let Job::Write { ticket, .. } = &queued.job {
                ticket.xid().map(|xid| self.writing.remove(xid));
            }
        }
        match result {
            Ok(outcomes) => {
                assert_eq!(outcomes.len(), size, "every job has an outcome");
                for (Queued { job, to, .. }, outcome) in jobs.into_iter().zip(outcomes) {
                    if let (Job::Write { ticket, .. }, false) =
                        (&job, matches!(outcome, Outcome::Done(_)))
                    {
                        ticket.mark_refused();
                    }
                    self.finished.push((to, job, outcome));
                }
            }
            Err(failure) => {
                jobs.into_iter().rev().for_each(|queued| self.retry(queued, lane, size, &failure))
            }
        }
    }

    /// Every write is safe to repeat. Retries end when the ledger withdraws the request.
    fn retry(&mut self, mut queued: Queued<To>, lane: Lane, batch_size: usize, failure: &Failure) {
        if let Job::Write { ticket, .. } = &queued.job {
            match failure {
                Failure::Lost(_) => ticket.mark_lost(),
                _ => ticket.mark_rolled_back(),
            }
        }
        let in_doubt = queued.job.ticket().is_some_and(|ticket| ticket.may_have_applied());
        let give_up = || Outcome::Done(Err(Error::failed(failure.to_string(), in_doubt)));
        let outcome = match failure {
            _ if queued.job.ticket().is_none() => Some(give_up()),
            Failure::Stalled(_) | Failure::Rejected(_) if batch_size > 1 => {
                queued.tolerates = batch_size.div_ceil(SPLIT);
                None
            }
            // Its queue lets others have the rest of its rows in the meantime.
            Failure::Stalled(_) if queued.job.is_acquire() => Some(Outcome::Stalled),
            Failure::Stalled(_) => {
                queued.tolerates = 1;
                return self.lanes[Lane::Alone as usize].put_last(queued);
            }
            Failure::Rejected(_) => Some(give_up()),
            Failure::Unreachable(_) if !in_doubt => Some(give_up()),
            Failure::Unreachable(_) | Failure::Interrupted(_) => None,
            Failure::Lost(_) => {
                queued.losses += 1;
                None
            }
        };
        match outcome {
            Some(outcome) => self.finished.push((queued.to, queued.job, outcome)),
            None => self.lanes[lane as usize].put_first(queued),
        }
    }
}

fn is_wanted(job: &Job) -> bool {
    job.ticket().is_none_or(|ticket| ticket.is_wanted())
}

#[cfg(test)]
mod tests {
    use std::{iter, ops::Range, sync::Arc, time::Instant};

    use super::*;
    use crate::{
        model::{ReleaseTransaction, Request},
        schedule::ticket::Ticket,
    };

    /// Adds a release for each number, and takes the batches that can then leave.
    fn offer(backlog: &mut Backlog<()>, numbers: Range<u64>) -> Vec<Batch<()>> {
        for number in numbers {
            let release = ReleaseTransaction::new(number.to_string().parse().unwrap());
            let request = Request::ReleaseTransaction(release);
            backlog
                .push(Job::write(Arc::new(Ticket::new(number, request, Instant::now(), None))), ());
        }
        iter::from_fn(|| backlog.next_batch()).collect()
    }

    fn sizes(batches: &[Batch<()>]) -> Vec<usize> {
        batches.iter().filter_map(Batch::writes).collect()
    }

    fn finish(backlog: &mut Backlog<()>, batch: Batch<()>) {
        let outcomes = batch.jobs.iter().map(|_| Outcome::Dropped).collect();
        backlog.settle(batch, Ok(outcomes));
    }

    /// Two lanes: one free, and one with a batch of `size` in flight.
    fn half_busy(size: u64) -> (Backlog<()>, Batch<()>) {
        let mut backlog = Backlog::new(2);
        let mut batches = offer(&mut backlog, 1000..1000 + 2 * size);
        assert_eq!(sizes(&batches), [size as usize; 2]);
        finish(&mut backlog, batches.remove(0));
        (backlog, batches.remove(0))
    }

    #[test]
    fn beside_a_small_batch_a_lone_job_leaves_at_once() {
        let (mut backlog, _) = half_busy(15);
        assert_eq!(sizes(&offer(&mut backlog, 0..1)), [1]);
    }

    #[test]
    fn beside_a_crowd_a_free_lane_waits_for_a_quorum() {
        let (mut backlog, _) = half_busy(40);
        assert!(offer(&mut backlog, 0..29).is_empty());
        assert_eq!(sizes(&offer(&mut backlog, 29..30)), [30]);
    }

    #[test]
    fn the_wait_ends_with_the_batch_in_flight() {
        let (mut backlog, crowd) = half_busy(40);
        assert!(offer(&mut backlog, 0..1).is_empty());
        finish(&mut backlog, crowd);
        assert_eq!(sizes(&offer(&mut backlog, 0..0)), [1]);
    }

    #[test]
    fn a_crowd_that_hangs_holds_nobody_past_a_tick() {
        let (mut backlog, _) = half_busy(40);
        assert!(offer(&mut backlog, 0..1).is_empty());
        backlog.tick();
        for next in 1..4 {
            let mut batches = offer(&mut backlog, next..next);
            assert_eq!(sizes(&batches), [1]);
            assert!(offer(&mut backlog, next..next + 1).is_empty(), "both lanes are busy");
            finish(&mut backlog, batches.remove(0));
        }
    }
}
