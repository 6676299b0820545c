//! The one cryptography provider that every TLS client in the process uses.

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that we build")]
pub fn install_provider() {
    let mut provider = rustls::crypto::ring::default_provider();
    // The default, P-384, makes each new connection cost as much as several passes.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    // An error only says that a provider is installed already.
    let _ = provider.install_default();
}
