//! A run as it happens: progress on stderr, results on stdout.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use model::support::text::{duration, one_line};
use model::{Activity, Comparison, Event, Merged, RunReport};

use super::overview::Overview;
use super::text::{self, LINE_LIMIT, TextBuilder};
use super::{case_text, comparison_overview, github, run_overview};
use crate::output::{err, out};
use crate::store::files;

const TICK: Duration = Duration::from_millis(200);
/// A waiting case gets a line only while fewer than this are shown, since more would scroll.
const LIVE_LINES: usize = 16;
/// Each line has a thread and is redrawn often, so even working cases get no more than this.
const MOST_LIVE_LINES: usize = 32;

pub struct Terminal {
    bars: MultiProgress,
    /// Counts the cases that ended, below the live lines.
    total: ProgressBar,
    running: Mutex<HashMap<String, RunningCase>>,
    live_lines: AtomicUsize,
}

struct RunningCase {
    started: Instant,
    last_line: String,
    bar: Option<ProgressBar>,
}

impl Terminal {
    pub fn new(total_cases: usize) -> Self {
        let bars = MultiProgress::with_draw_target(ProgressDrawTarget::stderr());
        let total = bars.add(ProgressBar::new(total_cases as u64));
        total.set_style(bar_style("  {pos:.dim} of {len:.dim} done"));
        Self { bars, total, running: Mutex::default(), live_lines: AtomicUsize::new(0) }
    }

    pub fn handle(&self, event: &Event) {
        // Held while printing, so that the lines of two cases never mix.
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Progress { case, activity } => self.progress(&mut running, case, activity),
            Event::Finished { result, run_folder } => {
                self.count_as_done(running.remove(&result.name));
                let text = case_text::render(result, run_folder, TextBuilder::for_stdout());
                self.bars.suspend(|| out(text.trim_end()));
            }
            Event::Idle { case } => self.count_as_done(running.remove(case)),
            Event::Notice(notice) => self.bars.suspend(|| to_stderr(notice)),
        }
    }

    fn remove_bar(&self, bar: Option<ProgressBar>) {
        if let Some(bar) = bar {
            bar.finish_and_clear();
            self.bars.remove(&bar);
            self.live_lines.fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn count_as_done(&self, case: Option<RunningCase>) {
        self.remove_bar(case.and_then(|case| case.bar));
        self.total.inc(1);
        if Some(self.total.position()) >= self.total.length() {
            self.total.finish_and_clear();
        }
    }

    pub fn finish(&self, report: &RunReport, run_folder: &Path) {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, case) in running.drain() {
            self.remove_bar(case.bar);
        }
        self.total.finish_and_clear();
        out("");
        print_summary(&run_overview::of_run(report, run_folder), run_folder);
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
        if live_lines >= LIVE_LINES && matches!(activity, Activity::Waiting(_)) {
            self.remove_bar(case.bar.take());
            return;
        }
        if live_lines >= MOST_LIVE_LINES && case.bar.is_none() {
            return;
        }
        let bar = case.bar.get_or_insert_with(|| {
            self.live_lines.fetch_add(1, Ordering::Relaxed);
            let bar = ProgressBar::no_length().with_elapsed(case.started.elapsed());
            let bar = self.bars.insert_before(&self.total, bar.with_prefix(one_line(name, 60)));
            bar.set_style(bar_style("{spinner:.cyan} {took:>6.dim} {prefix:.bold} {wide_msg}"));
            bar.enable_steady_tick(TICK);
            if self.total.length() > Some(1) {
                self.total.tick();
            }
            bar
        });
        bar.set_message(one_line(&activity.to_string(), LINE_LIMIT));
    }
}

/// Prints the closing summary of a merge that was written to `folder`.
pub fn print_merged(merged: &Merged, folder: &Path) {
    print_summary(&run_overview::of_merged(merged, folder), folder);
}

/// Prints a comparison's summary, whose first line gives the verdict and its cause.
pub fn print_comparison(comparison: &Comparison, folder: &Path) {
    let overview = comparison_overview::of_comparison(comparison);
    out(text::summary(&overview, TextBuilder::for_stdout()).trim_end());
    annotate(&overview);
    let [ticket, page] = [files::SUMMARY, files::PAGE].map(|name| folder.join(name));
    out(format_args!("\nticket: {}\nreport: {}", ticket.display(), page.display()));
}

fn print_summary(overview: &Overview, folder: &Path) {
    annotate(overview);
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
