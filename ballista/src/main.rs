//! The `dfmongo-cluster` command.
#![forbid(unsafe_code)]

use std::error::Error;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use clap::{Args, Parser};
use datafusion_mongodb::{Session, cli, redact};
use datafusion_mongodb_ballista::{Ballista, executor_config, scheduler_config};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

type Outcome = Result<(), Box<dyn Error>>;

/// SQL over MongoDB on Apache Ballista. Each process takes $MONGODB_URI from its own environment.
#[derive(Parser)]
#[command(name = "dfmongo-cluster", version)]
enum Command {
    /// Run the scheduler
    Scheduler {
        /// Where to listen. Anyone who can reach it can run SQL with the executors' rights
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = address)]
        bind: Address,
        /// The name by which executors reach this machine [default: the host of --bind]
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Run an executor
    Executor(Executor),
    /// Run SQL as dfmongo does
    Sql {
        /// The scheduler
        #[arg(long, value_name = "HOST:PORT", value_parser = address)]
        scheduler: Address,
        #[command(flatten)]
        sql: cli::SqlArguments,
    },
}

#[derive(Args)]
struct Executor {
    /// The scheduler
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    scheduler: Address,
    /// How many tasks to run at once [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    slots: Option<u16>,
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The name by which other processes reach this machine [default: the address of --bind]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// The port for shuffles and results [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// The port for the scheduler's orders [default: a free one]
    #[arg(long)]
    control_port: Option<u16>,
    /// The folder for shuffles and results [default: a temporary one]
    #[arg(long, value_name = "FOLDER")]
    work_dir: Option<String>,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Args)]
struct Sources {
    /// A named connection [default: $DFMONGO_SOURCE_<NAME>]
    #[arg(long, value_name = "NAME=URI|env:VAR", value_parser = cli::pair)]
    source: Vec<(String, String)>,
}

#[derive(Clone)]
struct Address {
    host: String,
    port: u16,
}

fn address(text: &str) -> Result<Address, &'static str> {
    let (host, port) = text
        .rsplit_once(':')
        .filter(|(host, _)| !host.is_empty() && !host.contains('/'))
        .ok_or("expected HOST:PORT")?;
    Ok(Address {
        host: host.to_owned(),
        port: port.parse().map_err(|_| "expected HOST:PORT")?,
    })
}

fn main() -> ExitCode {
    let outcome = match cli::parse(std::env::args_os()) {
        Err(code) => return code.into(),
        Ok(Command::Sql {
            scheduler: Address { host, port },
            sql,
        }) => {
            return cli::run_sql(sql, Arc::new(Ballista::new(format!("{host}:{port}")))).into();
        }
        Ok(Command::Scheduler {
            bind,
            advertise,
            sources,
        }) => serve(scheduler(bind, advertise, sources)),
        Ok(Command::Executor(arguments)) => serve(executor(arguments)),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {}", redact(&error.to_string())))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve(service: impl Future<Output = Outcome>) -> Outcome {
    let levels = env_logger::Env::default()
        .default_filter_or("warn,dfmongo_cluster=info,datafusion_mongodb_ballista=info");
    env_logger::Builder::from_env(levels)
        .format_target(false)
        .init();
    cli::runtime()?.block_on(service)
}

impl Sources {
    async fn session(self) -> datafusion_mongodb::Result<Arc<Session>> {
        let builder = self
            .source
            .into_iter()
            .fold(Session::builder(), |builder, (name, source)| {
                builder.named_source(name, source)
            });
        builder.build().await.map(Arc::new)
    }
}

fn advertised(name: Option<String>, bound: IpAddr) -> Result<String, &'static str> {
    name.or((!bound.is_unspecified()).then(|| bound.to_string()))
        .ok_or("to listen on every address, give --advertise too")
}

async fn scheduler(
    Address { host, port }: Address,
    advertise: Option<String>,
    sources: Sources,
) -> Outcome {
    let listener = tokio::net::TcpListener::bind(format!("{host}:{port}"))
        .await
        .map_err(|cause| format!("{host}:{port}: {cause}"))?;
    let bound = listener.local_addr()?;
    let config = SchedulerConfig {
        external_host: advertised(advertise, bound.ip())?,
        bind_host: host,
        bind_port: bound.port(),
        ..scheduler_config(sources.session().await?)
    };
    let cluster = BallistaCluster::new_from_config(&config).await?;
    let server =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    log::info!("the scheduler listens on {bound}");
    Ok(start_grpc_service_with_listener(listener, server).await?)
}

async fn executor(arguments: Executor) -> Outcome {
    let (defaults, temporary) = (
        executor_config(arguments.sources.session().await?),
        tempfile::tempdir()?,
    );
    // Both are held until both are chosen, so that they differ.
    let ports = [arguments.port, arguments.control_port].map(|port| {
        let address = SocketAddr::new(arguments.bind, port.unwrap_or(0));
        TcpListener::bind(address)
            .map_err(|cause| std::io::Error::other(format!("{address}: {cause}")))
    });
    let [port, grpc_port] = ports.map(|listener| {
        listener
            .and_then(|listener| listener.local_addr())
            .map(|address| address.port())
    });
    let config = ExecutorProcessConfig {
        bind_host: if arguments.bind.is_ipv6() {
            format!("[{}]", arguments.bind)
        } else {
            arguments.bind.to_string()
        },
        external_host: Some(advertised(arguments.advertise, arguments.bind)?),
        port: port?,
        grpc_port: grpc_port?,
        scheduler_host: arguments.scheduler.host,
        scheduler_port: arguments.scheduler.port,
        // It waits for a scheduler that is started later.
        scheduler_connect_timeout_seconds: u16::MAX,
        vcores: arguments.slots.map_or(defaults.vcores, usize::from),
        work_dir: Some(
            arguments
                .work_dir
                .unwrap_or_else(|| temporary.path().to_string_lossy().into_owned()),
        ),
        ..defaults
    };
    log::info!(
        "the executor listens on {}:{}, with {} slots",
        config.bind_host,
        config.port,
        config.vcores
    );
    Ok(start_executor_process(Arc::new(config)).await?)
}
