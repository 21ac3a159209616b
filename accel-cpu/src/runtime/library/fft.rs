//! Computes Fourier transforms with `rustfft`, one axis at a time. Each task transforms whole lines
//! along that axis, copying them into a buffer if they are strided.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{FFT_HEADROOM, Type};
use accel_runtime::array::{RawArray, try_with_capacity};
use accel_runtime::cache::Lru;
use accel_runtime::settings::Topic;
use parking_lot::Mutex;
use rustfft::num_complex::Complex;
use rustfft::num_traits::{Float, Zero};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use super::{HostBuffer, Processor, element, run_tasks};

/// This many plans of each type are cached. A plan's tables are about as large as one line.
const KEPT_PLANS: usize = 16;
/// A task takes whole rows until it has this many elements.
const TASK_ELEMENTS: usize = 1 << 14;
/// Columns are transformed this many at a time, so that each row is read in whole cache lines.
const COLUMNS: usize = 16;

type PlansOf<T> = Mutex<Lru<(usize, bool), Arc<dyn Fft<T>>>>;

/// The latest plans, by length and direction.
pub struct Plans(PlansOf<f32>, PlansOf<f64>);

impl Default for Plans {
    fn default() -> Plans {
        Plans(Mutex::new(Lru::new(KEPT_PLANS)), Mutex::new(Lru::new(KEPT_PLANS)))
    }
}

impl Plans {
    pub fn clear(&self) {
        (*self.0.lock(), *self.1.lock()) = (Lru::new(KEPT_PLANS), Lru::new(KEPT_PLANS));
    }
}

/// Transforms the last one or two axes, without scaling.
pub(super) fn transform(
    processor: &Processor,
    xs: &RawArray,
    axes: usize,
    is_inverse: bool,
) -> Result<HostBuffer> {
    processor.options.log.say(Topic::Launch, format_args!("rustfft for {:?}", xs.shape));
    let (source, ty) = (HostBuffer::reading(&xs.columns[0])?, xs.columns[0].ty());
    let (result, mut stride) = (processor.buffer(ty, xs.count())?, 1);
    let mut from = source.address;
    for &len in xs.shape.iter().rev().take(axes) {
        let axis = Axis { from, to: result.address, count: xs.count(), len, stride };
        match ty {
            Type::C32 => axis.transform(processor, plan(&processor.plans.0, len, is_inverse))?,
            _ => axis.transform(processor, plan(&processor.plans.1, len, is_inverse))?,
        }
        (from, stride) = (result.address, stride * len);
    }
    Ok(result)
}

fn plan<T: FftNum>(plans: &PlansOf<T>, len: usize, is_inverse: bool) -> Arc<dyn Fft<T>> {
    let known = plans.lock().get(&(len, is_inverse));
    known.unwrap_or_else(|| {
        // A planner that was kept would hold every plan that it has ever made.
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let plan = FftPlanner::new().plan_fft(len, direction);
        let _evicted = plans.lock().insert((len, is_inverse), plan.clone());
        plan
    })
}

/// The lines along one axis of an array of `count` elements, which may be transformed in place.
#[derive(Clone, Copy)]
struct Axis {
    from: u64,
    to: u64,
    count: usize,
    len: usize,
    /// The distance between two elements of a line.
    stride: usize,
}

impl Axis {
    fn transform<T: FftNum + Float>(
        self,
        processor: &Processor,
        plan: Arc<dyn Fft<T>>,
    ) -> Result<()> {
        let Axis { count, len, stride, .. } = self;
        // A group is some adjacent columns of one matrix, or else a row.
        let (across, width) = (stride.div_ceil(COLUMNS), stride.min(COLUMNS));
        let (groups, per_task) =
            (count / (len * stride) * across, TASK_ELEMENTS.div_ceil(len * width));
        run_tasks(processor, groups.div_ceil(per_task), move |task| {
            let mut scratch = zeros(plan.get_inplace_scratch_len())?;
            let mut columns = zeros(if stride == 1 { 0 } else { width * len })?;
            for group in task * per_task..groups.min((task + 1) * per_task) {
                let (matrix, first) = (group / across, group % across * COLUMNS);
                let start = matrix * len * stride + first;
                let mut transform = |line: &mut [Complex<T>]| one_line(&*plan, line, &mut scratch);
                // SAFETY: the buffers have `count` elements and outlive the tasks, and no other
                // task touches the lines of this group.
                unsafe {
                    match stride {
                        1 => self.row(start, transform),
                        _ => {
                            let columns = &mut columns[..width.min(stride - first) * len];
                            self.columns(start, columns, &mut transform);
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// The row at `start` lies within both buffers, and nothing else uses it.
    unsafe fn row<Z>(self, start: usize, mut transform: impl FnMut(&mut [Z])) {
        let to = element::<Z>(self.to, start);
        // SAFETY: the caller vouches for the row, which is written before it is borrowed.
        transform(unsafe {
            to.copy_from(element(self.from, start), self.len);
            std::slice::from_raw_parts_mut(to, self.len)
        });
    }

    /// Transforms as many columns from `start` on as `buffer` has room for.
    ///
    /// # Safety
    /// The columns lie within both buffers, and nothing else uses them.
    unsafe fn columns<Z: Copy>(
        self,
        start: usize,
        buffer: &mut [Z],
        transform: impl FnMut(&mut [Z]),
    ) {
        let width = buffer.len() / self.len;
        let places = || {
            let row =
                move |k| (0..width).map(move |j| (j * self.len + k, start + k * self.stride + j));
            (0..self.len).flat_map(row)
        };
        for (held, at) in places() {
            // SAFETY: the caller vouches for each place.
            buffer[held] = unsafe { element::<Z>(self.from, at).read() };
        }
        buffer.chunks_mut(self.len).for_each(transform);
        // SAFETY: as above.
        places().for_each(|(held, at)| unsafe { element::<Z>(self.to, at).write(buffer[held]) });
    }
}

fn zeros<T: FftNum>(len: usize) -> Result<Vec<Complex<T>>> {
    let mut items = try_with_capacity(len)?;
    items.resize(len, Complex::zero());
    Ok(items)
}

/// Transforms one line. A line with large elements is scaled down first, since intermediate sums
/// could overflow even when the results do not.
fn one_line<T: FftNum + Float>(
    plan: &dyn Fft<T>,
    line: &mut [Complex<T>],
    scratch: &mut [Complex<T>],
) {
    let headroom = (T::one() + T::one()).powi(FFT_HEADROOM);
    let limit = T::max_value() / headroom;
    let exceeds = |z: &Complex<T>| (Float::abs(z.re) > limit) | (Float::abs(z.im) > limit);
    let is_large = line.iter().fold(false, |any, z| any | exceeds(z));
    let scale = |line: &mut [Complex<T>], factor: T| {
        if is_large {
            line.iter_mut().for_each(|z| *z = z.scale(factor));
        }
    };
    scale(line, headroom.recip());
    plan.process_with_scratch(line, scratch);
    scale(line, headroom);
}
