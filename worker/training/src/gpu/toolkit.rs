//! Finds NVRTC and the CUDA headers: in a toolkit, or in the wheels that come with PyTorch.
//!
//! cudarc loads NVRTC by names that leave out CUDA 13's, and CubeCL wants all headers in one folder,
//! where wheels spread them over several. So both are given a folder of links.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use tenfold_common::hash::Hash;

/// The second comes in a wheel of its own.
const HEADERS: [&str; 2] = ["cuda_runtime.h", "crt/host_defines.h"];
/// It lies beside NVRTC, and unlike NVRTC's its name ends with the whole version.
const BUILTINS: &str = "libnvrtc-builtins.so.";

/// Of CUDA: major and minor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[derive(Debug)]
pub struct Toolkit {
    version: Version,
    compiler: PathBuf,
    /// Of two headers with one name, the earlier counts.
    includes: Vec<PathBuf>,
}

/// Where to look, in order of preference.
#[derive(Debug, Default)]
pub struct Places {
    /// Folders that hold `include` and `lib`: toolkits, Python environments, and `/usr`.
    roots: Vec<PathBuf>,
    /// Where the user has the loader look. An NVRTC there comes before a root's own.
    libraries: Vec<PathBuf>,
}

/// What `folder` holds under a name that starts so, in order.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = found.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<PathBuf> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn missing_header(includes: &[PathBuf]) -> Option<&'static str> {
    let is_absent = |header: &&str| !includes.iter().any(|folder| folder.join(header).exists());
    HEADERS.into_iter().find(is_absent)
}

/// A relative or empty entry would depend on the working folder, so it is left out.
fn paths_in(variable: &str) -> Vec<PathBuf> {
    let paths = env::var_os(variable).unwrap_or_default();
    let paths = env::split_paths(&paths);
    paths.filter(|path| path.is_absolute()).collect()
}

impl Places {
    pub fn from_environment() -> Self {
        let mut roots = Vec::new();
        for variable in ["CUDA_PATH", "CUDA_HOME"] {
            roots.extend(env::var_os(variable).and_then(|path| fs::canonicalize(path).ok()));
        }
        roots.extend(entries(Path::new("/usr/local"), "cuda"));
        roots.push("/opt/cuda".into());
        for programs in paths_in("PATH") {
            roots.extend(programs.parent().map(Path::to_owned));
        }
        Self {
            roots,
            libraries: paths_in("LD_LIBRARY_PATH"),
        }
    }

    /// The first that is no newer than the driver, or else the first.
    pub fn best_for(&self, driver: Version) -> Option<Toolkit> {
        let found = self.roots.iter().flat_map(|root| self.toolkits_in(root));
        found.min_by_key(|toolkit| toolkit.version > driver)
    }

    fn toolkits_in(&self, root: &Path) -> Vec<Toolkit> {
        // conda keeps the headers under `targets`, and Debian the libraries under a platform's name.
        let mut parts = vec![root.to_owned()];
        parts.extend(entries(&root.join("targets"), ""));
        let platform = format!("lib/{}-linux-gnu", env::consts::ARCH);
        let mut libraries = self.libraries.clone();
        libraries.extend(["lib64", "lib", &platform].map(|name| root.join(name)));
        let mut toolkits = Toolkit::from_parts(&libraries, &parts);
        for python in entries(&root.join("lib"), "python3") {
            for packages in ["site-packages", "dist-packages"] {
                toolkits.extend(wheels_in(&python.join(packages)));
            }
        }
        toolkits
    }
}

/// CUDA 13's wheels share one folder, and those of 12 have one each. PyTorch installs none that has
/// `crt`, but its compiler Triton has a copy.
fn wheels_in(packages: &Path) -> impl Iterator<Item = Toolkit> {
    ["cu13", "cuda_"].into_iter().flat_map(|start| {
        let mut parts = entries(&packages.join("nvidia"), start);
        let libraries: Vec<PathBuf> = parts.iter().map(|part| part.join("lib")).collect();
        parts.push(packages.join("triton/backends/nvidia"));
        Toolkit::from_parts(&libraries, &parts)
    })
}

impl Toolkit {
    /// Each of `parts` may hold a folder `include`.
    fn from_parts(libraries: &[PathBuf], parts: &[PathBuf]) -> Vec<Self> {
        let includes: Vec<PathBuf> = parts.iter().map(|part| part.join("include")).collect();
        if missing_header(&includes).is_some() {
            return Vec::new();
        }
        let candidates = libraries
            .iter()
            .flat_map(|folder| entries(folder, BUILTINS));
        let toolkits = candidates.filter_map(|builtins| {
            let name = builtins.file_name()?.to_str()?;
            let (major, minor) = name.strip_prefix(BUILTINS)?.split_once('.')?;
            let version = Version(major.parse().ok()?, minor.parse().ok()?);
            let compiler = builtins.with_file_name(format!("libnvrtc.so.{major}"));
            (version.0 >= 12 && compiler.exists()).then(|| Self {
                version,
                compiler,
                includes: includes.clone(),
            })
        });
        toolkits.collect()
    }

    pub fn library_folder(&self) -> &Path {
        self.compiler.parent().expect("a file is in a folder")
    }

    /// Returns a folder within `folder` that has `lib/libnvrtc.so`, and all the headers in `include`.
    pub fn link_in(&self, folder: &Path) -> io::Result<PathBuf> {
        let name = format!("{:.16}", Hash::of(format!("{self:?}").as_bytes()));
        let linked = std::path::absolute(folder)?.join(name);
        let link = |original: &Path, link: PathBuf| match symlink(original, link) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        };
        fs::create_dir_all(linked.join("lib"))?;
        fs::create_dir_all(linked.join("include"))?;
        link(&self.compiler, linked.join("lib/libnvrtc.so"))?;
        for header in self.includes.iter().flat_map(|folder| entries(folder, "")) {
            let name = header.file_name().expect("an entry has a name");
            link(&header, linked.join("include").join(name))?;
        }
        Ok(linked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file holds its own path.
    fn machine_with(files: &[String]) -> tempfile::TempDir {
        let machine = tempfile::tempdir().unwrap();
        for file in files {
            let path = machine.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, file).unwrap();
        }
        machine
    }

    fn files(lib: &str, version: Version, runtime: &str, crt: &str) -> Vec<String> {
        vec![
            format!("{lib}/libnvrtc.so.{}", version.0),
            format!("{lib}/libnvrtc-builtins.so.{version}"),
            format!("{runtime}/include/cuda_runtime.h"),
            format!("{crt}/include/crt/host_defines.h"),
        ]
    }

    #[test]
    fn toolkits_and_wheels_of_each_layout_are_found_and_linked() {
        let pip = |name: &str| format!("a/lib/python3.12/site-packages/{name}");
        let conda = "a/targets/x86_64-linux";
        let triton = pip("triton/backends/nvidia");
        let layouts = [
            files("a/lib64", Version(13, 0), "a", "a"),
            files("a/lib", Version(12, 9), conda, conda),
            files("elsewhere", Version(12, 8), "a", "a"),
            files(
                &pip("nvidia/cu13/lib"),
                Version(13, 0),
                &pip("nvidia/cu13"),
                &triton,
            ),
            files(
                &pip("nvidia/cuda_nvrtc/lib"),
                Version(12, 8),
                &pip("nvidia/cuda_runtime"),
                &pip("nvidia/cuda_nvcc"),
            ),
        ];
        for files in layouts {
            let machine = machine_with(&files);
            let places = Places {
                roots: vec![machine.path().join("a")],
                libraries: vec![machine.path().join("elsewhere")],
            };
            let toolkit = places.best_for(Version(13, 0)).unwrap();
            let linked = toolkit.link_in(&machine.path().join("links")).unwrap();
            let read = |name| fs::read_to_string(linked.join(name)).unwrap();
            assert_eq!(read("lib/libnvrtc.so"), files[0]);
            assert_eq!(read("include/cuda_runtime.h"), files[2]);
            assert_eq!(read("include/crt/host_defines.h"), files[3]);
        }
    }

    #[test]
    fn toolkits_that_are_too_old_incomplete_or_newer_than_the_driver_are_passed_over() {
        let machine = machine_with(
            &[
                files("old/lib", Version(11, 8), "old", "old"),
                files("part/lib", Version(12, 8), "part", "nowhere"),
                files("new/lib", Version(12, 10), "new", "new"),
                files("fit/lib", Version(12, 8), "fit", "fit"),
            ]
            .concat(),
        );
        let roots = ["old", "part", "new", "fit"].map(|name| machine.path().join(name));
        let places = Places {
            roots: roots.to_vec(),
            ..Places::default()
        };
        let chosen = |driver| places.best_for(driver).unwrap().compiler;
        assert!(chosen(Version(12, 9)).starts_with(&roots[3]));
        assert!(chosen(Version(13, 0)).starts_with(&roots[2]));
        let places = Places {
            roots: vec![roots[2].clone()],
            libraries: vec![roots[3].join("lib")],
        };
        let chosen = places.best_for(Version(13, 0)).unwrap();
        assert!(chosen.compiler.starts_with(&roots[3]));
    }
}
