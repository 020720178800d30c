//! Blobs up and down in chunks, so that memory stays small whatever their size.

use std::io;

use futures::StreamExt;
use tenfold_common::hash::{Hash, Hasher};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use tonic::Status;

use crate::CHUNK_BYTES;
use crate::client::{Connection, describe};
use crate::convert::parse_all;
use crate::v1::{BlobRef, Chunk, Hashes};

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("{}", describe(.0))]
    Remote(#[from] Status),
    #[error("cannot write it: {0}")]
    Local(#[from] io::Error),
}

impl Connection {
    pub async fn missing(
        &self,
        hashes: impl IntoIterator<Item = Hash>,
    ) -> Result<Vec<Hash>, Status> {
        let hashes = hashes.into_iter().map(String::from).collect();
        Ok(parse_all(
            &self
                .blobs()
                .missing(Hashes { hashes })
                .await?
                .into_inner()
                .hashes,
        )?)
    }

    /// If `content` cannot be read to its end, the coordinator finds that the hash does not match.
    pub async fn upload(
        &self,
        hash: Hash,
        content: impl AsyncRead + Send + 'static,
        mut on_chunk: impl FnMut() + Send + 'static,
    ) -> Result<(), Status> {
        let head = Chunk {
            hash: hash.into(),
            ..Chunk::default()
        };
        let chunks = ReaderStream::with_capacity(content, CHUNK_BYTES).filter_map(move |data| {
            on_chunk();
            std::future::ready(data.ok().map(|data| Chunk {
                data,
                ..Chunk::default()
            }))
        });
        self.blobs()
            .put(futures::stream::iter([head]).chain(chunks))
            .await
            .map(drop)
    }

    pub async fn download(
        &self,
        hash: Hash,
        mut into: impl AsyncWrite + Unpin,
        mut on_chunk: impl FnMut(),
    ) -> Result<(), DownloadError> {
        let mut chunks = self
            .blobs()
            .get(BlobRef { hash: hash.into() })
            .await?
            .into_inner();
        let mut hasher = Hasher::default();
        while let Some(chunk) = chunks.message().await? {
            hasher.update(&chunk.data);
            into.write_all(&chunk.data).await?;
            on_chunk();
        }
        into.flush().await?;
        if hasher.finish() == hash {
            Ok(())
        } else {
            Err(Status::data_loss(format!("blob {hash:.12} arrived damaged")).into())
        }
    }
}
