//! The terminal while the live view has it.

use std::io::{self, Write};

use aclalloc::internal::DeviceView;
use crossterm::style::{ContentStyle, PrintStyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use unicode_width::UnicodeWidthChar;

/// A line's pieces, which hold no control character.
pub type Row = Vec<(String, ContentStyle)>;

/// Dropping it leaves the terminal as it was.
pub struct Screen;

impl Screen {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(screen)
    }

    /// In columns and rows. A terminal that nobody has given a size says 0.
    pub fn size(&self) -> (usize, usize) {
        let size = terminal::size().ok().filter(|&(columns, rows)| columns > 0 && rows > 0);
        size.map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
    }

    /// In one write, so that nothing flickers.
    pub fn draw(&self, rows: &[Row]) -> io::Result<()> {
        let ((width, height), mut bytes) = (self.size(), Vec::new());
        for at in 0..height {
            queue!(bytes, cursor::MoveTo(0, at as u16), Clear(ClearType::CurrentLine))?;
            let mut room = width;
            for (text, style) in rows.get(at).into_iter().flatten() {
                let fits = |character: &char| {
                    let width = character.width().unwrap_or(0);
                    let fits = width <= room;
                    room = room.saturating_sub(width);
                    fits
                };
                queue!(
                    bytes,
                    PrintStyledContent(style.apply(String::from_iter(text.chars().take_while(fits))))
                )?;
            }
        }
        io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that is gone needs nothing restored.
        let _ =
            execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

/// The group's limit from left to right. Each part has its own mark, for terminals without colours.
pub fn gauge(device: &DeviceView, width: usize) -> Row {
    const LEGEND_COLUMNS: usize = 36;
    let plain = ContentStyle::new();
    let idle = device.members.iter().filter(|member| member.answers).map(|member| member.idle_bytes);
    let live = device.held_bytes.saturating_sub(idle.fold(0, usize::saturating_add));
    let parts = [
        ("=", "shared", device.shared_bytes, plain.cyan()),
        ("#", "live", live, plain.green()),
        ("+", "idle", device.held_bytes, plain.yellow()),
        (".", "free", device.limit_bytes, plain.dim()),
    ];
    let columns = width.saturating_sub(LEGEND_COLUMNS).max(width / 2) as f64;
    let (mut row, mut drawn) = (vec![("[".to_owned(), plain)], 0);
    for (mark, _, up_to, style) in parts {
        let end = (up_to as f64 / device.limit_bytes.max(device.held_bytes).max(1) as f64 * columns).round()
            as usize;
        row.push((mark.repeat(end.saturating_sub(drawn)), style));
        drawn = drawn.max(end);
    }
    row.push(("]".to_owned(), plain));
    row.extend(parts.map(|(mark, meaning, _, style)| (format!(" {mark} {meaning}"), style)));
    row
}
