//! One job on a scheduler.
//!
//! Ballista's own client is not used, because it hides the job's id. That is needed to ask for the
//! job's metrics, and to cancel it.

use std::collections::HashMap;
use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::execute_query_result::Result as Submission;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::operator_metric::Metric;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, ExecuteQueryParams, GetJobMetricsParams, GetJobStatusParams, PartitionLocation,
};
use ballista_core::version::insert_version_header;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionConfig;
use datafusion_mongodb::bson::oid::ObjectId;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};

use crate::failure::job_error;

/// The limit of a gRPC message. It is large because a plan holds its ranges, and any table that
/// lives in memory.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A job that the scheduler has accepted. Dropping it before its end cancels it.
pub(crate) struct Job {
    scheduler: SchedulerGrpcClient<Channel>,
    id: String,
    has_ended: bool,
}

impl Job {
    /// Gives the protobuf of a physical plan to the scheduler at `address`.
    pub async fn submit(address: &str, plan: Vec<u8>, config: &SessionConfig) -> Result<Self> {
        let channel = connect(address).await.map_err(|cause| {
            exec_datafusion_err!(
                "cannot reach the scheduler at {address} ({cause}); check that it runs there"
            )
        })?;
        let mut scheduler = SchedulerGrpcClient::new(channel)
            .max_encoding_message_size(MAX_MESSAGE_BYTES)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);

        let session_id = ObjectId::new().to_hex();
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan)),
            settings: config.to_key_value_pairs(),
            operation_id: session_id.clone(),
            session_id,
        });
        insert_version_header(request.metadata_mut());
        let reply = scheduler.execute_query(request).await.map_err(refused)?;
        match reply.into_inner().result {
            Some(Submission::Success(accepted)) => Ok(Self {
                scheduler,
                id: accepted.job_id,
                has_ended: false,
            }),
            other => Err(job_error(&format!("{other:?}"))),
        }
    }

    /// Waits for the job to end, and says where the partitions of its result lie.
    pub async fn wait(&mut self) -> Result<Vec<PartitionLocation>> {
        loop {
            match self.status().await? {
                Some(Status::Successful(done)) => {
                    self.has_ended = true;
                    return Ok(done.partition_location);
                }
                Some(Status::Failed(failure)) => {
                    self.has_ended = true;
                    return Err(job_error(&failure.error));
                }
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    async fn status(&mut self) -> Result<Option<Status>> {
        let request = GetJobStatusParams {
            job_id: self.id.clone(),
        };
        let reply = self.scheduler.get_job_status(request).await;
        let job = reply.map_err(refused)?.into_inner().status;
        Ok(job.and_then(|job| job.status))
    }

    /// The sum of each named counter over all tasks.
    pub async fn counters(&mut self) -> Result<HashMap<String, u64>> {
        let request = GetJobMetricsParams {
            job_id: self.id.clone(),
        };
        let reply = self.scheduler.get_job_metrics(request).await;
        let stages = reply.map_err(refused)?.into_inner().stages;
        let operators = stages.into_iter().flat_map(|stage| stage.operators);
        let mut sums = HashMap::new();
        for metric in operators.flat_map(|operator| operator.metrics) {
            if let Some(Metric::Count(count)) = metric.metric {
                *sums.entry(count.name).or_default() += count.value;
            }
        }
        Ok(sums)
    }
}

impl Drop for Job {
    /// Blocks until the job is cancelled, since the process may be about to end.
    ///
    /// A runtime with one thread cannot be blocked on, so there the job runs to its end.
    fn drop(&mut self) {
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        if self.has_ended || runtime.runtime_flavor() != RuntimeFlavor::MultiThread {
            return;
        }
        let request = CancelJobParams {
            job_id: self.id.clone(),
        };
        let cancel = async {
            let reply = self.scheduler.cancel_job(request);
            timeout(CANCEL_TIMEOUT, reply).await.ok();
        };
        block_in_place(|| runtime.block_on(cancel));
    }
}

async fn connect(address: &str) -> Result<Channel, tonic::transport::Error> {
    Endpoint::from_shared(format!("http://{address}"))?
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REPLY_TIMEOUT)
        .connect()
        .await
}

fn refused(status: tonic::Status) -> DataFusionError {
    job_error(&format!("the scheduler says: {}", status.message()))
}

/// Reads one partition of a job's result from the executor that holds it.
pub(crate) async fn fetch(location: PartitionLocation) -> Result<SendableRecordBatchStream> {
    let layout = location.layout();
    let file_id = location.file_id;
    let Some((executor, partition)) = location.executor_meta.zip(location.partition_id) else {
        return exec_err!("the scheduler did not say where a result lies");
    };
    let host = executor.host.as_str();
    let port = executor.port as u16;
    let partition = partition.into();
    let gone = |cause| {
        exec_datafusion_err!(
            "the executor at {host}:{port} has gone with a part of the result ({cause})"
        )
    };
    let mut client =
        BallistaClient::try_new(host, port, MAX_MESSAGE_BYTES, false, None, 1, 100, 0, 0)
            .await
            .map_err(gone)?;
    client
        .fetch_partition_proxied(&executor.id, &partition, file_id, layout, host, port, true)
        .await
        .map_err(gone)
}
