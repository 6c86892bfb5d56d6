//! Object stores, made on first use from the environment that each cloud's own tools read.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};
use url::{Position, Url};

use crate::error::refuse;

/// How long a request that keeps failing is tried again.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// A registry that makes the store for a URL if none has been registered for it.
#[derive(Debug, Default)]
pub(crate) struct CloudStores {
    registered: DefaultObjectStoreRegistry,
}

impl ObjectStoreRegistry for CloudStores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.registered.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Ok(store) = self.registered.get_store(url) {
            return Ok(store);
        }
        let store = make_store(url)?;
        // The registry ignores the part before an @, which for Azure is the container. So a store
        // for such a URL is not kept, or it would be taken for that of every container.
        if url.username().is_empty() {
            self.registered.register_store(url, store.clone());
        }
        Ok(store)
    }
}

fn make_store(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    let base = &url[..Position::BeforePath];
    let retry = RetryConfig {
        retry_timeout: RETRY_TIMEOUT,
        ..RetryConfig::default()
    };
    match url.scheme() {
        "s3" | "s3a" => {
            let builder = s3_builder().with_url(base);
            Ok(Arc::new(builder.with_retry(retry).build()?))
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(base);
            Ok(Arc::new(builder.with_retry(retry).build()?))
        }
        "az" | "azure" | "abfs" | "abfss" => {
            let builder = MicrosoftAzureBuilder::from_env().with_url(base);
            Ok(Arc::new(builder.with_retry(retry).build()?))
        }
        "http" | "https" => {
            let client = ClientOptions::new().with_allow_http(true);
            let builder = HttpBuilder::new()
                .with_url(base)
                .with_client_options(client);
            Ok(Arc::new(builder.with_retry(retry).build()?))
        }
        other => refuse!(
            "unknown scheme {other}://",
            advice = "the valid ones are file, s3, gs, az, abfss, http and https"
        ),
    }
}

/// The environment's settings for S3.
///
/// An endpoint that is spelled `http://` is meant that way, as it is for the AWS CLI.
fn s3_builder() -> AmazonS3Builder {
    let builder = AmazonS3Builder::from_env();
    let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint);
    if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
        let allow_http = AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp);
        return builder.with_config(allow_http, "true");
    }
    builder
}
