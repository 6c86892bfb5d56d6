//! The `dfmongo-cluster` command.
#![forbid(unsafe_code)]

use std::error::Error;
use std::fmt;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use clap::{Args, Parser};
use datafusion_mongodb::{Session, cli, redact};
use datafusion_mongodb_ballista::{Ballista, executor_config, scheduler_config};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};

/// What a scheduler or an executor logs unless `$RUST_LOG` says otherwise.
const DEFAULT_LOG_FILTER: &str = "warn,dfmongo_cluster=info,datafusion_mongodb_ballista=info";

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// SQL over MongoDB on Apache Ballista. Each process takes $MONGODB_URI from its own environment.
#[derive(Parser)]
#[command(name = "dfmongo-cluster", version)]
enum Command {
    /// Run the scheduler
    Scheduler(SchedulerArguments),
    /// Run an executor
    Executor(ExecutorArguments),
    /// Run SQL as dfmongo does
    Sql {
        /// The scheduler
        #[arg(long, value_name = "HOST:PORT")]
        scheduler: Address,
        #[command(flatten)]
        sql: cli::SqlArguments,
    },
}

#[derive(Args)]
struct SchedulerArguments {
    /// Where to listen. Anyone who can reach it can run SQL with the executors' rights
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    bind: Address,
    /// The name by which executors reach this machine [default: the host of --bind]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    #[command(flatten)]
    sources: SourceArguments,
}

#[derive(Args)]
struct ExecutorArguments {
    /// The scheduler
    #[arg(long, value_name = "HOST:PORT")]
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
    sources: SourceArguments,
}

#[derive(Args)]
struct SourceArguments {
    /// A named connection [default: $DFMONGO_SOURCE_<NAME>]
    #[arg(long, value_name = "NAME=URI|env:VAR", value_parser = cli::pair)]
    source: Vec<(String, String)>,
}

impl SourceArguments {
    /// The session from which a scheduler or an executor takes its connections and functions.
    async fn session(self) -> Result<Arc<Session>> {
        let mut builder = Session::builder();
        for (name, source) in self.source {
            builder = builder.named_source(name, source);
        }
        Ok(Arc::new(builder.build().await?))
    }
}

/// `HOST:PORT`, where the host may be a name.
#[derive(Clone)]
struct Address {
    host: String,
    port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some((host, port)) = text.rsplit_once(':')
            && let Ok(port) = port.parse()
            && !host.is_empty()
            && !host.contains('/')
        {
            let host = host.to_owned();
            return Ok(Self { host, port });
        }
        Err("expected HOST:PORT")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

fn main() -> ExitCode {
    let outcome = match cli::parse(std::env::args_os()) {
        Err(code) => return code.into(),
        Ok(Command::Sql { scheduler, sql }) => {
            let cluster = Arc::new(Ballista::new(scheduler.to_string()));
            return cli::run_sql(sql, cluster).into();
        }
        Ok(Command::Scheduler(arguments)) => serve(run_scheduler(arguments)),
        Ok(Command::Executor(arguments)) => serve(run_executor(arguments)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", redact(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

/// Runs a scheduler or an executor, with a logger for the `log` crate, which Ballista writes to.
///
/// `sql` gets no such logger, since it sets up its own logging as `dfmongo` does.
fn serve(service: impl Future<Output = Result<()>>) -> Result<()> {
    let filter = env_logger::Env::default().default_filter_or(DEFAULT_LOG_FILTER);
    env_logger::Builder::from_env(filter)
        .format_target(false)
        .init();
    cli::runtime()?.block_on(service)
}

async fn run_scheduler(arguments: SchedulerArguments) -> Result<()> {
    let address = arguments.bind;
    let listener = tokio::net::TcpListener::bind(address.to_string())
        .await
        .map_err(|cause| format!("{address}: {cause}"))?;
    let bound = listener.local_addr()?;
    let config = SchedulerConfig {
        external_host: advertised_host(arguments.advertise, bound.ip())?,
        bind_host: address.host,
        bind_port: bound.port(),
        ..scheduler_config(arguments.sources.session().await?)
    };
    let cluster = BallistaCluster::new_from_config(&config).await?;
    let server =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await?;
    log::info!("the scheduler listens on {bound}");
    Ok(start_grpc_service_with_listener(listener, server).await?)
}

async fn run_executor(arguments: ExecutorArguments) -> Result<()> {
    let defaults = executor_config(arguments.sources.session().await?);
    let temporary = tempfile::tempdir()?;
    let work_dir = arguments
        .work_dir
        .unwrap_or_else(|| temporary.path().to_string_lossy().into_owned());
    let external_host = advertised_host(arguments.advertise, arguments.bind)?;
    let bind_host = match arguments.bind {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    };
    // Both ports are held until both are chosen, so that they differ. Ballista binds them again.
    let data_listener = listen(arguments.bind, arguments.port)?;
    let control_listener = listen(arguments.bind, arguments.control_port)?;
    let port = data_listener.local_addr()?.port();
    let grpc_port = control_listener.local_addr()?.port();
    drop(data_listener);
    drop(control_listener);

    let slots = arguments.slots.map_or(defaults.vcores, usize::from);
    log::info!("the executor listens on {bind_host}:{port}, with {slots} slots");
    let config = ExecutorProcessConfig {
        bind_host,
        external_host: Some(external_host),
        port,
        grpc_port,
        scheduler_host: arguments.scheduler.host,
        scheduler_port: arguments.scheduler.port,
        // It waits for a scheduler that is started later.
        scheduler_connect_timeout_seconds: u16::MAX,
        vcores: slots,
        work_dir: Some(work_dir),
        ..defaults
    };
    Ok(start_executor_process(Arc::new(config)).await?)
}

/// Binds the given port, or else a free one.
fn listen(ip: IpAddr, port: Option<u16>) -> Result<TcpListener, String> {
    let address = SocketAddr::new(ip, port.unwrap_or(0));
    TcpListener::bind(address).map_err(|cause| format!("{address}: {cause}"))
}

/// The host by which other processes reach this one: the given name, or else the bound address.
fn advertised_host(name: Option<String>, bound: IpAddr) -> Result<String, &'static str> {
    match name {
        Some(name) => Ok(name),
        None if bound.is_unspecified() => Err("to listen on every address, give --advertise too"),
        None => Ok(bound.to_string()),
    }
}
