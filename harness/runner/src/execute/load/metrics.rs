//! What vLLM's /metrics say of one step. Pure.

use model::EngineFigures;

use crate::support::metrics::{
    KV_CACHE_USAGE, MEDIA_HITS, MEDIA_QUERIES, PREEMPTIONS, PREFIX_HITS, PREFIX_QUERIES, WAITING,
    total, values,
};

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
