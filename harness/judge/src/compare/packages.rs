//! What moved underneath a build, the likely suspects first.

use std::collections::BTreeSet;

use model::{Build, Fault, PackageChange, PackageRole};

/// Import names that are not the start of their distribution's name.
const DISTRIBUTIONS: [(&str, &str); 14] = [
    ("attr", "attrs"),
    ("cpuinfo", "py-cpuinfo"),
    ("cutlass", "nvidia-cutlass-dsl"),
    ("cv2", "opencv-python"),
    ("google", "protobuf"),
    ("grpc", "grpcio"),
    ("jwt", "pyjwt"),
    ("multipart", "python-multipart"),
    ("pil", "pillow"),
    ("pkg-resources", "setuptools"),
    ("pynvml", "nvidia-ml-py"),
    ("sklearn", "scikit-learn"),
    ("yaml", "pyyaml"),
    ("zmq", "pyzmq"),
];

/// What vLLM leans on hardest, by the start of the name, the likeliest culprit first.
const CORE: [&str; 17] = [
    "torch",
    "transformers",
    "tokenizers",
    "triton",
    "flashinfer",
    "flash-attn",
    "vllm-flash-attn",
    "xformers",
    "deep-gemm",
    "torchaudio",
    "torchvision",
    "intel-extension-for-pytorch",
    "nvidia-nccl",
    "nvidia-cublas",
    "nvidia-cudnn",
    "nvidia-cuda-runtime",
    "nvidia-cutlass-dsl",
];

/// These are in the traceback of every request, whatever went wrong inside it.
const WEB_STACK: [&str; 6] =
    ["uvicorn", "uvloop", "starlette", "fastapi", "anyio", "prometheus_fastapi_instrumentator"];

/// Empty when either side's packages are unknown: no list is not the same as no packages.
pub fn package_diff(old: &Build, new: &Build, faults: &[Fault]) -> Vec<PackageChange> {
    if old.packages.is_empty() || new.packages.is_empty() {
        return Vec::new();
    }
    let names: BTreeSet<&str> =
        old.packages.keys().chain(new.packages.keys()).map(String::as_str).collect();
    let implicated: Vec<String> = faults.iter().flat_map(imports).map(distribution).collect();
    // A variant such as `flashinfer-python` stands in only when no package has the very name.
    let goes_by = |name: &str, stem: &str| match name.strip_prefix(stem) {
        Some("") => true,
        Some(rest) => rest.starts_with('-') && !names.contains(stem),
        None => false,
    };
    let suspicion = |name: &str| {
        if name == "vllm" {
            (PackageRole::Subject, 0)
        } else if let Some(depth) = implicated.iter().position(|stem| goes_by(name, stem)) {
            (PackageRole::InTraceback, depth)
        } else if let Some(rank) = CORE.iter().position(|stem| goes_by(name, stem)) {
            (PackageRole::Core, rank)
        } else {
            (PackageRole::Other, 0)
        }
    };
    let mut changes: Vec<PackageChange> = names
        .iter()
        .map(|&name| PackageChange {
            name: name.to_owned(),
            old: old.packages.get(name).cloned(),
            new: new.packages.get(name).cloned(),
            role: suspicion(name).0,
        })
        .filter(|change| change.old != change.new)
        .collect();
    // A package that came or went is likelier to matter than a new release of one.
    changes.sort_by_cached_key(|it| (suspicion(&it.name), it.old.is_some() && it.new.is_some()));
    changes
}

/// The packages in a fault's traceback, after the one that could not be imported, which has no frame.
fn imports(fault: &Fault) -> impl Iterator<Item = &str> {
    let missing = fault
        .message
        .split_once("No module named '")
        .and_then(|(_, rest)| rest.split(['\'', '.']).next());
    let vllm = fault.packages.iter().position(|name| name == "vllm").unwrap_or(usize::MAX);
    let only_called_vllm = move |depth, name: &str| depth > vllm && WEB_STACK.contains(&name);
    let frames = fault.packages.iter().map(String::as_str).enumerate();
    let suspects = frames.filter(move |(depth, name)| !only_called_vllm(*depth, name));
    missing.into_iter().chain(suspects.map(|(_, name)| name))
}

fn distribution(import: &str) -> String {
    let name = import.to_lowercase().replace(['_', '.'], "-");
    DISTRIBUTIONS.iter().find(|(from, _)| *from == name).map_or(name, |(_, to)| (*to).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_web_stack_is_a_suspect_only_below_vllm() {
        let suspects = |packages: [&str; 3]| {
            let fault = Fault { packages: packages.map(String::from).into(), ..Fault::default() };
            imports(&fault).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(suspects(["vllm", "ray", "fastapi"]), "vllm ray");
        assert_eq!(suspects(["fastapi", "vllm", "uvicorn"]), "fastapi vllm");
    }
}
