//! Background work that ends with its owner.

use tokio::task::JoinHandle;

/// Dropping this ends the task.
pub struct OwnedTask(JoinHandle<()>);

impl OwnedTask {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for OwnedTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}
