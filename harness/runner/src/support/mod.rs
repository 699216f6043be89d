//! Small tools: child processes, clocks, locks, HTTP clients and a reader of /metrics.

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
