//! An image that is ready to run.

use super::client::Daemon;

#[derive(Debug, Clone)]
pub struct LocalImage {
    pub id: String,
    /// Another machine could pull or build this name to get the same image.
    pub name: String,
    /// This interpreter has vLLM.
    pub python: String,
    /// This is the image's `USER`, unless that is root.
    pub user: Option<String>,
    /// The image sets these variables itself, each as `NAME=value`.
    pub variables: Vec<String>,
    pub require_cuda: Option<String>,
    pub cuda_version: Option<String>,
    pub daemon: Daemon,
}
