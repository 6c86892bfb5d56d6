//! Writes the bytes of one file, to a local disk or an object store.

use object_store::buffered::BufWriter;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use crate::error::Result;
use crate::files::Location;

/// How many parts of one upload are sent at once.
const CONCURRENT_PARTS: usize = 4;

/// A new file that is being written.
pub(super) enum ByteWriter {
    /// Written directly, since the object store's own writer does not sync a file to disk.
    Local(File),
    Remote(Box<BufWriter>),
}

impl ByteWriter {
    /// A local file is made before this returns. A creation that was still under way on another
    /// thread could outlive the clean-up after a cancel.
    pub fn create(location: &Location) -> Result<Self> {
        if let Some(path) = &location.local {
            return Ok(Self::Local(std::fs::File::create_new(path)?.into()));
        }
        let upload = BufWriter::new(location.store.clone(), location.path.clone())
            .with_max_concurrency(CONCURRENT_PARTS);
        Ok(Self::Remote(Box::new(upload)))
    }

    pub async fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Local(file) => file.write_all(&bytes).await?,
            Self::Remote(upload) => upload.put(bytes.into()).await?,
        }
        Ok(())
    }

    /// Returns once the file would survive a power cut.
    pub async fn finish(self) -> Result<()> {
        match self {
            Self::Local(mut file) => {
                // `sync_all` alone would not report a write that failed in the background.
                file.flush().await?;
                file.sync_all().await?;
            }
            Self::Remote(mut upload) => upload.shutdown().await?,
        }
        Ok(())
    }

    /// Has the store drop the parts of an upload. A local file is removed with its stage.
    pub async fn abort(self) {
        if let Self::Remote(mut upload) = self {
            upload.abort().await.ok();
        }
    }
}
