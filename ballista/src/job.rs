//! One job on a scheduler. Ballista's own client hides the job's id, which its metrics and its cancellation need.

use std::collections::HashMap;
use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, ExecuteQueryParams, GetJobMetricsParams, GetJobStatusParams,
    PartitionLocation, execute_query_result, job_status, operator_metric,
};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionConfig;
use tonic::transport::{Channel, Endpoint};

use crate::failure::of_job;

/// A plan holds its ranges, and any table that lives in memory.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

/// Dropping it before its end cancels it.
pub(crate) struct Job {
    scheduler: SchedulerGrpcClient<Channel>,
    id: String,
    ended: bool,
}

fn refused(status: tonic::Status) -> DataFusionError {
    of_job(&format!("the scheduler says: {}", status.message()))
}

impl Job {
    pub async fn submit(address: &str, plan: Vec<u8>, config: &SessionConfig) -> Result<Self> {
        let connect = async {
            Endpoint::from_shared(format!("http://{address}"))?
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(REPLY_TIMEOUT)
                .connect()
                .await
        };
        let channel = connect.await.map_err(|cause| {
            exec_datafusion_err!(
                "cannot reach the scheduler at {address} ({cause}); check that it runs there"
            )
        })?;
        let mut scheduler = SchedulerGrpcClient::new(channel)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let id = datafusion_mongodb::bson::oid::ObjectId::new().to_hex();
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan)),
            settings: config.to_key_value_pairs(),
            session_id: id.clone(),
            operation_id: id,
        });
        ballista_core::version::insert_version_header(request.metadata_mut());
        match scheduler
            .execute_query(request)
            .await
            .map_err(refused)?
            .into_inner()
            .result
        {
            Some(execute_query_result::Result::Success(accepted)) => Ok(Self {
                scheduler,
                id: accepted.job_id,
                ended: false,
            }),
            other => Err(of_job(&format!("{other:?}"))),
        }
    }

    /// Gives where the partitions of its result lie.
    pub async fn wait(&mut self) -> Result<Vec<PartitionLocation>> {
        loop {
            let reply = self
                .scheduler
                .get_job_status(GetJobStatusParams {
                    job_id: self.id.clone(),
                })
                .await
                .map_err(refused)?;
            let outcome = match reply.into_inner().status.and_then(|status| status.status) {
                Some(job_status::Status::Successful(done)) => Ok(done.partition_location),
                Some(job_status::Status::Failed(failure)) => Err(of_job(&failure.error)),
                _ => {
                    tokio::time::sleep(POLL).await;
                    continue;
                }
            };
            self.ended = true;
            return outcome;
        }
    }

    /// The sum of each named counter over all tasks.
    pub async fn counters(&mut self) -> Result<HashMap<String, u64>> {
        let reply = self
            .scheduler
            .get_job_metrics(GetJobMetricsParams {
                job_id: self.id.clone(),
            })
            .await
            .map_err(refused)?;
        let (operators, mut sums) = (
            reply
                .into_inner()
                .stages
                .into_iter()
                .flat_map(|stage| stage.operators),
            HashMap::new(),
        );
        for metric in operators.flat_map(|operator| operator.metrics) {
            if let Some(operator_metric::Metric::Count(count)) = metric.metric {
                *sums.entry(count.name).or_default() += count.value;
            }
        }
        Ok(sums)
    }
}

impl Drop for Job {
    /// It blocks, since the process may be about to end.
    fn drop(&mut self) {
        let runtime = tokio::runtime::Handle::try_current().ok();
        if let Some(runtime) = runtime.filter(|runtime| {
            !self.ended && runtime.runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread
        }) {
            let cancel = self.scheduler.cancel_job(CancelJobParams {
                job_id: self.id.clone(),
            });
            tokio::task::block_in_place(|| {
                runtime.block_on(async {
                    tokio::time::timeout(Duration::from_secs(1), cancel)
                        .await
                        .ok()
                })
            });
        }
    }
}

pub(crate) async fn fetch(location: PartitionLocation) -> Result<SendableRecordBatchStream> {
    let layout = location.layout();
    let (Some(executor), Some(partition)) = (location.executor_meta, location.partition_id) else {
        return exec_err!("the scheduler did not say where a result lies");
    };
    let (host, port) = (executor.host.as_str(), executor.port as u16);
    let fetch = async {
        let mut client =
            BallistaClient::try_new(host, port, MAX_MESSAGE_BYTES, false, None, 1, 100, 0, 0)
                .await?;
        client
            .fetch_partition_proxied(
                &executor.id,
                &partition.into(),
                location.file_id,
                layout,
                host,
                port,
                true,
            )
            .await
    };
    fetch.await.map_err(|cause| {
        exec_datafusion_err!(
            "the executor at {host}:{port} has gone with a part of the result ({cause})"
        )
    })
}
