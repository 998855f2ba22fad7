//! The types of the settings' values.

use super::text::Value;

/// An amount of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    /// So many bytes.
    Bytes(usize),
    /// A share of the device's memory, from 0 to 100.
    Percent(f64),
}

impl Amount {
    /// So many times 1024 bytes, or the most that there can be.
    pub const fn kib(count: usize) -> Self {
        Self::Bytes(count.saturating_mul(1 << 10))
    }

    /// So many times 1024 KiB.
    pub const fn mib(count: usize) -> Self {
        Self::Bytes(count.saturating_mul(1 << 20))
    }

    /// So many times 1024 MiB.
    pub const fn gib(count: usize) -> Self {
        Self::Bytes(count.saturating_mul(1 << 30))
    }
}

impl Value for Amount {
    fn written(self) -> Result<String, String> {
        Ok(match self {
            Self::Bytes(bytes) => bytes.to_string(),
            Self::Percent(percent) => format!("{percent}%"),
        })
    }
}

/// An enum whose variants are the words that a key takes.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$meaning])* $variant,)*
        }

        impl Value for $name {
            fn written(self) -> Result<String, String> {
                Ok(match self { $(Self::$variant => $word,)* }.into())
            }
        }
    };
}

words! {
    /// Where the memory is.
    Backend {
        /// CUDA, or the host where there is no CUDA device. This is the default.
        Auto = "auto",
        /// CUDA, or an error.
        Cuda = "cuda",
        /// The host's memory and threads.
        Host = "host",
    }
}

words! {
    /// Which other devices may use the pool's pages.
    Peers {
        /// Those that the pool serves. This is the default.
        Auto = "auto",
        /// All that can reach them.
        All = "all",
        /// No other device.
        None = "none",
    }
}

words! {
    /// A built-in allocator.
    AllocatorKind {
        /// One pool for each device, shared by all streams. This is the default.
        Pool = "pool",
        /// One driver allocation for each block.
        Direct = "direct",
        /// A buddy allocator for each thread.
        ThreadLocal = "thread_local",
    }
}

words! {
    /// The memory that an allocator hands out.
    MemoryKind {
        /// The device's. This is the default.
        Device = "device",
        /// Pinned host memory, from the pinned pool or [`AllocatorKind::Direct`].
        PinnedHost = "pinned_host",
    }
}

words! {
    /// How the library learns of a stream's captures.
    Capture {
        /// It asks the driver in each call. This is the default.
        Detect = "detect",
        /// The program promises that each is inside [`GraphPool::capture`](crate::GraphPool::capture).
        Announced = "announced",
    }
}
