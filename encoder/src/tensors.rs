//! Named tensors in the safetensors format, read where they lie in a mapped file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use half::{bf16, f16};
use memmap2::{Mmap, UncheckedAdvice};
use safetensors::Dtype;
use safetensors::{SafeTensorError, SafeTensors, View};

/// The key of our own text among a file's metadata. With a single key, equal contents give equal
/// bytes.
const HEADER: &str = "tenfold";

#[derive(Debug, thiserror::Error)]
pub enum TensorsError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is cut off, or is no safetensors file: {0}")]
    Format(#[from] SafeTensorError),
    #[error("its tensor \"{0}\" is missing, or does not fit the model's description")]
    Misfit(String),
}

/// A type of number that tensors hold.
pub trait Element: bytemuck::Pod + Send {
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($number:ty => $dtype:ident),*) => {
        $(impl Element for $number {
            const DTYPE: Dtype = Dtype::$dtype;
        })*
    };
}

elements!(f32 => F32, f16 => F16, bf16 => BF16, i8 => I8, u8 => U8, u16 => U16, u32 => U32, u64 => U64);

/// Cloning it is cheap.
#[derive(Debug, Clone)]
pub struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Bytes,
    /// The file that the bytes lie in, if they do.
    map: Option<Mapped>,
}

#[derive(Debug, Clone)]
struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct Owned<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Owned<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    pub fn new<T: Element>(shape: &[usize], values: Vec<T>) -> Self {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Self {
            dtype: T::DTYPE,
            shape: shape.to_vec(),
            bytes: Bytes::from_owner(Owned(values)),
            map: None,
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its values in place. It must hold `T`, which [`Tensors::exact`] checks.
    pub fn values<T: Element>(&self) -> &[T] {
        assert_eq!(self.dtype, T::DTYPE);
        if self.bytes.is_empty() {
            &[]
        } else {
            bytemuck::cast_slice(&self.bytes)
        }
    }

    /// Fills `out` with the values from `start` on. It must hold real numbers, which
    /// [`Tensors::real`] checks. Older files do not align them.
    pub fn read(&self, start: usize, out: &mut [f32]) {
        let bytes = &self.bytes[start * self.dtype.bitsize() / 8..];
        if self.dtype == Dtype::F32 {
            let out: &mut [u8] = bytemuck::cast_slice_mut(out);
            return out.copy_from_slice(&bytes[..out.len()]);
        }
        let pairs = out.iter_mut().zip(bytes.as_chunks().0);
        if self.dtype == Dtype::BF16 {
            pairs.for_each(|(value, &[low, high])| *value = f32::from_le_bytes([0, 0, low, high]));
        } else {
            pairs.for_each(|(value, &pair)| *value = f16::from_le_bytes(pair).to_f32());
        }
    }

    /// Lets the memory of a mapped tensor go, until it is read again.
    #[allow(unsafe_code)]
    pub fn release(&self) {
        if let Some(Mapped(map)) = &self.map {
            let offset = self.bytes.as_ptr().addr().wrapping_sub(map.as_ptr().addr());
            // SAFETY: the pages of a file that is only read come back with the same bytes.
            let _ = unsafe {
                map.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, self.bytes.len())
            };
        }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.shape.iter().product()];
        self.read(0, &mut values);
        values
    }
}

impl View for &Tensor {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.bytes)
    }

    fn data_len(&self) -> usize {
        self.bytes.len()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Tensors {
    /// Our own description of the tensors, if the file has one.
    pub header: String,
    pub named: BTreeMap<String, Tensor>,
}

impl<S: Into<String>> FromIterator<(S, Tensor)> for Tensors {
    fn from_iter<I: IntoIterator<Item = (S, Tensor)>>(tensors: I) -> Self {
        let named = tensors.into_iter();
        Self {
            header: String::new(),
            named: named.map(|(name, tensor)| (name.into(), tensor)).collect(),
        }
    }
}

impl Tensors {
    #[allow(unsafe_code)]
    pub fn open(path: &Path) -> Result<Self, TensorsError> {
        // SAFETY: Tenfold replaces blobs, exports and cached models by renaming, and the manual asks
        // users to do the same while `predict` runs.
        let map = Mapped(Arc::new(unsafe { Mmap::map(&File::open(path)?)? }));
        let mut tensors = Self::decode(Bytes::from_owner(map.clone()))?;
        for tensor in tensors.named.values_mut() {
            tensor.map = Some(map.clone());
        }
        Ok(tensors)
    }

    pub fn decode(bytes: impl Into<Bytes>) -> Result<Self, TensorsError> {
        let bytes: Bytes = bytes.into();
        let (header_bytes, metadata) = SafeTensors::read_metadata(&bytes)?;
        let data = bytes.slice(size_of::<u64>() + header_bytes..);
        let mut tensors = Self::default();
        if let Some(header) = metadata.metadata().as_ref().and_then(|all| all.get(HEADER)) {
            tensors.header.clone_from(header);
        }
        for (name, info) in metadata.tensors() {
            let tensor = Tensor {
                dtype: info.dtype,
                shape: info.shape.clone(),
                bytes: data.slice(info.data_offsets.0..info.data_offsets.1),
                map: None,
            };
            tensors.named.insert(name, tensor);
        }
        Ok(tensors)
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_with_metadata(HEADER, &self.header)
    }

    /// For another program, with this in place of our header.
    pub fn encode_with_metadata(&self, key: &str, value: &str) -> Vec<u8> {
        let metadata = [(key.to_owned(), value.to_owned())];
        safetensors::serialize(&self.named, Some(metadata.into()))
            .expect("tensors fill their shapes")
    }

    /// Writes what [`Self::encode`] gives, with no copy in memory. Only its owner can read the file.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let metadata = [(HEADER.to_owned(), self.header.clone())];
        safetensors::serialize_to_file(&self.named, Some(metadata.into()), path)
            .map_err(io::Error::other)
    }

    /// The size of all their values.
    pub fn bytes(&self) -> u64 {
        self.named
            .values()
            .map(|tensor| tensor.bytes.len() as u64)
            .sum()
    }

    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.named.insert(name.into(), tensor);
    }

    /// The size of a tensor's first dimension, or 0 if there is no such tensor.
    pub fn rows_of(&self, name: &str) -> usize {
        let shape = self.named.get(name).map(Tensor::shape).unwrap_or_default();
        shape.first().copied().unwrap_or(0)
    }

    /// A tensor of real numbers in any usual precision.
    pub fn real(&self, name: &str, shape: &[usize]) -> Result<Tensor, TensorsError> {
        self.find(name, shape, |tensor| {
            matches!(tensor.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16)
        })
    }

    /// A tensor whose [`Tensor::values`] are of type `T`.
    pub fn exact<T: Element>(&self, name: &str, shape: &[usize]) -> Result<Tensor, TensorsError> {
        self.find(name, shape, |tensor| {
            tensor.dtype == T::DTYPE
                && (tensor.bytes.is_empty() || tensor.bytes.as_ptr().cast::<T>().is_aligned())
        })
    }

    fn find(
        &self,
        name: &str,
        shape: &[usize],
        fits: impl Fn(&Tensor) -> bool,
    ) -> Result<Tensor, TensorsError> {
        let found = self.named.get(name);
        found
            .filter(|tensor| tensor.shape == shape && fits(tensor))
            .cloned()
            .ok_or_else(|| TensorsError::Misfit(name.to_owned()))
    }
}
