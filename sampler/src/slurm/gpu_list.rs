//! slurmd's own list of GPUs. Slurm names a job's GPUs by their places in it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use gpu_sampler_client::Gpu;
use serde::{Deserialize, Serialize};

use super::gres_message::{self, Gres};
use super::slurmd_memory;
use gpu_sampler_records::hostlist;

const NVIDIA_MAJOR: u32 = 195;
/// The minor numbers from here on are those of `nvidia-modeset` and `nvidiactl`.
const NVIDIA_CONTROL_MINOR: u32 = 254;
const DRM_MAJOR: u32 = 226;

/// One GPU or slice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Device {
    Uuid(String),
    /// The minor number of NVIDIA's device file, or of AMD's render node. The latter count from 128.
    Minor(u32),
    /// Nothing is known of it but its place in the list.
    Place(usize),
    /// The same for one that is known to be a slice.
    SliceAt(usize),
}

impl Device {
    pub fn uuid(&self) -> Option<String> {
        if let Self::Uuid(uuid) = self { Some(uuid.clone()) } else { None }
    }

    /// Whether it is known to be this GPU, or one of its slices.
    pub fn is_on(&self, gpu: &Gpu) -> bool {
        let mut uuids = gpu.uuid.iter().chain(gpu.mig.iter().flatten().map(|slice| &slice.uuid));
        match self {
            Self::Uuid(own) => uuids.any(|uuid| uuid == own),
            Self::Minor(minor) => gpu.minor == Some(*minor),
            Self::Place(_) | Self::SliceAt(_) => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuList {
    /// What is at each place. With `MultipleFiles`, that can be several GPUs.
    places: Vec<Vec<Device>>,
    pub has_several_types: bool,
    /// How many shards or MPS shares the GPU at each place has.
    #[serde(default)]
    shares: Vec<u64>,
    /// The type of each, or an empty text.
    #[serde(default)]
    types: Vec<String>,
}

impl GpuList {
    /// The list that this slurmd uses now, whatever `gres.conf` has been changed to since.
    pub fn of(slurmd: u32) -> Result<Self, String> {
        let messages = slurmd_memory::messages(slurmd)
            .map_err(|error| format!("slurmd's list of GPUs cannot be read: {error}"))?;
        let lists: Vec<_> = messages.iter().filter_map(|it| gres_message::parse(it)).collect();
        match &lists[..] {
            [records] => Self::of_records(records, &minor_of),
            _ => Err("slurmd has no list of GPUs in a form that this gpu-sampler knows".into()),
        }
    }

    fn of_records(
        records: &[Gres],
        minor_of: &dyn Fn(&str) -> Option<u32>,
    ) -> Result<Self, String> {
        let mut places = Vec::new();
        let mut types = Vec::new();
        let mut files_at = Vec::new();
        for gres in records.iter().filter(|gres| gres.name == "gpu" && gres.count > 0) {
            let files = hostlist::expand(&gres.files).filter(|_| !gres.files.is_empty());
            let files = files.ok_or("gres.conf names no device file for a GPU")?;
            let files_of_each = if gres.count == 1 { files.len() } else { 1 };
            for files in files.chunks(files_of_each) {
                places.push(devices_at(places.len(), files, &gres.uuid, minor_of));
                files_at.push(files.to_vec());
                types.push(gres.kind.clone());
            }
        }
        if places.is_empty() {
            return Err("slurmd has no GPU with a device file".into());
        }
        let shares = shares(records, &files_at);
        let has_several_types = types.iter().any(|kind| *kind != types[0]);
        Ok(Self { places, has_several_types, shares, types })
    }

    pub fn type_at(&self, place: usize) -> Option<String> {
        self.types.get(place).filter(|kind| !kind.is_empty()).cloned()
    }

    /// Whether the node has shards or MPS, so that jobs may hold one GPU together.
    pub fn has_shares(&self) -> bool {
        self.shares.iter().any(|count| *count > 0)
    }

    pub fn shares_at(&self, place: usize) -> u64 {
        self.shares.get(place).copied().unwrap_or(0)
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.places.iter().flatten()
    }

    pub fn at(&self, place: usize) -> Vec<Device> {
        self.places.get(place).cloned().unwrap_or_else(|| vec![Device::Place(place)])
    }
}

/// A record of shards or MPS is spread evenly over the GPUs whose files it names, or else over all.
fn shares(records: &[Gres], files_at: &[Vec<String>]) -> Vec<u64> {
    let mut shares = vec![0; files_at.len()];
    for gres in records.iter().filter(|gres| ["shard", "mps"].contains(&&*gres.name)) {
        let named = hostlist::expand(&gres.files).unwrap_or_default();
        let is_meant =
            |own: &[String]| gres.files.is_empty() || own.iter().all(|it| named.contains(it));
        let meant = files_at.iter().filter(|own| is_meant(own)).count() as u64;
        for (count, _) in shares.iter_mut().zip(files_at).filter(|(_, own)| is_meant(own)) {
            *count += gres.count.div_ceil(meant);
        }
    }
    shares
}

/// From a Prolog's `SLURM_JOB_GPUS`. Without slurmd's list, its `CUDA_VISIBLE_DEVICES` may have
/// UUIDs as `names`.
pub fn devices(places: &[usize], list: Option<&GpuList>, names: &str) -> Vec<Device> {
    let names: Vec<&str> = names.split(',').collect();
    if let Some(list) = list {
        places.iter().flat_map(|place| list.at(*place)).collect()
    } else if names.len() == places.len() && names.iter().all(|name| is_uuid(name)) {
        names.into_iter().map(|name| Device::Uuid(name.into())).collect()
    } else {
        places.iter().copied().map(Device::Place).collect()
    }
}

/// Whether it is in one of NVIDIA's forms, which are the same in Slurm and in a sample.
pub fn is_uuid(name: &str) -> bool {
    name.starts_with("GPU-") || name.starts_with("MIG-")
}

fn devices_at(
    place: usize,
    files: &[String],
    uuid: &str,
    minor_of: &dyn Fn(&str) -> Option<u32>,
) -> Vec<Device> {
    if is_uuid(uuid) && files.iter().all(|file| file.starts_with("/dev/nvidia")) {
        return vec![Device::Uuid(uuid.into())];
    }
    // A slice's first file is that of its whole GPU.
    let is_slice = files.iter().any(|file| is_capability(file));
    let minors: BTreeSet<u32> = files.iter().filter_map(|file| minor_of(file)).collect();
    if is_slice {
        return vec![Device::SliceAt(place)];
    }
    if minors.is_empty() {
        return vec![Device::Place(place)];
    }
    minors.into_iter().map(Device::Minor).collect()
}

fn is_capability(file: &str) -> bool {
    let folder = "/dev/nvidia-caps";
    file.starts_with(folder) || fs::canonicalize(file).is_ok_and(|file| file.starts_with(folder))
}

/// Goes by the device's number, so the file can have any name, or be a link.
fn minor_of(file: &str) -> Option<u32> {
    let device = fs::metadata(file).ok().filter(|it| it.file_type().is_char_device())?.rdev();
    match (rustix::fs::major(device), rustix::fs::minor(device)) {
        (NVIDIA_MAJOR, minor) if minor < NVIDIA_CONTROL_MINOR => Some(minor),
        (DRM_MAJOR, minor) => amd_render_minor(Path::new("/sys/class/drm"), minor),
        _ => None,
    }
}

/// A GPU has the two files `cardN` and `renderDM`. NVIDIA's have them too, beside their own.
fn amd_render_minor(drm: &Path, minor: u32) -> Option<u32> {
    let folders = ["renderD", "card"].map(|name| drm.join(format!("{name}{minor}/device")));
    let device = folders.iter().find(|folder| folder.exists())?;
    if fs::read_to_string(device.join("vendor")).is_ok_and(|vendor| vendor.trim() == "0x10de") {
        return None;
    }
    let mut names = fs::read_dir(device.join("drm")).ok()?.flatten().map(|it| it.file_name());
    names.find_map(|name| name.to_str()?.strip_prefix("renderD")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::Device::{Minor, Place, SliceAt, Uuid};
    use super::*;

    fn gpu(count: u64, files: &str, uuid: &str) -> Gres {
        let (files, uuid) = (files.into(), uuid.into());
        Gres { name: "gpu".into(), kind: "h".into(), count, files, uuid }
    }

    fn list(records: &[Gres]) -> Result<GpuList, String> {
        GpuList::of_records(records, &|file| file.strip_prefix("/dev/nvidia")?.parse().ok())
    }

    #[test]
    fn places_follow_the_order_of_the_records() {
        let slice = "/dev/nvidia3,/dev/nvidia-caps/nvidia-cap9";
        let records = [
            gpu(1, "/dev/nvidia2", ""),
            Gres { name: "shard".into(), kind: "other".into(), ..gpu(4, "/dev/nvidia2", "") },
            gpu(0, "", ""),
            gpu(2, "/dev/nvidia[0-1]", ""),
            gpu(1, slice, "MIG-a"),
            gpu(1, slice, ""),
            gpu(1, "/dev/nvidia[4-5],/dev/nvidiactl", ""),
            gpu(1, "/dev/other", "GPU-of-another-vendor"),
        ];
        let places = vec![
            vec![Minor(2)],
            vec![Minor(0)],
            vec![Minor(1)],
            vec![Uuid("MIG-a".into())],
            vec![SliceAt(4)],
            vec![Minor(4), Minor(5)],
            vec![Place(6)],
        ];
        assert_eq!(
            list(&records),
            Ok(GpuList {
                places,
                has_several_types: false,
                shares: vec![4, 0, 0, 0, 0, 0, 0],
                types: vec!["h".into(); 7]
            })
        );
    }

    #[test]
    fn gpus_without_files_make_no_list() {
        assert!(list(&[gpu(2, "", "")]).is_err());
        assert!(list(&[gpu(0, "", "")]).is_err());
    }

    #[test]
    fn a_card_stands_for_its_render_node_unless_it_is_nvidias() {
        let drm = tempfile::tempdir().unwrap();
        for (card, render, vendor) in [(1, 129, "0x1002\n"), (2, 128, "0x10de\n")] {
            for name in [format!("card{card}"), format!("renderD{render}")] {
                let device = drm.path().join(name).join("device");
                fs::create_dir_all(device.join(format!("drm/renderD{render}"))).unwrap();
                fs::write(device.join("vendor"), vendor).unwrap();
            }
        }
        let found = [1, 129, 2, 128, 0].map(|minor| amd_render_minor(drm.path(), minor));
        assert_eq!(found, [Some(129), Some(129), None, None, None]);
    }
}
