//! Takes a Pod from its creation to the start of its server. A Pod that does not get there is removed.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use model::Activity;
use model::gpu::slug;
use model::support::hash;

use super::control::{Control, PodContents};
use super::image::PodImage;
use super::instance::PodInstance;
use super::log::PodLog;
use super::spec::{Placement, PodSpec};
use super::tunnel::Tunnel;
use super::{gpus, script, waiting};
use crate::backend::interface::{Discovered, Output, Started};
use crate::backend::kubernetes::cluster::Cluster;
use crate::backend::kubernetes::pod::Pod;
use crate::backend::kubernetes::state::PodState;
use crate::backend::launch::Launch;
use crate::backend::port::Port;
use crate::engine::{Installed, PreparedEngine};
use crate::support::clock::{self, Stopwatch};
use crate::support::process::{failure_lines, unique_name};

pub struct Starter<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub image: &'a PodImage,
    pub launch: &'a Launch<'a>,
}

/// A Pod in which everything is installed, and whose server waits to be told to start.
struct PreparedPod {
    log: PodLog,
    output: Output,
    control: Arc<Control>,
    contents: PodContents,
    waited: f64,
}

impl Starter<'_> {
    pub async fn start_server(&self) -> Result<Started> {
        let (port, stopwatch) = (Port::reserve()?, Stopwatch::start());
        let base_url = format!("http://127.0.0.1:{}", port.number);
        let (mut pod, spec) = self.create(port.number).await?;
        let script = script::script(&spec, self.cluster, self.launch, port.number);
        let starting = async {
            let prepared = self.prepare(&mut pod, stopwatch).await?;
            let engine = self.engine_of(&pod, &prepared.contents)?;
            let gpus = gpus::identify(self.launch, &prepared.contents.gpus)?;
            let tunnel = Tunnel::open(&pod, port, Arc::clone(&prepared.control)).await?;
            prepared.control.start_server().await?;
            anyhow::Ok((prepared, engine, gpus, tunnel))
        };
        let started = self.launch.interrupt.run_until_cancelled(starting).await;
        let started = started.unwrap_or_else(|| Err(anyhow!("interrupted")));
        let (prepared, engine, (gpus, remark), tunnel) = match started {
            Ok(started) => started,
            Err(error) => {
                // An eviction shows first as a connection that fails.
                let state = pod.status.borrow().state.clone();
                pod.remove().await;
                return Err(if let PodState::Removed(why) = state { anyhow!(why) } else { error });
            }
        };
        let PreparedPod { log, output, control, contents, waited } = prepared;
        let may_lack_gpus = !gpus.is_empty() && contents.gpus.trim().is_empty();
        let node = pod.status.borrow().node.clone().unwrap_or_default();
        let mut notes = self.launch.notes();
        notes.push(format!("ran as the Pod {} on {node}", pod.name));
        notes.extend(remark);
        let preparation = stopwatch.seconds() - waited;
        Ok(Started {
            instance: Box::new(PodInstance::new(pod, log, control, tunnel, may_lack_gpus)),
            base_url,
            output: Some(output),
            script,
            notes,
            discovered: Some(Discovered { engine, gpus, waited, preparation }),
        })
    }

    /// Returns what the Pod holds once everything is installed. No server starts.
    pub async fn look_inside(&self) -> Result<Installed> {
        let (mut pod, _) = self.create(0).await?;
        let prepared = self.prepare(&mut pod, Stopwatch::start()).await;
        pod.remove().await;
        let PodContents { names, sources, .. } = prepared?.contents;
        Ok(Installed::parse(names, &sources))
    }

    fn product(&self) -> Option<&str> {
        self.cluster.offers.product_of(self.launch.job_gpu?)
    }

    fn earlier_node(&self) -> Option<String> {
        self.cluster.node_of(&self.launch.case.name)
    }

    async fn create(&self, port: u16) -> Result<(Pod, PodSpec)> {
        let Self { cluster, image, launch } = self;
        let (name, node) = (pod_name(&launch.case.name), self.earlier_node());
        let nodes = launch.job_gpu.and_then(|gpu| cluster.offers.nodes_with(gpu));
        let placement = Placement { name: &name, nodes, node: node.as_deref(), port };
        let spec = PodSpec::new(launch, image, &cluster.settings.template, &placement);
        let pod = Pod::create(cluster, spec.manifest.clone(), &spec.secrets, launch).await?;
        Ok((pod, spec))
    }

    /// `stopwatch` has run since before the Pod was asked for.
    async fn prepare(&self, pod: &mut Pod, stopwatch: Stopwatch) -> Result<PreparedPod> {
        let Self { cluster, image, launch } = self;
        let has_node = self.earlier_node().is_some()
            || launch.job_gpu.is_some_and(|gpu| cluster.offers.was_seen(gpu));
        waiting::until_scheduled(pod, launch, self.product(), has_node).await?;
        let waited = stopwatch.seconds();
        pod.count_as_on_a_node();
        if launch.is_compared
            && let Some(node) = &pod.status.borrow().node
        {
            cluster.keep_on_node(&launch.case.name, node);
        }
        waiting::until_started(pod, &image.reference, launch.progress).await?;

        if !image.install_arguments.is_empty() || !image.apt_command.is_empty() {
            (launch.progress)(Activity::Installing("packages in the Pod".to_owned()));
        }
        let (log, output) = PodLog::follow(pod);
        let port = clock::timeout(launch.case.timeouts.boot, supervisor_port(pod, &log)).await;
        let port = port.context(
            "the Pod did not finish its installs and `setup` in time; raise `timeouts.boot`",
        )??;
        let control = Arc::new(Control::new(pod.api().clone(), pod.name.clone(), port));
        let contents = control.contents().await?;
        Ok(PreparedPod { log, output, control, contents, waited })
    }

    /// Describes the build that the Pod holds. It fails if an install replaced vLLM by another.
    fn engine_of(&self, pod: &Pod, contents: &PodContents) -> Result<PreparedEngine> {
        let image = self.image;
        let before = Installed::parse(contents.names_before.clone(), &Default::default());
        let installed = Installed::parse(contents.names.clone(), &contents.sources);
        image.pinned.verify(&before, &installed)?;
        let mut engine =
            PreparedEngine::new(&self.launch.case.engine, installed, hash::key([&image.reference]));
        engine.uses_our_hub_cache = false;
        let image_id = pod.status.borrow().image_id.clone();
        let digest = image_id.rsplit("://").next().unwrap_or_default();
        if !digest.is_empty() {
            let wheel = image.pinned.install.wheel.as_ref();
            let over = wheel.map(|wheel| format!("{} over ", wheel.short_name()));
            engine.build.resolved = Some(over.unwrap_or_default() + digest);
        }
        Ok(engine)
    }
}

/// Waits for the supervisor to finish its installs, and returns the port on which it answers.
async fn supervisor_port(pod: &Pod, log: &PodLog) -> Result<u16> {
    let state = log.until(|state| state.port.is_some()).await;
    if let Some(port) = state.port {
        return Ok(port);
    }
    if let Some(failure) = state.failure {
        bail!("{} failed: {}", failure.step, failure_lines(&failure.output).unwrap_or_default());
    }
    match pod.ended().await {
        PodState::Exited { reason, .. } if reason == "OOMKilled" => bail!(
            "the Pod ran out of memory before its server started; raise the template's memory limit"
        ),
        PodState::Exited { reason, message, .. } if reason == "StartError" => {
            let cause = message.rsplit("container process: ").next().unwrap_or_default();
            bail!("the container cannot start: {cause}; a Pod's image needs python3 on its PATH")
        }
        PodState::Exited { code, .. } => {
            let said = state.stray_line.map(|line| format!(": {line}")).unwrap_or_default();
            bail!("the Pod exited with status {code} before its server started{said}")
        }
        PodState::Removed(why) => bail!(why),
        _ => bail!("the Pod ended before its server started"),
    }
}

/// Returns a new name of at most 63 characters, so that it can be the Pod's host name too.
fn pod_name(case: &str) -> String {
    let readable: String = slug(case).chars().filter(char::is_ascii).take(40).collect();
    let unique = hash::key([unique_name(), case.to_owned()]);
    let parts = ["warmcheck", readable.trim_matches('-'), &unique[..8]];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_case_gets_a_name_that_kubernetes_accepts() {
        let valid = regex::Regex::new("^[a-z0-9][a-z0-9-]{0,61}[a-z0-9]$").unwrap();
        for case in ["gpu/Whisper[bf16]", "模型", "é x", &"long-".repeat(40)] {
            let name = super::pod_name(case);
            assert!(valid.is_match(&name), "{name}");
            assert_ne!(name, super::pod_name(case));
        }
    }
}
