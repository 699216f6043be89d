//! The GPUs that a cluster offers, and which of them could serve a case. Pure.

use model::gpu::{Gpu, name_matches};
use model::{MachineFault, NotRun};
use pep440_rs::Version;
use serde_json::Value;
use suite::{Case, GpuNeed};

use super::json::text;
use super::labels::{self, PRODUCT_LABEL};
use super::settings::ClusterSettings;
use crate::gpu::{GpuOption, fits};
use crate::plan;

pub const GPU_RESOURCE: &str = "nvidia.com/gpu";
/// The GPU's name until the Pod reports the real one.
pub const UNKNOWN_GPU: &str = "unknown GPU";

/// The GPUs of one kind of node.
#[derive(Debug, Clone, PartialEq)]
struct Offer {
    /// The value of the label that names the GPU, if the node has one.
    product: Option<String>,
    label: String,
    gpu: Gpu,
    /// `None` if no such node has been seen, and so only the scheduler can tell.
    count: Option<u32>,
    driver: Option<String>,
}

/// The nodes that a Pod asks for.
pub struct NodeChoice<'a> {
    pub label: &'a str,
    pub product: &'a str,
    /// These nodes have that label too, but no whole GPU to give.
    pub shared: Vec<&'a str>,
}

pub struct Offers {
    offers: Vec<Offer>,
    /// The nodes that are left out since they split or share their GPUs, each by its name.
    shared: Vec<(String, Offer)>,
    sees_nodes: bool,
    /// True if there are nodes with GPUs, and the template's `nodeSelector` matches none of them.
    selects_no_gpu: bool,
    settings: ClusterSettings,
}

impl Offers {
    /// `nodes` is `None` if the account may not read them.
    pub fn new(settings: &ClusterSettings, nodes: Option<&[Value]>) -> Self {
        let (mut offers, mut shared) = (Vec::<Offer>::new(), Vec::new());
        let selected = nodes.unwrap_or_default().iter().filter(|node| is_selected(settings, node));
        let (parts, whole): (Vec<_>, Vec<_>) = selected.partition(|node| labels::is_shared(node));
        for offer in whole.into_iter().filter_map(|node| offer_of(settings, node)) {
            if !offers.contains(&offer) {
                offers.push(offer);
            }
        }
        let whole_products: Vec<_> = offers.iter().map(|offer| offer.product.clone()).collect();
        for node in parts {
            let Some(offer) = offer_of(settings, node) else { continue };
            let is_wanted = offer.product.as_ref().is_some_and(|it| settings.names_product(it))
                && !whole_products.contains(&offer.product);
            if !is_wanted {
                shared.push((text(&node["metadata"]["name"]).to_owned(), offer));
            } else if !offers.contains(&offer) {
                offers.push(offer);
            }
        }
        let selects_no_gpu = offers.is_empty()
            && shared.is_empty()
            && nodes.unwrap_or_default().iter().any(|node| offer_of(settings, node).is_some());
        // Snapshots are kept for each GPU model, so a case that names none must always get the same one.
        offers.sort_by_key(|offer: &Offer| (offer.product.is_none(), offer.product.clone()));
        // An autoscaler may add a node that is not there now.
        for product in settings.products.values() {
            if !offers.iter().any(|offer| offer.product.as_ref() == Some(product)) {
                offers.push(offer_without_node(settings, Some(product)));
            }
        }
        if nodes.is_none() && offers.is_empty() {
            offers.push(offer_without_node(settings, None));
        }
        Self {
            offers,
            shared,
            sees_nodes: nodes.is_some(),
            selects_no_gpu,
            settings: settings.clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.offers.is_empty() && self.shared.is_empty()
    }

    /// Returns the value of the nodes' label for `gpu`, which is one of [`Self::options`].
    pub fn product_of(&self, gpu: &Gpu) -> Option<&str> {
        self.offers.iter().find(|offer| offer.gpu == *gpu)?.product.as_deref()
    }

    /// Returns the nodes that have `gpu`, which is one of [`Self::options`], unless any node will do.
    pub fn nodes_with(&self, gpu: &Gpu) -> Option<NodeChoice<'_>> {
        let Offer { label, product, .. } = self.offers.iter().find(|offer| offer.gpu == *gpu)?;
        let alike = self.shared.iter().filter(|(_, offer)| offer.product == *product);
        let shared = alike.map(|(node, _)| node.as_str()).collect();
        Some(NodeChoice { label, product: product.as_deref()?, shared })
    }

    /// Returns true if a node was seen to have `gpu`, which is one of [`Self::options`].
    pub fn was_seen(&self, gpu: &Gpu) -> bool {
        self.offers.iter().any(|offer| offer.gpu == *gpu && offer.count.is_some())
    }

    /// The scheduler found no node with `product`. Returns why the settings may be at fault, if they may.
    pub fn why_not_to_skip(&self, need: &GpuNeed, product: Option<&str>) -> Option<String> {
        let options = self.options_for(need, |_| 1).ok()?;
        if !self.sees_nodes && options.len() > 1 {
            return Some(format!(
                "the case could also run on {}; name the cluster's model with --kubernetes-gpu, \
                 or keep only its models in [kubernetes] products",
                options[1].gpus[0].name
            ));
        }
        let mut products = self.settings.products.iter();
        let (model, _) = products.find(|(_, label)| Some(label.as_str()) == product)?;
        let mut seen = self.offers.iter().filter(|offer| offer.count.is_some());
        let label = seen.find(|offer| name_matches(model, &offer.gpu.name))?.product.as_ref()?;
        Some(format!("the nodes with {model} are labelled {label}; correct [kubernetes] products"))
    }

    /// Returns the kinds of GPU that could serve the case, the best first, each with one GPU as
    /// its example. The case is skipped only if it is known that there is none.
    pub fn options(
        &self,
        case: &Case,
        version: Option<&Version>,
    ) -> Result<Vec<GpuOption>, NotRun> {
        let Some(need) = &case.gpu else { return Ok(Vec::new()) };
        let count_on = |gpu: Option<&str>| plan::on_gpu(case, version, gpu).gpu_count();
        self.options_for(need, count_on)
    }

    fn options_for(
        &self,
        need: &GpuNeed,
        count_on: impl Fn(Option<&str>) -> u32,
    ) -> Result<Vec<GpuOption>, NotRun> {
        let only = self.settings.only_gpu.as_ref();
        let any_model = GpuNeed { models: Vec::new(), ..need.clone() };
        let mut ranked = Vec::new();
        for offer in &self.offers {
            let count = count_on(Some(&offer.gpu.name));
            let rank = need.models.iter().position(|model| self.is_model(model, offer));
            if (rank.is_some() || need.models.is_empty())
                && only.is_none_or(|model| self.is_model(model, offer))
                && offer.count.is_none_or(|available| available >= count)
                && fits(&offer.gpu, offer.driver.as_deref(), &any_model)
            {
                let gpus = vec![offer.gpu.clone()];
                let option = GpuOption { gpus, count: count as usize, utilization: 0.0 };
                ranked.push(((offer.count.is_none(), rank), option));
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        if !ranked.is_empty() {
            return Ok(ranked.into_iter().map(|(_, option)| option).collect());
        }
        let has_unlabelled_nodes = self.offers.iter().any(|offer| offer.product.is_none());
        let wanted = only.map_or(&need.models[..], std::slice::from_ref);
        let unplaced = wanted
            .iter()
            .find(|model| !self.offers.iter().any(|offer| self.is_model(model, offer)));
        let fault = match unplaced {
            _ if self.selects_no_gpu => {
                "the template's nodeSelector matches none of the nodes with GPUs; correct it".into()
            }
            Some(model) if !self.sees_nodes => format!(
                "cannot tell which nodes have {model}, since this account may not list nodes; \
                 give their {PRODUCT_LABEL} in [kubernetes] products"
            ),
            Some(model) if has_unlabelled_nodes => format!(
                "cannot tell which nodes have {model}, since some lack the label {PRODUCT_LABEL}; \
                 label them, as NVIDIA's GPU Operator does"
            ),
            _ => {
                let need = GpuNeed { count: Some(count_on(None)), ..need.clone() };
                let limit = only.map(|model| format!(", and --kubernetes-gpu is {model}"));
                let offered = self.describe() + &limit.unwrap_or_default();
                return Err(NotRun::Skipped(format!("needs {need}; the cluster has {offered}")));
            }
        };
        Err(MachineFault(fault).into())
    }

    fn is_model(&self, model: &str, offer: &Offer) -> bool {
        let mut products = self.settings.products.iter();
        match products.find(|(ours, _)| name_matches(model, ours) && name_matches(ours, model)) {
            Some((_, product)) => offer.product.as_ref() == Some(product),
            None => offer.product.is_some() && name_matches(model, &offer.gpu.name),
        }
    }

    /// Returns a text such as `8 x NVIDIA H200, 1 x NVIDIA L4`, with the GPUs of one node.
    pub fn describe(&self) -> String {
        let mut kinds = Vec::new();
        for Offer { product, gpu, count, .. } in &self.offers {
            kinds.push(match (count, product) {
                (Some(count), _) => format!("{count} x {}", gpu.kind()),
                (None, Some(_)) => format!("{} (by `products`)", gpu.name),
                (None, None) => "nodes that this account may not list".to_owned(),
            });
        }
        for (_, offer) in &self.shared {
            kinds.push(format!("parts of {} (used only if `products` names them)", offer.gpu.name));
        }
        kinds.dedup();
        if kinds.is_empty() { "no GPU".to_owned() } else { kinds.join(", ") }
    }
}

fn is_selected(settings: &ClusterSettings, node: &Value) -> bool {
    let mut wanted =
        settings.template.pod["spec"]["nodeSelector"].as_object().into_iter().flatten();
    wanted.all(|(label, value)| node["metadata"]["labels"][label] == *value)
}

/// Only NVIDIA's GPU Feature Discovery tells more than a GPU's name.
fn offer_of(settings: &ClusterSettings, node: &Value) -> Option<Offer> {
    let label = |name: &str| labels::label(node, name);
    let number = |name: &str| label(name)?.parse::<u32>().ok();
    let (product_label, product) = labels::product(settings, node).unzip();
    let capacity = text(&node["status"]["capacity"][GPU_RESOURCE]).parse::<u32>().ok();
    // A node whose device plugin is down still has its GPUs. Its cases must not be skipped.
    let count = capacity.max(number("nvidia.com/gpu.count")).filter(|count| *count > 0);
    if count.is_none() && product.is_none() {
        return None;
    }
    let mut offer = offer_without_node(settings, product);
    product_label.unwrap_or(PRODUCT_LABEL).clone_into(&mut offer.label);
    offer.count = count;
    offer.driver = label("nvidia.com/cuda.driver-version.full").map(str::to_owned);
    offer.gpu.memory = number("nvidia.com/gpu.memory").map(|mebibytes| u64::from(mebibytes) << 20);
    offer.gpu.capability =
        number("nvidia.com/gpu.compute.major").zip(number("nvidia.com/gpu.compute.minor"));
    Some(offer)
}

fn offer_without_node(settings: &ClusterSettings, product: Option<&str>) -> Offer {
    // NVIDIA's label is the driver's name for the GPU, with hyphens for its spaces.
    let mut name = product.map_or(UNKNOWN_GPU.to_owned(), |product| product.replace('-', " "));
    for (model, theirs) in &settings.products {
        if product == Some(theirs) && !name_matches(model, &name) {
            name = model.clone();
        }
    }
    let label = labels::label_for(settings, product.unwrap_or_default()).to_owned();
    Offer {
        product: product.map(str::to_owned),
        label,
        gpu: Gpu::named(name),
        count: None,
        driver: None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(product: Option<&str>, count: u32, mebibytes: u32) -> Value {
        json!({
            "metadata": { "labels": { PRODUCT_LABEL: product, "nvidia.com/gpu.memory": mebibytes.to_string() } },
            "status": { "capacity": { GPU_RESOURCE: count.to_string() } },
        })
    }

    fn choice(offers: &Offers, need: &str) -> String {
        let need: GpuNeed = toml::from_str(need).unwrap();
        match offers.options_for(&need, |_| need.count.unwrap_or(1)) {
            Ok(options) => {
                let gpu = &options[0].gpus[0];
                format!("{} as {}", gpu.name, offers.product_of(gpu).unwrap_or("any"))
            }
            Err(NotRun::Skipped(why)) => format!("skipped: {why}"),
            Err(fault) => format!("error: {fault}"),
        }
    }

    #[test]
    fn the_nodes_decide_where_they_can_be_read() {
        let nodes = [
            node(Some("NVIDIA-L40S"), 1, 46068),
            node(Some("NVIDIA-H200"), 8, 143_771),
            node(None, 0, 0),
        ];
        let offers = Offers::new(&ClusterSettings::default(), Some(&nodes));
        let table = [
            ("", "NVIDIA H200 as NVIDIA-H200"),
            ("models = ['B200', 'L40S', 'H200']", "NVIDIA L40S as NVIDIA-L40S"),
            ("models = ['L40S', 'H200']\ncount = 2", "NVIDIA H200 as"),
            ("models = ['L40S', 'H200']\nmemory = '80 GB'", "NVIDIA H200 as"),
            ("models = 'L4'", "skipped: needs L4; the cluster has 8 x NVIDIA H200"),
            ("count = 16", "skipped: needs 16 GPUs"),
        ];
        for (need, chosen) in table {
            assert!(choice(&offers, need).starts_with(chosen), "{need}: {}", choice(&offers, need));
        }
        let only =
            ClusterSettings { only_gpu: Some("L40S".to_owned()), ..ClusterSettings::default() };
        assert!(choice(&Offers::new(&only, Some(&nodes)), "").starts_with("NVIDIA L40S"));
    }

    #[test]
    fn what_cannot_be_known_is_never_a_reason_to_skip() {
        let blind = Offers::new(&ClusterSettings::default(), None);
        assert_eq!(choice(&blind, ""), "unknown GPU as any");
        assert!(
            choice(&blind, "models = 'H200'")
                .starts_with("error: cannot tell which nodes have H200")
        );

        let unlabelled = Offers::new(&ClusterSettings::default(), Some(&[node(None, 1, 81559)]));
        assert!(choice(&unlabelled, "models = 'H200'").contains("lack the label"));

        let plugin_is_down =
            Offers::new(&ClusterSettings::default(), Some(&[node(Some("NVIDIA-L4"), 0, 23034)]));
        assert_eq!(choice(&plugin_is_down, "models = 'L4'"), "NVIDIA L4 as NVIDIA-L4");
    }

    #[test]
    fn a_typo_or_an_untried_model_is_no_reason_to_skip() {
        let settings = |products: &[(&str, &str)]| ClusterSettings {
            products: products.iter().map(|it| (it.0.to_owned(), it.1.to_owned())).collect(),
            ..ClusterSettings::default()
        };
        let doubt = |offers: &Offers, need: &str, product| {
            offers.why_not_to_skip(&toml::from_str(need).unwrap(), Some(product))
        };
        let blind =
            Offers::new(&settings(&[("A100", "NVIDIA-A100"), ("H100", "NVIDIA-H100")]), None);
        assert!(doubt(&blind, "", "NVIDIA-A100").unwrap().contains("also run on NVIDIA H100"));
        assert_eq!(doubt(&blind, "models = 'A100'", "NVIDIA-A100"), None);

        let nodes = [node(Some("NVIDIA-H100-80GB-HBM3"), 1, 81559)];
        let typo = Offers::new(&settings(&[("H100", "NVIDIA-H100")]), Some(&nodes));
        assert!(doubt(&typo, "models = 'H100'", "NVIDIA-H100").unwrap().contains("are labelled"));

        let mut selecting = ClusterSettings::default();
        selecting.template.pod["spec"]["nodeSelector"] = json!({ "pool": "gpuu" });
        assert!(choice(&Offers::new(&selecting, Some(&nodes)), "").contains("nodeSelector"));
    }

    fn labelled(name: &str, labels: Value) -> Value {
        json!({ "metadata": { "name": name, "labels": labels }, "status": { "capacity": { GPU_RESOURCE: "4" } } })
    }

    /// Returns the affinity of a case on an H200, or else on an L40S. `products` is in TOML.
    fn affinity(products: &str, nodes: Option<&[Value]>) -> String {
        let table = toml::from_str(&format!("products = {{ {products} }}")).unwrap();
        let offers = Offers::new(&ClusterSettings::load(&table, "".as_ref()).unwrap(), nodes);
        let need = toml::from_str("models = ['H200', 'L40S']").unwrap();
        let options = match offers.options_for(&need, |_| 1) {
            Ok(options) => options,
            Err(why) => return why.to_string(),
        };
        let NodeChoice { label, product, shared } = offers.nodes_with(&options[0].gpus[0]).unwrap();
        format!("{label}={product} {shared:?}")
    }

    #[test]
    fn a_part_of_a_gpu_is_taken_only_where_products_names_it() {
        let whole = node(Some("NVIDIA-L40S"), 1, 46068);
        for (product, replicas) in
            [("NVIDIA-H200-MIG-1g.18gb", "1"), ("NVIDIA-H200-SHARED", "4"), ("NVIDIA-H200", "4")]
        {
            let part = labelled(
                "a",
                json!({ PRODUCT_LABEL: product, "nvidia.com/gpu.replicas": replicas }),
            );
            let nodes = [part, whole.clone()];
            assert_eq!(affinity("", Some(&nodes)), format!("{PRODUCT_LABEL}=NVIDIA-L40S []"));
            let named = format!("H200 = '{product}'");
            assert_eq!(affinity(&named, Some(&nodes)), format!("{PRODUCT_LABEL}={product} []"));
            assert!(
                affinity("", Some(&nodes[..1])).contains("the cluster has parts of NVIDIA H200")
            );
        }
    }

    #[test]
    fn each_clouds_label_is_read() {
        let gke = "cloud.google.com/gke-accelerator";
        let nodes = [
            labelled(
                "sliced",
                json!({ gke: "nvidia-h200-141gb", "cloud.google.com/gke-gpu-partition-size": "1g.18gb" }),
            ),
            labelled("whole", json!({ gke: "nvidia-h200-141gb" })),
        ];
        let product = "H200 = 'nvidia-h200-141gb'";
        for products in ["", product] {
            assert_eq!(
                affinity(products, Some(&nodes)),
                format!("{gke}=nvidia-h200-141gb [\"sliced\"]")
            );
        }
        assert_eq!(affinity(product, None), format!("{gke}=nvidia-h200-141gb []"));

        let karpenter = "karpenter.k8s.aws/instance-gpu-name";
        let nodes = [labelled("a", json!({ karpenter: "l40s", "pool": "big" }))];
        assert_eq!(affinity("", Some(&nodes)), format!("{karpenter}=l40s []"));
        for nodes in [Some(&nodes[..]), None] {
            assert_eq!(affinity("L40S = 'pool=big'", nodes), "pool=big []");
        }
    }

    #[test]
    fn products_stand_in_for_the_nodes() {
        let products = [("H200", "NVIDIA-H200"), ("RTX 5090", "gaming")];
        let products = products.map(|(model, label)| (model.to_owned(), label.to_owned())).into();
        let offers = Offers::new(&ClusterSettings { products, ..ClusterSettings::default() }, None);
        assert_eq!(choice(&offers, "models = ['L4', 'h200']"), "NVIDIA H200 as NVIDIA-H200");
        assert_eq!(choice(&offers, "models = '5090'"), "RTX 5090 as gaming");
    }
}
