//! Runs sandboxes side by side, with a progress bar if standard error is a terminal.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Result;
use crate::front::site::Series;

#[derive(Clone, Copy)]
pub struct Pool {
    pub jobs: usize,
}

impl Pool {
    /// Does `work` for each item and keeps the order. After an error, no more is started.
    pub fn map<T: Sync, R: Send>(
        self,
        doing: &str,
        items: &[T],
        work: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left");
        let bar = ProgressBar::new(items.len() as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(doing.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let (next, results) = (AtomicUsize::new(0), parking_lot::Mutex::new(Vec::new()));
        let _series = Series::begin(self.jobs.min(items.len()));
        let worker = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(result) = items.get(index).map(&work) else { break };
                if result.is_err() {
                    next.store(items.len(), Ordering::Relaxed);
                }
                results.lock().push((index, result));
                bar.inc(1);
            }
        };
        thread::scope(|scope| (0..self.jobs.min(items.len())).for_each(|_| drop(scope.spawn(worker))));
        let mut results = results.into_inner();
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Delta debugging: takes away ever smaller parts of `items` while `holds` is true of the rest.
    ///
    /// At the end no single item can go. `holds` is taken to be true of all the items together.
    pub fn shrink<T: Clone + Sync>(
        self,
        items: &[T],
        holds: impl Fn(&[T]) -> Result<bool> + Sync,
    ) -> Result<Vec<T>> {
        let pick = |kept: &[usize], without: &[usize]| -> Vec<T> {
            kept.iter().filter(|index| !without.contains(index)).map(|index| items[*index].clone()).collect()
        };
        let mut kept: Vec<usize> = (0..items.len()).collect();
        let mut size = kept.len().div_ceil(2);
        while size > 0 {
            let before = kept.clone();
            let parts: Vec<_> = before.chunks(size).collect();
            let spare =
                self.map(&format!("{} left", kept.len()), &parts, |part| holds(&pick(&before, part)))?;
            // Each part could be removed on its own. Check again now that others have been removed.
            for (part, _) in parts.iter().zip(spare).filter(|(_, spare)| *spare) {
                if holds(&pick(&kept, part))? {
                    kept.retain(|index| !part.contains(index));
                }
            }
            size = if size == 1 { usize::from(kept.len() < before.len()) } else { size / 2 };
        }
        Ok(pick(&kept, &[]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_keeps_what_is_needed_and_one_of_two_alternatives() {
        let holds = |kept: &[u32]| Ok(kept.contains(&3) && (kept.contains(&10) || kept.contains(&90)));
        let kept = Pool { jobs: 3 }.shrink(&(0..100).collect::<Vec<_>>(), holds).unwrap();
        assert!(matches!(kept[..], [3, 10 | 90]), "{kept:?}");
    }
}
