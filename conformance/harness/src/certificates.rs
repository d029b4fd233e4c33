//! Throw-away TLS certificates.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::{output_of, program, temp_dir};

/// A new certificate authority, and a certificate from it for `localhost` and `127.0.0.1`.
///
/// The files are PEM, and are removed on drop.
#[derive(Debug)]
pub struct Certificates {
    dir: TempDir,
}

impl Certificates {
    /// Makes the keys and certificates with `openssl`.
    pub fn generate() -> Self {
        let dir = temp_dir();
        let issue = |args: &str| {
            output_of(
                program("openssl")
                    .current_dir(&dir)
                    .args([
                        "req", "-x509", "-days", "2", "-nodes", "-newkey", "rsa:2048",
                    ])
                    .args(args.split_whitespace()),
            )
        };
        issue("-subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign");
        issue(
            "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=critical,CA:FALSE \
             -addext subjectAltName=DNS:localhost,IP:127.0.0.1",
        );
        Self { dir }
    }

    /// The authority's certificate, which clients must trust.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// The server's certificate.
    pub fn cert_file(&self) -> PathBuf {
        self.dir.path().join("server.pem")
    }

    /// The server's private key.
    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join("server.key")
    }
}
