//! What `[kubernetes]` says of a cluster, with its template read and checked.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use model::support::secrets::values_in_variable;
use model::support::text::read_text;
use serde_json::{Value, json};
use suite::{KubernetesTable, ServeArgs};

use super::json::{items, text};

/// The name of the container that runs the server.
pub const CONTAINER: &str = "vllm";

#[derive(Debug, Clone, Default)]
pub struct ClusterSettings {
    pub namespace: Option<String>,
    pub template: Template,
    /// Maps a GPU model to the value of the nodes' label for it.
    pub products: BTreeMap<String, String>,
    /// Maps such a value to its label, where `products` wrote it as `LABEL=VALUE`.
    pub labels: BTreeMap<String, String>,
    /// The only model of GPU that this run may use.
    pub only_gpu: Option<String>,
}

impl ClusterSettings {
    pub fn load(table: &KubernetesTable, suite: &Path) -> Result<Self> {
        let mut template = Template::default();
        if let Some(file) = &table.template {
            let path = model::support::places::resolve(suite, file);
            let yaml = read_text(&path, 1 << 20).context(
                "cannot load the [kubernetes] template, whose path is relative to the suite",
            )?;
            template = Template::parse(&yaml).with_context(|| path.display().to_string())?;
        }
        let namespace = table.namespace.as_ref().map(|name| name.0.clone());
        let (mut products, mut labels) = (table.products.clone(), BTreeMap::new());
        for product in products.values_mut() {
            if let Some((label, value)) = product.clone().split_once('=') {
                labels.insert(value.to_owned(), label.to_owned());
                value.clone_into(product);
            }
        }
        Ok(Self { namespace, template, products, labels, only_gpu: None })
    }

    pub fn names_product(&self, value: &str) -> bool {
        self.products.values().any(|product| product == value)
    }
}

/// A Pod that has the container [`CONTAINER`]. Each field that warmcheck adds to has the right type.
#[derive(Debug, Clone)]
pub struct Template {
    pub pod: Value,
    /// The place of [`CONTAINER`] among the Pod's containers.
    pub position: usize,
}

impl Default for Template {
    fn default() -> Self {
        Self { pod: json!({ "spec": { "containers": [{ "name": CONTAINER }] } }), position: 0 }
    }
}

impl Template {
    pub fn parse(yaml: &str) -> Result<Self> {
        // A snippet could show a secret. kubectl reads a file mode such as 0644 as octal.
        let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
        let pod: Value = serde_saphyr::from_str_with_options(yaml, options)
            .map_err(|error| anyhow!("it is not one valid YAML document: {error}"))?;
        ensure!(pod.is_object(), "it holds no Pod; `warmcheck init --kubernetes` writes one");
        if let Some(kind) = pod["kind"].as_str().filter(|kind| *kind != "Pod") {
            bail!("it is a {kind}; write `kind: Pod`, with the Pod's own `metadata` and `spec`");
        }
        let containers = items(&pod["spec"]["containers"]);
        let position = containers.iter().position(|container| container["name"] == CONTAINER);
        let position = position.with_context(|| {
            format!("`spec.containers` has no container named `{CONTAINER}`; give the server's that name")
        })?;
        let template = Self { pod, position };
        template.verify_types()?;
        Ok(template)
    }

    fn verify_types(&self) -> Result<()> {
        let container = format!("/spec/containers/{}", self.position);
        let required = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
        let terms = format!("{required}/nodeSelectorTerms");
        let verify =
            |parent: &str, fields: &[&str], (kind, is_right): (&str, fn(&Value) -> bool)| {
                for place in fields.iter().map(|field| format!("{parent}{field}")) {
                    if self.pod.pointer(&place).is_some_and(|it| !it.is_null() && !is_right(it)) {
                        bail!("`{}` must be {kind}", place[1..].replace('/', "."));
                    }
                }
                Ok(())
            };
        let (mapping, list) =
            (("a mapping", Value::is_object as _), ("a list", Value::is_array as _));
        verify("/metadata", &["", "/labels", "/annotations"], mapping)?;
        verify("", &["/spec/affinity", "/spec/affinity/nodeAffinity", required], mapping)?;
        verify(&container, &["/resources", "/resources/limits", "/resources/requests"], mapping)?;
        verify(&container, &["/env", "/volumeMounts"], list)?;
        verify("", &["/spec/volumes", &terms], list)?;
        for at in 0..self.pod.pointer(&terms).map_or(0, |terms| items(terms).len()) {
            verify(&format!("{terms}/{at}"), &[""], mapping)?;
            verify(&format!("{terms}/{at}"), &["/matchExpressions", "/matchFields"], list)?;
        }
        Ok(())
    }

    pub fn container(&self) -> &Value {
        &self.pod["spec"]["containers"][self.position]
    }

    /// Returns true if one of the container's volumes provides `path`.
    pub fn mounts(&self, path: &Path) -> bool {
        let mounts = items(&self.container()["volumeMounts"]).iter();
        mounts.filter_map(|it| it["mountPath"].as_str()).any(|folder| path.starts_with(folder))
    }

    /// Returns true if the template keeps its Pods off some nodes.
    pub fn chooses_nodes(&self) -> bool {
        let spec = &self.pod["spec"];
        !spec["nodeSelector"].is_null() || !spec["affinity"]["nodeAffinity"].is_null()
    }

    /// Returns the secrets that are written into the containers' variables and arguments.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        let spec = &self.pod["spec"];
        let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
        for container in containers {
            for variable in items(&container["env"]) {
                if let Some(value) = variable["value"].as_str() {
                    secrets.extend(values_in_variable(text(&variable["name"]), value));
                }
            }
            let words = items(&container["command"]).iter().chain(items(&container["args"]));
            secrets.extend(ServeArgs(words.map(|word| text(word).to_owned()).collect()).secrets());
        }
        secrets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_template_is_refused_with_the_place() {
        let table = [
            ("", "holds no Pod"),
            ("a: [", "line 1"),
            ("kind: Deployment", "it is a Deployment"),
            ("spec: 3", "no container named `vllm`"),
            ("spec: { containers: [{ name: server }] }", "no container named `vllm`"),
            (
                "spec: { containers: [{ name: vllm, env: { A: b } }] }",
                "`spec.containers.0.env` must be a list",
            ),
            (
                "{ metadata: [], spec: { containers: [{ name: vllm }] } }",
                "`metadata` must be a mapping",
            ),
        ];
        for (yaml, part) in table {
            let error = Template::parse(yaml).unwrap_err().to_string();
            assert!(error.contains(part), "{yaml}: {error}");
        }
    }

    #[test]
    fn the_key_of_a_sidecar_is_a_secret() {
        let yaml = "spec: { containers: [{ name: vllm }, { args: [--api-key, k3y-of-a-proxy] }] }";
        assert_eq!(Template::parse(yaml).unwrap().secrets(), ["k3y-of-a-proxy"]);
    }

    #[test]
    fn a_template_is_read_as_kubectl_reads_it() {
        let shipped =
            Template::parse(include_str!("../../../../warmcheck/templates/kubernetes/pod.yaml"))
                .unwrap();
        assert_eq!(shipped.container(), &json!({ "name": "vllm" }));
        let yaml = "spec: { mode: 0644, containers: [{ name: proxy }, { name: vllm }] }";
        let template = Template::parse(yaml).unwrap();
        assert_eq!((template.position, &template.pod["spec"]["mode"]), (1, &json!(0o644)));
    }
}
