//! What collectors and other loggers put before a line.

use super::table::{Table, row};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collector {
    /// The prefix is a time, so it differs from line to line.
    Time,
    /// The prefix names a container, pod or task, whose lines may interleave with another's.
    Source,
}
use Collector::{Source, Time};

#[rustfmt::skip]
pub static COLLECTORS: Table<Collector> = Table::of_starts(&[
    row(Time, r"^\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+) std(?:out|err) [FP](?: |$)", "2026-01-02T03:04:05.6Z stderr F  a =>  a"),
    row(Time, r"^(?:[A-Z][a-z]{2} [ \d]\d [\d:.]{8,}|\d{4}-\d\d-\d\dT[\d:.+-]+) [\w.-]+ [\w.@/-]+\[\d+\]:(?: |$)", "Jan  2 03:04:05 gpu1 vllm[7]: a => a"),
    row(Time, r"^\[\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*\](?: |$)", "[2026-01-02T03:04:05Z] a => a"),
    row(Time, r"^\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*(?: \|)?(?:[ \t]|$)", "2026-01-02 03:04:05.678 | a => a"),
    row(Time, r"^(?:\[\d\d:\d\d:\d\d[\d.]*\]|\d\d:\d\d:\d\d[\d.]*)(?: |$)", "[03:04:05] a => a"),
    row(Source, r"^\[pod/[\w./-]+\](?: |$)", "[pod/vllm-0/server] a => a"),
    row(Source, r"^[a-zA-Z0-9][\w.-]* +\|(?: |$)", "vllm-1  |   a =>   a"),
    row(Source, r"^ *\d{1,4}:(?: |$)", " 3: a => a"),
    row(Source, r"^\[(?:default\d+\]:|\d+,\d+\]<std(?:out|err)>:)", "[1,0]<stderr>:a => a"),
    row(Time, r"^(?:[^\t]{1,80}\t){2}\d{4}-\d\d-\d\dT[\d:.]+Z(?: |$)", "nightly\tRun tests\t2026-01-02T03:04:05.6Z a => a"),
]);

/// These are the headers of other loggers. Their time was already removed.
/// Each row gives the first version of the digest that read it.
#[rustfmt::skip]
pub static HEADERS: Table<u32> = Table::of_starts(&[
    row(1, r"^\[(?<level>[IWE])(?:\d+ [\d:.]+)? (?<origin>[\w./-]+:\d+)\] ?", "[W102 03:04:05.678 socket.cpp:204] a => a"),
    row(1, r"^(?<level>[IWE])(?:\d{4} [\d:.]+ +\d+)? (?<origin>[\w./-]+:\d+)\] ?", "W0102 03:04:05.678 99 torch/_inductor/utils.py:17] a => a"),
    row(1, r"^\[(?<level>INFO|WARNING|ERROR)\|(?<origin>[\w.]+:\d+)\] [\d:, -]+>> ", "[WARNING|logging.py:3] 2026-01-02 03:04:05,678 >> a => a"),
    row(1, r"^[a-zA-Z0-9][\w.-]*:\d+:\d+ \[\d+\] (?:(?<origin>\S+:\d+) )?NCCL (?<level>INFO|WARN) ", "gpu1:30:31 [0] misc/shm.cc:7 NCCL WARN a => a"),
    row(1, r"^ *(?:- )?(?:[\w.]+ - )?(?<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) +[-|] (?:(?<origin>[\w.:<>]+:\d+) - |\w+ \|(?: |$))?", "- WARNING - autotuner.py:25 - a => a"),
    row(1, r"^\[(?<level>DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\]:? (?:[\w.]+ - (?<origin>[\w.]+:\d+): )?", "[WARNING] hosting - loader.py:71: a => a"),
    row(1, r"^ *(?<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)[ \t](?<origin>[\w.]+:\d+)(?::| --) ", "INFO worker.py:16 -- a => a"),
    row(1, r"^(?<level>DEBUG|INFO|WARNING|Warning|ERROR|CRITICAL):(?:[\w.]+:| +)", "WARNING:root:a => a"),
    row(3, r"^LMCache (?<level>DEBUG|INFO|WARNING|ERROR|CRITICAL): ?", "LMCache ERROR: a => a"),
]);

/// A logger's own time, which one of [`HEADERS`] may follow. It is found anywhere in a line.
#[rustfmt::skip]
pub static OWN_TIMES: Table<()> = Table::new(&[
    row((), r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*\]?(?: \|)?[ \t]", "9it/s]2026-01-02 03:04:05,678 - WARNING => - WARNING"),
]);

/// A record or a frame surely begins at these patterns, whatever stands before them.
#[rustfmt::skip]
pub static ANCHORS: Table<()> = Table::new(&[
    row((), r"\((?:\w+ )(?:rank=\d+ )?pid=\d+[,)]", "x(VllmWorker rank=1 pid=7)"),
    row((), r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)(?: \d\d-\d\d \d\d:\d\d:\d\d[\d.]* \[?[\w./]+:\d+\]|:   )", "xINFO 01-02 03:04:05 [a.py:1]"),
    row((), r#"  File "[^"]+", line \d"#, r#"x |   File "a.py", line 1"#),
    row((), r"\[rank\d+\]:", "x [rank0]: a"),
]);
