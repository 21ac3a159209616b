//! Fetches the published model, once.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

const MODEL: &str = "https://huggingface.co/distilbert/distilgpt2/resolve/main";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// The folder of DistilGPT2 in the user's cache. A file gets its name only once it is whole.
pub fn distilgpt2() -> Result<PathBuf, Box<dyn Error>> {
    let cache = dirs::cache_dir().ok_or("there is no cache folder, so name one with --model")?;
    let folder = cache.join("accel-distilgpt2");
    std::fs::create_dir_all(&folder)?;
    let trust = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let config = ureq::Agent::config_builder().tls_config(trust);
    let agent = config.timeout_global(Some(Duration::from_secs(3600))).build().new_agent();
    for name in FILES.into_iter().filter(|name| !folder.join(name).exists()) {
        let address = format!("{MODEL}/{name}");
        eprintln!("downloading {address} to {}", folder.display());
        let fetch = || -> Result<_, Box<dyn Error>> {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            std::io::copy(&mut agent.get(&address).call()?.into_body().into_reader(), &mut file)?;
            Ok(file.persist(folder.join(name))?)
        };
        fetch().map_err(|why| format!("cannot download {address}: {why}"))?;
    }
    Ok(folder)
}
