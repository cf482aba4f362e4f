use std::fs;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use tempfile::{TempDir, tempdir};

use crate::{Landing, Missing, Trouble, receive, send};

struct Trip {
    from: TempDir,
    to: TempDir,
    landing: Landing,
}

/// What happens to the sender's bytes on their way.
#[derive(Clone, Copy)]
enum Fault {
    None,
    CutAfter(u64),
    FlipAt(u64),
}

impl Trip {
    fn new() -> Self {
        Self { from: tempdir().unwrap(), to: tempdir().unwrap(), landing: Landing::default() }
    }

    /// The receiver's outcome, and how many bytes crossed.
    fn carry(&self, names: &[&str], fault: Fault) -> (Result<Vec<String>, Trouble>, u64) {
        let names: Vec<_> = names.iter().map(PathBuf::from).collect();
        let [(sender, near), (far, receiver)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        thread::scope(|scope| {
            scope.spawn(move || {
                send((self.from.path(), &names), Missing::Fails, &sender, &mut |_, _| {})
            });
            scope.spawn(|| io::copy(&mut &far, &mut &near));
            let crossed = scope.spawn(|| {
                let (Fault::CutAfter(whole) | Fault::FlipAt(whole)) = fault else {
                    let crossed = io::copy(&mut &near, &mut &far);
                    return (crossed.unwrap(), far.shutdown(Shutdown::Write)).0;
                };
                io::copy(&mut (&near).take(whole), &mut &far).unwrap();
                if let Fault::FlipAt(_) = fault {
                    let mut byte = [0];
                    (&near).read_exact(&mut byte).unwrap();
                    io::copy(&mut [!byte[0]].chain(&near), &mut &far).unwrap();
                }
                [&near, &far].map(|end| end.shutdown(Shutdown::Both).map_or(0, |()| whole))[0]
            });
            let received =
                receive(self.to.path(), &self.landing, &receiver, &mut |_, _| {}, &mut Vec::new());
            let crossed = crossed.join().unwrap();
            drop(receiver);
            (received, crossed)
        })
    }

    fn listing(&self) -> Vec<String> {
        let entries = fs::read_dir(self.to.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
}

#[test]
fn a_tree_arrives_whole_and_crosses_only_once() {
    let trip = Trip::new();
    let (from, to) = (trip.from.path().join("a/b"), trip.to.path().join("a/b"));
    fs::create_dir_all(from.join("empty")).unwrap();
    (0..300).for_each(|n| fs::write(from.join(n.to_string()), noise(n * 100)).unwrap());
    symlink("/usr/bin/python3", from.join("python")).unwrap();

    assert_eq!(trip.carry(&["./a/b/7", "a/b/", "a/b"], Fault::None).0, Ok(Vec::new()));
    assert!((0..300).all(|n| fs::read(to.join(n.to_string())).unwrap() == noise(n * 100)));
    let facts =
        |folder: &Path| folder.join("7").metadata().map(|it| (it.mode(), it.mtime_nsec())).unwrap();
    assert_eq!(facts(&to), facts(&from));
    assert_eq!(to.join("python").read_link().unwrap(), Path::new("/usr/bin/python3"));
    assert!(to.join("empty").is_dir());
    assert!(trip.carry(&["."], Fault::None).1 < 50_000);
    assert_eq!(to.read_dir().unwrap().count(), 302);
}

#[test]
fn a_broken_transfer_resumes_and_never_leaves_half_a_file() {
    let trip = Trip::new();
    fs::write(trip.from.path().join("big"), noise(4 << 20)).unwrap();
    let (flipped, _) = trip.carry(&["big"], Fault::FlipAt(1000));
    assert_eq!(
        (flipped, trip.listing()),
        (Err(Trouble::cut("big has the wrong checksum")), Vec::new())
    );
    assert!(matches!(trip.carry(&["big"], Fault::CutAfter(3 << 20)).0, Err(Trouble::Cut(_))));
    assert!(!trip.to.path().join("big").exists());
    assert!(trip.carry(&["big"], Fault::None).1 < 5 << 18);
    assert_eq!(trip.listing(), ["big"]);
    assert!(fs::read(trip.to.path().join("big")).unwrap() == noise(4 << 20));
}

#[test]
fn a_file_of_the_same_size_and_time_is_not_taken_for_the_same() {
    let trip = Trip::new();
    for (folder, text) in [(&trip.from, "new"), (&trip.to, "old")] {
        fs::write(folder.path().join("f"), text).unwrap();
        fs::File::open(folder.path().join("f"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
    }
    trip.carry(&["f"], Fault::None).0.unwrap();
    assert_eq!(fs::read(trip.to.path().join("f")).unwrap(), b"new");
}

#[test]
fn a_changed_file_is_spared_and_no_link_leads_out() {
    let mut trip = Trip::new();
    trip.landing = Landing { tag: 7, spares_since: Some(Duration::ZERO), ..Landing::default() };
    let (from, to, outside) = (trip.from.path(), trip.to.path(), tempdir().unwrap());
    fs::write(from.join("f"), "the job's").unwrap();
    fs::write(to.join("f"), "mine").unwrap();
    for _ in 0..2 {
        let notes = trip.carry(&["f"], Fault::None).0.unwrap();
        assert_eq!(notes, ["f has changed since the submit, so the job's is in f.rota-7"]);
        assert_eq!(trip.listing(), ["f", "f.rota-7"]);
    }
    assert_eq!(fs::read(to.join("f")).unwrap(), b"mine");

    fs::create_dir(from.join("d")).unwrap();
    fs::write(from.join("d/f"), "").unwrap();
    symlink(outside.path(), to.join("d")).unwrap();
    symlink(outside.path(), from.join("out")).unwrap();
    assert!(
        trip.carry(&["d/f"], Fault::None).0.unwrap()[0].ends_with("d.rota-7")
            && to.join("d.rota-7/f").exists()
    );
    let refusal = Trouble::Source("out: a link leads out of the job's folder".into());
    assert_eq!(trip.carry(&["out"], Fault::None).0, Err(refusal));
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_in_a_folder_that_was_moved_there_is_spared() {
    let mut trip = Trip::new();
    for (top, name) in [(&trip.from, "out"), (&trip.to, "out"), (&trip.to, "best")] {
        fs::create_dir_all(top.path().join(name).join("a")).unwrap();
        fs::write(top.path().join(name).join("a/model"), top.path().join(name).to_str().unwrap())
            .unwrap();
    }
    let folders = crate::survey(
        trip.to.path(),
        [&rota_model::OutputPattern::new("o%x".into()).unwrap()].into_iter(),
    );
    trip.landing = Landing { tag: 7, spares_since: Some(Duration::MAX), folders, is_shared: false };
    assert_eq!(trip.carry(&["out"], Fault::None).0, Ok(Vec::new()));
    fs::remove_dir_all(trip.to.path().join("out")).unwrap();
    fs::rename(trip.to.path().join("best"), trip.to.path().join("out")).unwrap();
    assert_eq!(trip.carry(&["out"], Fault::None).0.unwrap().len(), 1);
    assert!(fs::read_to_string(trip.to.path().join("out/a/model")).unwrap().ends_with("best"));
}
