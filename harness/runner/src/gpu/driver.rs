//! Tells whether this machine's driver can run an image's CUDA.

use model::gpu::{Gpu, name_matches};
use suite::gpu::{DottedRange, dotted};

use super::inventory::Inventory;

/// The first driver branch for each CUDA release, from NVIDIA's release notes.
const FIRST_DRIVERS: [([u32; 2], u32); 10] = [
    ([11, 0], 450),
    ([12, 0], 525),
    ([12, 1], 530),
    ([12, 4], 550),
    ([12, 6], 560),
    ([12, 8], 570),
    ([12, 9], 575),
    ([13, 0], 580),
    ([13, 1], 590),
    ([13, 2], 595),
];

/// Says why an image surely cannot run on `gpu`, and how to fix that.
///
/// `require_cuda` is the image's `NVIDIA_REQUIRE_CUDA`, which the container toolkit enforces, and
/// `cuda_version` its `CUDA_VERSION`. Without the first, any driver of the same CUDA major will do.
pub fn driver_problem(
    inventory: &Inventory,
    gpu: &Gpu,
    require_cuda: Option<&str>,
    cuda_version: Option<&str>,
) -> Option<String> {
    let (major, minor) = inventory.cuda()?;
    let needed = match require_cuda.map(str::trim).filter(|rule| !rule.is_empty()) {
        Some(rule) => {
            let may_hold = |all: &str| all.split(',').all(|term| may_hold(term, inventory, gpu));
            if rule.split_whitespace().any(may_hold) {
                return None;
            }
            let least = rule.split([' ', ',']).find_map(|term| term.strip_prefix("cuda>="));
            least.and_then(dotted).filter(|least| least[..] > [major, minor][..])?
        }
        None => vec![Some(dotted(cuda_version?)?[0]).filter(|image| *image > major)?, 0],
    };
    let release = [needed[0], needed.get(1).copied().unwrap_or(0)];
    let upgrade = match FIRST_DRIVERS.iter().find(|(cuda, _)| *cuda == release) {
        Some((_, branch)) => format!("upgrade the driver to {branch} or newer"),
        None => "upgrade the driver".to_owned(),
    };
    // Most CUDA programs run on any driver of their major version, but the toolkit refuses them.
    let waiver = if release[0] == major {
        "; to try it on this driver, set NVIDIA_DISABLE_REQUIRE = \"1\" in the case's `env`"
    } else if name_matches("GeForce", &gpu.name) {
        ""
    } else {
        "; on a data-centre GPU, recent vLLM images can try this driver with \
         VLLM_ENABLE_CUDA_COMPATIBILITY = \"1\" in the case's `env`"
    };
    Some(format!(
        "the image needs CUDA {}.{}, but driver {} supports only CUDA {major}.{minor} on {}; \
         {upgrade}, or use an image built for CUDA {major}.{minor} or older{waiver}",
        release[0],
        release[1],
        inventory.driver().unwrap_or("(version unknown)"),
        gpu.name,
    ))
}

/// Returns false only if the term is known not to hold.
fn may_hold(term: &str, inventory: &Inventory, gpu: &Gpu) -> bool {
    let (key, bound) = term.split_at(term.find(['<', '>', '=', '!']).unwrap_or(0));
    let version = match (key, bound.strip_prefix('=')) {
        // The name tells a GeForce from the rest, but not the other brands from each other.
        ("brand", Some(brand)) => {
            return brand.starts_with("geforce") == name_matches("GeForce", &gpu.name);
        }
        ("cuda", _) => inventory.cuda().map(|(major, minor)| vec![major, minor]),
        ("driver", _) => inventory.driver().and_then(dotted),
        _ => None,
    };
    DottedRange::parse(bound).zip(version).is_none_or(|(range, version)| range.admits(&version))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str = "cuda>=13.0 brand=tesla,driver>=535,driver<536 \
        brand=nvidia,driver>=570,driver<571";

    #[test]
    fn only_an_image_that_surely_cannot_run_is_refused() {
        let (geforce, h200) = ("NVIDIA GeForce RTX 5090", "NVIDIA H200");
        let table = [
            (geforce, "580.65.06", (13, 0), Some(RULE), "13.0.1", false),
            (geforce, "570.133.20", (12, 8), Some(RULE), "13.0.1", true),
            (h200, "570.133.20", (12, 8), Some(RULE), "13.0.1", false),
            (h200, "560.28.03", (12, 6), Some(RULE), "13.0.1", true),
            (h200, "560.28.03", (12, 6), Some("cuda>=13.0 novelty>=2"), "13.0.1", false),
            (h200, "550.54.14", (12, 4), None, "12.9.1", false),
            (h200, "550.54.14", (12, 4), Some(""), "13.2.1", true),
            (h200, "550.54.14", (12, 4), None, "unknown", false),
        ];
        for (name, driver, cuda, rule, image, refused) in table {
            let inventory = Inventory::sample(Vec::new(), driver, cuda);
            let problem = driver_problem(&inventory, &Gpu::sample(0, name), rule, Some(image));
            assert_eq!(problem.is_some(), refused, "{name}, {driver}, {rule:?}");
            assert!(problem.is_none_or(|text| text.contains("upgrade the driver to 580 or newer")));
        }
    }

    #[test]
    fn a_refusal_names_the_waiver_that_could_work() {
        let refusal = |name, driver, cuda| {
            let inventory = Inventory::sample(Vec::new(), driver, cuda);
            driver_problem(&inventory, &Gpu::sample(0, name), Some("cuda>=13.2"), None).unwrap()
        };
        let geforce = "NVIDIA GeForce RTX 5090";
        assert!(refusal(geforce, "580.65.06", (13, 0)).contains("NVIDIA_DISABLE_REQUIRE"));
        assert!(refusal(geforce, "570.133.20", (12, 8)).ends_with("CUDA 12.8 or older"));
        let on_h200 = refusal("NVIDIA H200", "570.133.20", (12, 8));
        assert!(on_h200.contains("VLLM_ENABLE_CUDA_COMPATIBILITY"));
    }
}
