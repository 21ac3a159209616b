//! Holds the tasks that each rank of an MPI test runs. `mpirun.rs` starts the ranks.

use std::process::ExitCode;
use std::sync::Arc;

use accel::*;
use accel_ir::Program;
use accel_runtime::array::RawArray;
use accel_runtime::exec::{Collective, Engine, PartitionLimits, Request, Routine};

use super::{Members, noise, primitives};
use crate::harness::{Machine, SHARDED, SHRUNKEN_CPU, Target, cpu_with};

/// The limit on a message's size. It is small and no multiple of an element's size, so most
/// transfers are split, even within an element.
const MESSAGE_BYTES: usize = 1001;

pub fn run(task: &str) -> ExitCode {
    let (device, task) = task.split_once(' ').unwrap();
    let open = |splitting| {
        let own = |_| match device {
            "Cpu" => Ok(cpu_with(2, SHRUNKEN_CPU).into()),
            "Emulator" => Machine::new(1 << 26).backend(),
            _ => Cuda::new(0).map(Backend::from),
        };
        __rt::ranks_with(own, splitting, MESSAGE_BYTES).unwrap()
    };
    match task {
        "iterations" => iterations(&open(SHARDED)),
        "primitives" => {
            let both = [SHARDED, PartitionLimits { chunk_bytes: 2048, is_forced: true, ..SHARDED }]
                .map(open);
            for on in both.iter().map(gathering) {
                // Error messages differ between ranks, so [`failures`] tests failed checks instead.
                primitives::ALL
                    .iter()
                    .filter(|(name, _)| *name != "failed_checks")
                    .for_each(|(_, test)| test(&on));
            }
        }
        "random" => crate::random_programs::split::<{ 3 << 40 }>(&gathering(&open(SHARDED))),
        "manual_sharding" => manual_sharding(&open(SHARDED)),
        "failures" => failures(open(SHARDED)),
        "retry" => retry(),
        "give_up" => assert_eq!(Ranks::on(no_compiler).unwrap_err().kind(), ErrorKind::Unavailable),
        _ => own_mpi(),
    }
    println!("passed");
    ExitCode::SUCCESS
}

/// Gathers every result, so that tests can read them as on any back end.
#[derive(Debug)]
struct Gathering(Arc<dyn Collective>);

struct Gathered(Arc<dyn Collective>, Arc<dyn Routine>);

fn gathering(ranks: &Ranks) -> Target {
    Target::shrunken(__rt::from_engine(Arc::new(Gathering(__rt::group_of(ranks)))))
}

impl Engine for Gathering {
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>> {
        Ok(Arc::new(Gathered(self.0.clone(), self.0.prepare(program)?)))
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }
}

impl Routine for Gathered {
    fn call(&self, inputs: Vec<Arc<RawArray>>, request: Request<'_>) -> Result<Vec<RawArray>> {
        self.1.call(inputs, request)?.iter().map(|array| self.0.gather(array)).collect()
    }
}

fn iterations(ranks: &Ranks) {
    let (rank, others) = (ranks.rank(), ranks.size() as u64 - 1);
    let members = Members {
        backend: &ranks.clone().into(),
        moved: &|| ranks.counters().bytes_from_ranks,
        gather: &|xs| ranks.collect(xs).unwrap(),
        halos: u64::from(rank > 0) + u64::from(rank + 1 < ranks.size()),
        scalars: others,
    };
    members.a_stencil_moves_only_halos();
    members.conjugate_gradients_move_only_halos_and_scalars();
}

fn manual_sharding(ranks: &Ranks) {
    let rank = ranks.rank();
    let all = ranks.join(&Vector::from(vec![rank as i64; 100 + 400 * rank])).unwrap();
    assert_eq!((all.len(), ranks.run(use_(&all).sum()).unwrap().item().unwrap()), (600, 500));
    assert!(all.to_vec().unwrap_err().to_string().contains("call `collect` on all"));
    assert_eq!(Interpreter.run(use_(&all).sum()).unwrap_err().kind(), ErrorKind::Ranks);
    let (rows, own) = ranks.piece(&ranks.run(iota(600) * 2).unwrap()).unwrap();
    assert_eq!(
        (rows.clone(), own.get([0]).unwrap()),
        ([0..320, 320..600][rank].clone(), 2 * rows.start as i64)
    );
    let before = ranks.counters().bytes_to_ranks;
    let doubled = ranks.run_async(use_(ranks.distribute(&noise(600)).unwrap()) * 2).wait().unwrap();
    assert_eq!(ranks.counters().bytes_to_ranks, before);
    #[cfg(feature = "npy")]
    {
        ranks.run(use_(&doubled).to_npy("doubled.npy")).unwrap();
        let halved = ranks.run(use_(Vector::<i64>::open_npy("doubled.npy").unwrap()) / 2).unwrap();
        assert_eq!(ranks.counters().bytes_from_files, 8 * rows.len() as u64);
        assert_eq!(ranks.collect(&halved).unwrap().to_vec().unwrap(), noise(600).to_vec().unwrap());
    }
    assert_eq!(
        ranks.collect(&doubled).unwrap().get([599]).unwrap(),
        2 * noise(600).get([599]).unwrap()
    );
    let (tripled, own) = (ranks.run(iota(600) * 3).unwrap(), Vector::from(vec![rank as i64; 600]));
    for mixture in [ranks.collect([&doubled, &tripled][rank]), ranks.distribute(&own)] {
        assert_eq!(mixture.unwrap_err().kind(), ErrorKind::Ranks);
    }
    let outcome = ranks.run(use_([&doubled, &tripled][rank]).sum());
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Ranks);
    let ragged = Matrix::from_fn([1, 1 + rank], |_| 0).unwrap();
    assert_eq!(ranks.join(&ragged).unwrap_err().kind(), ErrorKind::Ranks);
    assert_eq!(ranks.run(iota(600).filter(|i| i.eq(599))).unwrap().to_vec().unwrap(), [599]);
}

fn failures(ranks: Ranks) {
    let rank = ranks.rank();
    let is_fine = || assert_eq!(ranks.run(iota(3000).sum()).unwrap().item().unwrap(), 4_498_500);
    // Rank 1 fails when the other ranks have already gone on to wait for its halo.
    let quotients = iota(3000).map(|i| 6 / (1500 - i)).compute();
    let error = ranks.run(quotients.stencil(|w| w.at([1]), Boundary::Clamp)).unwrap_err();
    let start = if rank == 1 {
        "cannot divide 6 by zero in `/` at "
    } else {
        "on rank 1: cannot divide 6 by zero in `/` at "
    };
    assert!(
        error.kind() == ErrorKind::DivideByZero && error.to_string().starts_with(start),
        "{error}"
    );
    is_fine();
    let error = ranks.run(use_(noise(3000 + rank / 2)).sum()).unwrap_err();
    assert!(error.to_string().starts_with("ranks 0 and 2 are not running the same"), "{error}");
    is_fine();
    let own = rank as i64 / 2;
    let sign = if own == 0 { 1.0 } else { -1.0 };
    for differing in [
        iota(3000 + rank / 2).sum(),
        (iota(3000) * (own + 2)).sum(),
        (iota(3000) * use_(Scalar::new(own))).sum(),
        iota(3000).cast::<f64>().map(|x| x * sign + 2.0 * sign).sum().cast(),
        iota(3000).fold1(|a, b| if own == 0 { a + b } else { a.max(b) }),
    ] {
        assert_eq!(ranks.run(differing).unwrap_err().kind(), ErrorKind::Ranks);
        is_fine();
    }
    #[cfg(feature = "npy")]
    {
        let outcome = ranks.run(iota(3000).to_npy(format!("{rank}.npy")));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Ranks);
    }
    // Rank 2 fails before its call begins.
    let mistaken = |xs: Acc<i64, Dim1>| xs.reverse(rank / 2);
    let (direct, pending) = (ranks.run(mistaken(iota(9))), ranks.run_async(mistaken(iota(9))));
    for error in [direct.err(), pending.wait().err(), ranks.run1(mistaken).err()] {
        assert_eq!(error.unwrap().kind(), ErrorKind::Shape);
    }
    is_fine();
    // Only samples of a long input are compared, and they miss this element.
    let counts = Vector::from_iter((0..3000).map(|k| if k == 100 { 2 + own } else { 0 }));
    let iterations = unit(use_(counts).at([100]));
    let uneven = afor(iterations, |_, xs: Acc<i64, Dim1>| xs.reverse(0), iota(3000));
    assert_eq!(ranks.run(uneven).unwrap_err().kind(), ErrorKind::Ranks);
    is_fine();
    let error = Ranks::on(|_| {
        Cpu::builder().compiler(if rank == 2 { "/nowhere/cc" } else { "cc" }).build()
    })
    .unwrap_err();
    assert!(error.to_string().contains("/nowhere/cc was not found"), "{error}");
    if rank > 0 {
        (0..2).for_each(|_| {
            assert_eq!(ranks.run(iota(9)).unwrap_err().to_string(), "rank 0 has left the job")
        });
    }
    drop(ranks);
    assert!(Ranks::new().unwrap_err().to_string().starts_with("MPI has been finalised"));
}

fn no_compiler(_: usize) -> Result<Cpu> {
    Cpu::builder().compiler("/nowhere/cc").build()
}

/// The first `Ranks` is made on a thread that has ended by the time that the last is dropped.
fn retry() {
    let open = || Ranks::on(no_compiler).or_else(|_| Ranks::on(|_| Cpu::new()));
    let ranks = std::thread::spawn(open).join().unwrap().unwrap();
    assert_eq!(ranks.run(iota(1 << 17).maximum()).unwrap().item().unwrap(), (1 << 17) - 1);
}

fn own_mpi() {
    use mpi::traits::{Communicator, CommunicatorCollectives};
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Serialized).unwrap();
    for _ in 0..2 {
        let ranks = Ranks::on(|_| Cpu::new()).unwrap();
        assert_eq!(ranks.rank() as i32, universe.world().rank());
        assert_eq!(ranks.run(iota(1 << 17).maximum()).unwrap().item().unwrap(), (1 << 17) - 1);
        assert_eq!(ranks.counters().bytes_to_ranks, 8);
        universe.world().barrier();
    }
}
