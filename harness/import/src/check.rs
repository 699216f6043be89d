//! The first checks of an imported case, guessed from the model's name and flags.

use std::sync::LazyLock;

use model::pattern;
use regex::{Regex, RegexSet};
use suite::ServeArgs;

use super::draft::CaseDraft;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StarterCheck {
    Rerank,
    Classify,
    Embed,
    Realtime,
    Transcribe,
    Listen,
    Look,
    Chat,
    CallTool,
    /// Without `--enable-auto-tool-choice`, the request itself has to demand the call.
    RequireTool,
    Complete,
    ListModels,
}

/// The first row that matches decides. The text is the names, then `task:` and `takes:` words.
const CLUES: [(StarterCheck, &str); 9] = [
    (StarterCheck::Rerank, r"task:score|rerank|cross.encoder"),
    (StarterCheck::Classify, r"task:classify|classifier"),
    (StarterCheck::Embed, r"task:(embed|pooling)|embed|\b(bge|e5|gte|minilm|mpnet|labse|stella)\b"),
    (StarterCheck::Realtime, r"realtime"),
    (StarterCheck::Listen, r"vibevoice|ultravox|qwen2.audio|audio.flamingo"),
    (
        StarterCheck::Transcribe,
        r"task:transcription|whisper|voxtral|parakeet|transcribe|\b(asr|stt|speech)\b",
    ),
    (
        StarterCheck::Look,
        r"takes:image|vl\d*\b|vlm|vision|llava|pixtral|idefics|molmo|omni|multimodal|minicpm.[vo]\b|gemma.4|qwen3\.[56]|ocr|ministral.3|kimi.k2\.[56]|gemma.3n?.e?(2|4|12|27)b|llama.4|mistral.small.3\.[12]|glm.4[.\d]*v",
    ),
    (StarterCheck::Listen, r"takes:audio"),
    (
        StarterCheck::Chat,
        r"instruct|chat|\bit\b|qwen3|qwq|gpt.oss|deepseek.[rv]|glm.4|phi.4|kimi|devstral|hermes",
    ),
];

const TOOL_CALL: &str = r#"[[chat]]
prompt = "What is the weather in Paris?"
tools = [{ name = "get_weather", description = "Gives the weather in a city.", parameters = { type = "object", properties = { city = { type = "string" } }, required = ["city"] } }]
tool_call = { name = "get_weather" }
max_tokens = 1024  # room for a model that thinks first"#;
const RERANK: &str = r#"

[[rerank]]
query = "What is the capital of France?"
documents = ["Cats purr.", "Paris is the capital of France.", "France is in Europe."]"#;

static PATTERNS: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(CLUES.map(|(_, pattern)| pattern)).expect("valid"));
static MEDIA_LIMIT: LazyLock<Regex> = pattern!(r"(image|audio)\W+(?:count\W+)?(\d+)");

impl StarterCheck {
    pub fn fitting(draft: &CaseDraft) -> Vec<Self> {
        let flags = ServeArgs([&draft.engine.command[..], &draft.args].concat());
        let has = |name: &str| flags.has(&[name]);
        let tool =
            if has("--enable-auto-tool-choice") { Self::CallTool } else { Self::RequireTool };
        match Self::for_model(draft) {
            first @ (Self::Rerank | Self::Classify | Self::Embed) => vec![first],
            first if !has("--tool-call-parser") => vec![first],
            Self::Complete => vec![Self::Chat, tool],
            first => vec![first, tool],
        }
    }

    fn for_model(draft: &CaseDraft) -> Self {
        let Some(model) = &draft.model else { return Self::ListModels };
        let args = ServeArgs(draft.args.clone());
        let names = format!("{model} {}", args.value(&["--served-model-name"]).unwrap_or_default());
        // Only the end of a path says anything about the model.
        let last_parts: Vec<&str> = names.rsplitn(3, '/').take(2).collect();
        let mut clues = last_parts.join(" ").to_lowercase().replace('_', "-");
        let mut ruled_out = Vec::new();
        for (name, values) in args.flags() {
            match name.as_str() {
                "--task" | "--runner" | "--convert" => {
                    clues += &format!(" task:{}", values.concat())
                }
                "--language-model-only" => ruled_out.extend([Self::Look, Self::Listen]),
                _ if name.starts_with("--limit-mm-per-prompt") => {
                    for limit in MEDIA_LIMIT.captures_iter(&format!("{name} {}", values.concat())) {
                        match (&limit[1], &limit[2]) {
                            ("image", "0") => ruled_out.push(Self::Look),
                            (_, "0") => ruled_out.push(Self::Listen),
                            (kind, _) => clues += &format!(" takes:{kind}"),
                        }
                    }
                }
                _ => {}
            }
        }
        let mut fitting = PATTERNS.matches(&clues).into_iter().map(|row| CLUES[row].0);
        let is_base = clues.split(['-', ' ']).any(|word| word == "base");
        // Every model that writes text can complete it, with or without a chat template.
        fitting
            .find(|it| !(ruled_out.contains(it) || (*it == Self::Chat && is_base)))
            .unwrap_or(Self::Complete)
    }

    pub fn needs_samples(self) -> bool {
        matches!(self, Self::Realtime | Self::Transcribe | Self::Listen | Self::Look)
    }

    /// Returns the check's table for a case. `clip` and `picture` are TOML strings.
    pub fn table(self, clip: &str, picture: &str) -> String {
        let request = |path: &str, body: &str, expected: &str| {
            format!(
                "[[request]]\npath = \"{path}\"\nbody = {{ model = \"{{model}}\", {body} }}\n{expected}"
            )
        };
        let speech = format!("audio = {clip}  # scored against the .txt beside it");
        match self {
            Self::Transcribe => {
                format!("[[transcribe]]\n{speech}\nlanguage = \"en\"\nmax_wer = 0.25")
            }
            Self::Realtime => format!("[[realtime]]\n{speech}\nmax_wer = 0.25"),
            Self::Listen => format!(
                "[[chat]]\nprompt = \"Transcribe this audio.\"\naudio = [{clip}]\ncontains = [\"young man\"]"
            ),
            Self::Look => format!(
                "[[chat]]\nprompt = \"What color is the circle?\"\nimages = [{picture}]\ncontains = [\"red\"]"
            ),
            Self::Chat => {
                "[[chat]]\nprompt = \"What is the capital of France?\"\ncontains = [\"Paris\"]\n\
                max_tokens = 512  # room for a model that thinks first"
                    .to_owned()
            }
            Self::Complete => request(
                "/v1/completions",
                "prompt = \"one, two, three, four,\", max_tokens = 8, temperature = 0",
                "contains = [\"five\"]",
            ),
            Self::CallTool => TOOL_CALL.to_owned(),
            Self::RequireTool => format!("{TOOL_CALL}\nbody = {{ tool_choice = \"required\" }}"),
            Self::Embed => "[[embed]]\ninputs = [\"A red circle.\", \"Cats purr.\"]".to_owned(),
            Self::Classify => {
                request("/classify", "input = \"A red circle.\"", "json = { \"data.0.index\" = 0 }")
            }
            Self::Rerank => {
                request(
                    "/v1/rerank",
                    "query = \"What is the capital of France?\", documents = [\"Cats purr.\", \"Paris is the capital of France.\"]",
                    "json = { \"results.0.index\" = 1 }",
                ) + RERANK
            }
            Self::ListModels => {
                "[[request]]\npath = \"/v1/models\"\njson = { \"data.0.object\" = \"model\" }"
                    .to_owned()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StarterCheck::*;
    use super::*;

    #[test]
    fn the_check_fits_the_model() {
        let table = [
            ("openai/whisper-large-v3", "", Transcribe),
            ("openai/whisper-base", "", Transcribe),
            ("Qwen/Qwen3-ASR-1.7B", "", Transcribe),
            ("/weights", "--served-model-name=speech", Transcribe),
            ("mistralai/Voxtral-Mini-4B-Realtime-2602", "", Realtime),
            ("microsoft/VibeVoice-ASR", "", Listen),
            ("/m", "--limit-mm-per-prompt audio=2", Listen),
            ("Qwen/Qwen2.5-VL-7B-Instruct", "", Look),
            ("OpenGVLab/InternVL3-8B", "", Look),
            ("google/gemma-3-27b-it", "", Look),
            ("/m", "--limit-mm-per-prompt.image 2", Look),
            ("google/gemma-3-27b-it", "--limit-mm-per-prompt {\"image\":0}", Chat),
            ("google/gemma-3-1b-it", "", Chat),
            ("/srv/speech/vllm/Llama-3.1-8B-Instruct", "", Chat),
            ("Qwen/Qwen3-0.6B-Base", "", Complete),
            ("facebook/opt-125m", "", Complete),
            ("Qwen/Qwen3-Embedding-0.6B", "", Embed),
            ("/m", "--runner pooling", Embed),
            ("BAAI/bge-reranker-v2-m3", "--runner pooling", Rerank),
            ("/m", "--task classify", Classify),
        ];
        for (model, args, expected) in table {
            let args = args.split_whitespace().map(str::to_owned).collect();
            let draft = CaseDraft { model: Some(model.to_owned()), args, ..CaseDraft::default() };
            assert_eq!(StarterCheck::fitting(&draft), [expected], "{model}");
        }
    }

    #[test]
    fn a_tool_parser_adds_a_tool_call() {
        let table = [
            ("o/own", "--enable-auto-tool-choice --tool-call-parser=hermes", [Chat, CallTool]),
            ("Qwen/Qwen3-VL-8B", "--tool_call_parser hermes", [Look, RequireTool]),
        ];
        for (model, args, expected) in table {
            let args = args.split_whitespace().map(str::to_owned).collect();
            let draft = CaseDraft { model: Some(model.to_owned()), args, ..CaseDraft::default() };
            assert_eq!(StarterCheck::fitting(&draft), expected, "{model}");
        }
    }
}
