//! Chooses the back end at first use, and finds devices by number, thread or stream.

mod real_cann;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use once_cell::race::OnceBox;

use super::cuda::{Cuda, Probe};
use super::host::HOST;
use super::{Device, RawStream};
use crate::config::{self, BackendChoice};
use crate::error::{Error, ErrorCode, Result};
use crate::process::PerProcess;
use crate::sync::Mutex;

const HOST_ORDINAL: i32 = -1;
const VISIBLE_DEVICES: &str = "ASCEND_RT_VISIBLE_DEVICES";

pub(super) struct Selection {
    pub(super) name: &'static str,
    /// `None` when another back end was chosen.
    pub(super) cuda: Option<&'static Cuda>,
    pub(super) devices: Vec<Device>,
    pub(super) reason: String,
}

#[derive(Default)]
struct Choice {
    made: OnceBox<Selection>,
    making: Mutex<()>,
    /// The settings are well formed, and the choice has been tried.
    serves_cpu: AtomicBool,
}

static CHOICE: PerProcess<Choice> = PerProcess::new(Choice::default);

#[inline]
pub(super) fn selection() -> Result<&'static Selection> {
    let choice = CHOICE.get();
    choice.made.get().map_or_else(|| choose_once(choice), Ok)
}

/// A failure is not remembered, so the next call tries again.
#[cold]
fn choose_once(choice: &'static Choice) -> Result<&'static Selection> {
    let making = choice.making.lock();
    if let Some(selection) = choice.made.get() {
        return Ok(selection);
    }
    let chosen = choice.made.get_or_try_init(|| choose(config::fix_backend()?).map(Box::new));
    let kind = |selection: &Selection| selection.cuda.map_or(BackendChoice::Host, |_| BackendChoice::Cuda);
    config::settle_backend(chosen.as_deref().ok().map(kind));
    drop(making);
    let selection = chosen?;
    log::info!("{}", selection.reason);
    Ok(selection)
}

fn choose(wanted: BackendChoice) -> Result<Selection> {
    const ASKED: &str = "the backend setting asks for it";
    if wanted == BackendChoice::Host {
        return Ok(on_host(ASKED));
    }
    match Cuda::probe(visible_devices)? {
        Probe::Found(cuda) => {
            let why = if wanted == BackendChoice::Cuda { ASKED } else { "the driver reports a device" };
            let devices = cuda.devices().iter().map(|device| device as Device).collect();
            Ok(Selection {
                name: "cuda",
                cuda: Some(cuda),
                devices,
                reason: format!("using the CUDA back end because {why}"),
            })
        }
        Probe::Absent(why) if wanted == BackendChoice::Cuda => Err(Error::new(
            ErrorCode::NO_DEVICE,
            format!(
                "backend=cuda was asked for, but {why}; use backend=auto or backend=host to run without a GPU"
            ),
        )),
        Probe::Absent(why) => match real_cann::find() {
            None => Ok(on_host(why)),
            Some(file) => Err(Error::new(
                ErrorCode::NO_DEVICE,
                format!(
                    "{why}, and CANN itself is here ({file:?}), so backend=auto will not pass host memory off as \
                     a device's; link CANN's own library to use an Ascend device, or set \
                     ACLALLOC_CONFIG=backend=host to run on the host"
                ),
            )),
        },
    }
}

/// Makes `device` the only one, whatever the settings ask for. No real group must count its memory.
#[cfg(feature = "cli")]
pub(super) fn simulate(device: Device) -> Result<()> {
    config::configure("group=none")?;
    let reason = "using a simulated device".to_owned();
    let selection = Selection { name: "simulated", cuda: None, devices: vec![device], reason };
    CHOICE.get().made.set(Box::new(selection)).map_err(|_| Error::invalid("a back end is in use already"))
}

fn on_host(why: &str) -> Selection {
    let devices: Vec<_> = visible_devices(1).iter().map(|_| host()).collect();
    if !devices.is_empty() {
        HOST.become_device_zero();
    }
    Selection { name: "host", cuda: None, devices, reason: format!("using the host back end because {why}") }
}

/// The driver's numbers of the devices that this process may use, out of `present`.
fn visible_devices(present: i32) -> Vec<i32> {
    match std::env::var_os(VISIBLE_DEVICES) {
        Some(list) if !list.is_empty() => parse_visible(&list.to_string_lossy(), present),
        _ => (0..present).collect(),
    }
}

/// Reads rising numbers up to the first stray character or unusable number.
fn parse_visible(list: &str, present: i32) -> Vec<i32> {
    let clean = list.split(|c: char| !c.is_ascii_digit() && c != ',').next().unwrap_or_default();
    let mut previous = -1;
    let usable = |id: &i32| *id < present && std::mem::replace(&mut previous, *id) < *id;
    clean.split(',').map_while(|id| id.parse().ok()).take_while(usable).collect()
}

/// The host device, without choosing a back end.
pub(crate) fn host() -> Device {
    &HOST
}

pub(crate) fn count() -> Result<usize> {
    Ok(selection()?.devices.len())
}

/// The device with this number. -1 is the host, whatever the back end.
#[inline]
pub(crate) fn get(ordinal: i32) -> Result<Device> {
    if ordinal == HOST_ORDINAL {
        let choice = CHOICE.get();
        return if choice.serves_cpu.load(Acquire) { Ok(host()) } else { start_serving_cpu(choice) };
    }
    let devices = &selection()?.devices;
    let device = usize::try_from(ordinal).ok().and_then(|index| devices.get(index));
    device.copied().ok_or_else(|| no_such_device(ordinal, devices.len()))
}

/// The CPU's requests obey the settings, and need no back end.
#[cold]
fn start_serving_cpu(choice: &Choice) -> Result<Device> {
    config::check_environment()?;
    // The choice settles the host's own number. If it fails, a request for a device will say why.
    let _ = selection();
    choice.serves_cpu.store(true, Release);
    Ok(host())
}

/// The GPU that CUDA itself knows by this number, and never the host.
#[inline]
pub(crate) fn get_gpu(ordinal: i32) -> Result<Device> {
    let selection = selection()?;
    let gpu = selection.cuda.and_then(|cuda| cuda.device_numbered_alike(ordinal));
    gpu.map(|gpu| gpu as Device).ok_or_else(|| no_such_gpu(ordinal, selection))
}

#[cold]
fn no_such_gpu(ordinal: i32, selection: &Selection) -> Error {
    let count = selection.devices.len();
    if selection.cuda.is_none() {
        let message = format!("a CUDA runtime needs GPU memory, but this process is {}", selection.reason);
        Error::new(ErrorCode::NO_DEVICE, message)
    } else if usize::try_from(ordinal).is_ok_and(|index| index < count) {
        let message = format!(
            "{VISIBLE_DEVICES} gives CUDA's device {ordinal} another number; choose devices with \
             CUDA_VISIBLE_DEVICES instead"
        );
        Error::new(ErrorCode::INVALID_DEVICE, message)
    } else {
        no_such_device(ordinal, count)
    }
}

#[cold]
fn no_such_device(ordinal: i32, count: usize) -> Error {
    let mut message = format!("there is no device {ordinal}: the device count is {count}, numbered from 0");
    if let Some(list) = std::env::var_os(VISIBLE_DEVICES) {
        message += &format!(" ({VISIBLE_DEVICES} is {list:?})");
    }
    Error::new(ErrorCode::INVALID_DEVICE, message)
}

/// The device of this thread's CUDA context or, without one, device 0.
pub(crate) fn current() -> Result<Device> {
    match selection()?.cuda.map(Cuda::current_device).transpose()?.flatten() {
        Some(device) => Ok(device),
        None => get(0),
    }
}

/// The device that `stream` runs on. A CUDA handle is trusted to be alive.
pub(crate) fn of_stream(stream: RawStream) -> Result<Device> {
    if stream.is_special() {
        return current();
    }
    if stream == RawStream::CPU {
        return get(HOST_ORDINAL);
    }
    if !HOST.could_have_made(stream) {
        match selection()? {
            Selection { cuda: Some(cuda), .. } => return Ok(cuda.device_of(stream)?),
            #[cfg(feature = "cli")]
            Selection { name: "simulated", .. } => return get(0),
            _ => {}
        }
    }
    let host = get(HOST_ORDINAL)?;
    host.stream_id(stream).map(|_| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_visible_list_stops_at_the_first_fault() {
        let cases: [(&str, &[i32]); 9] = [
            ("0,2,3", &[0, 2, 3]),
            ("1", &[1]),
            ("1, 2", &[1]),
            ("1,2x,3", &[1, 2]),
            ("0,9,2", &[0]),
            ("2,1,3", &[2]),
            ("1,1", &[1]),
            ("-1", &[]),
            ("0,99999999999", &[0]),
        ];
        for (list, expected) in cases {
            assert_eq!(parse_visible(list, 4), expected, "{list}");
        }
    }

    #[test]
    fn minus_one_is_the_host_and_other_numbers_are_checked() {
        assert!(get(-1).unwrap().is_host());
        for ordinal in [-2, count().unwrap() as i32, i32::MAX] {
            assert_eq!(get(ordinal).err().unwrap().code(), ErrorCode::INVALID_DEVICE);
        }
    }
}
