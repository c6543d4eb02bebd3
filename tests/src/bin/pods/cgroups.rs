//! Control groups outlive their processes, so the containers get a tree that is removed afterwards.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

/// A script that removes the trees however this process ends. It retries until they are empty.
const SWEEPER: &str = r#"
trap '' HUP INT TERM
read -r _
for tree; do
  tries=300
  while [ -d "$tree" ] && ! find "$tree" -depth -type d -exec rmdir {} + 2>/dev/null; do
    [ $((tries -= 1)) -gt 0 ] || { echo "cannot remove $tree" >&2; break; }
    sleep 0.1
  done
done
"#;

pub struct Cgroups {
    /// For each cgroup hierarchy, the test's tree and the hierarchy's mount point.
    trees: Vec<(PathBuf, PathBuf)>,
    sweeper: Child,
}

impl Cgroups {
    pub fn make() -> Result<Self> {
        let name = format!("pennant-pods-{:08x}", rand::random::<u32>());
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let trees: Vec<_> = fs::read_to_string("/proc/self/mounts")?
            .lines()
            .filter_map(|mount| parent(mount, &own))
            .map(|(parent, point)| (parent.join(&name), point))
            .collect();
        let sweeper = Command::new("sh")
            .args(["-c", SWEEPER, "pennant-pods-sweeper"])
            .args(trees.iter().map(|(tree, _)| tree))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("starting the sweeper")?;
        let cgroups = Self { trees, sweeper };
        for (tree, _) in cgroups.mounts() {
            make_group(tree).with_context(|| format!("making {}", tree.display()))?;
        }
        Ok(cgroups)
    }

    /// Returns each tree, with the mount point of its hierarchy.
    pub fn mounts(&self) -> impl Iterator<Item = (&Path, &Path)> {
        (self.trees.iter()).map(|(tree, point)| (tree.as_path(), point.as_path()))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // `wait` closes the sweeper's input, which starts the removal.
        let _ = self.sweeper.wait();
    }
}

/// For a cgroup line of `/proc/self/mounts`, returns the tree's parent folder and the mount point.
fn parent(mount: &str, own: &str) -> Option<(PathBuf, PathBuf)> {
    let [_, point, kind, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let point = PathBuf::from(point);
    let parent = match kind {
        // The tree goes under this process's group, so that the group's limits still apply.
        "cgroup" => own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let first = controllers.split(',').next()?;
            let group = point.join(path.trim_start_matches('/'));
            (options.split(',').any(|option| option == first) && group.is_dir()).then_some(group)
        }),
        // In cgroup v2, a group that has processes can't delegate controllers, so use the root.
        "cgroup2" => None,
        _ => return None,
    };
    Some((parent.unwrap_or_else(|| point.clone()), point))
}

fn make_group(group: &Path) -> Result<()> {
    fs::create_dir(group)?;
    // In cgroup v1 these files start empty, and no process can join the group until they are set.
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if let Ok(value) = fs::read(group.with_file_name(file)) {
            fs::write(group.join(file), value)?;
        }
    }
    Ok(())
}
