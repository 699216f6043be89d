//! How many GPUs an imported case takes, and of which model.

use std::sync::LazyLock;

use model::pattern;
use regex::Regex;
use suite::ServeArgs;

use super::draft::CaseDraft;
use super::placeholders::is_known;

static MODEL: LazyLock<Regex> = pattern!(
    r"\b(?:(A10G?|A100|A800|A16|A30|A40|A[456]000|H100|H200|H800|H20|GH200|G?B[23]00|L4|L40S?|T4|V100|P100)|RTX ?([2-6]0[0-9]0|A[456]000))\b"
);
static CPU: LazyLock<Regex> = pattern!(r"(?i)(^|[^a-z]|vllm)cpu([^a-z]|$)|openvino");
/// These images hold a build of vLLM that cannot run without a GPU.
static GPU_IMAGE: LazyLock<Regex> =
    pattern!(r"(?i)vllm-openai|vllm/vllm|nvidia|nvcr|cuda|cu1[0-9]{2}|gpu|rocm");

/// Counts the items of a list between commas, and returns at least one.
pub fn count_listed(list: &str) -> u32 {
    list.split(',').filter(|item| !item.trim().is_empty()).count().max(1) as u32
}

impl CaseDraft {
    /// Takes a scheduler's name for a kind of GPU, such as `nvidia-l4` or `a100_80gb`.
    pub fn add_gpu_model(&mut self, label: &str) {
        let spaced = label.to_uppercase().replace('_', " ");
        let model = MODEL.captures(&spaced).map(|found| match found.get(1) {
            Some(name) => name.as_str().to_owned(),
            None => format!("RTX {}", &found[2]),
        });
        match model {
            Some(model) if self.gpu_models.contains(&model) => {}
            Some(model) => self.gpu_models.push(model),
            None => self.dropped.add(
                format!("the GPU type {label}"),
                format!("its model is not known; {NAME_THE_MODEL}"),
            ),
        }
    }

    /// Changes `gpus` from what the input names to what the case takes: as many as the parallelism
    /// flags need, else as many as are named, else one. On the CPU it becomes `None`.
    pub(super) fn choose_gpu_count(&mut self) {
        let flags = ServeArgs([&self.engine.command[..], &self.args].concat());
        if self.is_for_cpu(&flags) {
            self.gpus = None;
            return;
        }
        let listed = |name| self.variable(name).filter(|list| *list != "all").map(count_listed);
        let named = listed("CUDA_VISIBLE_DEVICES").or(self.gpus.filter(|count| *count > 1));
        let named = named.or(listed("NVIDIA_VISIBLE_DEVICES"));
        if self.asks_for_no_gpu
            && named.is_none()
            && self.variable("NVIDIA_VISIBLE_DEVICES").is_none()
        {
            let needs_gpu = GPU_IMAGE.is_match(self.image())
                || flags.gpu_count() > 1
                || flags.has(&["--gpu-memory-utilization"]);
            self.notes.push(if needs_gpu { TAKES_A_GPU } else { RUNS_ON_THE_CPU }.to_owned());
            if !needs_gpu {
                self.gpus = None;
                return;
            }
        }
        if flags.has(&["--nnodes", "--headless", "--node-rank"]) {
            self.notes.push(SEVERAL_NODES.to_owned());
        }
        self.gpus =
            Some(if flags.has_parallelism() { flags.gpu_count() } else { named.unwrap_or(1) });
    }

    fn is_for_cpu(&self, flags: &ServeArgs) -> bool {
        let engine = &self.engine;
        let mut variables = self.env.keys().chain(self.image_env.keys());
        let dockerfile =
            engine.dockerfile.as_ref().and_then(|(path, _)| path.file_name()?.to_str());
        let hints = variables.any(|name| name.starts_with("VLLM_CPU_"))
            || self.variable("VLLM_TARGET_DEVICE") == Some("cpu")
            || engine.torch_backend.as_deref() == Some("cpu")
            || engine.index.iter().chain(&engine.wheel).any(|place| CPU.is_match(place))
            || dockerfile.into_iter().chain(self.name.as_deref()).any(|name| CPU.is_match(name));
        (hints && self.gpus.is_none())
            || CPU.is_match(self.image())
            || flags.value(&["--device"]) == Some("cpu")
            || matches!(self.variable("CUDA_VISIBLE_DEVICES"), Some("" | "-1"))
    }

    fn image(&self) -> &str {
        self.engine.image.as_ref().or(self.base_image.as_ref()).map_or("", String::as_str)
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let value = self.env.get(name).or(self.image_env.get(name))?;
        Some(value.trim()).filter(|value| is_known(value))
    }
}

const TAKES_A_GPU: &str =
    "The input asks for no GPU, but its image or its flags are for one, so the case takes one.";
const RUNS_ON_THE_CPU: &str = "The input asks for no GPU, so the case runs on the CPU. If it does \
    get one in production, add a [gpu] table.";
pub const NAME_THE_MODEL: &str =
    "name it in `models` of [gpu], and list \"gpu.models\" in `keep` of [source]";
pub const SEVERAL_NODES: &str =
    "The input runs on several nodes, and a case runs on one. Check `args` and [gpu].";
