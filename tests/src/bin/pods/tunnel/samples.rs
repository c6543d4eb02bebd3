//! Takes the samples of the benchmark's part `tunnel`. docs/performance.md has the method.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{Read, Seek},
    path::PathBuf,
    process::{Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use pennant_lab::{run, wait};
use serde_json::Value;

use super::{
    person::{Person, Session},
    replicas::Replicas,
};
use crate::{
    cluster::name,
    step,
    workload::{self, FOLDER, NAME},
    world::{NAMESPACE, TIMEOUT, World},
};

const GETS: usize = 31;
const COPIES: usize = 9;
const PAUSE_ROUNDS: usize = 7;
const MOST_REPEATED: u32 = 4;
const FILE_BYTES: usize = 200_000_000;
const STALL: Duration = Duration::from_secs(5);
/// The sleep before a sample, so that it starts on idle servers.
const SETTLING: Duration = Duration::from_millis(100);
/// The Addon that is paused beside the copies.
const OTHER: &str = "note";

/// Times in milliseconds and memory in MiB, under the names that the benchmark looks up.
pub type Samples = BTreeMap<String, Vec<f64>>;

#[derive(Clone, Copy, Debug)]
enum Route {
    Direct,
    Tunnel,
}

#[derive(Clone, Copy, Debug)]
enum Direction {
    Upload,
    Download,
}

struct Sampler<'a> {
    world: &'a World,
    person: &'a Person<'a>,
    session: Session<'a>,
    pod: Value,
    content: Vec<u8>,
    /// The local folder and the pod's. Each has the content in `source`, and gets it in `copy`.
    local: PathBuf,
    remote: PathBuf,
    /// How many downloads were cut short and taken again.
    repeated: AtomicU32,
}

pub fn take(world: &World) -> Result<Samples> {
    workload::deliver_note(world, "hello")?;
    let (person, replicas) = (Person::new(world, "alice")?, Replicas::separate(world)?);
    let agent = &world.edge.settled(NAMESPACE, 1, |_| true)?[0];
    // Growth counts from before the first session, so memory that an earlier copy left is included.
    let servers = [
        Memory::of("forwarder", world.hub.node.process(&replicas.forwarder)?)?,
        Memory::of("holder", world.hub.node.process(&replicas.holder)?)?,
        Memory::of("agent", world.edge.node.process(agent)?)?,
    ];
    let (sampler, mut samples) = (Sampler::new(world, &person)?, Samples::new());

    step("Timing copies");
    sampler.copies(&mut samples)?;
    for server in &servers {
        server.record_peak("copying", &mut samples)?;
    }
    step("Stalling the readers");
    sampler.stall()?;
    for server in &servers {
        server.record_peak("stalled", &mut samples)?;
    }
    step("Timing pauses");
    sampler.pauses(&mut samples)?;
    step("Timing gets");
    sampler.gets(&mut samples)?;
    replicas.check_forwarded(1 + GETS)?;
    let repeated = sampler.repeated.load(Ordering::Relaxed);
    add(&mut samples, "repeated".to_owned(), repeated.into());
    Ok(samples)
}

impl<'a> Sampler<'a> {
    fn new(world: &'a World, person: &'a Person) -> Result<Self> {
        let pod = workload::pod(world)?;
        let (local, remote) = (world.lab.dir().to_owned(), workload::folder(world, &pod)?);
        let mut content = vec![0; FILE_BYTES];
        File::open("/dev/urandom")?.read_exact(&mut content)?;
        for folder in [&local, &remote] {
            fs::write(folder.join("source"), &content)?;
        }
        Ok(Self {
            world,
            session: person.debug()?,
            person,
            pod,
            content,
            local,
            remote,
            repeated: AtomicU32::new(0),
        })
    }

    fn kubectl(&self, route: Route, args: &[&str]) -> Command {
        let mut kubectl = match route {
            Route::Direct => self.world.edge.api.kubectl_command(),
            Route::Tunnel => self.session.kubectl(&[]),
        };
        kubectl.args(["--namespace", NAME]).args(args);
        kubectl.current_dir(&self.local);
        kubectl
    }

    fn gets(&self, samples: &mut Samples) -> Result<()> {
        let shows_pod = |table: String| {
            ensure!(table.contains(name(&self.pod)), "no pod is in {table}");
            Ok(())
        };
        let get = |route| shows_pod(run(self.kubectl(route, &["get", "pods"]), None)?);
        let one_shot =
            || shows_pod((self.person).pennant("kubectl", NAME, &["--", "get", "pods"])?);
        for round in 0..GETS {
            for route in routes(round) {
                sleep(SETTLING);
                add(samples, format!("get {route:?}"), time(|| get(route))?);
            }
            sleep(SETTLING);
            add(samples, "get OneShot".to_owned(), time(one_shot)?);
            // The removal of that session's roles would slow the next sample down.
            sleep(3 * SETTLING);
        }
        Ok(())
    }

    fn copies(&self, samples: &mut Samples) -> Result<()> {
        for round in 0..COPIES {
            for direction in [Direction::Upload, Direction::Download] {
                for route in routes(round) {
                    let taken = self.checked_copy(direction, || {
                        sleep(SETTLING);
                        time(|| self.copy(route, direction))
                    })?;
                    add(samples, format!("{direction:?} {route:?}"), taken);
                }
            }
        }
        Ok(())
    }

    /// Kubernetes loses the end of a download if a ping arrives just after the command has ended.
    fn checked_copy<T>(&self, direction: Direction, copy: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match copy() {
                Err(error) if is_cut_short(direction, &error) => {
                    let count = self.repeated.fetch_add(1, Ordering::Relaxed);
                    ensure!(count < MOST_REPEATED, "too many were cut short: {error:#}");
                    fs::remove_file(self.destination(direction))?;
                }
                outcome => {
                    let measured = outcome?;
                    self.check_and_remove_copy(direction)?;
                    return Ok(measured);
                }
            }
        }
    }

    fn copy(&self, route: Route, direction: Direction) -> Result<()> {
        let remote = |file| format!("{}:{FOLDER}/{file}", name(&self.pod));
        let kubectl = match direction {
            Direction::Upload => self.kubectl(route, &["cp", "source", &remote("copy")]),
            Direction::Download => self.kubectl(route, &["cp", &remote("source"), "copy"]),
        };
        run(kubectl, None).map(drop)
    }

    fn destination(&self, direction: Direction) -> PathBuf {
        match direction {
            Direction::Upload => self.remote.join("copy"),
            Direction::Download => self.local.join("copy"),
        }
    }

    fn arrived(&self, direction: Direction) -> u64 {
        fs::metadata(self.destination(direction)).map_or(0, |it| it.len())
    }

    fn check_and_remove_copy(&self, direction: Direction) -> Result<()> {
        let copy = self.destination(direction);
        ensure!(
            fs::read(&copy)? == self.content,
            "the {direction:?} differs"
        );
        Ok(fs::remove_file(copy)?)
    }

    /// Sends the file both ways at once, to readers that take nothing at first.
    fn stall(&self) -> Result<()> {
        let exec = |flag, script: &str| {
            let script = format!("cd {FOLDER}; {script}");
            let args = ["exec", flag, name(&self.pod), "--", "sh", "-c", &script];
            self.kubectl(Route::Tunnel, &args)
        };
        let mut source = File::open(self.local.join("source"))?;
        // containerd ends an exec whose output closes, so `cat` must not replace the shell.
        let mut upload = exec(
            "-i",
            "until [ -e go ]; do sleep 0.1; done; cat >copy; rm go",
        );
        let mut upload = upload.stdin(source.try_clone()?).spawn()?;
        // The command outlives the download, so that Kubernetes does not lose the end of it.
        let script = ": >sending; cat source; rm sending; until [ -e read ]; do sleep 0.1; done";
        let mut download = exec("-i=false", script);
        let mut download = download.stdout(Stdio::piped()).spawn()?;
        sleep(STALL);
        let sent = usize::try_from(source.stream_position()?)?;
        ensure!(
            (1..FILE_BYTES).contains(&sent) && self.remote.join("sending").exists(),
            "a stalled reader has not held its sender up"
        );

        fs::write(self.remote.join("go"), "")?;
        let mut output = download.stdout.take().context("kubectl has no output")?;
        let mut copy = File::create(self.destination(Direction::Download))?;
        thread::spawn(move || std::io::copy(&mut output, &mut copy));
        wait::holds("the stalled download to arrive", || {
            Ok(self.arrived(Direction::Download) >= FILE_BYTES as u64)
        })?;
        fs::write(self.remote.join("read"), "")?;
        for child in [&mut upload, &mut download] {
            let status = wait::until("a stalled copy to end", || Ok(child.try_wait()?))?;
            ensure!(status.success(), "a stalled copy failed ({status})");
        }
        self.check_and_remove_copy(Direction::Upload)?;
        self.check_and_remove_copy(Direction::Download)
    }

    fn pauses(&self, samples: &mut Samples) -> Result<()> {
        for round in 0..PAUSE_ROUNDS {
            for direction in [Direction::Upload, Direction::Download] {
                for route in routes(round) {
                    sleep(SETTLING);
                    add(samples, "pause Idle".to_owned(), self.pause()?);
                    self.resume()?;
                    let pauses = || self.pauses_during_copy(route, direction);
                    for taken in self.checked_copy(direction, pauses)? {
                        add(samples, format!("pause {direction:?} {route:?}"), taken);
                    }
                }
            }
        }
        Ok(())
    }

    /// Times the pauses that start while bytes flow. One that outlasts the copy counts too.
    fn pauses_during_copy(&self, route: Route, direction: Direction) -> Result<Vec<f64>> {
        thread::scope(|scope| {
            let (copy, mut times) = (scope.spawn(|| self.copy(route, direction)), Vec::new());
            while !copy.is_finished() {
                if (1..FILE_BYTES as u64).contains(&self.arrived(direction)) {
                    times.push(self.pause()?);
                    self.resume()?;
                }
                sleep(Duration::from_millis(20));
            }
            copy.join().map_err(|_| anyhow!("a thread panicked"))??;
            Ok(times)
        })
    }

    fn pause(&self) -> Result<f64> {
        time(|| self.person.pennant("pause", OTHER, &[TIMEOUT]).map(drop))
    }

    fn resume(&self) -> Result<()> {
        let resumed = self.person.pennant("resume", OTHER, &["--yes", TIMEOUT]);
        resumed.map(drop)
    }
}

fn is_cut_short(direction: Direction, error: &anyhow::Error) -> bool {
    matches!(direction, Direction::Download) && format!("{error:#}").contains("unexpected EOF")
}

/// Each route goes first in every other round.
fn routes(round: usize) -> [Route; 2] {
    let mut both = [Route::Direct, Route::Tunnel];
    both.rotate_left(round % 2);
    both
}

fn add(samples: &mut Samples, name: String, value: f64) {
    samples.entry(name).or_default().push(value);
}

fn time(job: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    job()?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// One server's resident memory. The kernel keeps its peak, so no short spike is missed.
struct Memory {
    role: &'static str,
    process: PathBuf,
    before: f64,
}

impl Memory {
    fn of(role: &'static str, process: PathBuf) -> Result<Self> {
        let mut memory = Self {
            role,
            process,
            before: 0.0,
        };
        memory.reset_peak()?;
        memory.before = memory.mib("VmRSS:")?;
        Ok(memory)
    }

    fn record_peak(&self, phase: &str, samples: &mut Samples) -> Result<()> {
        let growth = self.mib("VmHWM:")? - self.before;
        add(samples, format!("{} {phase}", self.role), growth);
        self.reset_peak()
    }

    fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(self.process.join("clear_refs"), "5")?)
    }

    fn mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.process.join("status"))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kib = line.and_then(|it| it.split_whitespace().next());
        Ok(kib.context("the process has ended")?.parse::<f64>()? / 1024.0)
    }
}
