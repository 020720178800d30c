//! How much this process may use of its machine or container.

use std::path::Path;

/// The standard library allows for CPU quotas and affinity.
pub fn cores() -> u32 {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min(tenfold_proto::work::MAX_SLOTS as usize) as u32
}

/// In bytes, where the system tells.
pub fn memory() -> Option<u64> {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_limit(Path::new("/sys/fs/cgroup"), &own);
    limit.into_iter().chain(physical_memory()).min()
}

fn physical_memory() -> Option<u64> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    Some(
        table
            .lines()
            .find_map(|line| line.strip_prefix("MemTotal:"))?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()?
            << 10,
    )
}

/// The tightest limit on the way up from this process's group, under cgroup v2 or v1.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |group: &Path| {
            std::fs::read_to_string(root.join(group).join(file))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        Path::new(group.trim_start_matches('/'))
            .ancestors()
            .filter_map(limit)
            .min()
    });
    limits.min()
}

pub fn processor() -> String {
    let table = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = table
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim())
        .to_owned()
}

/// WSL has none of NVIDIA's device files, but mounts its driver.
pub fn has_nvidia_gpu() -> bool {
    let signs = ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"];
    signs.iter().any(|path| Path::new(path).exists())
}

/// What `CUDA_VISIBLE_DEVICES` would call each NVIDIA GPU that this process may use. It needs no CUDA
/// library, so a build without CUDA can hand them to commands.
pub fn nvidia_gpus() -> Vec<String> {
    if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
        // CUDA stops at the first entry that is no number and no UUID.
        let is_gpu = |name: &&str| {
            name.parse::<u32>().is_ok() || name.starts_with("GPU-") || name.starts_with("MIG-")
        };
        return visible
            .split(',')
            .map(str::trim)
            .take_while(is_gpu)
            .map(str::to_owned)
            .collect();
    }
    let is_card = |entry: &std::fs::DirEntry| {
        let name = entry.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("nvidia"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten();
    (0..devices.filter(is_card).count())
        .map(|number| number.to_string())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_the_process_counts_in_either_cgroup_version() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("pod/memory.max", "4000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ];
        for (path, content) in files {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), content).unwrap();
        }
        assert_eq!(cgroup_limit(root.path(), "0::/pod/app\n"), Some(4000));
        assert_eq!(
            cgroup_limit(root.path(), "3:cpu:/\n2:memory:/seen/from/the/host\n"),
            Some(700)
        );
        assert_eq!(cgroup_limit(root.path(), "0::/elsewhere\n"), None);
    }
}
