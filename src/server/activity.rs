//! The last five minutes of acquires, for the console: their rates, and the rows they fought over.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rowlock::Error;
use serde::Serialize;

const MINUTES: usize = 5;

/// The rows that are counted in one minute. A row in more than 1/256 of the refusals is among them.
const COUNTED_ROWS: usize = 256;

const SHOWN_ROWS: usize = 10;

#[derive(Default)]
pub struct Activity(Mutex<Window>);

#[derive(Default)]
struct Window {
    second: Second,
    /// Oldest first.
    seconds: VecDeque<Second>,
    minute: Refusals,
    /// Oldest first.
    minutes: VecDeque<Refusals>,
}

/// The answers to one second's acquires.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Second {
    grants: u64,
    conflicts: u64,
    failures: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
struct Row {
    resource_id: String,
    table: String,
    pk: String,
}

#[derive(Serialize)]
pub struct Contended {
    #[serde(flatten)]
    row: Row,
    conflicts: u64,
}

/// How often each row was in the way, at least: the frequent-items count of Misra and Gries.
#[derive(Default)]
struct Refusals(HashMap<Row, u64>);

impl Refusals {
    fn count(&mut self, resource_id: &str, table: &str, pk: &str) {
        let row = Row { resource_id: resource_id.into(), table: table.into(), pk: pk.into() };
        *self.0.entry(row).or_default() += 1;
        if self.0.len() > COUNTED_ROWS {
            self.0.retain(|_, count| {
                *count -= 1;
                *count > 0
            });
        }
    }
}

impl Activity {
    /// Counts the answer to an acquire.
    pub fn record(&self, refusal: Option<&Error>) {
        let Window { second, minute, .. } = &mut *self.window();
        match refusal {
            None => second.grants += 1,
            Some(Error::Conflict { holders, .. } | Error::FailFast { holders, .. }) => {
                second.conflicts += 1;
                for lock in holders {
                    minute.count(&lock.resource_id, &lock.table, &lock.pk);
                }
            }
            Some(Error::Deadlock { cycle, .. }) => {
                second.conflicts += 1;
                if let Some(edge) = cycle.first() {
                    minute.count(&edge.resource_id, &edge.table, &edge.pk);
                }
            }
            Some(
                Error::Overloaded { .. } | Error::Unavailable { .. } | Error::OutcomeUnknown { .. },
            ) => second.failures += 1,
            Some(_) => {}
        }
    }

    /// Moves the window on for as long as the future is polled.
    pub async fn keep_time(&self) -> Infallible {
        let mut clock = tokio::time::interval(Duration::from_secs(1));
        clock.tick().await;
        loop {
            for _ in 0..60 {
                clock.tick().await;
                let Window { second, seconds, .. } = &mut *self.window();
                shift(second, seconds, MINUTES * 60);
            }
            let Window { minute, minutes, .. } = &mut *self.window();
            shift(minute, minutes, MINUTES - 1);
        }
    }

    /// The seconds that are over, oldest first.
    pub fn history(&self) -> Vec<Second> {
        self.window().seconds.iter().copied().collect()
    }

    /// The rows that were most often in the way, worst first.
    pub fn contended(&self) -> Vec<Contended> {
        let window = self.window();
        let mut totals = HashMap::<&Row, u64>::new();
        for (row, count) in window.minutes.iter().chain([&window.minute]).flat_map(|rows| &rows.0) {
            *totals.entry(row).or_default() += count;
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_unstable_by_key(|&(row, count)| (Reverse(count), row));
        let worst = totals.into_iter().take(SHOWN_ROWS);
        worst.map(|(row, conflicts)| Contended { row: row.clone(), conflicts }).collect()
    }

    fn window(&self) -> MutexGuard<'_, Window> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn shift<T: Default>(current: &mut T, past: &mut VecDeque<T>, kept: usize) {
    if past.len() == kept {
        past.pop_front();
    }
    past.push_back(std::mem::take(current));
}

#[cfg(test)]
mod tests {
    use super::{Activity, COUNTED_ROWS};

    #[test]
    fn a_hot_row_stands_out_of_any_number_of_cold_ones_in_bounded_memory() {
        let activity = Activity::default();
        for cold in 0..50_000 {
            let minute = &mut activity.window().minute;
            minute.count("shop", "orders", &cold.to_string());
            if cold % 50 == 0 {
                minute.count("shop", "stock", "7");
            }
            assert!(minute.0.len() <= COUNTED_ROWS);
        }
        let worst = &activity.contended()[0];
        assert_eq!(worst.row.table, "stock");
        assert!((800..=1000).contains(&worst.conflicts), "{}", worst.conflicts);
    }
}
