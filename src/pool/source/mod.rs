//! Where the pool's memory comes from: pages behind reserved addresses, or else separate segments.

pub(super) mod pages;
pub(super) mod peers;
pub(super) mod segments;

use self::pages::Pages;
use self::segments::Segments;
use crate::books::Books;
use crate::error::{ErrorCode, Result};

pub(super) struct Source {
    books: &'static Books,
    /// `None` until a section wants pages, and on a device that has only segments.
    pub(super) pages: Option<Pages>,
    has_asked_for_pages: bool,
    pub(super) segments: Segments,
}

impl Source {
    pub(super) fn new(books: &'static Books) -> Self {
        Self { books, pages: None, has_asked_for_pages: false, segments: Segments::default() }
    }

    /// Whether it has pages. The first call reserves their addresses.
    pub(super) fn start_pages(&mut self) -> Result<bool> {
        if !self.has_asked_for_pages && self.books.device.paging().is_some() {
            self.pages = match Pages::reserve(self.books, self.books.page) {
                Ok(pages) => Some(pages),
                Err(error) if error.is_out_of_memory() || error.code() == ErrorCode::NOT_SUPPORTED => None,
                Err(error) => return Err(error),
            };
            self.has_asked_for_pages = true;
        }
        Ok(self.pages.is_some())
    }

    pub(super) fn may_have_pages(&self) -> bool {
        self.pages.is_some() || !self.has_asked_for_pages
    }

    /// For a section that is paged.
    pub(super) fn pages(&self) -> &Pages {
        self.pages.as_ref().expect("the section is paged")
    }

    pub(super) fn pages_mut(&mut self) -> &mut Pages {
        self.pages.as_mut().expect("the section is paged")
    }
}
