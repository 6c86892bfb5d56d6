//! The settings of a scheduler and an executor that can run our plans.

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_mongodb::Session;

use crate::codec::Codec;
use crate::job::MAX_MESSAGE_BYTES;

/// Ballista's own three minutes would hold up every job after a crash.
const EXECUTOR_TIMEOUT_SECONDS: u64 = 10;
const HEARTBEAT_SECONDS: u64 = 2;
const DAY_SECONDS: u64 = 24 * 60 * 60;

/// Ballista's defaults, with the [`Codec`], the functions and object stores of `session`, and quick notice of a dead executor.
pub fn scheduler_config(session: Arc<Session>) -> SchedulerConfig {
    let (state, codec) = (session.context().state(), Arc::new(Codec::new(session)));
    let build = move |config: SessionConfig| {
        let mut functions = ballista_core::utils::default_session_builder(config)?;
        for function in state.scalar_functions().values() {
            datafusion::execution::FunctionRegistry::register_udf(
                &mut functions,
                function.clone(),
            )?;
        }
        Ok(SessionStateBuilder::new_from_existing(functions)
            .with_runtime_env(state.runtime_env().clone())
            .build())
    };
    SchedulerConfig {
        override_logical_codec: Some(codec.clone()),
        override_physical_codec: Some(codec),
        override_session_builder: Some(Arc::new(build)),
        executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: 1,
        no_executors_grace_period_seconds: 3 * EXECUTOR_TIMEOUT_SECONDS,
        // A client fetches a result's partitions one after another, at the pace of its own consumer.
        finished_job_data_clean_up_interval_seconds: 3600,
        grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
        grpc_client_max_message_size: MAX_MESSAGE_BYTES as _,
        ..SchedulerConfig::default()
    }
}

/// The same for an executor.
pub fn executor_config(session: Arc<Session>) -> ExecutorProcessConfig {
    let (state, codec) = (session.context().state(), Arc::new(Codec::new(session)));
    let mut functions = BallistaFunctionRegistry::default();
    functions
        .scalar_functions
        .extend(state.scalar_functions().clone());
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
