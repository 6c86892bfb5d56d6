//! Further servers, each on a loopback port and stopped with its test.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub struct Server {
    pub port: u16,
    child: Child,
    _folder: tempfile::TempDir,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

impl Server {
    /// `configure` gets the port and an empty folder.
    pub fn start(
        program: &str,
        configure: impl FnOnce(&mut Command, u16, &std::path::Path),
    ) -> Self {
        let (port, folder, mut command) = (
            free_port(),
            tempfile::tempdir().unwrap(),
            Command::new(program),
        );
        let log = folder.path().join("log");
        std::fs::create_dir(folder.path().join("data")).unwrap();
        configure(&mut command, port, &folder.path().join("data"));
        let output = std::fs::File::create(&log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stderr(output.try_clone().unwrap())
            .stdout(output)
            .spawn()
            .unwrap_or_else(|cause| panic!("{program}: {cause}"));
        let mut server = Self {
            port,
            child,
            _folder: folder,
        };
        for _ in 0..1200 {
            if TcpStream::connect(("127.0.0.1", port)).is_ok() {
                return server;
            }
            if server.child.try_wait().unwrap().is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!(
            "{program} did not start: {}",
            std::fs::read_to_string(log).unwrap()
        );
    }

    pub fn mongod(arguments: &[&str]) -> Self {
        Self::start("mongod", |command, port, data| {
            command
                .args([
                    "--bind_ip",
                    "127.0.0.1",
                    "--nounixsocket",
                    "--wiredTigerCacheSizeGB",
                    "0.25",
                    "--port",
                    &port.to_string(),
                ])
                .args(arguments)
                .arg("--dbpath")
                .arg(data);
        })
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
