//! Further servers, each on a loopback port and stopped with its test.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

/// A server's process, which is killed when this is dropped.
pub struct Server {
    pub port: u16,
    child: Child,
    /// Holds the server's data and its log.
    _folder: TempDir,
}

/// A loopback port that nothing listened on a moment ago.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

impl Server {
    /// Starts `program`, and waits until it listens.
    ///
    /// `configure` gets the port to listen on, and an empty folder for the data.
    pub fn start(program: &str, configure: impl FnOnce(&mut Command, u16, &Path)) -> Self {
        let port = free_port();
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data");
        fs::create_dir(&data).unwrap();
        let log_path = folder.path().join("log");
        let log = File::create(&log_path).unwrap();

        let mut command = Command::new(program);
        configure(&mut command, port, &data);
        let child = command
            .stdin(Stdio::null())
            .stderr(log.try_clone().unwrap())
            .stdout(log)
            .spawn()
            .unwrap_or_else(|cause| panic!("{program}: {cause}"));
        let mut server = Self {
            port,
            child,
            _folder: folder,
        };
        if !server.wait_until_listening() {
            let log = fs::read_to_string(log_path).unwrap();
            panic!("{program} did not start: {log}");
        }
        server
    }

    /// Gives false if the process ends first, or if two minutes pass.
    fn wait_until_listening(&mut self) -> bool {
        for _ in 0..1200 {
            if TcpStream::connect(("127.0.0.1", self.port)).is_ok() {
                return true;
            }
            if self.child.try_wait().unwrap().is_some() {
                return false;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        false
    }

    /// Starts a `mongod` with a small cache, and with these further arguments.
    pub fn mongod(arguments: &[&str]) -> Self {
        Self::start("mongod", |command, port, data| {
            command
                .args(["--bind_ip", "127.0.0.1", "--nounixsocket"])
                .args(["--wiredTigerCacheSizeGB", "0.25"])
                .args(["--port", &port.to_string()])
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
