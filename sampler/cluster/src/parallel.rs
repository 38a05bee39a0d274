//! Spreads work over a few threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, panic, thread};

/// Gives each of `items` to one of the `workers`. `work` is also told how many have been taken.
pub fn share<T: Sync, W: Send>(
    items: &[T],
    workers: &mut [W],
    work: impl Fn(&mut W, &T, usize) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let next = AtomicUsize::new(0);
    let serve = |worker: &mut W| loop {
        let place = next.fetch_add(1, Ordering::Relaxed);
        let Some(item) = items.get(place) else { return Ok(()) };
        work(worker, item, place).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?;
    };
    thread::scope(|scope| {
        let threads: Vec<_> = workers.iter_mut().map(|it| scope.spawn(|| serve(it))).collect();
        threads
            .into_iter()
            .try_for_each(|it| it.join().unwrap_or_else(|why| panic::resume_unwind(why)))
    })
}
