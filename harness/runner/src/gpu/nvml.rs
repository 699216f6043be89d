//! Everything that is asked of the NVIDIA driver. Only a GPU's name and UUID are essential: a
//! library that lacks any other function, or a GPU that refuses it, leaves that fact unknown.

use std::os::unix::fs::MetadataExt;

use model::gpu::{Gpu, size};
use model::support::text::one_line;
use nix::unistd::{Uid, User};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

#[derive(Debug)]
pub struct Library(Nvml);

/// A GPU that answered, and whether it is split into MIG instances.
pub struct FoundGpu {
    pub gpu: Gpu,
    pub partitioned: bool,
}

/// A GPU's memory at one moment, in bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Usage {
    pub free: u64,
    /// As CUDA and vLLM count it: without what the driver reserves.
    pub total: u64,
}

impl Library {
    /// Loads the driver's library, or says why not and what to do.
    pub fn open() -> Result<Self, String> {
        Nvml::init().map(Self).map_err(|error| explain(&error))
    }

    pub fn driver(&self) -> Option<String> {
        self.0.sys_driver_version().ok()
    }

    /// The newest CUDA that the driver supports.
    pub fn cuda(&self) -> Option<(u32, u32)> {
        let version = u32::try_from(self.0.sys_cuda_driver_version().ok()?).ok()?;
        Some((version / 1000, version % 1000 / 10))
    }

    /// The GPUs in PCI order. CUDA does not number one that we may not open, so neither do we.
    pub fn gpus(&self) -> Result<Vec<FoundGpu>, String> {
        let count = self.0.device_count().map_err(|error| explain(&error))?;
        let mut problem = "the NVIDIA driver reports no GPU; check `nvidia-smi`".to_owned();
        let mut found = Vec::new();
        for index in 0..count {
            match self.0.device_by_index(index).and_then(|device| identify(index, &device)) {
                Ok(placed) => found.push(placed),
                Err(error) => problem = explain(&error),
            }
        }
        if found.is_empty() {
            return Err(problem);
        }
        if found.iter().all(|(address, _)| address.is_some()) {
            found.sort_by_key(|(address, _)| *address);
        }
        let numbered = found.into_iter().zip(0..).map(|((_, mut found), pci_index)| {
            found.gpu.pci_index = pci_index;
            found
        });
        Ok(numbered.collect())
    }

    /// `None` where the GPU does not tell; an error where it has stopped answering.
    pub fn usage(&self, gpu: &Gpu) -> Result<Option<Usage>, String> {
        match self.0.device_by_index(gpu.index).and_then(|device| device.memory_info()) {
            Ok(memory) => {
                let total = memory.total.saturating_sub(memory.reserved);
                Ok(Some(Usage { free: memory.free, total }))
            }
            Err(
                NvmlError::NotSupported
                | NvmlError::NoPermission
                | NvmlError::FailedToLoadSymbol(_),
            ) => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Each process that computes on the GPU: its pid, and a description.
    pub fn processes(&self, gpu: &Gpu) -> Vec<(u32, String)> {
        let device = self.0.device_by_index(gpu.index);
        let processes = device.and_then(|device| device.running_compute_processes());
        let described = processes.unwrap_or_default().into_iter().map(|process| {
            let who = name_process(process.pid);
            match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => (process.pid, format!("{who} with {}", size(bytes))),
                UsedGpuMemory::Unavailable => (process.pid, who),
            }
        });
        described.collect()
    }
}

type PciAddress = (u32, u32, u32);

fn identify(index: u32, device: &Device<'_>) -> Result<(Option<PciAddress>, FoundGpu), NvmlError> {
    let capability = device.cuda_compute_capability().ok();
    let gpu = Gpu {
        index,
        pci_index: index,
        uuid: device.uuid()?,
        name: device.name()?,
        memory: device.memory_info().ok().map(|memory| memory.total).filter(|total| *total > 0),
        capability: capability.map(|it| (it.major.unsigned_abs(), it.minor.unsigned_abs())),
    };
    let address = device.pci_info().ok().map(|pci| (pci.domain, pci.bus, pci.device));
    let partitioned = device.mig_mode().is_ok_and(|mode| mode.current == 1);
    Ok((address, FoundGpu { gpu, partitioned }))
}

fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => "there is no NVIDIA driver (libnvidia-ml.so.1 cannot be \
            loaded); install it or, in a container, start that with `--gpus all`"
            .to_owned(),
        NvmlError::DriverNotLoaded => {
            "the NVIDIA driver is not loaded; run `sudo modprobe nvidia`, or reboot".to_owned()
        }
        NvmlError::LibRmVersionMismatch => {
            "the NVIDIA driver's library and kernel module differ in version; reboot".to_owned()
        }
        NvmlError::NoPermission => {
            "this user may not use the GPUs; give it access to /dev/nvidia*".to_owned()
        }
        other => format!("the NVIDIA driver does not answer ({other}); check `nvidia-smi`"),
    }
}

/// `pid 4242 (python3, user root)`; the bare pid for a process that we cannot see.
fn name_process(pid: u32) -> String {
    let path = format!("/proc/{pid}/comm");
    match (std::fs::read_to_string(&path), std::fs::metadata(&path)) {
        (Ok(name), Ok(file)) => {
            format!("pid {pid} ({}, user {})", one_line(&name, 40), user_name(file.uid()))
        }
        _ => format!("pid {pid}"),
    }
}

pub fn user_name(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or(uid.to_string(), |user| user.name)
}
