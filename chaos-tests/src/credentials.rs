//! Throwaway certificates, keys and a token for one control plane.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use crate::process::scratch_folder;

pub(crate) struct Credentials {
    pub authority_der: Vec<u8>,
    /// Authenticates as a cluster administrator.
    pub token: String,
    folder: TempDir,
}

impl Credentials {
    pub fn generate(api_server: SocketAddr) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Berth test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let serving = CertificateParams::new([api_server.ip().to_string()])?;
        let serving = serving.signed_by(&key, &authority)?;

        let credentials = Self {
            authority_der: authority.der().to_vec(),
            token: format!("{:032x}", fastrand::u128(..)),
            folder: scratch_folder()?,
        };
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "users": [{"name": "admin", "user": {"token": credentials.token}}],
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{api_server}"),
                "certificate-authority": credentials.path("authority.crt"),
            }}],
        });
        for (name, content) in [
            ("authority.crt", authority.pem()),
            ("serving.crt", serving.pem()),
            ("serving.key", key.serialize_pem()),
            ("serving.pub", key.public_key_pem()),
            ("tokens.csv", format!("{},admin,admin,system:masters\n", credentials.token)),
            ("kubeconfig", kubeconfig.to_string()),
        ] {
            fs::write(credentials.path(name), content)?;
        }
        Ok(credentials)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.path("kubeconfig")
    }

    /// Makes a Kubernetes program serve HTTPS at `address`, under this authority.
    pub fn serving_flags(&self, address: SocketAddr) -> [String; 4] {
        [
            format!("--bind-address={}", address.ip()),
            format!("--secure-port={}", address.port()),
            self.flag("tls-cert-file", "serving.crt"),
            self.flag("tls-private-key-file", "serving.key"),
        ]
    }

    /// Makes kube-apiserver accept the token, and issue service account tokens.
    pub fn authentication_flags(&self) -> [String; 4] {
        [
            self.flag("token-auth-file", "tokens.csv"),
            self.flag("service-account-key-file", "serving.pub"),
            self.flag("service-account-signing-key-file", "serving.key"),
            "--service-account-issuer=berth-tests".to_owned(),
        ]
    }

    fn flag(&self, name: &str, file: &str) -> String {
        format!("--{name}={}", self.path(file).display())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
