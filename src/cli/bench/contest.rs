//! Gives each contender its time, in interleaved rounds, so that a slow minute of the machine's
//! falls on all of them.

use std::{
    convert::Infallible,
    process,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{sleep, sleep_until};

use super::{
    args::Args,
    baseline::Baseline,
    coordinators::Coordinators,
    drive::Stretch,
    floor::Floor,
    load::Load,
    report::{Figures, Report, Rival, Round},
    schema::Schema,
    usage,
};

/// Trials take a third of a contender's time, up to this much.
const MAX_TRIALS: Duration = Duration::from_secs(10);

/// Long enough to open the connections and make the plans.
const WARM_UP: Duration = Duration::from_millis(100);

/// Above this many rows, one cycle is longer than a warm-up, and too long to throw away.
const MAX_WARM_UP_ROWS: usize = 1000;

enum Contender<'a> {
    Rowlock(&'a Coordinators),
    Baseline(Baseline<'a>),
    Floor(Floor<'a>),
}

struct Entry<'a> {
    contender: Contender<'a>,
    time_left: Duration,
    rounds: Vec<Round>,
}

struct Contest<'a> {
    schema: &'a Schema,
    args: &'a Args,
    load: &'a Load,
    progress: ProgressBar,
}

pub async fn run(
    schema: &Schema,
    coordinators: &Coordinators,
    args: &Args,
    load: &Load,
) -> Result<Report> {
    let progress = if args.json { ProgressBar::hidden() } else { ProgressBar::no_length() }
        .with_style(ProgressStyle::with_template("{bar:30} {elapsed:>3} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let contest = Contest { schema, args, load, progress };
    tokio::select! {
        report = contest.run(coordinators) => report,
        never = contest.show_progress() => match never {},
    }
}

impl<'a> Contest<'a> {
    async fn run(&self, coordinators: &'a Coordinators) -> Result<Report> {
        let Self { schema, args, load, progress } = self;
        progress.set_message("setting up");
        let mut report = Report::new(load.to_string());
        let mut entries = self.enter(coordinators, &mut report).await?;
        let _parked = coordinators.park(args.waiters).await?;
        let round_trip = if args.delay_ms > 0 { Some(schema.round_trip().await?) } else { None };

        progress.reset_elapsed();
        progress.set_length(args.seconds.as_millis() as u64 * entries.len() as u64);
        for entry in &mut entries {
            self.tune(entry).await?;
        }
        let mut table_bytes = Vec::new();
        if let [alone] = &mut entries[..] {
            let sizes = self.table_bytes_by_tenth(alone.time_left);
            ((), table_bytes) = tokio::try_join!(self.round(alone, 0, 1), sizes)?;
        } else {
            let rounds = if args.seconds.as_secs() < 10 { 3 } else { 5 };
            for nth in 0..rounds {
                for entry in &mut entries {
                    self.round(entry, nth, rounds).await?;
                }
            }
        }

        for Entry { contender, rounds, .. } in entries {
            let mut figures = Figures::new(&rounds);
            match contender {
                Contender::Rowlock(_) => {
                    figures.add_shares(&rounds, args.coordinators);
                    figures.add_tenths(&rounds[0].tally, &table_bytes);
                    figures.add_peak_resident(usage::peak_resident(&coordinators.pids()));
                    figures.round_trip_ms = round_trip.map(|time| time.as_micros() as f64 / 1e3);
                    report.rowlock = figures;
                }
                Contender::Baseline(baseline) => {
                    figures.connections = Some(baseline.pool_size());
                    report.set_baseline(figures);
                }
                Contender::Floor(floor) => {
                    figures.connections = Some(floor.shape().connections);
                    figures.batch = Some(floor.shape().batch);
                    report.set_floor(figures);
                }
            }
        }
        Ok(report)
    }

    /// Prepares the tables of those who take part, and notes in `report` why the others do not.
    async fn enter(
        &self,
        coordinators: &'a Coordinators,
        report: &mut Report,
    ) -> Result<Vec<Entry<'a>>> {
        let Self { schema, args, load, .. } = *self;
        schema.hold("lock_table", &load.resources[0], args.held).await?;
        if args.analyze {
            schema.analyze("lock_table").await?;
        }
        let mut contenders = vec![Contender::Rowlock(coordinators)];
        if args.compare {
            match Baseline::obstacle(load) {
                Some(skipped) => report.baseline = Some(Rival::Skipped { skipped }),
                None => {
                    let baseline = Baseline::create(schema, load, args.held).await?;
                    contenders.push(Contender::Baseline(baseline));
                }
            }
            match Floor::obstacle(load, args.rate) {
                Some(skipped) => report.floor = Some(Rival::Skipped { skipped }),
                None => contenders.push(Contender::Floor(Floor::new(schema, load))),
            }
        }
        let entry = |contender| Entry { contender, time_left: args.seconds, rounds: Vec::new() };
        Ok(contenders.into_iter().map(entry).collect())
    }

    async fn tune(&self, entry: &mut Entry<'_>) -> Result<()> {
        self.progress.set_message(format!("{}, getting ready", entry.contender.name()));
        let (began, trials) = (Instant::now(), (self.args.seconds / 3).min(MAX_TRIALS));
        match &mut entry.contender {
            Contender::Rowlock(_) if self.load.rows > MAX_WARM_UP_ROWS => {}
            Contender::Rowlock(coordinators) => {
                coordinators.run(self.load, Stretch::trial(WARM_UP.min(trials))).await;
            }
            Contender::Baseline(baseline) => baseline.tune(trials).await?,
            Contender::Floor(floor) => floor.tune(trials).await?,
        }
        // On a machine so slow that trials use up the time, there must still be some to measure.
        entry.time_left = entry.time_left.saturating_sub(began.elapsed()).max(trials);
        Ok(())
    }

    async fn round(&self, entry: &mut Entry<'_>, nth: u32, rounds: u32) -> Result<()> {
        let length = entry.time_left / (rounds - nth);
        // Long cycles have run over, and too little is left for a round that would mean anything.
        if nth > 0 && length < self.args.seconds / (4 * rounds) {
            return Ok(());
        }
        let name = entry.contender.name();
        self.progress.set_message(format!("{name}, round {} of {rounds}", nth + 1));
        let pids = match &entry.contender {
            Contender::Rowlock(coordinators) => coordinators.pids(),
            _ => vec![process::id()],
        };
        let cpu = || [usage::cpu(&pids), self.schema.postmaster().and_then(usage::postgres_cpu)];
        let (began, before) = (Instant::now(), cpu());
        let stretch = Stretch::round(length, self.args.rate);
        let tally = match &entry.contender {
            Contender::Rowlock(coordinators) => coordinators.run(self.load, stretch).await,
            Contender::Baseline(baseline) => baseline.run(stretch).await,
            Contender::Floor(floor) => floor.run(stretch).await?,
        };
        let after = cpu();
        let [coordinator_cpu, postgres_cpu] = [0, 1].map(|of| after[of]?.checked_sub(before[of]?));
        entry.rounds.push(Round { tally, coordinator_cpu, postgres_cpu });
        entry.time_left = entry.time_left.saturating_sub(began.elapsed());
        Ok(())
    }

    async fn table_bytes_by_tenth(&self, length: Duration) -> Result<Vec<i64>> {
        let (start, mut sizes) = (Instant::now(), Vec::new());
        for tenth in 1..=10 {
            sleep_until((start + length * tenth / 10).into()).await;
            sizes.push(self.schema.table_bytes().await?);
        }
        Ok(sizes)
    }

    async fn show_progress(&self) -> Infallible {
        loop {
            self.progress.set_position(self.progress.elapsed().as_millis() as u64);
            sleep(Duration::from_millis(250)).await;
        }
    }
}

impl Contender<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::Rowlock(_) => "rowlock",
            Self::Baseline(_) => "baseline",
            Self::Floor(_) => "floor",
        }
    }
}
