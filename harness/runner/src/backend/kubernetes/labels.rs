//! What a node's labels say of its GPUs. Pure.

use serde_json::Value;

use super::settings::ClusterSettings;

/// NVIDIA's GPU Feature Discovery sets this.
pub const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";
const GKE_LABEL: &str = "cloud.google.com/gke-accelerator";
/// These name a node's GPU. The last three are Karpenter's on AWS, and CoreWeave's.
const PRODUCT_LABELS: [&str; 5] = [
    PRODUCT_LABEL,
    GKE_LABEL,
    "karpenter.k8s.aws/instance-gpu-name",
    "gpu.nvidia.com/model",
    "gpu.nvidia.com/class",
];
const GKE_SHARING_LABELS: [&str; 2] =
    ["cloud.google.com/gke-gpu-partition-size", "cloud.google.com/gke-gpu-sharing-strategy"];

pub fn label<'a>(node: &'a Value, name: &str) -> Option<&'a str> {
    node["metadata"]["labels"][name].as_str()
}

/// Returns the label that names the node's GPU, and its value. One that `products` names comes first.
pub fn product<'a>(settings: &'a ClusterSettings, node: &'a Value) -> Option<(&'a str, &'a str)> {
    let names = settings.labels.values().map(String::as_str).chain(PRODUCT_LABELS);
    let labels = names.filter_map(|name| Some((name, label(node, name)?)));
    labels.min_by_key(|(_, value)| !settings.names_product(value))
}

/// Returns the label that has this value of `products`, where no node shows it.
pub fn label_for<'a>(settings: &'a ClusterSettings, product: &str) -> &'a str {
    // GKE writes `nvidia-l4`, where NVIDIA writes `NVIDIA-L4`.
    let usual = if product.starts_with("nvidia-") { GKE_LABEL } else { PRODUCT_LABEL };
    settings.labels.get(product).map_or(usual, String::as_str)
}

/// Returns true if a Pod on this node gets a MIG slice or a share of a GPU in place of a whole one.
pub fn is_shared(node: &Value) -> bool {
    let product = label(node, PRODUCT_LABEL).unwrap_or_default();
    let replicas = label(node, "nvidia.com/gpu.replicas").and_then(|it| it.parse::<u32>().ok());
    product.contains("-MIG-")
        || product.ends_with("-SHARED")
        || replicas > Some(1)
        || GKE_SHARING_LABELS.iter().any(|name| label(node, name).is_some())
}
