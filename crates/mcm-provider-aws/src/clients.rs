//! One SDK client for each region and set of credentials.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::config::{IdentityCache, SharedHttpClient};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Connector, tls};
use aws_smithy_runtime_api::client::http::{
    HttpConnectorSettings, SharedHttpConnector, http_client_fn,
};
use parking_lot::Mutex;

use crate::buckets::Ec2Buckets;
use crate::credentials::Credentials;
use crate::failure::ShortagesAreFinal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);
/// So that rotated credentials do not pile up.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// Where requests go, and who signs them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Account {
    pub region: String,
    pub credentials: Credentials,
}

#[derive(Clone)]
pub(crate) struct AccountClient {
    pub client: aws_sdk_ec2::Client,
    pub buckets: Arc<Ec2Buckets>,
}

pub(crate) struct Clients {
    shared: SdkConfig,
    /// Each with the time of its last use.
    cached: Mutex<HashMap<Account, (AccountClient, Instant)>>,
}

impl Clients {
    pub(crate) async fn load(endpoint: Option<String>) -> Self {
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT);
        // Left unset, region and credentials would be sought on the host and in its metadata.
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .region(None::<Region>)
            .no_credentials()
            .timeout_config(timeouts.build());
        let loader = match endpoint {
            Some(url) => loader.endpoint_url(url).http_client(http(ProxyConfig::disabled())),
            None => loader.http_client(http(ProxyConfig::from_env())),
        };
        Self { shared: loader.load().await, cached: Mutex::default() }
    }

    pub(crate) fn get(&self, account: &Account) -> AccountClient {
        let mut cached = self.cached.lock();
        cached.retain(|_, (_, used)| used.elapsed() < FORGET_AFTER);
        let entry = cached.entry(account.clone());
        let (client, used) = entry.or_insert_with(|| (self.make(account), Instant::now()));
        *used = Instant::now();
        client.clone()
    }

    fn make(&self, account: &Account) -> AccountClient {
        let sts = || {
            let config = aws_sdk_sts::config::Builder::from(&self.shared);
            let region = Region::new(account.region.clone());
            aws_sdk_sts::Client::from_conf(config.region(region).build())
        };
        let config = aws_sdk_ec2::config::Builder::from(&self.shared)
            .region(Region::new(account.region.clone()))
            .credentials_provider(account.credentials.provider(sts))
            .identity_cache(IdentityCache::lazy().load_timeout(ATTEMPT_TIMEOUT).build())
            .retry_classifier(ShortagesAreFinal);
        let client = aws_sdk_ec2::Client::from_conf(config.build());
        AccountClient { client, buckets: Arc::new(Ec2Buckets::new()) }
    }
}

/// One pool of connections for all clients.
fn http(proxy: ProxyConfig) -> SharedHttpClient {
    let settings = HttpConnectorSettings::builder().connect_timeout(CONNECT_TIMEOUT).build();
    let connector = Connector::builder()
        .tls_provider(tls::Provider::Rustls(CryptoMode::Ring))
        .connector_settings(settings)
        .proxy_config(proxy)
        .build();
    let connector = SharedHttpConnector::new(connector);
    http_client_fn(move |_, _| connector.clone())
}
