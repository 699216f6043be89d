//! A run as it happens: progress on stderr, results on stdout.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use model::support::text::{duration, one_line};
use model::{Activity, Comparison, Event, Merged, RunReport};

use super::forecast::Forecast;
use super::overview::{Attention, Overview};
use super::text::{self, LINE_LIMIT, TextBuilder};
use super::{case_text, comparison_overview, github, run_overview};
use crate::output::{err, out};
use crate::store::files;

const TICK: Duration = Duration::from_millis(200);
/// A waiting case gets a line only while fewer than this are shown, since more would scroll.
const MAX_LINES_WHILE_WAITING: usize = 16;
/// Each line has a thread and is redrawn often, so even working cases get no more than this.
const MAX_LIVE_LINES: usize = 32;
/// A pipe is told the time left at most this often, however many cases there are.
const MAX_TIME_LEFT_LINES: u64 = 100;

pub struct Terminal {
    bars: MultiProgress,
    /// Counts the cases that ended, below the live lines.
    total: ProgressBar,
    running: Mutex<HashMap<String, RunningCase>>,
    live_lines: AtomicUsize,
    time_left: Arc<TimeLeft>,
    has_checked: AtomicBool,
}

/// The live line reads the forecast too, so its lock must never be held while a line is drawn.
struct TimeLeft {
    started: Instant,
    forecast: Mutex<Forecast>,
}

impl TimeLeft {
    fn forecast(&self) -> MutexGuard<'_, Forecast> {
        self.forecast.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// Returns a text such as `, about 3m left`, or an empty one if there is no estimate.
    fn text(&self) -> String {
        match self.forecast().seconds_left(self.now()) {
            Some(seconds @ 90.0..3600.0) => format!(", about {:.0}m left", seconds / 60.0),
            Some(seconds) => format!(", about {} left", duration(seconds)),
            None => String::new(),
        }
    }
}

struct RunningCase {
    started: Instant,
    last_line: String,
    bar: Option<ProgressBar>,
}

impl Terminal {
    pub fn new(total_cases: usize) -> Self {
        let bars = MultiProgress::with_draw_target(ProgressDrawTarget::stderr());
        let time_left = Arc::new(TimeLeft { started: Instant::now(), forecast: Mutex::default() });
        let shared = Arc::clone(&time_left);
        let left = move |_: &ProgressState, into: &mut dyn std::fmt::Write| {
            let _ = into.write_str(&shared.text());
        };
        let total = bars.add(ProgressBar::new(total_cases as u64));
        total.set_style(bar_style("  {pos} of {len} done{left}").with_key("left", left));
        let (running, live_lines, has_checked) = Default::default();
        Self { bars, total, running, live_lines, time_left, has_checked }
    }

    /// `expected` has the seconds that each case is likely to take, where that is known.
    pub fn with_forecast(expected: HashMap<String, Option<f64>>) -> Self {
        let terminal = Self::new(expected.len());
        *terminal.time_left.forecast() = Forecast::new(expected);
        terminal
    }

    pub fn handle(&self, event: &Event) {
        // Held while printing, so that the lines of two cases never mix.
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Progress { case, activity } => {
                self.progress(&mut running, case, activity);
                self.note_work(case, activity);
            }
            Event::Finished { result, run_folder } => {
                let text = case_text::render(result, run_folder, TextBuilder::for_stdout());
                self.end_case(&mut running, &result.name, || out(text.trim_end()));
            }
            Event::Compared(case) => {
                // The summary follows the last case at once, and gives its reason.
                let is_last = Some(self.total.position() + 1) >= self.total.length();
                let line =
                    comparison_overview::verdict_line(case, !is_last, TextBuilder::for_stderr());
                self.end_case(&mut running, &case.name, || err(line.trim_end()));
            }
            Event::Idle { case } => self.end_case(&mut running, case, || {}),
            Event::Notice(notice) => self.bars.suspend(|| to_stderr(notice)),
        }
    }

    fn note_work(&self, case: &str, activity: &Activity) {
        let is_checking = matches!(activity, Activity::Checking(_));
        if is_checking || matches!(activity, Activity::Booting(_) | Activity::Relayed(_)) {
            self.time_left.forecast().note_work(case, self.time_left.now());
        }
        // By the first check, all the cases have begun that can run side by side.
        if is_checking && !self.has_checked.swap(true, Ordering::Relaxed) {
            self.print_time_left();
        }
    }

    /// A pipe has no live line, so it gets a plain one now and then.
    fn print_time_left(&self) {
        let (left, total) = (self.time_left.text(), self.total.length().unwrap_or_default());
        if self.bars.is_hidden() && !left.is_empty() {
            to_stderr(&format!("{} of {total} done{left}", self.total.position()));
        }
    }

    fn remove_bar(&self, bar: Option<ProgressBar>) {
        if let Some(bar) = bar {
            bar.finish_and_clear();
            self.bars.remove(&bar);
            self.live_lines.fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn end_case(
        &self,
        running: &mut HashMap<String, RunningCase>,
        name: &str,
        print: impl FnOnce(),
    ) {
        self.remove_bar(running.remove(name).and_then(|case| case.bar));
        let has_worked = self.time_left.forecast().note_end(name, self.time_left.now());
        self.total.inc(1);
        if Some(self.total.position()) >= self.total.length() {
            self.total.finish_and_clear();
        }
        self.bars.suspend(print);
        let cases_a_line = self.total.length().unwrap_or_default() / MAX_TIME_LEFT_LINES + 1;
        if has_worked && self.total.position().is_multiple_of(cases_a_line) {
            self.print_time_left();
        }
    }

    pub fn finish(&self, report: &RunReport, run_folder: &Path) {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, case) in running.drain() {
            self.remove_bar(case.bar);
        }
        self.total.finish_and_clear();
        out("");
        let mut overview = run_overview::of_run(report, run_folder);
        annotate(&overview);
        // A single case has just printed its own problem, so the summary does not repeat it.
        if overview.rows.iter().filter(|row| row.attention != Attention::Skipped).count() == 1 {
            overview.problems.retain(|problem| problem.rows.is_empty());
            overview.cause = overview.problems.first().map(|problem| problem.cause.clone());
        }
        print_summary(&overview, run_folder);
    }

    fn progress(
        &self,
        running: &mut HashMap<String, RunningCase>,
        name: &str,
        activity: &Activity,
    ) {
        let case = running.entry(name.to_owned()).or_insert_with(|| RunningCase {
            started: Instant::now(),
            last_line: String::new(),
            bar: None,
        });
        if self.bars.is_hidden() {
            let line = plain_progress(activity);
            if line != case.last_line {
                let elapsed = duration(case.started.elapsed().as_secs_f64());
                to_stderr(&format!(
                    "[{elapsed:>6}] {}",
                    one_line(&format!("{name}: {line}"), LINE_LIMIT)
                ));
                case.last_line = line;
            }
            return;
        }
        // A case that is only queued gives its line up to one that is doing something.
        let live_lines = self.live_lines.load(Ordering::Relaxed);
        if live_lines >= MAX_LINES_WHILE_WAITING && matches!(activity, Activity::Waiting(_)) {
            self.remove_bar(case.bar.take());
            return;
        }
        if live_lines >= MAX_LIVE_LINES && case.bar.is_none() {
            return;
        }
        let bar = case.bar.get_or_insert_with(|| {
            self.live_lines.fetch_add(1, Ordering::Relaxed);
            let bar = ProgressBar::no_length().with_elapsed(case.started.elapsed());
            let bar = self.bars.insert_before(&self.total, bar.with_prefix(one_line(name, 60)));
            bar.set_style(bar_style("{spinner:.cyan} {took:>6.dim} {prefix:.bold} {wide_msg}"));
            bar.enable_steady_tick(TICK);
            if !self.total.is_finished() {
                self.total.enable_steady_tick(TICK);
            }
            bar
        });
        bar.set_message(one_line(&activity.to_string(), LINE_LIMIT));
    }
}

/// Prints the closing summary of a merge that was written to `folder`.
pub fn print_merged(merged: &Merged, folder: &Path) {
    let overview = run_overview::of_merged(merged, folder);
    annotate(&overview);
    print_summary(&overview, folder);
}

/// Prints a comparison's summary, whose first line gives the verdict and its cause.
pub fn print_comparison(comparison: &Comparison, approve: &str, folder: &Path) {
    let overview = comparison_overview::of_comparison(comparison, approve);
    out(text::summary(&overview, TextBuilder::for_stdout()).trim_end());
    annotate(&overview);
    let [ticket, page] = [files::SUMMARY, files::PAGE].map(|name| folder.join(name));
    out(format_args!("\nticket: {}\nreport: {}", ticket.display(), page.display()));
}

fn print_summary(overview: &Overview, folder: &Path) {
    let mut page = TextBuilder::plain();
    page.push(&format!("  report: {}", folder.join(files::PAGE).display()));
    out((text::summary(overview, TextBuilder::for_stdout()) + &page.finish()).trim_end());
}

fn annotate(overview: &Overview) {
    if std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| !value.is_empty() && value != "false")
    {
        let annotations =
            github::annotations(overview, &folder_in_repository().unwrap_or_default());
        annotations.lines().for_each(out);
    }
}

fn folder_in_repository() -> Option<PathBuf> {
    let root = std::env::var_os("GITHUB_WORKSPACE")?;
    Some(std::env::current_dir().ok()?.strip_prefix(root).ok()?.to_owned())
}

/// Describes an activity for a pipe, where a pull's percentage or a load's figures would take a hundred lines.
fn plain_progress(activity: &Activity) -> String {
    match activity {
        Activity::Pulling { image, .. } => {
            Activity::Pulling { image: image.clone(), percent: None }.to_string()
        }
        Activity::UnderLoad { step, .. } => step.clone(),
        other => other.to_string(),
    }
}

fn to_stderr(text: &str) {
    let mut lines = TextBuilder::plain();
    lines.push(text);
    err(lines.finish().trim_end());
}

fn bar_style(template: &str) -> ProgressStyle {
    let took = |state: &ProgressState, into: &mut dyn std::fmt::Write| {
        // Only a closed terminal fails, and nobody reads that.
        let _ = into.write_str(&duration(state.elapsed().as_secs_f64()));
    };
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .with_key("took", took)
}
