//! The chip's name.

use std::ffi::{CString, c_char};

use once_cell::race::OnceBox;

use crate::device;
use crate::guard::guard_or;

/// Returns the name of device 0, such as "NVIDIA H100" or "Host", or NULL on failure. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtGetSocName() -> *const c_char {
    static NAME: OnceBox<CString> = OnceBox::new();
    guard_or("aclrtGetSocName", std::ptr::null(), || {
        let name = || device::get(0).map(|device| Box::new(CString::new(device.name()).unwrap_or_default()));
        Ok(NAME.get_or_try_init(name)?.as_ptr())
    })
}
