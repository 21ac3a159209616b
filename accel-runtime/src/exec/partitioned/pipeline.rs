//! Overlaps the three stages of consecutive chunks: loading the inputs, running the kernel and
//! storing the results.

use std::sync::mpsc::sync_channel;
use std::thread;

use accel_ir::error::{ErrorKind, Result, error};

/// Takes each item through all three stages, in order. `work` runs on this thread, and `load` and
/// `store` each get a thread. No stage runs more than one item ahead of the next stage, which
/// bounds the memory in flight.
pub(super) fn overlap<T, A: Send, B: Send>(
    items: impl Iterator<Item = T> + Send,
    load: impl Fn(T) -> Result<A> + Send,
    mut work: impl FnMut(A) -> Result<B>,
    store: impl FnMut(B) -> Result<()> + Send,
) -> Result<()> {
    let refused =
        |why| error(ErrorKind::Unavailable, format!("cannot start a thread for chunks: {why}"));
    let named = |name: &str| thread::Builder::new().name(name.into());
    thread::scope(|scope| {
        let ((to_work, loaded), (to_store, worked)) = (sync_channel(0), sync_channel(0));
        let loader = move || {
            for outcome in items.map(load) {
                let has_failed = outcome.is_err();
                if to_work.send(outcome).is_err() || has_failed {
                    return;
                }
            }
        };
        let loader = named("accel-load").spawn_scoped(scope, loader).map_err(refused)?;
        let storer = move || worked.into_iter().try_for_each(store);
        let storer = named("accel-store").spawn_scoped(scope, storer).map_err(refused)?;
        // A stage that stops drops its ends of the channels, and so stops the others.
        let mut outcome = Ok(());
        for item in loaded {
            match item.and_then(&mut work).map(|done| to_store.send(done)) {
                Ok(Ok(())) => continue,
                Ok(Err(_)) => {}
                Err(why) => outcome = Err(why),
            }
            break;
        }
        drop(to_store);
        let stored = loader.join().and_then(|()| storer.join());
        outcome.and(stored.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
