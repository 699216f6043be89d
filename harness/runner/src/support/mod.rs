//! Child processes, clocks, locks and HTTP clients: small tools that know nothing of vLLM.

pub mod cleanup;
pub mod clock;
pub mod http;
pub mod lock;
pub mod metrics;
pub mod owner;
pub mod process;
pub mod scratch;
pub mod semaphore;
pub mod tls;
