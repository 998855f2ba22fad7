//! One frame of a call stack, and which frame of a stack is its site.

#![forbid(unsafe_code)]

use std::fmt;

use serde::{Deserialize, Serialize};

use super::numbers::whole;
use crate::common::text::escape_controls;

/// With these, a frame fits into a row of a recording even if every character needs quoting.
const MAX_FUNCTION_BYTES: usize = 400;
const MAX_FILE_BYTES: usize = 800;

/// Parts of the paths of installed packages, standard libraries, generated code and this library.
const OTHERS_FILES: &[&str] = &[
    "/site-packages/",
    "/dist-packages/",
    "<frozen ",
    "<eval_with_key>",
    "/torchinductor_",
    "/python/aclalloc/",
    "/include/aclalloc",
    "/libaclalloc",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/include/c++/",
    "/sysdeps/",
];
const SYSTEM_FOLDERS: &[&str] = &["/usr/include/", "/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];
/// How the names of native functions start that a program does not write, wherever they are linked.
const OTHERS_FUNCTIONS: &[&str] = &[
    "cudarc::",
    "__gnu_cxx::",
    "__libc_",
    "at::",
    "c10::",
    "torch::",
    "cuda::",
    "cub::",
    "thrust::",
    "rmm::",
    "onnxruntime::",
    "Ort::",
];
/// Likewise for the standard libraries of Rust and C++, and the unwinder.
const STANDARD_FUNCTIONS: &[&str] = &["std::", "__rust", "backtrace::"];
/// A C++ program may have such namespaces too, so they count only where the file is not known.
const STANDARD_CRATES: &[&str] = &["core::", "alloc::"];
const NATIVE_EXTENSIONS: &[&str] = &["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hh", "hpp", "rs"];

/// A call that had not returned when a block was allocated.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Without a symbol, the address within the binary.
    pub function: String,
    /// The source file or, where the line is 0, the binary.
    pub file: String,
    /// 0 if it is not known.
    #[serde(deserialize_with = "whole")]
    pub line: u32,
}

impl Frame {
    /// Escapes control characters, and cuts a long function's end and a long path's beginning.
    pub fn new(function: &str, file: &str, line: u32) -> Self {
        let (mut function, mut file) = (escape_controls(function), escape_controls(file));
        if function.len() > MAX_FUNCTION_BYTES {
            function.replace_range(function.floor_char_boundary(MAX_FUNCTION_BYTES - 3).., "...");
        }
        if file.len() > MAX_FILE_BYTES {
            file.replace_range(..file.ceil_char_boundary(file.len() - (MAX_FILE_BYTES - 3)), "...");
        }
        Self { function, file, line }
    }

    /// Whether it is compiled code, and not Python.
    pub fn is_native(&self) -> bool {
        let extension = self.file.rsplit_once('.').map_or("", |(_, extension)| extension);
        self.line == 0 || NATIVE_EXTENSIONS.contains(&extension)
    }

    /// Whether it is a function of this library's Rust or C++ interface, or one that it exports.
    pub(crate) fn is_this_librarys(&self) -> bool {
        let name = self.function.trim_start_matches('<');
        let rest = ["aclalloc", "aclrt"].iter().find_map(|start| name.strip_prefix(start));
        self.is_native()
            && rest.is_some_and(|rest| rest.starts_with(|next: char| next == ':' || next.is_uppercase()))
    }

    /// Whether it is in the standard library of Rust or C++.
    pub(crate) fn is_standard(&self) -> bool {
        let name = self.function.trim_start_matches('<');
        STANDARD_FUNCTIONS.iter().any(|start| name.starts_with(start))
            || (self.line == 0 && STANDARD_CRATES.iter().any(|start| name.starts_with(start)))
            || ["/rustc/", "/rustlib/", "/backtrace-0."].iter().any(|part| self.file.contains(part))
    }

    /// Whether it is in the user's own code: not in an installed package, a standard library or this library.
    pub fn is_users_own(&self) -> bool {
        let (file, name) = (&self.file, self.function.trim_start_matches('<'));
        // PyTorch's snapshots may come from Windows, where packages and the standard library lie under `Lib`.
        let is_windows_library = ["\\lib\\", "\\Lib\\"].iter().any(|part| file.contains(part));
        // For a library with no debugging data, they give a bare source or object file in place of the binary.
        let is_bare =
            self.line == 0 && !file.contains('/') && [".o", ".cpp"].iter().any(|end| file.ends_with(end));
        let is_others = is_windows_library
            || is_bare
            || OTHERS_FILES.iter().any(|part| file.contains(part))
            || SYSTEM_FOLDERS.iter().any(|folder| file.starts_with(folder))
            || ["/lib/python3", "/lib64/python3"].iter().any(|part| file.contains(part))
            || OTHERS_FUNCTIONS.iter().any(|start| name.starts_with(start))
            || self.is_standard()
            || self.is_this_librarys();
        // What pip puts into `bin` only calls the package's `main`.
        let is_launcher = self.function == "<module>"
            && file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']));
        !(is_others
            || is_launcher
            || ["", "??"].contains(&file.as_str())
            || (name, self.line) == ("_start", 0))
    }
}

/// `train.py:12 in step`, or without a line `step in libmodel.so`.
impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, file) = (escape_controls(&self.function), escape_controls(&self.file));
        match self.line {
            0 if file.is_empty() => formatter.write_str(&function),
            0 => write!(formatter, "{function} in {file}"),
            line => write!(formatter, "{file}:{line} in {function}"),
        }
    }
}

/// The frame that a stack is known by: the innermost in the user's own code. `stack` begins with its
/// innermost frame, and where it has Python's frames only those count.
///
/// If none is the user's, it is the operation of PyTorch's backward pass, or else the innermost frame.
pub fn site_of<'a>(stack: impl Iterator<Item = &'a Frame> + Clone) -> Option<&'a Frame> {
    let is_native = stack.clone().all(Frame::is_native);
    let mut frames = stack.filter(move |frame| frame.is_native() == is_native);
    let is_gradient = |frame: &&Frame| {
        frame.function.starts_with("torch::autograd::") && frame.function.ends_with("::apply")
    };
    let own = frames.clone().find(|frame| frame.is_users_own());
    own.or_else(|| frames.clone().find(is_gradient)).or_else(|| frames.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(stack: &[(&str, &str, u32)]) -> Option<String> {
        let frames: Vec<_> = stack.iter().map(|&(name, file, line)| Frame::new(name, file, line)).collect();
        site_of(frames.iter()).map(Frame::to_string)
    }

    #[test]
    fn the_site_is_the_innermost_frame_of_the_user() {
        let python = [
            ("unwind", "/build/pytorch/profiler.cpp", 40),
            ("malloc", "/src/aclalloc/python/aclalloc/_memory.py", 60),
            ("linear", "/venv/lib/python3.12/site-packages/torch/nn/linear.py", 125),
            ("wrapper", "/opt/conda/lib/python3.12/contextlib.py", 81),
            ("_call", "<frozen importlib._bootstrap>", 488),
            ("step", "/home/me/aclalloc/train.py", 12),
            ("<module>", "/home/me/aclalloc/train.py", 20),
        ];
        assert_eq!(site(&python).unwrap(), "/home/me/aclalloc/train.py:12 in step");
        let native = [
            ("aclalloc::Buffer::Buffer", "/opt/include/aclalloc.hpp", 90),
            ("allocate", "/usr/include/c++/12/bits/alloc_traits.h", 464),
            ("<aclalloc::Stream as aclalloc::Allocate>::buffer", "/src/api/stream.rs", 7),
            ("0x1149", "/home/me/stripped", 0),
        ];
        assert_eq!(site(&native).unwrap(), "0x1149 in /home/me/stripped");
        for own in [("_start", "/app/server.py", 3), ("core::Engine::load", "/app/engine.cpp", 3)] {
            assert!(Frame::new(own.0, own.1, own.2).is_users_own());
        }
    }

    #[test]
    fn a_stack_with_no_frame_of_the_user_still_has_a_site() {
        let served = [("forward", "/venv/site-packages/vllm/llama.py", 9), ("<module>", "/venv/bin/vllm", 8)];
        assert_eq!(site(&served).unwrap(), "/venv/site-packages/vllm/llama.py:9 in forward");
        let backward = [("at::empty", "??", 0), ("torch::autograd::generated::MulBackward0::apply", "", 0)];
        assert_eq!(site(&backward).unwrap(), "torch::autograd::generated::MulBackward0::apply");
        assert_eq!(site(&[]), None);
    }

    #[test]
    fn the_frames_of_pytorchs_own_snapshots_are_told_apart() {
        let windows = [
            ("convert", r"C:\job\.venv\Lib\site-packages\torch\module.py", 9),
            ("deepcopy", r"C:\python\lib\copy.py", 8),
            ("main", r"C:\job\train.py", 7),
        ];
        assert_eq!(site(&windows).unwrap(), r"C:\job\train.py:7 in main");
        let backward = [
            ("void at::native::fill<float>()", "RegisterCUDA.cpp", 0),
            ("torch::autograd::generated::MulBackward0::apply", "", 0),
            ("execute_native_thread_routine", "thread48.o", 0),
        ];
        assert_eq!(site(&backward).unwrap(), "torch::autograd::generated::MulBackward0::apply");
    }

    #[test]
    fn names_are_text_of_a_bounded_length() {
        let frame = Frame::new(&"é\x1b".repeat(500), &format!("{}/a\n.py", "é".repeat(900)), 1);
        assert!(frame.function.len() <= MAX_FUNCTION_BYTES && frame.function.starts_with("é\\u{1b}"));
        assert!(frame.file.len() <= MAX_FILE_BYTES && frame.file.ends_with("é/a\\n.py"));
    }
}
