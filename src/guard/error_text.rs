//! What a thread can read of its failed calls.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int};
use std::ptr;

use crate::error::Error;

/// A thread that never reads its error text keeps only this much, the newest lines.
pub(super) const MAX_ERROR_TEXT: usize = 4096;

#[derive(Default)]
struct ErrorText {
    unread: String,
    /// What the last read returned, kept alive until the next.
    lent: CString,
}

thread_local! {
    static ERROR_TEXT: RefCell<ErrorText> = RefCell::default();
    static LAST_RUNTIME_CODE: Cell<c_int> = const { Cell::new(0) };
}

/// Keeps the error for this thread's next `aclGetRecentErrMsg`.
pub(super) fn remember(function: &str, error: &Error) -> c_int {
    let code = error.code().number();
    // CANN's runtime codes are x07xxx. Its interface layer's own, such as 100000, are not kept.
    if code / 1000 % 100 == 7 {
        LAST_RUNTIME_CODE.set(code);
    }
    // The text is gone while the thread's destructors run.
    let _ = ERROR_TEXT.try_with(|text| {
        append_capped(&mut text.borrow_mut().unread, &format!("{function}: {error} (error {code})"));
    });
    code
}

fn append_capped(text: &mut String, line: &str) {
    let line = &line[..line.floor_char_boundary(MAX_ERROR_TEXT - 1)];
    if text.len() + line.len() >= MAX_ERROR_TEXT {
        // Dropping half at a time keeps a stream of failed probes cheap.
        let keep = (MAX_ERROR_TEXT / 2).min(MAX_ERROR_TEXT - 1 - line.len());
        let from = text.floor_char_boundary(text.len().saturating_sub(keep));
        let cut = text[from..].find('\n').map_or(text.len(), |end| from + end + 1);
        text.drain(..cut);
    }
    if !text.is_empty() {
        text.push('\n');
    }
    text.push_str(line);
}

/// Returns and clears this thread's error text: NULL if there is none.
pub(crate) fn take_error_text() -> *const c_char {
    let take = |text: &RefCell<ErrorText>| {
        let text = &mut *text.borrow_mut();
        if text.unread.is_empty() {
            return ptr::null();
        }
        let unread = std::mem::take(&mut text.unread).replace('\0', "\\0");
        text.lent = CString::new(unread).unwrap_or_default();
        text.lent.as_ptr()
    };
    ERROR_TEXT.try_with(take).unwrap_or(ptr::null())
}

/// This thread's last runtime error number, or 0.
pub(crate) fn last_runtime_code(clear: bool) -> c_int {
    if clear { LAST_RUNTIME_CODE.take() } else { LAST_RUNTIME_CODE.get() }
}
