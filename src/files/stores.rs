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

#[derive(Debug, Default)]
pub(crate) struct CloudStores(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for CloudStores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Ok(store) = self.0.get_store(url) {
            return Ok(store);
        }
        let (base, retry) = (
            &url[..Position::BeforePath],
            RetryConfig {
                retry_timeout: Duration::from_secs(60),
                ..RetryConfig::default()
            },
        );
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "s3" | "s3a" => {
                let mut builder = AmazonS3Builder::from_env().with_url(base).with_retry(retry);
                // An endpoint that is spelled http:// is meant that way, as it is for the AWS CLI.
                if builder
                    .get_config_value(&AmazonS3ConfigKey::Endpoint)
                    .is_some_and(|endpoint| endpoint.starts_with("http://"))
                {
                    builder = builder.with_config(
                        AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp),
                        "true",
                    );
                }
                Arc::new(builder.build()?)
            }
            "gs" => Arc::new(
                GoogleCloudStorageBuilder::from_env()
                    .with_url(base)
                    .with_retry(retry)
                    .build()?,
            ),
            "az" | "azure" | "abfs" | "abfss" => Arc::new(
                MicrosoftAzureBuilder::from_env()
                    .with_url(base)
                    .with_retry(retry)
                    .build()?,
            ),
            "http" | "https" => Arc::new(
                HttpBuilder::new()
                    .with_url(base)
                    .with_retry(retry)
                    .with_client_options(ClientOptions::new().with_allow_http(true))
                    .build()?,
            ),
            other => refuse!(
                "unknown scheme {other}://; the valid ones are file, s3, gs, az, abfss, http and https"
            ),
        };
        // The registry ignores the part before an @, which for Azure is the container.
        if url.username().is_empty() {
            self.0.register_store(url, store.clone());
        }
        Ok(store)
    }
}
