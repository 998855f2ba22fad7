//! Functions, files and lines of native calls, from their binaries' symbols and debugging information.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use addr2line::Loader;
use cpp_demangle::DemangleOptions;

use super::binaries::Place;
use crate::trace::Frame;

/// Where every native stack begins. If this library is linked statically, that tells where its sources were.
const INNERMOST_FILE: &str = "stacks/binaries.rs";

#[derive(Default)]
pub(super) struct Symbols {
    /// `None` for a file that is gone or cannot be read.
    binaries: HashMap<Arc<Path>, Option<Loader>>,
    frames: HashMap<Place, Vec<Frame>>,
    own_sources: Option<String>,
}

impl Symbols {
    /// Adds a call to a stack: one frame, and one more for each function that was inlined there.
    pub(super) fn append(&mut self, place: &Place, stack: &mut Vec<Frame>) {
        let frames = self.frames.entry(place.clone()).or_insert_with(|| {
            let binary = self.binaries.entry(Arc::clone(&place.binary));
            look_up(binary.or_insert_with(|| Loader::new(&place.binary).ok()).as_ref(), place)
        });
        if self.own_sources.is_none() {
            self.own_sources =
                frames.iter().find_map(|frame| frame.file.strip_suffix(INNERMOST_FILE)).map(Into::into);
        }
        let is_in_sources =
            |frame: &Frame| self.own_sources.as_ref().is_some_and(|own| frame.file.starts_with(own));
        for frame in frames.iter().filter(|frame| !frame.is_this_librarys() && !is_in_sources(frame)) {
            // What lies within the program's innermost frame only served this library.
            if !(stack.is_empty() && frame.is_standard()) {
                stack.push(frame.clone());
            }
        }
    }
}

fn look_up(binary: Option<&Loader>, place: &Place) -> Vec<Frame> {
    let address = place.address as u64;
    let mut calls = Vec::new();
    if let Some(Ok(mut found)) = binary.map(|binary| binary.find_frames(address)) {
        while let Ok(Some(call)) = found.next() {
            let name = call.function.and_then(|name| name.raw_name().ok().map(|name| demangled(&name)));
            calls.push((name, call.location.and_then(|at| at.file.zip(at.line))));
        }
    }
    if calls.is_empty() {
        calls.push((None, None));
    }
    // The debugging information may have only the last part of the name.
    if let (Some(symbol), Some((name, _))) =
        (binary.and_then(|binary| binary.find_symbol(address)), calls.last_mut())
    {
        *name = Some(demangled(symbol));
    }
    let path = place.binary.to_string_lossy();
    let frame = |(name, source): (Option<String>, Option<(&str, u32)>)| {
        let (file, line) = source.unwrap_or((&path, 0));
        Frame::new(&name.unwrap_or_else(|| format!("{address:#x}")), file, line)
    };
    calls.into_iter().map(frame).collect()
}

fn demangled(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    // A C function's name, such as `f`, may also spell a type.
    let cpp = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    let short = DemangleOptions::new().no_params().no_return_type();
    cpp.and_then(|cpp| cpp.demangle_with_options(&short).ok()).unwrap_or_else(|| symbol.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_each_language_are_short_and_plain() {
        let symbols =
            ["f", "_ZN5model4stepEiPKc", "_ZSt3maxIiERKT_S2_S2_", "_ZN3app4step17h0123456789abcdefE"];
        assert_eq!(symbols.map(demangled), ["f", "model::step", "std::max<int>", "app::step"]);
    }

    #[test]
    fn a_binary_that_is_gone_or_is_none_gives_an_address() {
        for path in ["/nowhere/libgone.so", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")] {
            let mut stack = Vec::new();
            Symbols::default().append(&Place { binary: Path::new(path).into(), address: 0x1149 }, &mut stack);
            assert_eq!(stack, [Frame::new("0x1149", path, 0)]);
        }
    }
}
