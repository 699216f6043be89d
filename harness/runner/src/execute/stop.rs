//! Why a case's checks can end early. What has ended by then is kept.

use model::ServerFailure;

use super::executor::Executor;
use super::server::Server;

pub enum Stop {
    Failed(ServerFailure),
    Interrupted,
}

impl From<ServerFailure> for Stop {
    fn from(failure: ServerFailure) -> Self {
        Self::Failed(failure)
    }
}

/// Returns the output of `work`, unless the server dies or the command is interrupted first.
pub async fn unless_stopped<T>(
    executor: &Executor,
    server: &mut Server,
    work: impl Future<Output = T>,
) -> Result<T, Stop> {
    let output = executor.interrupt.run_until_cancelled(server.while_alive(work)).await;
    Ok(output.ok_or(Stop::Interrupted)??)
}
