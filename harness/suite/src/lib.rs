//! A suite: a folder of case files, read and checked before anything boots.

mod api_key;
mod args;
mod case;
pub mod checks;
mod choice;
mod contradictions;
mod cuda;
mod diagnostic;
mod engine;
mod engine_table;
mod expand;
mod file;
pub mod gpu;
mod headers;
mod load_table;
mod merge;
mod parse;
mod read;
mod secrets;
mod select;
mod values;
mod variant;

pub use args::ServeArgs;
pub use case::{Case, Check, Timeouts};
pub use checks::CheckSpec;
pub use choice::{EngineChoice, split_reference};
pub use diagnostic::{Diagnostic, Diagnostics, Span};
pub use engine::{AsOf, Engine, Image, ImageSource, Install, Kind, Mount, Package};
pub use expand::{closing_brace, is_variable_name};
pub use file::{KubernetesTable, SlurmTable, SourceTable};
pub use gpu::GpuNeed;
pub use headers::Headers;
pub use load_table::{Load, LoadApi, LoadLimits};
pub use read::{
    APPROVALS_FILE, NEVER_CASES, SUITE_FILE, Suite, SuiteTexts, case_files, kubernetes_settings,
    load, require_folder,
};
pub use select::{Selection, WHICH_CASES};
pub use values::{OneOrMany, Scalars, TextOr, parse_period};
pub use variant::Variant;

/// Returns the JSON Schema of a case file or of `warmcheck.toml`, in the draft that editors know
/// best.
pub fn json_schema(of_settings: bool) -> serde_json::Value {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    if of_settings {
        generator.into_root_schema_for::<file::SuiteFile>().to_value()
    } else {
        generator.into_root_schema_for::<file::CaseFile>().to_value()
    }
}
