//! Sets TLS up only once a server agrees to it, since that reads all of the system's certificates.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use native_tls::TlsConnectorBuilder;
use postgres_native_tls::{TlsConnector, TlsStream};
use tokio_postgres::Socket;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};

#[derive(Clone)]
pub struct Tls {
    settings: Arc<TlsConnectorBuilder>,
    built: Arc<OnceLock<native_tls::TlsConnector>>,
    host: String,
}

impl Tls {
    pub fn new(settings: TlsConnectorBuilder) -> Self {
        Self { settings: settings.into(), built: Arc::default(), host: String::new() }
    }

    pub fn build(&self) -> native_tls::Result<native_tls::TlsConnector> {
        let built = self.built.get().cloned().map_or_else(|| self.settings.build(), Ok)?;
        Ok(self.built.get_or_init(|| built).clone())
    }
}

impl MakeTlsConnect<Socket> for Tls {
    type Stream = TlsStream<Socket>;
    type TlsConnect = Self;
    type Error = Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Self, Infallible> {
        Ok(Self { host: host.into(), ..self.clone() })
    }
}

impl TlsConnect<Socket> for Tls {
    type Stream = TlsStream<Socket>;
    type Error = native_tls::Error;
    type Future = BoxFuture<'static, native_tls::Result<Self::Stream>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(async move { TlsConnector::new(self.build()?, &self.host).connect(socket).await })
    }
}
