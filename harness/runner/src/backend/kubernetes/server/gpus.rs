//! Checks that the GPUs which a Pod really got suit its case. Pure.

use anyhow::{Result, bail};
use model::gpu::{Gpu, name_matches};
use suite::GpuNeed;

use crate::backend::kubernetes::labels::PRODUCT_LABEL;
use crate::backend::kubernetes::offers::UNKNOWN_GPU;
use crate::backend::launch::Launch;
use crate::gpu::fits;

/// Returns the Pod's GPUs as `nvidia-smi` lists them in `listing`, or else as the node's label says,
/// and a remark if something about them stays unknown.
pub fn identify(launch: &Launch, listing: &str) -> Result<(Vec<Gpu>, Option<String>)> {
    let (Some(need), Some(expected)) = (&launch.case.gpu, launch.gpus.first()) else {
        return Ok((Vec::new(), None));
    };
    let mut named = launch.case.when.iter().flat_map(|when| when.gpu.iter());
    // A privileged Pod sees all of its node's GPUs.
    let wanted = launch.gpus.len();
    let listed: Vec<(Gpu, &str)> = listing.lines().filter_map(parse).take(wanted).collect();
    let Some((first, driver)) = listed.first() else {
        if expected.name == UNKNOWN_GPU && named.next().is_some() {
            bail!(
                "[[when]] needs the GPU's model, but neither the node's labels nor nvidia-smi give it; name it in [kubernetes] products"
            );
        }
        return Ok((launch.gpus.to_vec(), remark_on_unverified(need, expected)));
    };
    if listed.len() < wanted {
        bail!(
            "the Pod asked for {wanted} GPUs and got {}; check that the node does not share its GPUs",
            listed.len()
        );
    }
    if !fits(first, Some(driver), need) {
        bail!(
            "the case needs {need}, but the Pod got {} with driver {driver}; check [gpu] models and [kubernetes] products",
            first.kind()
        );
    }
    if let Some(model) =
        named.find(|model| name_matches(model, &first.name) != name_matches(model, &expected.name))
    {
        bail!(
            "the Pod got {}, but was set up for {}; give the {PRODUCT_LABEL} of {model} in [kubernetes] products",
            first.name,
            expected.name
        );
    }
    Ok((listed.into_iter().map(|(gpu, _)| gpu).collect(), None))
}

fn remark_on_unverified(need: &GpuNeed, gpu: &Gpu) -> Option<String> {
    if gpu.name == UNKNOWN_GPU {
        return Some("neither the cluster nor nvidia-smi told the GPU's model; give it in [kubernetes] products".to_owned());
    }
    let is_unverified = need.memory.is_some() && gpu.memory.is_none()
        || need.capability.is_some() && gpu.capability.is_none()
        || need.driver.is_some();
    is_unverified.then(|| {
        format!("nvidia-smi did not run in the Pod, so it was not confirmed to have {need}")
    })
}

/// Reads a line such as `NVIDIA L4, GPU-5fd4, 23034, 8.9, 570.86.15`, and returns the driver too.
fn parse(line: &str) -> Option<(Gpu, &str)> {
    let [name, uuid, mebibytes, capability, driver] = line.split(", ").collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let capability = capability.split_once('.');
    let capability =
        capability.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    let memory = mebibytes.parse::<u32>().ok().map(|mebibytes| u64::from(mebibytes) << 20);
    Some((Gpu { uuid: uuid.to_owned(), memory, capability, ..Gpu::named(name.to_owned()) }, driver))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_figure_that_the_driver_does_not_know_stays_unknown() {
        let (gpu, driver) = super::parse("NVIDIA GB10, GPU-5fd4, [N/A], 12.1, 580.95.05").unwrap();
        assert_eq!((gpu.memory, gpu.capability, driver), (None, Some((12, 1)), "580.95.05"));
        assert!(super::parse("No devices were found").is_none());
    }
}
