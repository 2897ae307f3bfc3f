//! The HTTP client under `object_store`: it adds a URL's credentials, and follows only allowed redirects.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use http::header::{AUTHORIZATION, HeaderValue, LOCATION};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Confinement, Location, Remote};
use crate::error::{Context, Result};

const MOST_REDIRECTS: usize = 5;

/// One fetch, as it travels with its requests. It remembers how the last of them ended.
#[derive(Clone)]
pub(super) struct Errand {
    remote: Remote,
    allowed: Arc<Confinement>,
    ending: Arc<Mutex<Result<u16, &'static str>>>,
}

impl Errand {
    pub fn new(remote: &Remote, allowed: &Arc<Confinement>) -> Self {
        Self {
            remote: remote.clone(),
            allowed: allowed.clone(),
            ending: Arc::new(Mutex::new(Err("no credentials could be had"))),
        }
    }

    pub fn status(&self) -> Option<u16> {
        self.ending.lock().ok()
    }

    pub fn failure(&self) -> String {
        match *self.ending.lock() {
            Ok(200..300) => "the reply broke off, stalled or did not match the request".into(),
            Ok(status @ (401 | 403)) => format!("the server answered {status}; check the credentials"),
            Ok(status) => format!("the server answered {status}"),
            Err(why) => why.into(),
        }
    }

    fn refuse(&self, why: &'static str) -> HttpError {
        *self.ending.lock() = Err(why);
        HttpError::new_boxed(HttpErrorKind::InvalidRequest, why.into())
    }

    fn add_credentials(&self, remote: &Remote, request: &mut HttpRequest) {
        let Some(secret) = self.allowed.secret_for(remote) else { return };
        if let Some(uri) = secret.query().and_then(|query| format!("{remote}?{query}").parse().ok()) {
            *request.uri_mut() = uri;
        }
        if !secret.username().is_empty() {
            let pair = format!("{}:{}", secret.username(), secret.password().unwrap_or_default());
            let encoded = base64::prelude::BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>());
            request
                .headers_mut()
                .extend(HeaderValue::try_from(format!("Basic {encoded}")).map(|value| (AUTHORIZATION, value)));
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Transport {
    client: reqwest::Client,
    /// Where S3 says the bucket is, once it has refused a request for being sent elsewhere.
    region: Arc<Mutex<Option<String>>>,
}

impl Transport {
    pub fn new(stall: Duration) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("zarrgate/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(stall.min(Duration::from_secs(5)))
            .read_timeout(stall);
        Ok(Self { client: builder.build().context("the HTTP client cannot start")?, region: Arc::default() })
    }

    pub fn region(&self) -> Option<String> {
        self.region.lock().clone()
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let reply = self.client.call(request).await?;
        let region = reply.headers().get("x-amz-bucket-region").and_then(|value| value.to_str().ok());
        let plain = |region: &&str| region.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
        if let Some(region) = region.filter(plain).filter(|_| matches!(reply.status().as_u16(), 301 | 307 | 400)) {
            *self.region.lock() = Some(region.into());
        }
        Ok(reply)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Some(errand) = request.extensions().get::<Errand>().cloned() else { return self.send(request).await };
        errand.add_credentials(&errand.remote, &mut request);
        for _ in 0..=MOST_REDIRECTS {
            let reply = self.send(request.clone()).await.inspect_err(|error| {
                *errand.ending.lock() = Err(match error.kind() {
                    _ if format!("{error:?}").contains("InvalidCertificate") => {
                        "its certificate is not trusted; name its authority in SSL_CERT_FILE"
                    }
                    HttpErrorKind::Connect => "the server cannot be reached",
                    HttpErrorKind::Timeout => "the server stalled",
                    _ => "the connection broke",
                });
            })?;
            *errand.ending.lock() = Ok(reply.status().as_u16());
            let target = reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection());
            let Some(target) = target.and_then(|value| value.to_str().ok()) else { return Ok(reply) };
            let target = Url::parse(&request.uri().to_string()).and_then(|from| from.join(target)).ok();
            let permitted = target.and_then(|url| Some((url.as_str().parse().ok()?, Remote::from_url(url).ok()?)));
            let permitted =
                permitted.filter(|(_, remote)| errand.allowed.access(&Location::Remote(remote.clone())).is_some());
            let (uri, remote) =
                permitted.ok_or_else(|| errand.refuse("it redirects to a place that --allow does not name"))?;
            *request.uri_mut() = uri;
            for credential in [AUTHORIZATION.as_str(), "x-amz-security-token"] {
                request.headers_mut().remove(credential);
            }
            errand.add_credentials(&remote, &mut request);
        }
        Err(errand.refuse("it redirects too often"))
    }
}
