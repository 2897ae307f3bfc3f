//! Object stores and web servers, behind blocking calls. The transfers run on a runtime of their own.
//!
//! Errors are worded here and never quote a store's reply, which could hold a credential.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::{BackoffConfig, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::confine::{Access, refusal};
use super::transport::{Errand, Transport};
use super::{Confinement, Identity, Location, Remote, Source};
use crate::error::{Context, Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct StoreSettings {
    /// Lets the cloud SDK conventions ask the machine's metadata service for a role.
    pub instance_credentials: bool,
    pub requests_per_host: usize,
    /// How long a transfer may go without a byte.
    pub stall: Duration,
}

pub(crate) struct Stores {
    settings: StoreSettings,
    runtime: OnceLock<Result<Runtime>>,
    hosts: Mutex<HashMap<Arc<str>, Host>>,
}

#[derive(Clone)]
struct Host {
    store: Arc<dyn ObjectStore>,
    transport: Transport,
    slots: Arc<Semaphore>,
    /// The region that `store` was built for, once a reply has named one.
    region: Option<String>,
}

impl Drop for Stores {
    fn drop(&mut self) {
        // A plain drop blocks, which is not allowed on an async thread.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Stores {
    pub fn new(settings: StoreSettings) -> Arc<Self> {
        Arc::new(Self { settings, runtime: OnceLock::new(), hosts: Mutex::default() })
    }

    fn host(&self, remote: &Remote) -> Result<Host> {
        let mut hosts = self.hosts.lock();
        let (transport, slots) = match hosts.get(&remote.origin) {
            Some(host) if host.region == host.transport.region() => return Ok(host.clone()),
            Some(host) => (host.transport.clone(), host.slots.clone()),
            None => (Transport::new(self.settings.stall)?, Arc::new(Semaphore::new(self.settings.requests_per_host))),
        };
        let region = transport.region();
        let store = self.build(&remote.origin, &transport, region.as_deref());
        let store = store.context(format!("{} cannot be set up; check its environment variables", remote.origin))?;
        Ok(hosts.entry(remote.origin.clone()).insert_entry(Host { store, transport, slots, region }).get().clone())
    }

    fn build(
        &self,
        origin: &str,
        transport: &Transport,
        region: Option<&str>,
    ) -> object_store::Result<Arc<dyn ObjectStore>> {
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(3), base: 3.0 };
        // The time limit counts from the first try, so it must not end the retries of a slow transfer.
        let retry = RetryConfig { backoff, max_retries: 5, retry_timeout: self.settings.stall * 3 };
        // Without keys, object_store would ask the instance metadata service.
        let anonymous = |keys: &[&str]| {
            !self.settings.instance_credentials
                && keys.iter().all(|key| std::env::var_os(key).is_none_or(|value| value.is_empty()))
        };
        macro_rules! built {
            ($builder:expr) => {
                Arc::new($builder.with_url(origin).with_retry(retry).with_http_connector(transport.clone()).build()?)
            };
        }
        Ok(match origin.split_once("://").unwrap_or_default().0 {
            "s3" => {
                let mut builder = AmazonS3Builder::from_env();
                if anonymous(&["AWS_ACCESS_KEY_ID"]) {
                    builder = builder.with_skip_signature(true);
                }
                built!(region.into_iter().fold(builder, AmazonS3Builder::with_region))
            }
            "gs" => {
                let keys = ["GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_APPLICATION_CREDENTIALS"];
                built!(GoogleCloudStorageBuilder::from_env().with_skip_signature(anonymous(&keys)))
            }
            "az" => {
                let keys = [
                    "AZURE_STORAGE_ACCOUNT_KEY",
                    "AZURE_STORAGE_SAS_KEY",
                    "AZURE_STORAGE_TOKEN",
                    "AZURE_CLIENT_SECRET",
                ];
                built!(MicrosoftAzureBuilder::from_env().with_skip_signature(anonymous(&keys)))
            }
            _ => built!(HttpBuilder::new()),
        })
    }

    /// Runs one call within the host's cap, and once more if its reply revealed the bucket's region.
    fn call<T>(
        &self,
        remote: &Remote,
        call: &impl AsyncFn(&dyn ObjectStore) -> object_store::Result<T>,
    ) -> Result<object_store::Result<T>> {
        let runtime = self.runtime.get_or_init(|| {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder
                .worker_threads(crate::pool::cores().min(8))
                .enable_all()
                .build()
                .context("the network threads cannot start")
        });
        let runtime = runtime.as_ref().map_err(Error::clone)?;
        let attempt = |host: &Host| {
            runtime.block_on(async {
                let _slot = host.slots.acquire().await;
                call(&*host.store).await
            })
        };
        let host = self.host(remote)?;
        match attempt(&host) {
            Err(_) if host.region != host.transport.region() => Ok(attempt(&self.host(remote)?)),
            outcome => Ok(outcome),
        }
    }

    /// Gives `None` for an absent or, with `expected`, a changed object.
    fn get(
        &self,
        remote: &Remote,
        allowed: &Arc<Confinement>,
        range: Option<Range<u64>>,
        expected: Option<&Identity>,
    ) -> Result<Option<(Identity, Bytes)>> {
        let (errand, len) = (Errand::new(remote, allowed), range.as_ref().map(|range| range.end - range.start));
        let mut options = GetOptions { head: range.is_none(), range: range.map(Into::into), ..GetOptions::default() };
        // A weak ETag never satisfies If-Match; the reply's own is compared instead.
        options.if_match =
            expected.and_then(|identity| identity.etag.as_deref()).filter(|tag| !tag.starts_with("W/")).map(Into::into);
        options.extensions.insert(errand.clone());
        let outcome = self.call(remote, &async |store| {
            let reply = store.get_opts(&remote.key, options.clone()).await?;
            let identity = identity_of(&reply.meta);
            Ok((identity, if options.head { Bytes::new() } else { reply.bytes().await? }))
        })?;
        let fault = |why: &str| Location::Remote(remote.clone()).fault(format!("cannot be fetched: {why}"));
        match outcome {
            Ok((identity, _)) if expected.is_some_and(|expected| *expected != identity) => Ok(None),
            Ok((_, bytes)) if len.is_some_and(|len| len != bytes.len() as u64) => Err(fault("the reply was cut short")),
            Ok(reply) => Ok(Some(reply)),
            Err(object_store::Error::NotFound { .. }) if errand.status() == Some(404) => Ok(None),
            Err(object_store::Error::Precondition { .. }) => Ok(None),
            Err(object_store::Error::NotSupported { .. }) => {
                Err(fault("the server ignores Range requests; use a local copy"))
            }
            Err(_) if errand.status() == Some(416) => Ok(None),
            Err(_) => Err(fault(&errand.failure())),
        }
    }

    pub(super) fn head(&self, remote: &Remote, allowed: &Arc<Confinement>) -> Result<Option<Identity>> {
        Ok(self.get(remote, allowed, None, None)?.map(|reply| reply.0))
    }

    /// Every object under a prefix of a bucket.
    pub fn list(&self, prefix: &Remote) -> Result<Vec<(Location, Identity)>> {
        let listing = self.call(prefix, &async |store| store.list(Some(&prefix.key)).try_collect::<Vec<_>>().await)?;
        let entry = |meta: ObjectMeta| {
            (Location::Remote(Remote { key: meta.location.clone(), ..prefix.clone() }), identity_of(&meta))
        };
        Ok(listing.map_err(|error| bucket_fault(prefix, "listed", &error))?.into_iter().map(entry).collect())
    }

    pub fn put(&self, remote: &Remote, bytes: &Bytes) -> Result<()> {
        let outcome = self.call(remote, &async |store| store.put(&remote.key, bytes.clone().into()).await)?;
        outcome.map(drop).map_err(|error| bucket_fault(remote, "written", &error))
    }

    pub fn delete(&self, remote: &Remote) -> Result<()> {
        self.call(remote, &async |store| store.delete(&remote.key).await)?
            .map_err(|error| bucket_fault(remote, "deleted", &error))
    }
}

fn bucket_fault(remote: &Remote, verb: &str, error: &object_store::Error) -> Error {
    let why = match error {
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
            "access was denied"
        }
        _ => "the store failed, refused or could not be reached",
    };
    Error::data(format!("{remote} cannot be {verb}: {why}; check the bucket's name, the endpoint and the credentials"))
}

fn identity_of(meta: &ObjectMeta) -> Identity {
    // Listings and replies differ in the precision of their times and in the quoting of their ETags.
    let quoted = |tag: &str| if tag.ends_with('"') { tag.into() } else { format!("\"{tag}\"").into() };
    let modified = if meta.e_tag.is_some() { 0 } else { meta.last_modified.timestamp().saturating_mul(1_000_000_000) };
    Identity { size: meta.size, modified, etag: meta.e_tag.as_deref().map(quoted) }
}

impl Source {
    fn fetch(&self, remote: &Remote, identity: &Identity, range: Range<u64>) -> Result<Option<Bytes>> {
        Ok(self.archive.stores.get(remote, &self.archive.allowed, Some(range), Some(identity))?.map(|reply| reply.1))
    }

    /// Fails unless the confinement rules let this object be read.
    pub(super) fn permit(&self, remote: &Remote) -> Result<()> {
        if matches!(self.archive.permit_remote(remote)?, Access::Anything) || self.state.lock().permitted {
            return Ok(());
        }
        let identity = self.identity()?;
        let read = |offset, buffer: &mut [u8]| {
            let bytes = self.fetch(remote, &identity, offset..offset + buffer.len() as u64)?;
            bytes.map(|bytes| buffer.copy_from_slice(&bytes)).ok_or_else(|| self.fault("changed or is missing"))
        };
        if !self.archive.is_data_file(&self.location, identity.size, read)? {
            return Err(refusal(&self.location));
        }
        self.state.lock().permitted = true;
        Ok(())
    }

    /// `None` if the object is not as it was last seen.
    pub(super) fn read_remote(
        self: &Arc<Self>,
        remote: &Remote,
        variable: &str,
        range: Range<u64>,
    ) -> Result<Option<Bytes>> {
        self.permit(remote)?;
        // The recorded identity saves a round trip: If-Match shows whether it still holds.
        let identity = match &self.recorded {
            Some(recorded) if !self.was_seen() => recorded.clone(),
            _ => self.identity()?,
        };
        self.vet(&identity, variable)?;
        if range.end > identity.size {
            return Err(self.cut_short());
        }
        let bytes = if range.is_empty() { Some(Bytes::new()) } else { self.fetch(remote, &identity, range)? };
        match bytes {
            Some(_) => self.note_seen(Some(&identity)),
            None => drop(self.look()?.ok_or_else(|| self.absent())?),
        }
        Ok(bytes)
    }
}
