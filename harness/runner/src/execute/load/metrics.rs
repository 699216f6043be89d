//! What vLLM's /metrics say of one step. Pure.

use model::EngineFigures;

/// Each series has the names that vLLM has given it, the newest first.
const PREEMPTIONS: &[&str] = &["vllm:num_preemptions_total"];
const WAITING: &[&str] = &["vllm:num_requests_waiting"];
const KV_CACHE_USAGE: &[&str] = &["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"];
const PREFIX_HITS: &[&str] = &["vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"];
const PREFIX_QUERIES: &[&str] =
    &["vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"];
const MEDIA_HITS: &[&str] = &["vllm:mm_cache_hits_total"];
const MEDIA_QUERIES: &[&str] = &["vllm:mm_cache_queries_total"];

/// Keeps the first and the latest reading, and the highest values of the gauges between them.
#[derive(Default)]
pub struct MetricsSeries {
    first: Option<String>,
    latest: String,
    most_waiting: Option<f64>,
    peak_kv_cache_usage: Option<f64>,
}

impl MetricsSeries {
    pub fn add(&mut self, exposition: String) {
        let higher =
            |known: Option<f64>, now: Option<f64>| known.into_iter().chain(now).reduce(f64::max);
        self.most_waiting = higher(self.most_waiting, total(&exposition, WAITING));
        let fullest = values(&exposition, KV_CACHE_USAGE).into_iter().reduce(f64::max);
        self.peak_kv_cache_usage = higher(self.peak_kv_cache_usage, fullest);
        self.first.get_or_insert_with(|| exposition.clone());
        self.latest = exposition;
    }

    pub fn figures(&self) -> EngineFigures {
        let rise = |names| Some(total(&self.latest, names)? - total(self.first.as_ref()?, names)?);
        let hit_rate =
            |hits, queries| Some(rise(hits)? / rise(queries).filter(|queries| *queries > 0.0)?);
        EngineFigures {
            preemptions: rise(PREEMPTIONS),
            most_waiting: self.most_waiting,
            peak_kv_cache_usage: self.peak_kv_cache_usage,
            prefix_cache_hit_rate: hit_rate(PREFIX_HITS, PREFIX_QUERIES),
            media_cache_hit_rate: hit_rate(MEDIA_HITS, MEDIA_QUERIES),
        }
    }
}

pub fn total(exposition: &str, names: &[&str]) -> Option<f64> {
    values(exposition, names).into_iter().reduce(|sum, value| sum + value)
}

/// Returns the value for each engine, under the first of `names` that the server has.
fn values(exposition: &str, names: &[&str]) -> Vec<f64> {
    let value = |line: &str, name: &str| {
        let rest = line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?;
        let after_labels = rest.rsplit('}').next()?;
        after_labels.split_whitespace().next()?.parse().ok().filter(|it: &f64| it.is_finite())
    };
    let of_name =
        |name: &&str| exposition.lines().filter_map(|line| value(line, name)).collect::<Vec<f64>>();
    names.iter().map(of_name).find(|values| !values.is_empty()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_give_their_rise_and_gauges_their_peak_over_all_engines() {
        let mut series = MetricsSeries::default();
        for (preemptions, waiting, hits, queries) in
            [(5, 0, 100, 100), (6, 9, 110, 300), (7, 1, 150, 500)]
        {
            let of_engine = |engine| {
                format!(
                "vllm:num_preemptions_total{{engine=\"{engine}\",model_name=\"a b\"}} {preemptions}.0
vllm:num_requests_waiting{{engine=\"{engine}\"}} {waiting}.0
vllm:num_requests_waiting_by_reason{{engine=\"{engine}\"}} 99.0
vllm:gpu_cache_usage_perc{{engine=\"{engine}\"}} 0.{waiting}
vllm:prefix_cache_hits_total{{engine=\"{engine}\"}} {hits}.0
vllm:gpu_prefix_cache_hits_total{{engine=\"{engine}\"}} {hits}.0
vllm:prefix_cache_queries_total{{engine=\"{engine}\"}} {queries}.0
")
            };
            series.add(of_engine(0) + &of_engine(1));
        }
        let wanted = EngineFigures {
            preemptions: Some(4.0),
            most_waiting: Some(18.0),
            peak_kv_cache_usage: Some(0.9),
            prefix_cache_hit_rate: Some(0.125),
            media_cache_hit_rate: None,
        };
        assert_eq!(series.figures(), wanted);
    }
}
