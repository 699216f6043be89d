//! Everything that is recorded and never compared. What is not named here counts.
//!
//! The engine's settings that vary by themselves are never recorded. They are in `log/wording/settings.rs`.

/// Fields of a reply. A name matches the end of a field's path, and all that is inside that field.
pub const IGNORED_FIELDS: &[(&str, &str)] = &[
    ("id", "Every reply and every tool call gets a new one."),
    ("call_id", "Every tool call gets a new one."),
    ("item_id", "Every reply gets a new one."),
    ("request_id", "Every request gets a new one."),
    ("signature", "Every block of thinking gets a new one."),
    ("created", "It is a clock time."),
    ("created_at", "It is a clock time."),
    ("completed_at", "It is a clock time."),
    ("sequence_number", "It depends on how many tokens share a frame."),
    ("metrics", "These are times, which the figures cover."),
    ("server_load", "It counts other clients' requests."),
    ("version", "The builds are meant to differ, and the setup says how."),
    ("system_fingerprint", "It names the build."),
    ("data.root", "It is the model's path on this machine."),
    ("prompt_tokens_details", "It counts cache hits, which depend on earlier requests."),
    ("input_tokens_details", "It counts cache hits, which depend on earlier requests."),
    ("cache_read_input_tokens", "It counts cache hits, which depend on earlier requests."),
    ("cache_creation_input_tokens", "It counts cache hits, which depend on earlier requests."),
    ("segments.tokens", "They repeat the segment's text and its times."),
    ("bytes", "They repeat the token."),
    ("top_logprobs.token", "Noise reorders the runners-up. Their logprobs are compared."),
    ("rank", "Noise reorders unlikely tokens. Their logprobs are compared."),
];

/// Routes whose whole reply is left out.
pub const IGNORED_ROUTES: &[(&str, &str)] =
    &[("/metrics", "Its values are counters and times. Its names are compared.")];

/// Figures of a result, by the end of their path in its JSON.
pub const IGNORED_FIGURES: &[(&str, &str)] = &[
    ("line", "It is a place in a file."),
    ("cause", "It is a place in the list of faults."),
    ("schema", "It is the version of a format."),
    ("findings.count", "A warning counts once, however often it is logged."),
    ("findings_omitted", "Before any is omitted, hundreds of others have been compared."),
    ("concurrency", "The case sets it, and steps are paired by it."),
    ("asked_output_tokens", "The case sets it, and the traffic must be the same."),
    ("seconds", "It is the sum of times that are compared one by one."),
    ("timings.prepare", "Installs and downloads are not the server's work."),
    ("timings.wait", "It is the wait for a free GPU."),
    ("timings.checks", "It is the sum of times that are compared one by one."),
    ("timings.probes", "It follows from their budget, and the speed probe has figures of its own."),
    ("timings.stop", "warmcheck kills a server that is idle."),
    ("download_seconds", "It is a part of the boot's time."),
    ("weights_seconds", "It is a part of the boot's time."),
    ("compile_seconds", "It is a part of the boot's time."),
    ("graph_capture_seconds", "It is a part of the boot's time."),
    ("engine_init_seconds", "It is a part of the boot's time."),
    ("kv_cache_gib", "KV capacity is compared in tokens."),
    ("max_concurrency", "KV capacity is compared in tokens."),
    ("real_time_factor", "It follows from the time of a request."),
    ("requests", "Under a duration it follows from the throughput."),
    ("requests_per_second", "Where tokens or seconds of audio are counted, those stand for it."),
    ("failed", "A request that fails, fails its check."),
    ("late_rise_bytes", "It serves the limit on growth. The peak is compared."),
    ("late_gpu_rise_bytes", "It serves the limit on growth. The peak is compared."),
    ("answers_read", "It follows from the number of requests."),
    ("most_in_flight", "It follows from the pace and the latency."),
    ("most_waiting", "It is polled, and the time to first token shows a longer queue."),
    ("peak_kv_cache_usage", "It follows from KV capacity."),
    ("timeline", "Its slices add up to the step's own figures."),
];

/// Returns true if one of `names` is the end of `path`, or of a path that `path` lies inside.
pub fn is_named(path: &str, mut names: impl Iterator<Item = impl AsRef<str>>) -> bool {
    let after_dots = path.match_indices('.').map(|(at, _)| &path[at + 1..]);
    let tails = Vec::from_iter(after_dots.chain([path]));
    names.any(|name| {
        let mut rests = tails.iter().filter_map(|tail| tail.strip_prefix(name.as_ref()));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    })
}

/// `path` has the keys that lead to a field, with dots between them and no indexes.
pub fn is_ignored_field(path: &str) -> bool {
    // In /v1/models an id is the name by which clients ask for a model.
    path != "data.id" && is_named(path, IGNORED_FIELDS.iter().map(|(name, _)| name))
}
