//! Each row is what a server logged and answered, what its case expects, and the status it must get.

mod expected_errors;
mod failing;
mod gpu_boots;
mod nights;
mod probe_verdicts;
mod results;
mod scene;
mod snapshots;

use std::time::Duration;

use log::snapshot::Snapshot;
use log::{LogReader, Mark};
use model::Status::*;
use model::gpu::Gpu;
use model::support::secrets::Secrets;
use model::{
    BootPhase, Build, CapturedLog, CaseResult, CheckFailure, CheckResult, CheckRun, Expectations,
    ExpectedError, MachineFault, NewWarnings, NotRun, Observation, ServerExit, ServerFailure,
    ServerRun, Status,
};

use self::scene::*;
use super::*;

const CUDA: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";
const STALLED: ServerFailure = ServerFailure::Stalled {
    limit: Duration::from_secs(9),
    phase: BootPhase::Compiling,
    is_building_kernel: false,
};

#[track_caller]
fn assert_rows<const ROWS: usize>(rows: [(&str, Scene, Status, &str); ROWS]) {
    for (name, scene, status, reason) in rows {
        let CaseResult { status: found, reason: said, faults, .. } = scene.judge().result;
        assert!(
            found == status && said.contains(reason),
            "{name} is {found:?}: {said}\n{faults:#?}"
        );
        assert_eq!(
            has_failures(&scene.observe()),
            matches!(status, Failed | Error | KnownFailure) || !faults.is_empty(),
            "{name}"
        );
    }
}

fn not_checked(scene: &Scene) -> Vec<String> {
    model::not_checked(&scene.judge().result.claims).map(|claim| claim.name.clone()).collect()
}
