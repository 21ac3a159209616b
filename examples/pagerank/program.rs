//! PageRank: a sort turns a list of links into a sparse matrix, and a loop multiplies by it.

use accel::*;

/// The chance that a reader follows a link, instead of jumping to any page.
const DAMPING: f64 = 0.85;
/// The loop ends when an iteration changes the ranks by less than this in total.
pub const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy, Debug, Elt)]
pub struct Link {
    pub from: u32,
    pub to: u32,
}

/// Random links, which favour the pages with low numbers. A tenth of the pages link to nothing.
pub fn web(pages: usize, links: usize, seed: u64) -> Acc<Link, Dim1> {
    iota(links).map(|i| {
        let random = Random::new(seed).stream(i);
        let page = |share: Exp<f64>| (share * pages as f64).cast::<u32>();
        let (from, to) = (0.9 * random.uniform::<f64>(0), random.uniform::<f64>(1).powi(3));
        LinkExp { from: page(from), to: page(to) }
    })
}

/// The rank of each page, and the number of iterations that it took.
pub fn pagerank(links: Acc<Link, Dim1>, pages: usize) -> (Acc<f64, Dim1>, Acc<i32, Dim0>) {
    // Once the links are sorted by target, an iteration is a segmented fold. Some pages have far
    // more links than others, but the work is divided by links and not by pages.
    let (sources, targets) = links.sort_by_key(|link| link.to).map(|l| (l.from, l.to)).unzip();
    let incoming = Segments::offsets(iota(pages + 1).cast::<u32>().lower_bound(targets));
    let outgoing = sources.histogram(pages);

    let iterate = |ranks: &Acc<f64, Dim1>| {
        // A page with no outgoing links divides by zero here, which is harmless because no link
        // reads its share.
        let shares = compute(ranks / outgoing.cast::<f64>());
        let followed = DAMPING * gather(sources, shares).fold_seg(|a, b| a + b, 0.0, incoming);
        // The rest of the readers jump: by choice, or from a page with no links.
        let jumped = (1.0 - followed.sum()) / pages as f64;
        followed + jumped
    };
    let (ranks, _, iterations) = awhile(
        |(_, change, _)| change.gt(TOLERANCE),
        |(ranks, _, iterations)| {
            let next = iterate(&ranks);
            let change = (&next - ranks).abs().sum();
            (next, change, iterations + 1)
        },
        (fill([pages], 1.0 / pages as f64), unit(f64::INFINITY), unit(0)),
    );
    (ranks, iterations)
}

/// The best pages and their ranks, at most `count` of them.
pub fn best(ranks: Acc<f64, Dim1>, count: usize) -> Acc<(i64, f64), Dim1> {
    let (ranks, pages) = ranks.top_k(count);
    zip(pages, ranks)
}

/// How much one more iteration changes the ranks, in plain Rust. Only the true ranks give zero.
pub fn residual(links: &[Link], ranks: &[f64]) -> f64 {
    let mut outgoing = vec![0u32; ranks.len()];
    for link in links {
        outgoing[link.from as usize] += 1;
    }
    let stranded: f64 = ranks.iter().zip(&outgoing).filter(|&(_, &n)| n == 0).map(|(r, _)| r).sum();
    let mut next = vec![(1.0 - DAMPING + DAMPING * stranded) / ranks.len() as f64; ranks.len()];
    for &Link { from, to } in links {
        next[to as usize] += DAMPING * ranks[from as usize] / f64::from(outgoing[from as usize]);
    }
    next.iter().zip(ranks).map(|(next, rank)| (next - rank).abs()).sum()
}
