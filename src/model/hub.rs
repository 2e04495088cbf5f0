//! Fetches a timm model from the Hugging Face hub, through the hub's own client and cache.

use std::sync::Arc;

use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};

use super::timm::{CONFIG, Config, WEIGHTS};
use super::{Download, Model};
use crate::error::{Result, error};

struct Reporter<F>(F);

impl<F: Fn(Download) + Send + Sync> ProgressHandler for Reporter<F> {
    fn on_progress(&self, event: &ProgressEvent) {
        let (done, total) = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) if files.len() == 1 => {
                (files[0].bytes_completed, files[0].total_bytes)
            }
            &ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                (bytes_completed, total_bytes)
            }
            _ => return,
        };
        self.0(Download { done, total });
    }
}

/// `id` is `OWNER/NAME`, or `OWNER/NAME@REVISION`.
pub(super) fn load(id: &str, progress: impl Fn(Download) + Send + Sync + 'static) -> Result<Model> {
    let full_name = format!("hf:{id}");
    let (repository, revision) = id.split_once('@').unwrap_or((id, "main"));
    let (owner, name) = hf_hub::split_id(repository);
    // The parts become a URL and a path in the cache.
    let is_plain = |part: &str| {
        !part.starts_with('.')
            && !part.is_empty()
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if ![owner, name, revision].into_iter().all(is_plain) {
        return Err(error!(File, "{full_name} is no name on the hub").hint("one looks like hf:timm/resnet18.a1_in1k"));
    }
    let offline =
        std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "on", "true", "yes"].contains(&&*value.to_lowercase()));
    let failed = |cause: HFError| {
        error!(File, "{full_name} cannot be fetched: {cause}")
            .hint(format_args!("check the name and the network, or name a folder that holds {CONFIG} and {WEIGHTS}"))
    };
    let repository = HFClientSync::new().map_err(failed)?.model(owner, name);
    let fetch = |file: &str, progress: Option<Progress>| {
        let request = repository.download_file().filename(file).revision(revision).local_files_only(offline);
        request.maybe_progress(progress).send().map_err(failed)
    };
    let config = Config::read(&fetch(CONFIG, None)?).map_err(|error| error.at(&full_name))?;
    config.build(&full_name, &fetch(WEIGHTS, Some(Arc::new(Reporter(progress)).into()))?)
}
