//! Which hardware a case needs. `[[when]]` is applied first, since it can change the number of GPUs.

use model::gpu::name_matches;
use pep440_rs::Version;
use suite::{Case, GpuNeed, Kind};

use crate::gpu::{Demand, GpuOption, Inventory};

/// Returns the case as it runs on this vLLM version and on the GPU of this name, or on none.
pub fn on_gpu(case: &Case, version: Option<&Version>, gpu_name: Option<&str>) -> Case {
    case.on(version, |model| gpu_name.is_some_and(|name| name_matches(model, name)))
}

fn gpu_need(case: &Case) -> Option<&GpuNeed> {
    if is_remote(case) { None } else { case.gpu.as_ref() }
}

/// Returns true if the case's server is running already, and so needs no hardware.
pub fn is_remote(case: &Case) -> bool {
    matches!(case.engine.kind, Kind::Remote { .. })
}

/// Returns the ways in which this machine can serve the case, or what the case needs and what is
/// here. The list is empty for a case that needs no GPU.
pub fn gpu_options(
    case: &Case,
    version: Option<&Version>,
    inventory: &Inventory,
) -> Result<Vec<GpuOption>, String> {
    let Some(need) = gpu_need(case) else { return Ok(Vec::new()) };
    let mut options = Vec::new();
    let mut wanted = on_gpu(case, version, None).gpu_count();
    for gpus in inventory.suitable(need) {
        let resolved = on_gpu(case, version, Some(&gpus[0].name));
        wanted = resolved.gpu_count();
        let count = wanted as usize;
        if gpus.len() >= count {
            let utilization = resolved.all_flags().utilization(version);
            options.push(GpuOption { gpus, count, utilization });
        }
    }
    if options.is_empty() {
        let need = GpuNeed { count: Some(wanted), ..need.clone() };
        return Err(format!("needs {need}; here: {}", inventory.describe()));
    }
    Ok(options)
}

/// Returns each form that the case can take while vLLM's version is unknown: with no `[[when]]` that
/// names a version, and with each of them.
fn for_any_version(case: &Case) -> Vec<Case> {
    let mut forms = vec![case.clone()];
    for (at, _) in case.when.iter().enumerate().filter(|(_, when)| when.vllm.is_some()) {
        let mut form = case.clone();
        form.when[at].vllm = None;
        forms.push(form);
    }
    forms
}

/// Returns why this machine cannot run the case on any version of vLLM, if it cannot.
pub fn skip_reason(case: &Case, inventory: &Inventory) -> Option<String> {
    let reason = gpu_options(case, None, inventory).err()?;
    let fits = |form: &Case| gpu_options(form, None, inventory).is_ok();
    (!for_any_version(case).iter().any(fits)).then_some(reason)
}

/// Returns how many GPUs the case needs of the kind that `is_model` accepts. If the version is
/// unknown, that is the most that any version needs.
pub fn max_gpus(case: &Case, version: Option<&Version>, is_model: impl Fn(&str) -> bool) -> u32 {
    let forms = if version.is_some() { vec![case.clone()] } else { for_any_version(case) };
    let needing = forms.iter().filter(|form| gpu_need(form).is_some());
    needing.map(|form| form.on(version, &is_model).gpu_count()).max().unwrap_or(0)
}

/// Returns one request for hardware that fits every side of a job, each given with its options.
/// Returns `None` if no server runs on this machine.
pub fn demand(sides: &[(&Case, &[GpuOption])]) -> Result<Option<Demand>, String> {
    let mut on_gpus = sides.iter().map(|(_, options)| *options).filter(|it| !it.is_empty());
    let Some(first) = on_gpus.next() else {
        let runs_here = sides.iter().any(|(case, _)| !is_remote(case));
        return Ok(runs_here.then_some(Demand::CpuSlot));
    };
    let mut shared = first.to_vec();
    for options in on_gpus {
        shared.retain_mut(|ours| {
            let Some(theirs) = options.iter().find(|it| it.gpus == ours.gpus) else { return false };
            ours.count = ours.count.max(theirs.count);
            ours.utilization = ours.utilization.max(theirs.utilization);
            true
        });
    }
    if shared.is_empty() {
        return Err("no kind of GPU here fits both engines".to_owned());
    }
    Ok(Some(Demand::Gpus(shared)))
}
