//! The exact words, variables and folder with which a server's process starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use model::support::places;

use crate::backend::launch::{COMPILE_CACHES, Launch, command_line};
use crate::backend::script::{ShellQuoter, WAIT_UNTIL_READY};

pub struct ProcessSpec {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: PathBuf,
    pub setup: Vec<String>,
}

impl ProcessSpec {
    pub fn new(launch: &Launch, bin: Option<&Path>, port: u16, compile_folder: &Path) -> Self {
        let case = launch.case;
        let mut env = launch.variables();
        // Many vLLM versions crash on a UUID here, and CUDA counts the fastest GPU first unless told.
        let indices: Vec<String> =
            launch.gpus.iter().map(|gpu| gpu.pci_index.to_string()).collect();
        env.insert("CUDA_VISIBLE_DEVICES".to_owned(), indices.join(","));
        env.insert("CUDA_DEVICE_ORDER".to_owned(), "PCI_BUS_ID".to_owned());
        for (name, folder) in COMPILE_CACHES {
            env.insert(name.to_owned(), compile_folder.join(folder).display().to_string());
        }
        let mut argv = command_line(case, "127.0.0.1", port);
        if let Some(bin) = bin {
            env.insert("PATH".to_owned(), places::path_with(bin));
            // The whole path keeps any other vLLM on PATH from standing in for this one.
            if case.engine.command.is_none() {
                argv[0] = bin.join("vllm").display().to_string();
            }
        }
        env.extend(case.env.clone());
        let workdir = case.engine.workdir.as_ref().map_or(case.span.folder(), Path::new).to_owned();
        Self { argv, env, workdir, setup: case.engine.setup.clone() }
    }

    pub fn script(&self, launch: &Launch, base_url: &str) -> Vec<String> {
        let shell = ShellQuoter::new(launch);
        let mut lines = vec![
            format!("BASE_URL={base_url}"),
            format!("cd {} || exit", shell.word(&self.workdir.to_string_lossy())),
        ];
        for assignment in shell.assignments(&self.env) {
            lines.push(format!("export {assignment}"));
        }
        for line in &self.setup {
            lines.push(format!("sh -ec {} || exit", shell.word(line)));
        }
        lines.push(format!("setsid {} &", shell.words(&self.argv)));
        lines.extend(
            ["server=$!", r#"trap 'kill -- "-$server"' EXIT"#, WAIT_UNTIL_READY].map(str::to_owned),
        );
        lines
    }
}
