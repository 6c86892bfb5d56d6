//! The settings of a scheduler and an executor that can run our plans.

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use datafusion_mongodb::Session;

use crate::codec::Codec;
use crate::job::MAX_MESSAGE_BYTES;

/// How long an executor may be silent before it counts as dead. Ballista's own three minutes would
/// hold up every job after a crash.
const EXECUTOR_TIMEOUT_SECONDS: u64 = 10;
const HEARTBEAT_SECONDS: u64 = 2;
/// How long a result stays on the executors. A client fetches its partitions one after another, at
/// the pace of its own consumer.
const RESULT_LIFETIME_SECONDS: u64 = 60 * 60;
const DAY_SECONDS: u64 = 24 * 60 * 60;

/// Ballista's defaults, with the [`Codec`], the functions and object stores of `session`, and quick
/// notice of a dead executor.
pub fn scheduler_config(session: Arc<Session>) -> SchedulerConfig {
    let ours = session.context().state();
    let codec = Arc::new(Codec::new(session));
    let build_state = move |config| scheduler_state(config, &ours);
    SchedulerConfig {
        override_logical_codec: Some(codec.clone()),
        override_physical_codec: Some(codec),
        override_session_builder: Some(Arc::new(build_state)),
        executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: 1,
        no_executors_grace_period_seconds: 3 * EXECUTOR_TIMEOUT_SECONDS,
        finished_job_data_clean_up_interval_seconds: RESULT_LIFETIME_SECONDS,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_client_max_message_size: MAX_MESSAGE_BYTES as _,
        ..SchedulerConfig::default()
    }
}

/// Ballista's own state for a client's session, with the functions and object stores of `ours`.
fn scheduler_state(config: SessionConfig, ours: &SessionState) -> Result<SessionState> {
    let mut state = default_session_builder(config)?;
    for function in ours.scalar_functions().values() {
        state.register_udf(function.clone())?;
    }
    for function in ours.aggregate_functions().values() {
        state.register_udaf(function.clone())?;
    }
    Ok(SessionStateBuilder::new_from_existing(state)
        .with_runtime_env(ours.runtime_env().clone())
        .build())
}

/// The same as [`scheduler_config`], for an executor.
pub fn executor_config(session: Arc<Session>) -> ExecutorProcessConfig {
    let state = session.context().state();
    let codec = Arc::new(Codec::new(session));
    let mut functions = BallistaFunctionRegistry::default();
    functions
        .scalar_functions
        .extend(state.scalar_functions().clone());
    functions
        .aggregate_functions
        .extend(state.aggregate_functions().clone());
    ExecutorProcessConfig {
        override_logical_codec: Some(codec.clone()),
        override_physical_codec: Some(codec),
        override_function_registry: Some(Arc::new(functions)),
        override_runtime_producer: Some(Arc::new(move |_| Ok(state.runtime_env().clone()))),
        override_config_producer: Some(Arc::new(|| {
            SessionConfig::new_with_ballista()
                .with_ballista_grpc_client_max_message_size(MAX_MESSAGE_BYTES)
        })),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        job_data_ttl_seconds: 7 * DAY_SECONDS,
        job_data_clean_up_interval_seconds: DAY_SECONDS,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        ..ExecutorProcessConfig::default()
    }
}
