//! Which header is made from which sources.

use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use super::declarations::Declarations;

struct Header {
    path: &'static str,
    summary: &'static str,
    /// Files, or directories of files, under `src/ffi/`.
    sources: &'static [&'static str],
    system_includes: &'static [&'static str],
    /// Relative to the header itself, so that any include path that finds it will do.
    includes: &'static [&'static str],
    preamble: Option<&'static str>,
}

const INCLUDES_ONLY: Header =
    Header { path: "", summary: "", sources: &[], system_includes: &[], includes: &[], preamble: None };

/// A header whose preamble defines this macro has its constants declared with it.
const NAMED_CONSTANT: &str = "ACLALLOC_CONSTANT";

const BASE_PREAMBLE: &str = "
#ifndef ACL_FUNC_VISIBILITY
#define ACL_FUNC_VISIBILITY
#endif

/* Not macros, since programs write ::ACL_SUCCESS. C needs an enumerator for a case label. */
#ifdef __cplusplus
#define ACLALLOC_CONSTANT(name, value) static const int name = value;
#else
#define ACLALLOC_CONSTANT(name, value) enum { name = value };
#endif";

/// A header that programs include out of habit, also when they call nothing in it.
const fn left_out(path: &'static str) -> Header {
    let summary = "Operators and models are left out, so this header adds nothing to acl_rt.h.";
    Header { path, summary, includes: &["acl_rt.h"], ..INCLUDES_ONLY }
}

const HEADERS: &[Header] = &[
    Header {
        path: "acl/acl.h",
        summary: "The CANN interface that aclalloc offers: memory, streams and events.",
        includes: &["acl_rt.h"],
        ..INCLUDES_ONLY
    },
    left_out("acl/acl_mdl.h"),
    left_out("acl/acl_op.h"),
    left_out("acl/acl_op_compiler.h"),
    Header {
        path: "acl/acl_base.h",
        summary: "Handle types and all error numbers.",
        includes: &["acl_base_rt.h", "error_codes/rt_error_codes.h"],
        ..INCLUDES_ONLY
    },
    Header {
        path: "acl/acl_base_rt.h",
        summary: "Handle types, general error numbers, data types, data buffers and the chip's name.",
        sources: &[
            "base/types.rs",
            "base/codes.rs",
            "base/unused_codes.rs",
            "base/data_types",
            "base/data_buffer.rs",
            "base/soc_name.rs",
        ],
        system_includes: &["stddef.h", "stdint.h"],
        includes: &[],
        preamble: Some(BASE_PREAMBLE),
    },
    Header {
        path: "acl/error_codes/rt_error_codes.h",
        summary: "The runtime's error numbers.",
        sources: &["rt_error_codes"],
        system_includes: &["stddef.h"],
        ..INCLUDES_ONLY
    },
    Header {
        path: "acl/acl_rt.h",
        summary: "Devices, contexts, streams, events, memory and copies.",
        sources: &["rt"],
        system_includes: &["stdbool.h", "stddef.h", "stdint.h"],
        includes: &["acl_base.h", "acl_rt_allocator.h"],
        preamble: None,
    },
    Header {
        path: "acl/acl_rt_allocator.h",
        summary: "Describing an allocator and registering it on a stream.",
        sources: &["allocator.rs"],
        includes: &["acl_base.h"],
        ..INCLUDES_ONLY
    },
    Header {
        path: "aclalloc.h",
        summary: "What aclalloc adds to CANN's interface: the built-in allocators and their controls.",
        sources: &["aclalloc"],
        system_includes: &["stdbool.h", "stddef.h", "stdint.h"],
        includes: &["acl/acl_base.h", "acl/acl_rt_allocator.h"],
        preamble: None,
    },
    Header {
        path: "aclalloc/onnxruntime.h",
        summary: "Memory for ONNX Runtime. It can be included before or after onnxruntime_c_api.h.",
        sources: &["onnxruntime/exports.rs"],
        system_includes: &["stddef.h", "stdint.h"],
        includes: &["../aclalloc.h"],
        preamble: Some("\nstruct OrtAllocator;\nstruct OrtApiBase;"),
    },
    Header {
        path: "aclalloc/torch/library.h",
        summary: "What aclalloc/torch.hpp needs of the library beyond PyTorch's hooks. Programs do not call it.",
        sources: &["torch_allocator.rs", "torch_pinned.rs"],
        system_includes: &["stdbool.h", "stddef.h", "stdint.h"],
        includes: &["../../aclalloc.h"],
        preamble: None,
    },
];

/// Writes every header under `out/include`.
pub fn generate(out: &Path) -> Result<(), Box<dyn Error>> {
    let shared = cbindgen::Config::from_file("cbindgen.toml")?;
    let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    for header in HEADERS {
        let mut declarations = Declarations::default();
        for source in header.sources {
            declarations.read(&Path::new("src/ffi").join(source))?;
        }
        let name = header.path.replace(['/', '.'], "_");
        let source = out.join(&name).with_extension("rs");
        fs::write(&source, &declarations.source)?;

        let mut config = shared.clone();
        config.header = Some(format!("/* {} */", header.summary));
        config.include_guard = Some(format!("ACLALLOC_{}", name.to_uppercase()));
        config.sys_includes = owned(header.system_includes);
        config.includes = owned(header.includes);
        config.after_includes = header.preamble.map(str::to_owned);
        config.export.include = declarations.types;
        let bindings = cbindgen::Builder::new().with_config(config).with_src(source).generate()?;
        let path = out.join("include").join(header.path);
        bindings.write_to_file(&path);
        if header.path.starts_with("acl/") {
            let typed = |line| with_canns_type(line, header, &declarations.suffixes) + "\n";
            let text = fs::read_to_string(&path)?;
            fs::write(&path, text.lines().map(typed).collect::<String>())?;
        }
    }
    Ok(())
}

/// cbindgen makes every constant a macro of type `int`, and CANN's programs rely on other forms.
fn with_canns_type(line: &str, header: &Header, suffixes: &HashMap<String, &str>) -> String {
    let definition = line.strip_prefix("#define ").and_then(|definition| definition.split_once(' '));
    let Some((name, value)) = definition.filter(|(_, value)| value.parse::<i64>().is_ok()) else {
        return line.to_owned();
    };
    if header.preamble.is_some_and(|preamble| preamble.contains(NAMED_CONSTANT)) {
        format!("{NAMED_CONSTANT}({name}, {value})")
    } else {
        format!("{line}{}", suffixes.get(name).unwrap_or(&""))
    }
}
