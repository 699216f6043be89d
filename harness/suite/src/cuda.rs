//! Which CUDA builds each vLLM release has. A variant is a name such as `cu129`.

use pep440_rs::Version;

/// From this release on, PyPI's wheel and the plain image tag are built for CUDA 13.
const FIRST_ON_CUDA_13: [u64; 2] = [0, 20];
/// From this release on, nothing is built for CUDA 12.
const FIRST_WITHOUT_CUDA_12: [u64; 2] = [0, 33];

/// Returns the CUDA major version of a variant, or `None` for a word such as `cpu` or `auto`.
pub fn major(variant: &str) -> Option<u32> {
    Some(variant.strip_prefix("cu")?.parse::<u32>().ok()? / 10)
}

/// Returns the CUDA major version of the release's wheel on PyPI.
pub fn default_major(version: &Version) -> u32 {
    if version.release()[..] >= FIRST_ON_CUDA_13[..] { 13 } else { 12 }
}

/// Returns true if vLLM had stopped building `variant` by this release.
pub fn is_retired(variant: &str, version: &Version) -> bool {
    major(variant) == Some(12) && version.release()[..] >= FIRST_WITHOUT_CUDA_12[..]
}

/// Returns true if `variant` is the release's main build, whose image tag names no variant.
pub fn is_default(variant: &str, version: &Version) -> bool {
    match default_major(version) {
        12 => variant == "cu129",
        _ => variant == "cu130" || variant == "cu132",
    }
}
