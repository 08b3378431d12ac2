//! Every decision, without I/O or clocks: events go in, the time is an argument, effects come out.
//!
//! ```text
//! request ─▶ Ledger ─ Command ─▶ Queue ─ Job ─▶ Backlog ─ Batch ─▶ store
//!  answer ◀─        ◀─ Notice ──       ◀─ Outcome ─      ◀─ Outcomes ─
//! ```
//!
//! Nothing here grants or refuses from memory. What is believed about holders only chooses what to
//! ask the table next, so a wrong belief costs time and never exclusion.

mod allowance;
mod backlog;
mod cycles;
mod ledger;
mod lines;
mod messages;
mod order;
mod probe;
mod queue;
#[cfg(test)]
mod simulation;
mod ticket;

pub(crate) use backlog::{Backlog, Batch, Work};
pub(crate) use ledger::{Effect, Ledger};
pub(crate) use messages::{Command, Job, Notice};
pub(crate) use queue::Queue;
pub(crate) use ticket::Caller;
