//! The live view: what it shows, and what its keys do.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aclalloc::internal::{DeviceView, Group, MemberView};
use anyhow::{Context, Result};
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::style::{ContentStyle, Stylize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::actions;
use super::screen::{Row, Screen, gauge};
use super::text::{Line, Role, lines};
use crate::common::text::escape_controls;

const KEYS: &str = "up/down select   t trim   l limit   s snapshot   q quit";
const SIGNAL_DELAY: Duration = Duration::from_millis(200);
const FOOTER_ROWS: usize = 2;

struct View<'a> {
    group: &'a Group,
    devices: Vec<DeviceView>,
    /// The ids of a device and a member. No other takes the place of one that has left, lest a key hit it.
    selected: Option<(String, String)>,
    /// The limit that is being typed.
    typed: Option<String>,
    /// What the last key has done.
    news: String,
    /// Why the group cannot be read now.
    fault: Option<String>,
}

pub fn show(group: &Group, devices: Vec<DeviceView>, interval: Duration, patience: Duration) -> Result<()> {
    let is_ended = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_ended))?;
    }
    let screen = Screen::open().context("cannot use the terminal; try --once")?;
    let mut view = View { group, devices, selected: None, typed: None, news: String::new(), fault: None };
    let (mut update_at, mut is_drawn) = (Instant::now() + interval, false);
    while !is_ended.load(Relaxed) {
        if update_at <= Instant::now() {
            view.update(patience);
            (update_at, is_drawn) = (Instant::now() + interval, false);
        }
        if !is_drawn {
            view.selected = view.selected.take().or_else(|| view.choices().into_iter().next());
            screen.draw(&view.rows(screen.size()))?;
        }
        is_drawn = !event::poll(update_at.saturating_duration_since(Instant::now()).min(SIGNAL_DELAY))?;
        if !is_drawn && let Event::Key(key) = event::read()? {
            match view.press(key) {
                Effect::Quit => break,
                Effect::Acted => update_at = Instant::now(),
                Effect::Seen => {}
            }
        }
    }
    Ok(())
}

enum Effect {
    Seen,
    Acted,
    Quit,
}

impl View<'_> {
    fn update(&mut self, patience: Duration) {
        let devices = self.group.devices(patience);
        self.fault = devices.as_ref().err().map(ToString::to_string);
        self.devices = devices.unwrap_or_default();
    }

    fn choices(&self) -> Vec<(String, String)> {
        let ids = |device: &DeviceView| {
            Vec::from_iter(device.members.iter().map(|member| (device.id.clone(), member.id.clone())))
        };
        self.devices.iter().flat_map(ids).collect()
    }

    fn is_selected(&self, device: &DeviceView, member: &MemberView) -> bool {
        self.selected.as_ref().is_some_and(|ids| (&ids.0, &ids.1) == (&device.id, &member.id))
    }

    fn member(&self) -> Option<&MemberView> {
        self.devices
            .iter()
            .find_map(|device| device.members.iter().find(|member| self.is_selected(device, member)))
    }

    fn press(&mut self, key: KeyEvent) -> Effect {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return if key.code == KeyCode::Char('c') { Effect::Quit } else { Effect::Seen };
        }
        match (key.code, &mut self.typed) {
            (KeyCode::Char(character), Some(typed)) => typed.push(character),
            (KeyCode::Backspace, Some(typed)) => drop(typed.pop()),
            (KeyCode::Esc, Some(_)) => self.typed = None,
            (KeyCode::Enter, Some(_)) => {
                let amount = self.typed.take().unwrap_or_default();
                return self.act(|group, member| actions::limit(group, member, &amount));
            }
            (KeyCode::Char('q') | KeyCode::Esc, None) => return Effect::Quit,
            (KeyCode::Up | KeyCode::Char('k'), None) => self.step(-1),
            (KeyCode::Down | KeyCode::Char('j'), None) => self.step(1),
            (KeyCode::Char('l'), None) => self.typed = Some(String::new()),
            (KeyCode::Char('t'), None) => return self.act(actions::trim),
            (KeyCode::Char('s'), None) => {
                return self.act(|group, member| actions::save_snapshot(group, member, &unused_name(member)));
            }
            _ => {}
        }
        Effect::Seen
    }

    fn step(&mut self, by: isize) {
        let choices = self.choices();
        let at = choices.iter().position(|choice| Some(choice) == self.selected.as_ref());
        let at = at.map_or(0, |at| at.saturating_add_signed(by).min(choices.len() - 1));
        self.selected = choices.into_iter().nth(at);
    }

    fn act(&mut self, action: impl FnOnce(&Group, &MemberView) -> Result<String>) -> Effect {
        let member = self.member().context("no member is selected");
        self.news =
            member.and_then(|member| action(self.group, member)).unwrap_or_else(|error| format!("{error:#}"));
        Effect::Acted
    }

    fn rows(&self, (width, height): (usize, usize)) -> Vec<Row> {
        let (plain, mut rows, mut selected_row) = (ContentStyle::new(), Vec::new(), 0);
        let padding = " ".repeat(width);
        for Line { text, role } in lines(self.group, &self.devices) {
            match role {
                Role::Plain => rows.push(vec![(text, plain)]),
                Role::Device(device) => rows.extend([vec![(text, plain.bold())], gauge(device, width)]),
                Role::Headings => rows.push(vec![(text + &padding, plain.bold().underlined())]),
                Role::Member(device, member) if self.is_selected(device, member) => {
                    selected_row = rows.len();
                    rows.push(vec![(text + &padding, plain.reverse())]);
                }
                Role::Member(..) => rows.push(vec![(text, plain)]),
                Role::Detail => rows.push(vec![(text, plain.dim())]),
            }
        }
        if let Some(fault) = &self.fault {
            let characters = Vec::from_iter(escape_controls(fault).chars());
            rows =
                characters.chunks(width).map(|part| vec![(String::from_iter(part), plain.red())]).collect();
        }
        let body = height.saturating_sub(FOOTER_ROWS);
        // The selected member's details stay in sight too.
        rows.drain(..(selected_row + 2).saturating_sub(body).min(selected_row).min(rows.len()));
        let hidden = rows.len().saturating_sub(body);
        rows.resize(body, Row::new());
        let news = match (&self.typed, self.member()) {
            (Some(typed), Some(member)) => {
                format!("New limit of process {} (8GiB, 50% or none; Esc cancels): {typed}_", member.pid)
            }
            _ => self.news.clone(),
        };
        let keys = if hidden > 0 { format!("{KEYS}   ({hidden} more lines)") } else { KEYS.to_owned() };
        rows.extend([vec![(escape_controls(&news), plain.bold())], vec![(keys, plain.dim())]]);
        rows
    }
}

/// In the working directory. A key never overwrites a file.
fn unused_name(member: &MemberView) -> PathBuf {
    let mut names = (1..).map(|number| PathBuf::from(format!("aclalloc-{}-{number}.json", member.pid)));
    names.find(|name| name.symlink_metadata().is_err()).expect("the names never end")
}
