//! Has each Python under the command import our `sitecustomize`, which installs the adapters.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result};
use rustix::process::geteuid;

use crate::common::draft;

const SEARCH_PATH: &str = "PYTHONPATH";
/// Names the hook's folder again, for `aclalloc-run.pth` to find where a script has replaced `PYTHONPATH`.
const VARIABLE: &str = "ACLALLOC_RUN_HOOK";
const FOLDER_IN_PACKAGE: &str = "_run/hook";
const FILE: &str = "sitecustomize.py";
const SOURCE: &str = include_str!("../../../../python/aclalloc/_run/hook/sitecustomize.py");

pub fn add_to(command: &mut Command) -> Result<()> {
    let folder = env::current_exe().ok().and_then(|own_file| in_package(&own_file));
    let folder = folder.map_or_else(written_out, Ok)?;
    // An empty entry would stand for the working directory.
    let inherited = env::var_os(SEARCH_PATH).filter(|path| !path.is_empty());
    let outer_hook = env::var_os(VARIABLE).map(PathBuf::from);
    let others =
        inherited.iter().flat_map(env::split_paths).filter(|entry| Some(entry) != outer_hook.as_ref());
    let path = env::join_paths(iter::once(folder.clone()).chain(others))
        .with_context(|| format!("cannot put {} on {SEARCH_PATH}", folder.display()))?;
    command.env(SEARCH_PATH, path).env(VARIABLE, folder);
    Ok(())
}

/// The hook of the Python package that was installed with this command. It lends that package to a Python
/// that has none.
fn in_package(command: &Path) -> Option<PathBuf> {
    let prefix = command.parent()?.parent()?;
    // The package's own copy of the command, `make install`, and `pip install --target`.
    let fixed = [prefix.to_owned(), prefix.join("share/aclalloc/python/aclalloc"), prefix.join("aclalloc")];
    let libraries = ["lib", "lib64"].into_iter().flat_map(|name| fs::read_dir(prefix.join(name)));
    let pythons = libraries
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    let by_pip = pythons.flat_map(|python| {
        ["site-packages", "dist-packages"].map(|packages| python.path().join(packages).join("aclalloc"))
    });
    let mut folders = fixed.into_iter().chain(by_pip).map(|package| package.join(FOLDER_IN_PACKAGE));
    folders.find(|folder| holds_hook(folder))
}

fn holds_hook(folder: &Path) -> bool {
    fs::read(folder.join(FILE)).is_ok_and(|text| text == SOURCE.as_bytes())
}

/// For a command that came alone, as from cargo. The folder stays, since a child may outlive the command.
fn written_out() -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    SOURCE.hash(&mut hasher);
    let name = format!("run-{:016x}", hasher.finish());
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    if let Some(Ok(folder)) = cache.map(|cache| write_to(&cache.join("aclalloc").join(&name))) {
        return Ok(folder);
    }
    let spare = env::temp_dir().join(format!("aclalloc-{}-{name}", geteuid().as_raw()));
    write_to(&spare).with_context(|| {
        format!(
            "cannot write {FILE} to the cache folder or to {}; set XDG_CACHE_HOME to a folder of your own",
            spare.display()
        )
    })
}

fn write_to(folder: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Python will run whatever lies here.
    if fs::symlink_metadata(folder)?.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    if !holds_hook(folder) {
        draft::replace(&folder.join(FILE), |mut file| file.write_all(SOURCE.as_bytes()))?;
    }
    folder.canonicalize()
}
