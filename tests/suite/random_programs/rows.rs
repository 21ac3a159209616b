//! Generates the steps of random programs that work along an axis: scans, segmented operations,
//! sorts and stencils.

use accel::*;

use super::pool::{Named, Pool, Rank, StepRng};
use super::steps::{boundary, compose, operator, partner};

/// Segments within `extent`, and their text. None is empty unless they `may_be_empty`.
fn segments(rng: &mut StepRng, extent: usize, may_be_empty: bool) -> (Segments<i32>, String) {
    let count = [1, 3, 40, extent / 2][rng.below(4)].min(extent + 3);
    let mut offsets: Vec<i32> = (0..=count).map(|_| rng.below(extent + 1) as i32).collect();
    offsets.sort();
    if !may_be_empty {
        offsets.dedup();
    }
    let shown = &offsets[..offsets.len().min(9)];
    if rng.below(2) == 0 {
        let lengths: Vector<i32> = offsets.windows(2).map(|w| w[1] - w[0]).collect();
        return (Segments::lengths(lengths), format!("lengths between {shown:?}.."));
    }
    (Segments::offsets(Vector::from(offsets.clone())), format!("offsets {shown:?}.."))
}

pub fn step<D: Rank + HasAxis<Smaller: Rank>>(
    pool: &mut Pool,
    rng: &mut StepRng,
    x: &Named,
) -> Named {
    let (xs, axis, (f, name)) = (D::unwrap(&x.any), rng.below(D::RANK), operator(rng));
    let (extent, length, k) = (x.shape[axis], x.shape[D::RANK - 1], rng.below(7));
    let rows: usize = x.shape[..D::RANK - 1].iter().product();
    macro_rules! shown {
        ($method:ident($($arg:expr),*), $text:expr) => {
            (xs.$method($($arg),*), format!("{x}.{}({})", stringify!($method), $text))
        };
    }
    let seeded = format!("{name}, 7");
    let (ys, text) = match rng.below(16) {
        _ if rows > pool.max_len => return x.clone(),
        0..4 => match rng.below(8) {
            0 => shown!(scanl(f, 7), seeded),
            1 => shown!(scanl1(f), name),
            2 => shown!(prescanl(f, 7), seeded),
            3 => shown!(postscanl(f, 7), seeded),
            4 => shown!(scanr(f, 7), seeded),
            5 => shown!(scanr1(f), name),
            6 => shown!(prescanr(f, 7), seeded),
            _ => shown!(postscanr(f, 7), seeded),
        },
        4 => {
            let (before, totals) = if k < 4 { xs.scanl_total(f, 7) } else { xs.scanr_total(f, 7) };
            let text = format!("{x}.scan{}_total({seeded})", if k < 4 { 'l' } else { 'r' });
            pool.add(totals, &x.shape[..D::RANK - 1], format!("{text}.1"));
            (zip_with(compose, before, &xs), format!("zip_with(compose, {text}.0, {x})"))
        }
        5..8 => {
            let which = rng.below(12);
            let (s, text) = segments(rng, length, which != 0);
            if rows * (length + 50) > 2 * pool.max_len {
                return x.clone();
            }
            let (plain, seeded) = (format!("{name}, {text}"), format!("{seeded}, {text}"));
            match which {
                0 => shown!(fold1_seg(f, s), plain),
                1 => shown!(scanl_seg(f, 7, s), seeded),
                2 => shown!(scanl1_seg(f, s), plain),
                3 => shown!(prescanl_seg(f, 7, s), seeded),
                4 => shown!(postscanl_seg(f, 7, s), seeded),
                5 => shown!(scanr_seg(f, 7, s), seeded),
                6 => shown!(scanr1_seg(f, s), plain),
                7 => shown!(prescanr_seg(f, 7, s), seeded),
                8 => shown!(postscanr_seg(f, 7, s), seeded),
                _ => shown!(fold_seg(f, 7, s), seeded),
            }
        }
        8 => match rng.below(7) {
            4 => (xs.top_k(3).0, format!("{x}.top_k(3).0")),
            5 => (xs.argsort().skip(2).take(40), format!("{x}.argsort().skip(2).take(40)")),
            6 => shown!(rolling(|a, b| a + b, 4), "a + b, 4"),
            0 => (xs.cast::<i16>().sort().cast(), format!("{x}.cast::<i16>().sort()")),
            1 => (xs.cast::<i8>().argsort(), format!("{x}.cast::<i8>().argsort()")),
            2 => shown!(sort_by_key(|x| (x.lt(0), x.cast::<u8>())), "(x < 0, x as u8)"),
            _ => shown!(sort_by_key(|x| (x % 9).cast::<f32>()), "(x % 9) as f32"),
        },
        9 | 10 => {
            let boundary = boundary(rng);
            let mut offset = || {
                (0..D::RANK).map(|_| [0, 0, 0, 1, -1, 2, -5][rng.below(7)]).collect::<Vec<i32>>()
            };
            let offsets = [offset(), offset(), offset()];
            let text = format!("compose of {offsets:?}, {boundary:?}");
            let window = |w: Window<i64, D>| {
                let [a, b, c] =
                    offsets.map(|offset| w.at(D::Offset::try_from(offset).ok().unwrap()));
                compose(compose(a, b), c)
            };
            shown!(stencil(window, boundary), text)
        }
        11 => {
            let (y, start) = (partner(pool, rng, x), rng.below(extent + 1));
            let len = rng.below(extent - start + 1);
            let source = if k < 3 { x } else { &y };
            let block = D::unwrap(&source.any).slice(axis, ..len) + 1;
            shown!(
                update(axis, start, block),
                format!("{axis}, {start}, {source}.slice({axis}, ..{len}) + 1")
            )
        }
        12 if length > 0 => {
            let small = &xs % 5;
            let best =
                small.argmin() * 3 + small.argmax() + xs.minimum() - small.all(|x| x.lt(4)).cast();
            return pool.add(best, &x.shape[..D::RANK - 1], format!("extremes of {x} % 5"));
        }
        13 => {
            let y = partner(pool, rng, x);
            shown!(
                concat(axis, D::unwrap(&y.any).step_by(axis, k + 1)),
                format!("{axis}, {y}.step_by({axis}, {})", k + 1)
            )
        }
        _ => match rng.below(6) {
            0 => shown!(take(length.saturating_sub(k)), length.saturating_sub(k)),
            1 => shown!(skip(k), k),
            2 => shown!(reverse(axis), axis),
            3 => shown!(rotate_left(axis, k), format!("{axis}, {k}")),
            4 => shown!(swap_axes(axis, 0), format!("{axis}, 0")),
            _ => {
                let indices = iota(extent).map(|i| i * i % extent.max(1) as i64);
                shown!(gather_axis(axis, indices), format!("{axis}, i * i % {extent}"))
            }
        },
    };
    pool.add_measured(ys, text).unwrap_or_else(|| x.clone())
}
