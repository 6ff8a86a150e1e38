//! Finds the folder of a cgroup, by its path or by its container.

use std::fs;
use std::path::{Path, PathBuf};

use rtap_syntax::Diagnostic;

/// How runtimes spell a container's cgroup under systemd: one of these, the id, and `.scope`.
const RUNTIMES: [&str; 7] =
    ["docker-", "cri-containerd-", "crio-", "libpod-", "nerdctl-", "runc-", "lxc.payload."];
/// Runtimes show no less of an id, but accept less. Too little would match other cgroups' names.
const SHORTEST_ID: usize = 4;

/// Where the unified hierarchy is mounted.
fn hierarchy() -> Result<PathBuf, Diagnostic> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mut points =
        mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] => Some(PathBuf::from(point)),
            _ => None,
        });
    points.next().ok_or_else(|| {
        Diagnostic::error("no cgroup2 file system is mounted")
            .note("mount one, or name the processes with -x")
    })
}

/// `path` is its folder, or as `/proc/PID/cgroup` and `cgroup_path()` give it.
pub fn named(path: &Path) -> Result<PathBuf, Diagnostic> {
    let top = hierarchy()?;
    let within = top.join(path.strip_prefix("/").unwrap_or(path));
    let found = [path, &within].into_iter().find(|it| it.join("cgroup.controllers").is_file());
    found.map(Path::to_owned).ok_or_else(|| {
        Diagnostic::error(format!("there is no cgroup {}", path.display())).note(format!(
            "give a folder under {}, or what follows `0::` in /proc/PID/cgroup",
            top.display()
        ))
    })
}

/// A cgroup and all that are below it, parents first.
fn subtree(top: &Path) -> Vec<PathBuf> {
    let (mut folders, mut listed) = (vec![top.to_owned()], 0);
    while let Some(folder) = folders.get(listed) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()),
        );
        listed += 1;
    }
    folders
}

/// Whether the last step of a cgroup's path names this container.
fn is_container(step: &str, wanted: &str) -> bool {
    let name = step.strip_suffix(".scope").unwrap_or(step);
    let name = name.rsplit(':').next().unwrap_or(name);
    let id = RUNTIMES.iter().find_map(|runtime| name.strip_prefix(runtime)).unwrap_or(name);
    let is_hash = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    id == wanted
        || name == wanted
        || (is_hash && wanted.len() >= SHORTEST_ID && id.starts_with(wanted))
}

pub fn of_container(id: &str) -> Result<PathBuf, Diagnostic> {
    // Kubernetes puts the runtime's name first, as in `containerd://`.
    let id = id.rsplit("://").next().unwrap_or(id);
    let is_it = |folder: &PathBuf| {
        folder.file_name().and_then(|step| step.to_str()).is_some_and(|step| is_container(step, id))
    };
    let found: Vec<PathBuf> = subtree(&hierarchy()?).into_iter().skip(1).filter(is_it).collect();
    match &found[..] {
        [] => Err(Diagnostic::error(format!("no running container has the id `{id}`"))
            .note("give the id that its runtime shows, as with `docker ps` or `crictl ps`, and not its name")
            .note("or name its cgroup with --cgroup, or one of its processes with -x")),
        [outer, rest @ ..] if rest.iter().all(|inner| inner.starts_with(outer)) => Ok(outer.clone()),
        several => {
            let error = Diagnostic::error(format!("several containers have an id that starts with `{id}`"));
            Err(several.iter().take(5).fold(error, |error, folder| error.note(format!("--cgroup {}", folder.display()))))
        }
    }
}

/// Those in a cgroup and below it that rtap's pid namespace has.
pub fn processes(cgroup: &Path) -> impl Iterator<Item = u32> {
    let lists = subtree(cgroup)
        .into_iter()
        .filter_map(|folder| fs::read_to_string(folder.join("cgroup.procs")).ok());
    lists.flat_map(|list| list.lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<u32>>())
}

#[cfg(test)]
mod tests {
    use super::is_container;

    #[test]
    fn each_runtime_spells_an_id_in_its_own_way() {
        let id = "0123abcd".repeat(8);
        for step in
            [id.clone(), format!("docker-{id}.scope"), format!("pod.slice:cri-containerd:{id}")]
        {
            assert!(is_container(&step, "0123abcd0123"), "{step}");
        }
        assert!(!is_container(&format!("libpod-conmon-{id}.scope"), "0123abcd0123"));
        assert!(is_container("web", "web") && !is_container("webmail", "webm"));
    }
}
